"""PyG's layers, taking sparse features and a prepared graph.

Each keeps its parent's weights and result. The linear map comes first, because it commutes with
aggregation and shrinks a wide, sparse input before anything is sent along edges.
"""

from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from zoo.layers.sparse import Matrix


class LinearLayer(nn.Linear):
    """X W + b; the graph is ignored."""

    def forward(self, x: Matrix, graph: None = None) -> Tensor:
        return x @ self.weight.T + self.bias


class GCNLayer(GCNConv):
    """Â X W + b, for `graph` = Â = D^(-1/2) (A + I) D^(-1/2)."""

    def forward(self, x: Matrix, graph: Matrix) -> Tensor:
        return graph @ (x @ self.lin.weight.T) + self.bias


class SAGELayer(SAGEConv):
    """D⁻¹ A X W₁ + X W₂ + b, for `graph` = D⁻¹ A."""

    def forward(self, x: Matrix, graph: Matrix) -> Tensor:
        return graph @ (x @ self.lin_l.weight.T) + x @ self.lin_r.weight.T + self.lin_l.bias


class GATLayer(GATConv):
    """PyG's attention layer, for `graph` = edge_index [2, E]."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The parent would apply its linear map to a dense input only, so it is applied here.
        self.project: Any = self.lin
        self.lin: Any = nn.Identity()

    def forward(self, x: Matrix, graph: Tensor) -> Tensor:
        return super().forward(x @ self.project.weight.T, graph)
