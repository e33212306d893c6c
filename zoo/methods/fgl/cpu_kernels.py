"""numba's sweeps over one tree. Rows are in the tree's level order unless named otherwise."""

from functools import partial

import numpy as np
from numba import njit

from datamodules.precompute.jit import kernel

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_kernel = partial(kernel, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
Array = np.ndarray
_SHORTEST = np.float32(1e-12)  # as in F.normalize
_NAN = np.float32(np.nan)  # for a row whose length overflows, which would else pass as zero
_TINY = np.float32(1e-30)


@njit(inline="always")
def _flushed(value: float) -> float:
    # A gradient fades along a tree into denormal numbers, which are many times slower.
    return value - value if abs(value) < _TINY else value


@_kernel
def gather(x: Array, node: Array, out: Array) -> None:
    for v in range(len(node)):
        u = node[v]
        for c in range(x.shape[1]):
            out[v, c] = x[u, c]


@_kernel
def scatter(x: Array, node: Array, total: Array, unit: bool) -> None:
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
def through_norm(grad: Array, node: Array, heard: Array, out: Array) -> None:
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
def diagonal_sweeps(
    below: Array,
    heard: Array,
    rest: Array,
    parent: Array,
    up: Array,
    down: Array,
    w: Array,
    levels: Array,
) -> None:
    """`below` holds each node's own term and becomes S; `heard` becomes H′.

    `rest` becomes α(p→v) (H′_p − α(v→p) W_A S_v). Level l is rows `levels[l]:levels[l + 1]`.
    """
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
def full_sweeps(
    below: Array,
    heard: Array,
    rest: Array,
    parent: Array,
    up: Array,
    down: Array,
    w: Array,
    levels: Array,
) -> None:
    """The same with one matrix product for each level. `w` is W_Aᵀ."""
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
def add_column_dots(first: Array, second: Array, total: Array) -> None:
    """Add the diagonal of firstᵀ second to `total`."""
    for v in range(len(first)):
        for c in range(len(total)):
            total[c] += first[v, c] * second[v, c]
