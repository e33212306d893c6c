"""Let every node hear from every other in two sweeps over each tree."""

from typing import Literal, NamedTuple, Protocol, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from datamodules import SpanningTrees
from datamodules.errors import require, require_choice
from zoo.layers import devices
from zoo.layers.compiling import untraced
from zoo.layers.memo import Memo
from zoo.layers.precision import precise
from zoo.layers.resetting import Resettable
from zoo.methods.fgl import gpu_sweeps
from zoo.methods.fgl.forest import WeightedForest, weigh

AggregatorKind = Literal["diagonal", "full", "attention"]
_KEYS = 4


class Algebra(Protocol):
    """What Theorem 1 asks of an aggregator. A summary is a tensor with a row for each node."""

    def combine(self, whole: Tensor, parts: Tensor, weight: Tensor, into: Tensor) -> Tensor:
        """M⁺: merge each of `parts`, over an edge of that `weight`, `into` a row of `whole`."""

    def disentangle(self, whole: Tensor, parts: Tensor, weight: Tensor) -> Tensor:
        """M⁻: take from each row of `whole` the row of `parts` that was merged at that `weight`."""


def sweep(algebra: Algebra, own: Tensor, trees: WeightedForest) -> Tensor:
    """Return each node's summary of a whole tree, in one round for each level.

    Up: S_u = M⁺(own_u, S_v of its children). Down: H′_v = M⁺(S_v, M⁻(H′_parent, S_v)).
    Shapes: own [N, ...] -> [T N, ...], for the nodes `trees.levels.node`.
    """
    node, parents, up, down = trees.levels
    below = list(own.index_select(0, node).split([len(level) for level in parents]))
    for depth in range(len(below) - 1, 0, -1):
        below[depth - 1] = algebra.combine(
            below[depth - 1], below[depth], up[depth], parents[depth]
        )
    heard, rows = below[:1], torch.arange(max(map(len, parents)), device=own.device)
    for depth, subtrees in enumerate(below[1:], start=1):
        above = heard[-1].index_select(0, parents[depth])
        rest = algebra.disentangle(above, subtrees, up[depth])
        heard.append(algebra.combine(subtrees, rest, down[depth], rows[: len(rest)]))
    return torch.cat(heard)


def fuse(heard: Tensor, trees: WeightedForest) -> Tensor:
    """Return the mean over the trees of the unit rows. Shapes: [T N, d] -> [N, d]."""
    count, size = trees.up.shape
    total = heard.new_zeros(size, heard.size(1))
    length = heard.norm(dim=1, keepdim=True).clamp_min(1e-12)
    unit = heard / length.where(length.isfinite(), torch.nan)  # or an overflow would pass as zero
    return total.index_add_(0, trees.levels.node, unit) / count


class Sums(NamedTuple):
    """Summaries add up, and crossing an edge multiplies by α and by the `diagonal` of W_A."""

    diagonal: Tensor

    def _send(self, parts: Tensor, weight: Tensor) -> Tensor:
        return weight.view(-1, *[1] * (parts.dim() - 1)) * (parts * self.diagonal)

    def combine(self, whole: Tensor, parts: Tensor, weight: Tensor, into: Tensor) -> Tensor:
        return whole.index_add(0, into, self._send(parts, weight))

    def disentangle(self, whole: Tensor, parts: Tensor, weight: Tensor) -> Tensor:
        return whole - self._send(parts, weight)


class ForestAggregator(Resettable):
    """FGL's aggregator, by which every node hears from all others along spanning trees.

    H′ is the mean over the trees of RowNorm(what each node hears), in O(N d) time for each tree.
    Node v hears Σ_u (Π α along the path from u) W_A^distance W_B H_u. W_A = gain · (I + offset),
    with the offset learned from 0.

    Args:
        channels: The width, d.
        kind: W_A is `diagonal` or `full`. Linear `attention` has a diagonal one, and also weighs
            u's term by φ(q_v)·φ(k_u), with φ = 1 + ELU. Its usual divisor cancels in RowNorm.
        gain: W_A starts as this times the identity.
        max_gain: A bound on ‖W_A‖₂.
    """

    def __init__(
        self,
        channels: int,
        kind: AggregatorKind = "diagonal",
        gain: float = 0.8,
        max_gain: float | None = None,
    ) -> None:
        super().__init__()
        require_choice("kind", kind, get_args(AggregatorKind))
        self.gain, self.max_gain = gain, max_gain
        self._trees: Memo[WeightedForest] = Memo()
        self.source = nn.Linear(channels, channels, bias=False)
        nn.init.eye_(self.source.weight)
        shape = (channels, channels) if kind == "full" else (channels,)
        self.offset = nn.Parameter(torch.zeros(shape))
        self.query_key = None
        if kind == "attention":
            self.query_key = nn.Parameter(torch.randn(channels, 2 * _KEYS) / channels**0.5)

    def transition(self) -> Tensor:
        offset, most = precise(self.offset), self.max_gain
        if offset.dim() == 1:
            w = self.gain * (1 + offset)
            return w if most is None else w.clamp(-most, most)
        w = self.gain * (torch.eye(len(offset), dtype=offset.dtype, device=offset.device) + offset)
        return w if most is None else w / (torch.linalg.matrix_norm(w, 2) / most).clamp_min(1)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | WeightedForest,
        tree_offset: Tensor | None = None,
        tree_depth: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Shapes: x [N, d] -> [N, d]. A batch needs no more, as no tree joins two graphs.

        Args:
            x: The nodes' vectors, H.
            edge_index: [2, E], taken as undirected; or the trees as a `WeightedForest`.
            tree_offset: [N, T], as `SpanningTrees` attaches it. If it is left out, 8 trees are
                drawn for every new `edge_index`.
            tree_depth: [N, T], likewise.
            edge_weight: [E], the α of each edge, which is 1 by default. It gets no gradient.
        """
        own, trees = precise(self.source(x)), edge_index
        if isinstance(trees, Tensor):
            given = trees, tree_offset, tree_depth, edge_weight
            trees = self._trees(_weighted_trees, *given, len(x), own.dtype)
        # The way down subtracts what the way up added, which half precision would get wrong.
        with torch.autocast(x.device.type, enabled=False):
            heard = self.aggregate(own, trees)
        require(
            bool(heard.sum().isfinite()) or not own.square().sum().isfinite(),
            "The sums along FGL's trees overflowed, as W_A grows faster than the path weights "
            "fade. Fit with a lower --model.gain, or with --model.max_gain 1.",
        )
        return heard

    def aggregate(self, own: Tensor, trees: WeightedForest) -> Tensor:
        """Return H′ from `own` = W_B H."""
        w, on_gpu = self.transition(), devices.is_gpu(own.device)
        if self.query_key is not None:
            query, key = (1 + F.elu(own @ self.query_key.to(own.dtype))).chunk(2, dim=1)
            terms = key[:, :, None] * own[:, None]  # φ(k) ⊗ value
            heard = gpu_sweeps.sweep(terms, w, trees) if on_gpu else sweep(Sums(w), terms, trees)
            return fuse((query[trees.levels.node, :, None] * heard).sum(1), trees)
        if on_gpu:
            return fuse(gpu_sweeps.sweep(own, w, trees), trees)
        from zoo.methods.fgl import cpu_sweeps  # importing it opens numba's cache

        return untraced(cpu_sweeps.aggregate, own, w, trees)


@torch.no_grad()
def _weighted_trees(
    edge_index: Tensor,
    offset: Tensor | None,
    depth: Tensor | None,
    weight: Tensor | None,
    size: int,
    dtype: torch.dtype,
) -> WeightedForest:
    alpha = torch.ones_like(edge_index[0]) if weight is None else weight
    edge_index, alpha = to_undirected(edge_index, alpha.to(dtype), size, reduce="mean")
    stored = Data(edge_index=edge_index, tree_offset=offset, tree_depth=depth, num_nodes=size)
    return weigh(SpanningTrees()(stored) if offset is None else stored, edge_index, alpha, "sender")
