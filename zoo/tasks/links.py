"""Score pairs of nodes, and find each node's best new links."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules.errors import require
from datamodules.progress import progress
from zoo.layers import devices
from zoo.layers.exporting import exporting
from zoo.layers.memo import Memo
from zoo.layers.precision import precise
from zoo.tasks.paths import Paths

LinkHeadKind = Literal["mlp", "dot"]
MAX_NODES = 50_000
_ENTRIES_AT_ONCE, _GPU_ENTRIES_AT_ONCE = 2**19, 2**27
_PAIRS_AT_ONCE = 2**13
_PATH_WIDTH = 16


class LinkHead(nn.Module):
    """Embeddings [N, H] -> logits [R, 2] of (0, s); s = MLP(z_u ⊙ z_v) or ⟨z_u, z_v⟩ / √H.

    With `paths`, s also has a small MLP of what `Paths.describe` says of the pair.
    """

    def __init__(self, width: int, kind: LinkHeadKind, paths: bool = False) -> None:
        super().__init__()
        self.layers = self.paths = None
        if kind == "mlp":
            hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.ReLU())]
            self.layers = nn.Sequential(*hidden, nn.Linear(width, 1))
        if paths:
            self.paths = nn.Sequential(
                nn.Linear(6, _PATH_WIDTH), nn.ReLU(), nn.Linear(_PATH_WIDTH, 1)
            )
        self._graph: Memo[Paths] = Memo()

    def forward(self, embeddings: Tensor, batch: Data, rows: Tensor | None = None) -> Tensor:
        """Score the batch's pairs. Their `rows` [R, 2] of the embeddings default to their nodes."""
        pairs = batch.target_index
        return F.pad(self.score_pairs(batch, embeddings, pairs, rows)[:, None], (1, 0))

    def score_pairs(
        self, graph: Data, embeddings: Tensor, pairs: Tensor, rows: Tensor | None = None
    ) -> Tensor:
        """Return s [P] of `pairs` [P, 2]. In chunks, to bound an evaluation's memory."""
        z, dtype = precise(embeddings), embeddings.dtype  # a hub's gradient is a long sum
        listed = pairs if rows is None else rows
        scores = [
            self.score(*(z.index_select(0, ends).to(dtype) for ends in part.unbind(1)))
            for part in ([listed] if exporting() else listed.split(_PAIRS_AT_ONCE))
        ]
        return torch.cat(scores) + self._by_paths(graph, pairs)

    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the embeddings' part of s. Shapes: [..., H] twice, which broadcast -> [...]."""
        product = source * target
        if self.layers is None:
            return product.sum(-1) * product.size(-1) ** -0.5
        return self.layers(product)[..., 0]

    def best(self, graph: Data, z: Tensor, known: Tensor, top: int, sides: Tensor | None) -> Tensor:
        """Return `best_new_links` under this head."""
        nodes = torch.arange(len(z), device=z.device)

        def score(rows: Tensor) -> Tensor:
            logits = self.score(z[rows, None], z)
            if self.paths is None:
                return logits
            return logits + self._by_paths(graph, torch.cartesian_prod(rows, nodes)).view_as(logits)

        return best_new_links(score, z.shape, known, top, sides)

    def _by_paths(self, graph: Data, pairs: Tensor) -> Tensor:
        if self.paths is None:
            return pairs.new_zeros(pairs.size(0))
        described = self._graph(Paths, graph.edge_index, len(graph.x)).describe(pairs.cpu())
        return self.paths(described.to(next(self.paths.parameters())))[:, 0]


def require_searchable(size: int) -> None:
    require(
        size <= MAX_NODES,
        f"Listing the best links scores every pair, and is limited to {MAX_NODES:,} nodes; this "
        f"graph has {size:,}. Give the pairs to score with --pairs.",
    )


def best_new_links(
    score: Callable[[Tensor], Tensor],
    shape: tuple[int, ...],
    known: Tensor,
    top: int,
    sides: Tensor | None = None,
) -> Tensor:
    """Return [P, 2]: for each node in turn, its `top` best partners outside the `known` [E, 2].

    `score` maps nodes [R] to logits [R, N], and holds an array of this `shape` [N, ...] for each.
    Nodes whose `sides` [N] have one sign are of one kind, and are never partners.
    """
    size, device, best = shape[0], known.device, []
    entries = _GPU_ENTRIES_AT_ONCE if devices.is_gpu(device) else _ENTRIES_AT_ONCE
    step, nodes = max(1, entries // math.prod(shape)), torch.arange(size, device=device)
    taken = torch.cat([known, known.flip(1), nodes[:, None].expand(-1, 2)])
    taken = (taken[:, 0] * size + taken[:, 1]).sort().values
    bounds = torch.searchsorted(taken, nodes[::step] * size)[1:].tolist()
    with progress("Best links", size) as advance:
        for start, own in zip(range(0, size, step), taken.tensor_split(bounds), strict=True):
            rows = slice(start, start + step)
            logits = score(nodes[rows]).contiguous()
            logits.view(-1).index_fill_(0, own - start * size, -torch.inf)
            if sides is not None:
                logits.masked_fill_(sides[rows, None] * sides > 0, -torch.inf)
            best.append(logits.topk(min(top, size)))
            advance(len(logits))
    values, partners = map(torch.cat, zip(*best, strict=True))
    return torch.stack([nodes[:, None].expand_as(partners), partners], dim=2)[values > -torch.inf]


def best_among(found: Tensor, size: int, score: Callable[[Tensor], Tensor], top: int) -> Tensor:
    """Return [P, 2]: for each of `size` nodes in turn, its `top` best of the pairs `found` [F, 2].

    `score` maps pairs to their logits, and gets each pair once.
    """
    keys = (found[:, 0] * size + found[:, 1]).unique()
    pairs = torch.stack([keys // size, keys % size], dim=1)
    pairs = pairs[score(pairs).argsort(descending=True, stable=True)]
    sources, order = pairs[:, 0].sort(stable=True)
    places = torch.arange(len(order), device=order.device) - torch.searchsorted(sources, sources)
    return pairs[order][places < top]
