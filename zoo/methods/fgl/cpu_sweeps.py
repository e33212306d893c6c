"""The linear aggregator on the CPU: one tree at a time, in memory that does not grow with T.

The backward pass repeats a tree's sweeps, unless they were dear and small enough to keep. It then
runs them on the gradient, with α's directions swapped and W_A transposed.
With R_v = α(p→v) (H′_p − α(v→p) W_A S_v), and hats for that second run,
∂L/∂(W_B H) = Ĥ′ and ∂L/∂W_A = Σ_v Ŝ_v R_vᵀ + R̂_v S_vᵀ.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from datamodules.precompute.jit import kernel
from zoo.methods.fgl.forest import WeightedForest

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_kernel = partial(kernel, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
Array = np.ndarray
# `node`, `parent`, `up` and `down`, each [N] in level order, and the bounds of the `levels`.
Tree = tuple[Array, ...]
Sums = tuple[Array, ...]  # its S, H′ and R, each [N, d] in the same order
_SHORTEST = np.float32(1e-12)  # as in F.normalize
_NAN = np.float32(np.nan)  # for a row whose length overflows, which would else pass as zero
_TINY = np.float32(1e-30)
_MAX_KEPT_BYTES = 2**26


def aggregate(own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
    """Return H′. Shapes: own = W_B H [N, d], transition = W_A [d, d] or [d] -> [N, d]."""
    return _Aggregate.apply(own.contiguous(), transition, trees)


def _blank(like: Array) -> Sums:
    return tuple(np.empty((3, *like.shape), like.dtype))


def _swept(own: Array, w: Array, trees: WeightedForest, keep: bool) -> Iterator[tuple[Tree, Sums]]:
    """Yield each tree with its sums. Without `keep`, the next tree overwrites them."""
    sums, w, forest = _blank(own), w.T.copy(), trees.forest
    rows = (t.numpy() for t in (forest.node, trees.parent_place, trees.up, trees.down))
    for depth, node, parent, up, down in zip(forest.depth.numpy(), *rows, strict=True):
        tree = node, parent, up, down, depth.searchsorted(np.arange(depth[-1] + 2))
        sums = _blank(own) if keep else sums
        own.take(node, 0, sums[0], "clip")  # the default mode would copy twice
        _SWEEPS[w.ndim](sums, tree, w)
        yield tree, sums


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
        ctx.save_for_backward(own, transition)
        ctx.trees, total = trees, torch.zeros_like(own)
        keep = transition.dim() == 2 and ctx.needs_input_grad[0]
        keep &= 3 * len(trees.up) * own.nbytes <= _MAX_KEPT_BYTES
        swept = _swept(own.detach().numpy(), transition.detach().numpy(), trees, keep)
        ctx.kept = list(swept) if keep else None
        for (node, *_), (_, heard, _) in ctx.kept or swept:
            _scatter(heard, node, total.numpy(), True)
        return total.div_(len(trees.up))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        own, w = (saved.detach().contiguous().numpy() for saved in ctx.saved_tensors)
        incoming = (grad / len(ctx.trees.up)).contiguous().numpy()
        by_own, by_w, back = np.zeros_like(own), np.zeros_like(w), _blank(own)
        for tree, (below, heard, rest) in ctx.kept or _swept(own, w, ctx.trees, keep=False):
            node, parent, up, down, levels = tree
            _through_norm(incoming, node, heard, back[0])
            _SWEEPS[w.ndim](back, (node, parent, down, up, levels), w)
            _scatter(back[1], node, by_own, False)
            for first, second in ((back[0], rest), (back[2], below)):
                if w.ndim == 2:
                    by_w += first.T @ second
                else:
                    _add_column_dots(first, second, by_w)
        return torch.from_numpy(by_own), torch.from_numpy(by_w), None


@njit(inline="always")
def _flushed(value: float) -> float:
    # A gradient fades along a tree into denormal numbers, which are many times slower.
    return value - value if abs(value) < _TINY else value


@_kernel
def _scatter(x: Array, node: Array, total: Array, unit: bool) -> None:
    """Add each row, at `unit` length if asked, to its node's row of `total`."""
    for v in range(len(node)):
        u, scale = node[v], x.dtype.type(1)
        if unit:
            square = x.dtype.type(0)
            for c in range(x.shape[1]):
                square += x[v, c] * x[v, c]
            scale /= max(np.sqrt(square), _SHORTEST) if square < np.inf else _NAN
        for c in range(x.shape[1]):
            total[u, c] += scale * x[v, c]


@_kernel
def _through_norm(grad: Array, node: Array, heard: Array, out: Array) -> None:
    """Turn the gradient of the unit rows, by node, into that of `heard`: (g − ĥ ĥ·g) / ‖h‖."""
    for v in range(len(node)):
        u, square, along = node[v], grad.dtype.type(0), grad.dtype.type(0)
        for c in range(grad.shape[1]):
            square += heard[v, c] * heard[v, c]
            along += heard[v, c] * grad[u, c]
        length = np.sqrt(square)
        along = along / square if length > _SHORTEST else along - along
        scale = grad.dtype.type(1) / max(length, _SHORTEST)
        for c in range(grad.shape[1]):
            out[v, c] = scale * (grad[u, c] - along * heard[v, c])


@_kernel
def _diagonal_sweeps(sums: Sums, tree: Tree, w: Array) -> None:
    """Fill the `sums`, of which S starts as each node's own term."""
    below, heard, rest = sums
    _, parent, up, down, levels = tree
    roots, width = levels[1], len(w)
    for v in range(len(parent) - 1, roots - 1, -1):
        p, a = parent[v], up[v]
        for c in range(width):
            rest[v, c] = _flushed(a * w[c] * below[v, c])
        for c in range(width):
            below[p, c] += rest[v, c]
    for v in range(roots):
        for c in range(width):
            heard[v, c], rest[v, c] = below[v, c], 0
    for v in range(roots, len(parent)):
        p, b = parent[v], down[v]
        for c in range(width):
            rest[v, c] = _flushed(b * (heard[p, c] - rest[v, c]))
        for c in range(width):
            heard[v, c] = below[v, c] + w[c] * rest[v, c]


@_kernel
def _full_sweeps(sums: Sums, tree: Tree, w: Array) -> None:
    """The same with one matrix product for each level. `w` is W_Aᵀ."""
    below, heard, rest = sums
    _, parent, up, down, levels = tree
    width = len(w)
    for level in range(len(levels) - 2, 0, -1):
        first, stop = levels[level], levels[level + 1]
        np.dot(below[first:stop], w, rest[first:stop])
        for v in range(first, stop):
            p, a = parent[v], up[v]
            for c in range(width):
                below[p, c] += _flushed(a * rest[v, c])
    for v in range(levels[1]):
        for c in range(width):
            heard[v, c], rest[v, c] = below[v, c], 0
    for level in range(1, len(levels) - 1):
        first, stop = levels[level], levels[level + 1]
        for v in range(first, stop):
            p, a, b = parent[v], up[v], down[v]
            for c in range(width):
                rest[v, c] = _flushed(b * (heard[p, c] - a * rest[v, c]))
        np.dot(rest[first:stop], w, heard[first:stop])
        for v in range(first, stop):
            for c in range(width):
                heard[v, c] += below[v, c]


@_kernel
def _add_column_dots(first: Array, second: Array, total: Array) -> None:
    """Add the diagonal of firstᵀ second to `total`."""
    for v in range(len(first)):
        for c in range(len(total)):
            total[c] += first[v, c] * second[v, c]


_SWEEPS = {1: _diagonal_sweeps, 2: _full_sweeps}  # by W_A's dimensions
