"""The linear aggregator on the CPU: one tree at a time, in memory that does not grow with T.

The backward pass repeats a tree's sweeps, unless they were dear and small enough to keep. It then
runs them on the gradient, with α's directions swapped and W_A transposed.
With R_v = α(p→v) (H′_p − α(v→p) W_A S_v), and hats for that second run,
∂L/∂(W_B H) = Ĥ′ and ∂L/∂W_A = Σ_v Ŝ_v R_vᵀ + R̂_v S_vᵀ.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.methods.fgl import cpu_kernels as kernels
from zoo.methods.fgl.forest import WeightedForest

_MAX_KEPT_BYTES = 2**26


def aggregate(own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
    """Return H′. Shapes: own = W_B H [N, d], transition = W_A [d, d] or [d] -> [N, d]."""
    return _Aggregate.apply(own.contiguous(), transition, trees)


class _Tree(NamedTuple):
    node: np.ndarray
    parent: np.ndarray
    up: np.ndarray
    down: np.ndarray
    levels: np.ndarray


class _Sweeps:
    """S, H′ and R of one tree after another."""

    def __init__(self, like: np.ndarray, transition: np.ndarray, adjoint: bool = False) -> None:
        self.below, self.heard, self.rest = np.empty((3, *like.shape), like.dtype)
        self._w, self._adjoint = (transition if adjoint else transition.T).copy(), adjoint

    def run(self, tree: _Tree) -> None:
        kernel = kernels.full_sweeps if self._w.ndim == 2 else kernels.diagonal_sweeps
        up, down = (tree.down, tree.up) if self._adjoint else (tree.up, tree.down)
        kernel(self.below, self.heard, self.rest, tree.parent, up, down, self._w, tree.levels)


def _swept(
    own: np.ndarray, w: np.ndarray, trees: WeightedForest, keep: bool = False
) -> Iterator[tuple[_Tree, _Sweeps]]:
    sweeps, forest = _Sweeps(own, w), trees.forest
    rows = (t.numpy() for t in (forest.node, trees.parent_place, trees.up, trees.down))
    for depth, *arrays in zip(forest.depth.numpy(), *rows, strict=True):
        tree = _Tree._make([*arrays, depth.searchsorted(np.arange(depth[-1] + 2))])
        sweeps = _Sweeps(own, w) if keep else sweeps
        kernels.gather(own, tree.node, sweeps.below)
        sweeps.run(tree)
        yield tree, sweeps


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
        ctx.save_for_backward(own, transition)
        ctx.trees, total = trees, torch.zeros_like(own)
        keep = transition.dim() == 2 and ctx.needs_input_grad[0]
        keep &= 3 * len(trees.up) * own.nbytes <= _MAX_KEPT_BYTES
        swept = _swept(own.detach().numpy(), transition.detach().numpy(), trees, keep)
        ctx.kept = list(swept) if keep else None
        for tree, sweeps in ctx.kept or swept:
            kernels.scatter(sweeps.heard, tree.node, total.numpy(), True)
        return total.div_(len(trees.up))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        own, w = (saved.detach().numpy() for saved in ctx.saved_tensors)
        incoming = (grad / len(ctx.trees.up)).contiguous().numpy()
        by_own, by_w, back = np.zeros_like(own), np.zeros_like(w), _Sweeps(own, w, adjoint=True)
        for tree, sweeps in ctx.kept or _swept(own, w, ctx.trees):
            kernels.through_norm(incoming, tree.node, sweeps.heard, back.below)
            back.run(tree)
            kernels.scatter(back.heard, tree.node, by_own, False)
            for first, second in ((back.below, sweeps.rest), (back.rest, sweeps.below)):
                if w.ndim == 2:
                    by_w += first.T @ second
                else:
                    kernels.add_column_dots(first, second, by_w)
        return torch.from_numpy(by_own), torch.from_numpy(by_w), None
