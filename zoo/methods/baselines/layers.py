"""PyG's layers, taking sparse features and a prepared graph.

Each gives its PyG counterpart's result. The linear map comes first, because it commutes with
aggregation and shrinks a wide, sparse input before anything is sent along edges.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, GINEConv, SAGEConv
from torch_geometric.nn.attention import PerformerAttention
from torch_geometric.nn.attention.performer import generalized_kernel, linear_attention

from zoo.layers.messages import Edges, gine_sum
from zoo.layers.norm import BatchNorm
from zoo.layers.precision import precise, without_float16
from zoo.layers.sparse import Matrix, Pattern
from zoo.methods.baselines.attention import attend, attend_plainly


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
    """Σ_v α_uv x_v W + b for each head, for `graph` = `attended_pairs(edge_index, N)`.

    α_u is the softmax, over u and its sources v, of LeakyReLU(a_dst · x_u W + a_src · x_v W).
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.project: Any = self.lin  # the name that checkpoints have
        self.lin: Any = None

    def forward(self, x: Matrix, graph: Pattern | Tensor) -> Tensor:
        h = precise(x @ self.project.weight.T)  # or the sums over edges would run in half precision
        sides = torch.cat([self.att_src, self.att_dst]).to(h.dtype)
        h = h.unflatten(1, (self.heads, -1))
        if isinstance(graph, Tensor):
            source, target = (h * sides[:, None]).sum(3)
            y = attend_plainly(graph, h, source, target, self.negative_slope)
        else:
            with torch.autocast(h.device.type, enabled=False):
                source, target = torch.einsum("nkc,skc->snk", h, sides)
            rate = self.dropout if self.training else 0.0
            y = attend(graph, h, source, target, self.negative_slope, rate)
        y = y.flatten(1) if self.concat else y.mean(1)
        return y.to(self.bias.dtype) + self.bias


class GINLayer(nn.Module):
    """MLP((1 + ε) x_u + Σ_v x_v), for `graph` = (edges, edge features [E, F] or None).

    With edge features it is GINE: h = x W, then MLP((1 + ε) h_u + Σ_v ReLU(h_v + e_vu We)).
    """

    def __init__(self, in_channels: int, width: int, out_channels: int, edge_channels: int) -> None:
        super().__init__()
        self.eps = nn.Parameter(torch.zeros(()))
        self.project = nn.Linear(in_channels, width, bias=False)
        self.edge = nn.Linear(edge_channels, width) if edge_channels else None
        # Without edge features, `project` is the MLP's first map, moved before the sum.
        first = [nn.Linear(width, width, bias=False)] if edge_channels else []
        self.mlp = nn.Sequential(
            *first, BatchNorm(width), nn.ReLU(), nn.Linear(width, out_channels)
        )

    def forward(self, x: Matrix, graph: tuple[Edges, Tensor | None]) -> Tensor:
        (edges, edge_attr), h = graph, x @ self.project.weight.T
        if self.edge is None:
            total = h + edges.spread(h)
        else:
            total = gine_sum(h, self.edge(edge_attr), edges)
        return self.mlp(total + self.eps * h)


class GINELayer(GINEConv):
    """PyG's layer on prepared `Edges`, where `edge_attr` may be one row for all edges."""

    def forward(self, x: Tensor, edges: Edges, edge_attr: Tensor) -> Tensor:
        return self.nn(gine_sum(x, edge_attr, edges))


class MaskedPerformer(PerformerAttention):
    """PyG's hides the padding's values but not its keys, which then count in the denominator."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Shapes: x [G, n, H], mask [G, n] -> [G, n, H]."""
        with without_float16(x.device):  # it sums over all of a graph's nodes
            x = x.to(self.q.weight.dtype)
            if mask is None or x.size(0) == 1:  # no padding
                return super().forward(x, None)
            q, k, v = (
                layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
                for layer in (self.q, self.k, self.v)
            )
            fast = self.fast_attn
            q, k = (generalized_kernel(t, fast.projection_matrix, fast.kernel) for t in (q, k))
            heard = linear_attention(q, k * mask[:, None, :, None], v)
            return self.dropout(self.attn_out(heard.transpose(1, 2).flatten(2)))
