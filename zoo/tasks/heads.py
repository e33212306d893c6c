"""From node embeddings to logits: the read-out, then a small network."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from zoo.layers.precision import precise

Pooling = Literal["mean", "sum", "max"]
HeadKind = Literal["linear", "halving", "normalised"]
LinkHeadKind = Literal["mlp", "dot"]
_PAIRS_AT_ONCE = 2**13


def read_out(embeddings: Tensor, batch: Data, pooling: Pooling | None) -> Tensor:
    """Return [R, H] for the batch's targets: its nodes or, with `pooling`, its graphs."""
    if pooling is not None:
        pooled = scatter(precise(embeddings), batch.batch, 0, len(batch.ptr) - 1, pooling)
        embeddings = pooled.to(embeddings.dtype)
    return embeddings.index_select(0, batch.target_index)


class Head(nn.Module):
    """Embeddings [N, H] -> logits [R, C].

    `halving` is H → H/2 → H/4 … → C with ReLU. `normalised` keeps the width, and scales each hidden
    row to unit length after its ReLU. `linear` is one layer, whatever `layers` says.
    """

    def __init__(
        self, width: int, outputs: int, pooling: Pooling | None, kind: HeadKind, layers: int
    ) -> None:
        super().__init__()
        self.pooling, self.kind = pooling, kind
        depths = range(1 if kind == "linear" else layers)
        widths = [max(width >> depth, 1) if kind == "halving" else width for depth in depths]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.linear = nn.Linear(widths[-1], outputs)

    def forward(self, embeddings: Tensor, batch: Data) -> Tensor:
        return self.logits(read_out(embeddings, batch, self.pooling))

    def logits(self, x: Tensor) -> Tensor:
        """Shapes: what the read-out gives, [R, H] -> [R, C]."""
        for layer in self.hidden:
            x = layer(x).relu()
            x = F.normalize(x, dim=1) if self.kind == "normalised" else x
        return self.linear(x)


class LinkHead(nn.Module):
    """Embeddings [N, H] -> logits [R, 2] of (0, s); s = MLP(z_u ⊙ z_v) or ⟨z_u, z_v⟩ / √H."""

    def __init__(self, width: int, kind: LinkHeadKind) -> None:
        super().__init__()
        self.layers = None
        if kind == "mlp":
            hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.ReLU())]
            self.layers = nn.Sequential(*hidden, nn.Linear(width, 1))

    def forward(self, embeddings: Tensor, batch: Data) -> Tensor:
        return self.logits(embeddings, batch.target_index)

    def logits(self, embeddings: Tensor, pairs: Tensor) -> Tensor:
        """Shapes: [N, H], pairs [R, 2] -> [R, 2]. In chunks, to bound an evaluation's memory."""
        z, dtype = precise(embeddings), embeddings.dtype  # a hub's gradient is a long sum
        scores = [
            self.score(*(z.index_select(0, ends).to(dtype) for ends in part.unbind(1)))
            for part in pairs.split(_PAIRS_AT_ONCE)
        ]
        return F.pad(torch.cat(scores)[:, None], (1, 0))

    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """Return s. Shapes: [..., H] twice, which broadcast -> [...]."""
        product = source * target
        if self.layers is None:
            return product.sum(-1) * product.size(-1) ** -0.5
        return self.layers(product)[..., 0]
