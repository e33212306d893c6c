"""Let every node hear from every other in two sweeps over each tree."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.errors import require
from zoo.layers import devices
from zoo.layers.precision import precise
from zoo.methods.fgl import doubling
from zoo.methods.fgl.trees import Trees


class Algebra(Protocol):
    """What Theorem 1 asks of an aggregator. A summary is a tensor with a row for each node."""

    def combine(self, whole: Tensor, parts: Tensor, weight: Tensor, into: Tensor) -> Tensor:
        """M⁺: merge each of `parts`, over an edge of that `weight`, `into` a row of `whole`."""

    def disentangle(self, whole: Tensor, parts: Tensor, weight: Tensor) -> Tensor:
        """M⁻: take from each row of `whole` the row of `parts` that was merged at that `weight`."""


def sweep(algebra: Algebra, own: Tensor, trees: Trees) -> Tensor:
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


def fuse(heard: Tensor, trees: Trees) -> Tensor:
    """Return the mean over the trees of the unit rows. Shapes: [T N, d] -> [N, d]."""
    count, size = trees.up.shape
    total = heard.new_zeros(size, heard.size(1))
    length = heard.norm(dim=1, keepdim=True).clamp_min(1e-12)
    unit = heard / length.where(length.isfinite(), torch.nan)  # or an overflow would pass as zero
    return total.index_add_(0, trees.levels.node, unit) / count


class Sums(NamedTuple):
    """Summaries add up, and crossing an edge multiplies by α W_A.

    `transition` is W_A: [d, d], or its diagonal, which broadcasts over a summary's row.
    """

    transition: Tensor

    def _send(self, parts: Tensor, weight: Tensor) -> Tensor:
        w = self.transition
        return weight.view(-1, *[1] * (parts.dim() - 1)) * (
            parts @ w.T if w.dim() == 2 else parts * w
        )

    def combine(self, whole: Tensor, parts: Tensor, weight: Tensor, into: Tensor) -> Tensor:
        return whole.index_add(0, into, self._send(parts, weight))

    def disentangle(self, whole: Tensor, parts: Tensor, weight: Tensor) -> Tensor:
        return whole - self._send(parts, weight)


class Aggregator(nn.Module, ABC):
    """H′ = the mean over the trees of RowNorm(what each node hears). Shapes: [N, d] -> [N, d].

    W_A = gain · (I + offset), with the offset learned from 0 and ‖W_A‖₂ held within `max_gain`.
    """

    def __init__(
        self, width: int, shape: tuple[int, ...], gain: float, max_gain: float | None
    ) -> None:
        super().__init__()
        self.gain, self.max_gain = gain, max_gain
        self.source = nn.Linear(width, width, bias=False)
        nn.init.eye_(self.source.weight)
        self.offset = nn.Parameter(torch.zeros(shape))

    def transition(self) -> Tensor:
        offset, most = precise(self.offset), self.max_gain
        if offset.dim() == 1:
            w = self.gain * (1 + offset)
            return w if most is None else w.clamp(-most, most)
        w = self.gain * (torch.eye(len(offset), dtype=offset.dtype, device=offset.device) + offset)
        return w if most is None else w / (torch.linalg.matrix_norm(w, 2) / most).clamp_min(1)

    def forward(self, h: Tensor, trees: Trees) -> Tensor:
        own = precise(self.source(h))
        # The way down subtracts what the way up added, which half precision would get wrong.
        with torch.autocast(h.device.type, enabled=False):
            heard = self.aggregate(own, trees)
        require(
            bool(heard.sum().isfinite()) or not own.square().sum().isfinite(),
            "The sums along FGL's trees overflowed, as W_A grows faster than the path weights "
            "fade. Fit with a lower --model.gain, or with --model.max_gain 1.",
        )
        return heard

    @abstractmethod
    def aggregate(self, own: Tensor, trees: Trees) -> Tensor:
        """Return H′ from `own` = W_B H."""


class LinearAggregator(Aggregator):
    """v hears Σ_u (Π α along the path from u) W_A^distance W_B H_u."""

    def __init__(self, width: int, full: bool, gain: float, max_gain: float | None) -> None:
        super().__init__(width, (width, width) if full else (width,), gain, max_gain)

    def aggregate(self, own: Tensor, trees: Trees) -> Tensor:
        if devices.is_gpu(own.device):
            return fuse(doubling.sweep(own, self.transition(), trees), trees)
        from zoo.methods.fgl import compiled  # numba takes a while to import

        return compiled.aggregate(own, self.transition(), trees)


class AttentionAggregator(Aggregator):
    """Linear attention: the same sum, with u's term weighted by φ(q_v)·φ(k_u), φ = 1 + ELU.

    A summary is Σ φ(k) ⊗ value, [keys, d]. Attention's usual divisor cancels in RowNorm.
    """

    def __init__(self, width: int, gain: float, max_gain: float | None, keys: int = 4) -> None:
        super().__init__(width, (width,), gain, max_gain)
        self.query_key = nn.Parameter(torch.randn(width, 2 * keys) / width**0.5)

    def aggregate(self, own: Tensor, trees: Trees) -> Tensor:
        query, key = (1 + F.elu(own @ self.query_key.to(own.dtype))).chunk(2, dim=1)
        summaries, w = key[:, :, None] * own[:, None], self.transition()
        if devices.is_gpu(own.device):
            heard = doubling.sweep(summaries, w, trees)
        else:
            heard = sweep(Sums(w), summaries, trees)
        return fuse((query[trees.levels.node, :, None] * heard).sum(1), trees)
