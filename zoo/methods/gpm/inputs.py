"""The input of each position, h = W [x ‖ pe ‖ e] + b, computed once per distinct position."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Spec
from zoo.layers import devices
from zoo.layers.encoders import embedding
from zoo.layers.memo import Memo
from zoo.layers.precision import repeat_rows
from zoo.layers.sparse import Matrix, compress
from zoo.methods.gpm.walks import DrawnWalks

Encoding = Literal["none", "rwse", "laplacian"]


def positional(batch: Data, encoding: Encoding, size: int) -> Tensor:
    """Return [N, size]."""
    return batch.return_probabilities if encoding == "rwse" else batch.eigenvectors[:, :size]


class Inputs(nn.Module):
    """W, split over the concatenation. A position that no edge led to has e = 0."""

    def __init__(self, spec: Spec, width: int, encoding: Encoding, encoding_size: int) -> None:
        super().__init__()
        self.encoding, self._recurring = encoding, not spec["collection"]
        self.features = embedding(spec["num_features"], width, spec["node_categories"])
        self.positions = None if encoding == "none" else nn.Linear(encoding_size, width, bias=False)
        self.edges = None
        if spec["num_edge_features"]:
            self.edges = embedding(spec["num_edge_features"], width, spec["edge_categories"])
            self.edges.register_parameter("bias", None)
        self._compressed: Memo[Matrix] = Memo()

    def forward(self, batch: Data, walks: DrawnWalks) -> tuple[Tensor, Tensor]:
        """Return the distinct inputs [U, d], and each position's row among them [R, m, T]."""
        size = len(batch.x)
        if self.edges is None:
            nodes, tokens = walks.nodes.unique(return_inverse=True)
            return self._nodes(batch, nodes), tokens
        # An edge also tells the node that it leads to.
        met = walks.nodes.where(walks.edges < 0, walks.edges + size)
        names, tokens = met.unique(return_inverse=True)
        starts, edges = names[names < size], names[names >= size] - size
        nodes, row = torch.cat([starts, batch.edge_index[1, edges]]).unique(return_inverse=True)
        arrivals = nn.functional.pad(self.edges(batch.edge_attr[edges]), (0, 0, len(starts), 0))
        return repeat_rows(self._nodes(batch, nodes), row) + arrivals, tokens

    def _nodes(self, batch: Data, nodes: Tensor) -> Tensor:
        sparse = self._recurring and not devices.is_gpu(nodes.device)  # picking its rows waits
        x = self._compressed(compress, batch.x) if sparse else batch.x
        # An evaluation's many walks often meet most nodes, whose wide rows are dear to copy.
        most = not self.training and 2 * len(nodes) > len(batch.x)
        weight = self.features.weight.T
        h = (x @ weight).index_select(0, nodes) if most else x[nodes] @ weight
        h = h if self.features.bias is None else h + self.features.bias
        if self.positions is None:
            return h
        encoded = positional(batch, self.encoding, self.positions.in_features)[nodes]
        return h + self.positions(encoded.to(batch.x.dtype))
