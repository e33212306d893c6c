"""From node embeddings to logits: the read-out, then a small network."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from datamodules.errors import require
from zoo.layers.dropout import dropout
from zoo.layers.norm import BatchNorm
from zoo.layers.precision import precise
from zoo.tasks.extras import Extras

Pooling = Literal["mean", "sum", "sqrt", "max"]
HeadKind = Literal["linear", "halving", "normalised", "wide"]
_WIDE = 256


def pool(x: Tensor, batch: Data, pooling: Pooling) -> Tensor:
    """Shapes: [N, H] -> [G, H]. `sqrt` is the sum over the square root of the graph's size."""
    if pooling == "sqrt":
        return pool(x, batch, "sum") / batch.ptr.diff().clamp_min(1).to(x.dtype).sqrt()[:, None]
    return scatter(x, batch.batch, 0, batch.ptr.size(0) - 1, pooling)


def read_out(embeddings: Tensor, batch: Data, pooling: Pooling | None) -> Tensor:
    """Return [R, H] for the batch's targets: its nodes or, with `pooling`, its graphs."""
    if pooling is not None:
        embeddings = pool(precise(embeddings), batch, pooling).to(embeddings.dtype)
    return embeddings.index_select(0, batch.target_index)


class Head(nn.Module):
    """Embeddings [N, H] -> logits [R, C].

    `halving` is H → H/2 → H/4 … → C with ReLU. `normalised` keeps the width, and scales each hidden
    row to unit length after its ReLU. `linear` is one layer, whatever `layers` says. `wide` is
    ours: BatchNorm([read-out, log of the graph's size]) → 256 → 256 … → C with ReLU. `dropout`
    follows each hidden layer. Any `extras` add their own term to the logits.
    """

    def __init__(
        self,
        width: int,
        outputs: int,
        pooling: Pooling | None,
        kind: HeadKind,
        layers: int,
        dropout: float = 0.0,
        extras: Extras | None = None,
    ) -> None:
        super().__init__()
        self.pooling, self.kind, self.dropout = pooling, kind, dropout
        depths = range(1 if kind == "linear" else layers)
        widths = [max(width >> depth, 1) if kind == "halving" else width for depth in depths]
        self.norm = None
        if kind == "wide":
            widths = [width + (pooling is not None), *[_WIDE] * (layers - 1)]
            self.norm = BatchNorm(widths[0])
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.linear = nn.Linear(widths[-1], outputs)
        self.extras = extras

    def forward(self, embeddings: Tensor, batch: Data) -> Tensor:
        return self.logits(read_out(embeddings, batch, self.pooling), batch)

    def logits(self, z: Tensor, batch: Data | None = None) -> Tensor:
        """Shapes: the read-out [R, H] -> [R, C]. Extras and graphs' sizes come from the `batch`."""
        if batch is None:
            sized = self.kind == "wide" and self.pooling is not None
            require(self.extras is None and not sized, "This head needs head.logits(z, batch).")
            return self._layers(z)
        x = z
        if self.kind == "wide" and self.pooling is not None:
            sizes = batch.ptr.diff().index_select(0, batch.target_index)
            x = torch.cat([z, sizes.clamp_min(1).log().to(z.dtype)[:, None]], dim=1)
        return self._layers(x) if self.extras is None else self._layers(x) + self.extras(z, batch)

    def _layers(self, x: Tensor) -> Tensor:
        x = x if self.norm is None else self.norm(x)
        for layer in self.hidden:
            x = layer(x).relu()
            x = F.normalize(x, dim=1) if self.kind == "normalised" else x
            x = dropout(x, self.dropout, self.training)
        return self.linear(x)
