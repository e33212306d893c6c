"""The linear sweeps on a GPU: all trees at once, in log₂(depth) rounds of pointer doubling.

With M the map that sends each entry to its parent, S = (I − M)⁻¹ own = Π_k (I + M^(2ᵏ)) own, and
M^(2ᵏ) sends an entry to its ancestor 2ᵏ edges up. The way down is the same sum, run backwards:
H′_v = S_v − α(p→v) α(v→p) W_A² S_v + α(p→v) W_A H′_p. The backward pass is that of `cpu_sweeps.py`,
so memory does not grow with the depth.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.methods.fgl.forest import WeightedForest


def sweep(own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
    """Return each node's sum over a whole tree, for the nodes `trees.levels.node`.

    Shapes: own [N, ..., d], transition = W_A [d, d] or [d] -> [T N, ..., d].
    """
    return _Sweep.apply(own, transition, trees)


class _Round(NamedTuple):
    """Crossing 2ᵏ edges multiplies by `up` or `down`, and by `power`."""

    ancestor: Tensor
    up: Tensor
    down: Tensor
    power: Tensor

    def adjoint(self) -> "_Round":
        return _Round(self.ancestor, self.down, self.up, self.power.t())

    def through(self, x: Tensor) -> Tensor:
        return x @ self.power.T if self.power.dim() == 2 else x * self.power


def _rounds(transition: Tensor, trees: WeightedForest, dim: int) -> list[_Round]:
    ancestors, weights = trees.jumps
    power, rounds, total = transition, list[_Round](), len(trees.levels.node)
    for ancestor in ancestors:
        if rounds:
            # On a deep tree the power alone would overflow, and the weights alone underflow. So
            # the weights carry its size.
            size = power.norm(torch.inf).clamp_min(torch.finfo(power.dtype).tiny)
            power, weights = power / size, weights * size
            power = power @ power if power.dim() == 2 else power * power
            halfway = rounds[-1].ancestor[-len(ancestor) :] - (total - weights.size(1))
            weights = weights[:, -len(ancestor) :] * weights.index_select(1, halfway)
        up, down = weights.view(2, -1, *[1] * (dim - 1))
        rounds.append(_Round(ancestor, up, down, power))
    return rounds


def _sweeps(below: Tensor, rounds: list[_Round]) -> tuple[Tensor, Tensor, Tensor]:
    """Overwrite each entry's own term. Return H′ of all entries, and S and R of all but roots."""
    if not rounds:
        return below, below[:0], below[:0]
    for jump in rounds:
        below.index_add_(0, jump.ancestor, jump.through(below[-len(jump.up) :]).mul_(jump.up))
    edge, heard = rounds[0], below.clone()
    below = below[-len(edge.up) :]
    sent = edge.through(below).mul_(edge.up)
    heard[-len(sent) :].addcmul_(edge.through(sent), edge.down, value=-1)
    for jump in rounds:
        above = jump.through(heard.index_select(0, jump.ancestor))
        heard[-len(above) :].addcmul_(above, jump.down)
    return heard, below, heard.index_select(0, edge.ancestor).sub_(sent).mul_(edge.down)


class _Sweep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
        ctx.node, ctx.rounds = trees.levels.node, _rounds(transition.detach(), trees, own.dim())
        ctx.shape, ctx.full = own.shape, transition.dim() == 2
        heard, below, rest = _sweeps(own.index_select(0, ctx.node), ctx.rounds)
        ctx.save_for_backward(below, rest)
        return heard

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        below, rest = (saved.flatten(0, -2) for saved in ctx.saved_tensors)
        heard, *back = _sweeps(grad.clone(), [jump.adjoint() for jump in ctx.rounds])
        back_below, back_rest = (part.flatten(0, -2) for part in back)
        if ctx.full:
            by_w = back_below.T @ rest + back_rest.T @ below
        else:
            by_w = (back_below * rest).addcmul_(back_rest, below).sum(0)
        return heard.new_zeros(ctx.shape).index_add_(0, ctx.node, heard), by_w, None
