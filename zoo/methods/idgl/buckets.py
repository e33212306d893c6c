"""Hold a batch as buckets of graphs of like size, each of them padded to [B, n, …] tensors.

A node counts as often as its weight says. Padding weighs 0, which keeps it out of every sum, and a
word weighs the number of its uses.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.layers import devices
from zoo.layers.sparse import Matrix, SparseMatrix
from zoo.methods.idgl.graph_learner import GraphLearner, ThresholdedGram
from zoo.methods.idgl.graphs import TINY, inverse
from zoo.methods.idgl.options import IDGLOptions

_CHEAPER_ON_GPU = 2**8  # padding, against the overhead of one more group


def padded(ptr: Tensor, costs: Tensor, slack: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Group graphs so that padding a group to its dearest member wastes `slack` at most.

    Yields a group's graphs [B], their nodes [B, n] padded with their first, and which are real.
    """
    slack *= _CHEAPER_ON_GPU if devices.is_gpu(ptr.device) else 1
    groups: list[list[int]] = []
    most = waste = 0
    for graph, cost in sorted(enumerate(costs.tolist()), key=itemgetter(1), reverse=True):
        waste += most - cost
        # A graph this dear gains nothing from company, and does better alone in the cache.
        if not groups or waste > slack or cost > 2 * slack:
            groups.append([])
            most, waste = cost, 0
        groups[-1].append(graph)
    for graphs in map(ptr.new_tensor, groups):
        sizes = ptr[graphs + 1] - ptr[graphs]
        steps = torch.arange(int(sizes.max()), device=ptr.device)
        real = steps < sizes[:, None]
        yield graphs, ptr[graphs, None] + steps * real, real


def take(values: Tensor, index: Tensor) -> Tensor:
    """Shapes: [N, …], index [B, n] -> [B, n, …]. Its backward pass is quicker than indexing's."""
    return values.index_select(0, index.flatten()).unflatten(0, index.shape)


@dataclass
class Nodes:
    """The M nodes of a batch's G graphs. One stands for `count` nodes that are alike."""

    x: Tensor  # [M, D], what the first similarity and the smoothness read
    signal: Tensor  # [M, H], what the GCN reads: the mean over the nodes that are stood for
    count: Tensor  # [M]
    ptr: Tensor  # [G + 1] bounds of the graphs
    anchors: Tensor | None = None  # [M], how many of the nodes that are stood for are anchors
    initial: Matrix | None = None  # L0 [M, M] of the given edges; None for each graph's kNN graph


@dataclass
class PaddedGraphs:
    """A bucket's learned graphs: the similarities above the threshold."""

    a: Tensor  # A [B, n, n], or R [B, n, s] if `anchored`
    rows: Tensor  # [B, n, 1] weights of the nodes
    cols: Tensor  # [B, 1, n] weights of the nodes, or [B, 1, s] of the anchors
    anchored: bool

    @cached_property
    def weighted(self) -> Tensor:
        return self.a * self.cols

    @cached_property
    def degrees(self) -> Tensor:
        return self.weighted.sum(2, keepdim=True)

    def walk(self, share: float) -> list[Tensor]:
        """Return the factors of `share` times f(A), or times Δ⁻¹ R and Λ⁻¹ Rᵀ."""
        last = self.weighted * (share * inverse(self.degrees))
        if not self.anchored:
            return [last]
        sent = self.a * self.rows
        return [last, (sent * inverse(sent.sum(1, keepdim=True))).mT]

    def square_norm(self, other: Tensor | None = None) -> Tensor:
        """Return ‖A‖², or ‖A − other‖². Shape [B]."""
        gap = self.a if other is None else self.a - other
        return ((gap * gap * self.cols).sum(2, keepdim=True) * self.rows).sum((1, 2))

    def regularisers(self, distances: Tensor | None, options: IDGLOptions) -> dict[str, Tensor]:
        """Return the terms of L_G, each [B]; through anchors, those of B′ = Rᵀ Δ⁻¹ R.

        `distances` is what `_half_distances` gives for the nodes, or for the anchors.
        """
        graph, terms = self, {}
        if self.anchored and (options.smoothness or options.connectivity or options.sparsity):
            two_step = self.a.mT @ (self.a * (self.rows * inverse(self.degrees)))
            graph = PaddedGraphs(two_step, self.cols.mT, self.cols, False)
        size = graph.rows.sum((1, 2))
        if distances is not None:
            terms["smoothness"] = (graph.a * distances).sum((1, 2)) * options.smoothness / size**2
        if options.connectivity:
            barrier = ((graph.degrees + TINY).log() * graph.rows).sum((1, 2))
            terms["connectivity"] = -options.connectivity * barrier / size
        if options.sparsity:
            terms["sparsity"] = graph.square_norm() * options.sparsity / size**2
        return terms


class Bucket:
    """What a pass needs of those graphs in a bucket that have not stopped, with a row for each."""

    projected: Tensor  # [B, n, H], the first layer's input times its weight
    hidden: Tensor  # [B, n, H]
    previous: Tensor  # the latest A or R
    scale: Tensor | None = None  # ‖A(1)‖²
    first_left: Tensor | None = None  # (1 − λ)(1 − η) Δ⁻¹ R of the first pass
    first_right: Tensor  # Λ⁻¹ Rᵀ of the first pass

    def __init__(
        self, nodes: Nodes, index: Tensor, real: Tensor, x: Tensor, options: IDGLOptions
    ) -> None:
        count = (take(nodes.count, index) * real).to(x.dtype)
        cols, self.anchors, self.distances = count, None, None
        if nodes.anchors is not None:
            drawn = take(nodes.anchors, index) * real
            cols, self.anchors = drawn.to(x.dtype).topk(int(drawn.count_nonzero(1).max()))
        self.rows, self.cols = count[:, :, None], cols[:, None]  # see `PaddedGraphs`
        self.slots = torch.arange(len(x), device=x.device)  # their places in the bucket
        if options.smoothness:
            self.distances = _half_distances(_pick(x, self.anchors), self.cols)
        if nodes.initial is None:
            initial: Matrix = _nearest(x, count, options.knn)
        else:
            initial = _blocks(nodes.initial, index, real, sparse=self.anchors is not None)
        # λ L0 and later, without anchors, all of Ã(t) that no refinement changes.
        self.steady: Any = options.input_share * initial

    def learn(self, module: GraphLearner, v: Tensor, threshold: float) -> PaddedGraphs:
        """Keep S where it is above `threshold`. Shapes: v [B, n, D]."""
        if module.kind == "rbf":
            a = torch.threshold(module.rbf(v, self.anchors), threshold, 0.0)
        else:
            u = module.factor(v.flatten(0, 1)).to_dense().unflatten(0, v.shape[:2])
            if self.anchors is None:
                a = ThresholdedGram.apply(u, threshold)
            else:
                a = torch.threshold_(u @ _pick(u, self.anchors).mT, threshold, 0.0)
        return PaddedGraphs(a, self.rows, self.cols, self.anchors is not None)

    def keep(self, graphs: Tensor) -> None:
        for name, value in vars(self).items():
            setattr(self, name, None if value is None else value.index_select(0, graphs))


def _pick(values: Tensor, anchors: Tensor | None) -> Tensor:
    """Shapes: [B, n, K], anchors [B, s] -> [B, s, K]."""
    if anchors is None:
        return values
    return values.gather(1, anchors[:, :, None].expand(-1, -1, values.size(2)))


def _blocks(initial: Matrix, index: Tensor, real: Tensor, sparse: bool) -> Matrix:
    """Return each graph's L0 as [B, n, n]. That of a single graph may stay `sparse`: [n, n]."""
    if isinstance(initial, Tensor):
        return initial[index[:, :, None], index[:, None]] * real[:, None]
    rows, size = initial[index[real]], index.size(1)
    owner, row = real.nonzero()[rows.pattern.row].T
    col = rows.pattern.col - index[owner, 0]
    if sparse and len(index) == 1:
        return SparseMatrix.from_entries(row, col, rows.values, (size, size))
    return rows.values.new_zeros(len(index), size, size).index_put_((owner, row, col), rows.values)


@torch.no_grad()
def _nearest(x: Tensor, count: Tensor, k: int) -> Tensor:
    """Return L0 = C^(−1/2) Kᵀ C^(−1/2), with each column times the tokens that it stands for.

    K_ij is 1 if token j is among the k of highest cosine with token i, or ties with the k-th, as
    the uses of one word do. C holds K's column sums.
    Shapes: x [B, n, D], count [B, n] -> [B, n, n].
    """
    length = count.sum(1)
    if length.max() <= k:
        return (count / length[:, None])[:, None].expand(-1, x.size(1), -1)
    unit = F.normalize(x, dim=2)
    scores = (unit @ unit.mT).masked_fill_(count[:, None] == 0, -2)
    # A column for each token, or for k of a word's. A shorter document is padded, and takes all.
    ends = count.long().clamp_max(k).cumsum(1)
    tokens = torch.arange(int(ends[:, -1].max()), device=x.device).expand(len(x), -1)
    word = torch.searchsorted(ends, tokens.contiguous(), right=True)
    listed = F.pad(scores, (0, 1), value=-2).gather(2, word[:, None].expand(-1, x.size(1), -1))
    kth = listed.topk(k, sorted=False).values.amin(2, keepdim=True)
    chosen = (scores >= kth).to(count.dtype)
    scale = (count[:, None] @ chosen).clamp_min(1).rsqrt()
    return chosen.mT * scale.mT * (scale * count[:, None])


@torch.no_grad()
def _half_distances(x: Tensor, weights: Tensor) -> Tensor:
    """Return w_i w_j ‖x_i − x_j‖² / 2. Shapes: x [B, n, D], weights [B, 1, n] -> [B, n, n].

    X is a constant here, or learned word vectors could lower the smoothness by collapsing.
    """
    half = x.square().sum(2, keepdim=True) / 2
    return torch.baddbmm(half + half.mT, x, x.mT, alpha=-1) * weights * weights.mT
