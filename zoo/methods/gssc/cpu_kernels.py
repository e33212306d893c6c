"""A block's training pass as compiled loops. `cpu_block.py` calls them, and names the symbols.

Rows go through a whole chain of layers a few graphs at a time, and so stay in the CPU's cache.
Only a BatchNorm, which needs all rows' moments, ends a chain. An empty array stands for a part
that is switched off. All arrays are contiguous, and no bounds are checked. The parts stand in
one file because numba notices edits to that file only.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from datamodules.precompute.jit import kernel

_kernel = partial(kernel, fastmath={"contract", "reassoc"}, error_model="numpy")
_part = partial(_kernel, no_cpython_wrapper=True, no_cfunc_wrapper=True)  # quicker to compile
Array = np.ndarray
_index = np.uint64  # spares numba its test for an index that counts from the end
ROWS = 96


class Weights(NamedTuple):
    """A block's weights, or their gradients. Matrices are [out, in]."""

    first: Array  # GINE's two layers
    first_bias: Array
    second: Array
    second_bias: Array
    widen: Array
    widen_bias: Array
    narrow: Array
    narrow_bias: Array
    norms: Array  # [3, 2, m]: the scale and the shift of the last, the local and the global norm
    scaling: Array  # [2, m]
    mix: Array  # the maps on the coefficients before the gain, and after it unless shared
    after: Array
    own: Array  # Ws
    global_bias: Array
    kernels: Array  # [Wq, Wk, Wsq, Wsk], always [in, out]
    phi: Array  # Φ [G d, r]


class Batch(NamedTuple):
    x: Array  # [N, m]
    e: Array  # [E, m] or [1, m]
    ends: Array  # [2, E]
    ptr: Array  # [G + 1]
    groups: Array  # the bounds, in graphs, of the runs that have about ROWS rows
    vectors: Array  # P [N, d]
    squares: Array
    degree_terms: Array  # [N, 2]
    keep: tuple[Array, ...]  # the masks of the local, the global, the hidden and the last dropout
    scales: Array  # [4], their factors


class Saved(NamedTuple):
    gathered: Array  # [N, m], the input of GINE's MLP
    inner: Array  # [N, m], its hidden layer
    hidden: Array  # [N, 2m]
    sums: Array  # [3, N, m], the norms' inputs
    moments: Array  # [3, 3, m], their means, variances and 1 / √(variance + ε)
    own: Array  # X' Ws [N, m]
    projected: Array  # Pᵀ X' [G d, m]
    mixed: Array  # the same after `mix`


def _tile(rows: int, lanes: int) -> Any:
    """Return a product whose `rows` × `lanes` sums stay in registers. BLAS copies its inputs."""

    @intrinsic
    def tile(_: Any, out: Any, a: Any, b: Any, places: Any, add: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
            into, left, right = (
                context.make_array(kind)(context, builder, array).data
                for kind, array in zip(signature.args[:3], given, strict=False)
            )
            row, column, count, width, row_step, step = cgutils.unpack_tuple(builder, given[3])
            vector, lane = ir.VectorType(context.get_data_type(b.dtype), lanes), ir.IntType(32)

            def at(data: Any, i: Any, stride: Any, j: Any) -> Any:
                return builder.gep(data, [builder.add(builder.mul(i, stride), j)])

            def block(data: Any, i: Any) -> Any:
                return builder.bitcast(at(data, i, width, column), vector.as_pointer())

            own = [builder.add(row, row.type(i)) for i in range(rows)]
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in own]
            with builder.if_then(given[4]):
                for i, total in zip(own, sums, strict=True):
                    builder.store(builder.load(block(into, i), align=1), total)
            with cgutils.for_range(builder, count) as loop:
                terms = builder.load(block(right, loop.index), align=1)
                for i, total in zip(own, sums, strict=True):
                    one = builder.load(at(left, i, row_step, builder.mul(loop.index, step)))
                    one = builder.insert_element(vector(None), one, lane(0))
                    each = builder.shuffle_vector(one, one, ir.VectorType(lane, lanes)(None))
                    term = builder.fmul(each, terms, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
            for i, total in zip(own, sums, strict=True):
                builder.store(builder.load(total), block(into, i), align=1)

        return types.void(out, a, b, types.UniTuple(types.intp, 6), types.boolean), build

    return tile


_6_by_16, _4_by_16, _1_by_16, _1_by_1 = _tile(6, 16), _tile(4, 16), _tile(1, 16), _tile(1, 1)


@_part
def _multiply(out: Array, a: Array, b: Array, row_step: int, step: int, add: int) -> Array:
    """out[i, j] = Σ_k a.flat[i row_step + k step] b[k, j], or `add` that to it."""
    (rows, width), count = out.shape, len(b)
    sixes = rows - rows % 6 - 6 * (rows % 6 in (1, 2) and rows > 6)  # so that fours can follow
    fours = rows - (rows - sixes) % 4
    for j in range(0, width - 15, 16):
        for i in range(0, sixes, 6):
            _6_by_16(out, a, b, (i, j, count, width, row_step, step), add > 0)
        for i in range(sixes, fours, 4):
            _4_by_16(out, a, b, (i, j, count, width, row_step, step), add > 0)
        for i in range(fours, rows):
            _1_by_16(out, a, b, (i, j, count, width, row_step, step), add > 0)
    for j in range(width - width % 16, width):
        for i in range(rows):
            _1_by_1(out, a, b, (i, j, count, width, row_step, step), add > 0)
    return out


@_part
def _fill(out: Array, a: Array, b: Array) -> Array:
    """out = a b. Without the casts, numba would compile `_multiply` again for each literal."""
    return _multiply(out, a, b, len(b), np.intp(1), np.intp(0))


@_part
def _add_product(out: Array, a: Array, b: Array) -> Array:
    """out += a b."""
    return _multiply(out, a, b, len(b), np.intp(1), np.intp(1))


@_part
def _new(rows: int, width: int, like: Array) -> Array:
    return np.empty((rows, width), like.dtype)


@_part
def _product(a: Array, b: Array) -> Array:
    """Return a b."""
    return _fill(_new(len(a), b.shape[1], a), a, b)


@_part
def _add_transposed(out: Array, a: Array, b: Array) -> None:
    """out += aᵀ b."""
    for first in range(0, len(a), 48):  # so many rows of both fit the nearest cache
        rows = slice(first, first + 48)
        _multiply(out, a[rows], b[rows], np.intp(1), a.shape[1], np.intp(1))


@_part
def _expand(out: Array, basis: Array, ptr: Array, coefficients: Array) -> Array:
    """Fill `out` with P C for each of the graphs that `ptr` bounds in the batch's `basis`."""
    d = basis.shape[1]
    for g in range(len(ptr) - 1):
        own, given = out[ptr[g] - ptr[0] : ptr[g + 1] - ptr[0]], coefficients[g * d : g * d + d]
        _fill(own, basis[ptr[g] : ptr[g + 1]], given)
    return out


@_part
def _project(out: Array, basis: Array, ptr: Array, x: Array) -> Array:
    """Fill `out` with Pᵀ X in the same way."""
    d = basis.shape[1]
    for g in range(len(ptr) - 1):
        own, given = out[g * d : g * d + d], x[ptr[g] - ptr[0] : ptr[g + 1] - ptr[0]]
        _multiply(own, basis[ptr[g] : ptr[g + 1]], given, np.intp(1), d, np.intp(0))
    return out


@_part
def _times(a: Array, b: Array) -> Array:
    """Return a ⊙ b, where b may have one column."""
    out = _new(len(a), a.shape[1], a)
    for i in range(len(a)):
        if b.shape[1] == 1:
            for c in range(a.shape[1]):
                out[i, c] = a[i, c] * b[i, 0]
        else:
            for c in range(a.shape[1]):
                out[i, c] = a[i, c] * b[i, c]
    return out


@_part
def _pair_products(a: Array, b: Array, shared: bool) -> Array:
    """Return a ⊙ b, summed to one column if `shared`."""
    out = _new(len(a), 1 if shared else a.shape[1], a)
    for i in range(len(a)):
        if shared:
            total = a.dtype.type(0)
            for c in range(a.shape[1]):
                total += a[i, c] * b[i, c]
            out[i, 0] = total
        else:
            for c in range(a.shape[1]):
                out[i, c] = a[i, c] * b[i, c]
    return out


@_part
def _gain(factors: Array, term: int, shared: bool) -> Array:
    """Return G or, for `term` 1, Gs, from Φ [Wq, Wk, Wsq, Wsk]."""
    width = factors.shape[1] // 4
    out, first = _new(len(factors), 1 if shared else width, factors), 2 * term * width
    for i in range(len(factors)):
        if shared:
            total = factors.dtype.type(0)
            for c in range(width):
                total += factors[i, _index(first + c)] * factors[i, _index(first + width + c)]
            out[i, 0] = total
        else:
            for c in range(width):
                out[i, c] = factors[i, _index(first + c)] * factors[i, _index(first + width + c)]
    return out


@_part
def _gain_gradient(out: Array, factors: Array, term: int, grad: Array) -> None:
    """Fill that term's half of `out` with the gradient of its factors."""
    width = factors.shape[1] // 4
    for i in range(len(factors)):
        for side in range(2):
            own, other = (2 * term + side) * width, (2 * term + 1 - side) * width
            if grad.shape[1] == 1:
                for c in range(width):
                    out[i, _index(own + c)] = grad[i, 0] * factors[i, _index(other + c)]
            else:
                for c in range(width):
                    out[i, _index(own + c)] = grad[i, c] * factors[i, _index(other + c)]


@_part
def _add(out: Array, a: Array) -> None:
    for i in range(len(a)):
        for c in range(a.shape[1]):
            out[i, c] += a[i, c]


@_part
def _drop(h: Array, keep: Array, scale: float) -> None:
    for i in range(len(keep)):
        for c in range(h.shape[1]):
            h[i, c] *= scale * keep[i, c]


@_part
def _hidden_layer(out: Array, x: Array, weight: Array, bias: Array) -> None:
    """Fill `out` with ReLU(x weight + bias)."""
    zero = x.dtype.type(0)
    _fill(out, x, weight)
    for i in range(len(out)):
        for c in range(out.shape[1]):
            z = out[i, c] + bias[c]
            out[i, c] = zero if z <= zero else z


@_part
def _hidden_gradient(grad: Array, hidden: Array, scale: float, by_bias: Array) -> Array:
    """Take `grad` back through a hidden layer's dropout and ReLU, in place."""
    zero = grad.dtype.type(0)
    for i in range(len(grad)):
        for c in range(grad.shape[1]):
            passed = grad[i, c] * scale
            passed = passed if hidden[i, c] > zero else zero
            grad[i, c] = passed
            by_bias[c] += passed
    return grad


@_part
def _residual(
    s: Array, first: int, x: Array, h: Array, bias: Array, keep: Array, scale: float, sums: Array
) -> None:
    """Fill s from its row `first` with x + Dropout(h + bias), and add to its first two `sums`.

    They are taken about the batch's first row, so that the variance does not cancel.
    """
    out = s[first : first + len(x)]
    for i in range(len(x)):
        if len(keep):
            for c in range(x.shape[1]):
                out[i, c] = x[i, c] + (h[i, c] + bias[c]) * (scale * keep[i, c])
        else:
            for c in range(x.shape[1]):
                out[i, c] = x[i, c] + h[i, c] + bias[c]
    centre, total, squares = s[0], sums[0], sums[1]
    for i in range(len(x)):
        for c in range(x.shape[1]):
            apart = out[i, c] - centre[c]
            total[c] += apart
            squares[c] += apart * apart


@_part
def _finish_moments(moments: Array, s: Array, eps: float) -> None:
    for c in range(s.shape[1]):
        apart = moments[0, c] / len(s)
        variance = max(moments[1, c] / len(s) - apart * apart, 0.0)
        moments[0, c], moments[1, c] = s[0, c] + apart, variance
        moments[2, c] = 1 / np.sqrt(variance + eps)


@_part
def _normalised(s: Array, moments: Array, norm: Array) -> Array:
    out = _new(len(s), s.shape[1], s)
    mean, inverse, scale, shift = moments[0], moments[2], norm[0], norm[1]
    for i in range(len(s)):
        for c in range(s.shape[1]):
            out[i, c] = (s[i, c] - mean[c]) * inverse[c] * scale[c] + shift[c]
    return out


@_part
def _add_norm_gradients(by_norm: Array, grad: Array, s: Array, moments: Array) -> None:
    mean, inverse, by_scale, by_shift = moments[0], moments[2], by_norm[0], by_norm[1]
    for i in range(len(s)):
        for c in range(s.shape[1]):
            by_scale[c] += grad[i, c] * (s[i, c] - mean[c]) * inverse[c]
            by_shift[c] += grad[i, c]


@_part
def _back_through_norm(
    grad: Array, s: Array, moments: Array, norm: Array, by_norm: Array, size: int, by_x: Array
) -> Array:
    """Return the gradient of s, and add it to that of the residual, `by_x`."""
    out, share = _new(len(s), s.shape[1], s), s.dtype.type(1 / size)
    mean, inverse, scale = moments[0], moments[2], norm[0]
    by_scale, by_shift = by_norm[0], by_norm[1]
    for i in range(len(s)):
        for c in range(s.shape[1]):
            common = by_shift[c] + by_scale[c] * (s[i, c] - mean[c]) * inverse[c]
            out[i, c] = scale[c] * inverse[c] * (grad[i, c] - share * common)
    _add(by_x, out)
    return out


@_part
def _back_through_dropout(grad: Array, keep: Array, scale: float, by_bias: Array) -> None:
    """Without dropout the norm takes the bias out again, so its gradient stays zero."""
    for i in range(len(keep)):
        for c in range(grad.shape[1]):
            grad[i, c] *= scale * keep[i, c]
            by_bias[c] += grad[i, c]


@_part
def _joined(s: Array, moments: Array, norms: Array, rows: slice) -> Array:
    """Return Y, the sum of the branches' norms."""
    y = _normalised(s[1][rows], moments[1], norms[1])
    if len(norms) > 2:
        _add(y, _normalised(s[2][rows], moments[2], norms[2]))
    return y


@_kernel
def branches(batch: Batch, w: Weights, saved: Saved) -> None:
    """Fill in what the two branches save. Here, and in `feed_forward`, matrices are [in, out].

    `saved.gathered` starts as x, and `saved.moments` as zeros.
    """
    x, e, a, keep, scales = batch.x, batch.e, saved.gathered, batch.keep, batch.scales
    s, moments, zero, d = saved.sums, saved.moments, x.dtype.type(0), batch.vectors.shape[1]
    for k in range(batch.ends.shape[1]):
        v, u, own = _index(batch.ends[0, k]), _index(batch.ends[1, k]), _index(k * (len(e) > 1))
        for c in range(x.shape[1]):
            z = x[v, c] + e[own, c]
            a[u, c] += zero if z <= zero else z
    for group in range(len(batch.groups) - 1):
        low, high = batch.groups[group], batch.groups[group + 1]
        ptr, slots = batch.ptr[low : high + 1], slice(low * d, high * d)
        rows = slice(ptr[0], ptr[-1])
        _hidden_layer(saved.inner[rows], a[rows], w.first, w.first_bias)
        h = _product(saved.inner[rows], w.second)
        _residual(s[1], ptr[0], x[rows], h, w.second_bias, keep[0][rows], scales[0], moments[1])
        if not d:
            continue
        scaled = _times(x[rows], _product(batch.degree_terms[rows], w.scaling))
        projected = _project(saved.projected[slots], batch.vectors, ptr, scaled)
        mixed = _fill(saved.mixed[slots], projected, w.mix)
        factors, shared = _product(w.phi[slots], w.kernels), not len(w.after)
        coefficients = _times(mixed, _gain(factors, np.intp(0), shared))
        coefficients = coefficients if shared else _product(coefficients, w.after)
        _expand(h, batch.vectors, ptr, coefficients)
        own_value = _fill(saved.own[rows], scaled, w.own)
        own_gain = _gain(factors, np.intp(1), shared)
        diagonal = _expand(_new(len(h), own_gain.shape[1], h), batch.squares, ptr, own_gain)
        _add(h, _times(own_value, diagonal))
        _residual(s[2], ptr[0], x[rows], h, w.global_bias, keep[1][rows], scales[1], moments[2])


@_kernel
def feed_forward(batch: Batch, w: Weights, saved: Saved, eps: float) -> Array:
    """Return the block's output, once `branches` has run."""
    s, moments, keep, scales = saved.sums, saved.moments, batch.keep, batch.scales
    for branch in range(1, len(w.norms)):
        _finish_moments(moments[branch], s[branch], eps)
    for first in range(0, len(batch.x), ROWS):
        rows = slice(first, first + ROWS)
        y, hidden = _joined(s, moments, w.norms, rows), saved.hidden[rows]
        _hidden_layer(hidden, y, w.widen, w.widen_bias)
        _drop(hidden, keep[2][rows], scales[2])
        h = _product(hidden, w.narrow)
        _residual(s[0], first, y, h, w.narrow_bias, keep[3][rows], scales[3], moments[0])
    _finish_moments(moments[0], s[0], eps)
    return _normalised(s[0], moments[0], w.norms[0])


@_kernel
def feed_forward_gradients(
    batch: Batch, w: Weights, saved: Saved, by: Weights, grad: Array, by_y: Array
) -> None:
    """Add to the weights' gradients `by`, and to `by_y`. Both start as zeros."""
    s, moments, keep, scales, size = saved.sums, saved.moments, batch.keep, batch.scales, len(grad)
    _add_norm_gradients(by.norms[0], grad, s[0], moments[0])
    for first in range(0, size, ROWS):
        rows = slice(first, first + ROWS)
        hidden, own, g = saved.hidden[rows], by_y[rows], grad[rows]
        g = _back_through_norm(g, s[0][rows], moments[0], w.norms[0], by.norms[0], size, own)
        _back_through_dropout(g, keep[3][rows], scales[3], by.narrow_bias)
        _add_transposed(by.narrow, g, hidden)
        g = _hidden_gradient(_product(g, w.narrow), hidden, scales[2], by.widen_bias)
        _add_transposed(by.widen, g, _joined(s, moments, w.norms, rows))
        _add_product(own, g, w.widen)
        for branch in range(1, len(w.norms)):
            _add_norm_gradients(by.norms[branch], own, s[branch][rows], moments[branch])


@_kernel
def branch_gradients(
    batch: Batch,
    w: Weights,
    saved: Saved,
    by: Weights,
    to_phi: Array,
    by_y: Array,
    by_x: Array,
    by_e: Array,
) -> None:
    """Add the rest to `by`, `by_x` and `by_e`. The gradient of GINE's sum overwrites `by_y`.

    `to_phi` is the transpose of `w.kernels`, if Φ needs a gradient.
    """
    x, e, s, moments, keep = batch.x, batch.e, saved.sums, saved.moments, batch.keep
    size, d, zero, one = len(x), batch.vectors.shape[1], x.dtype.type(0), x.dtype.type(1)
    for group in range(len(batch.groups) - 1):
        low, high = batch.groups[group], batch.groups[group + 1]
        ptr, slots = batch.ptr[low : high + 1], slice(low * d, high * d)
        rows = slice(ptr[0], ptr[-1])
        grad, own, inner = by_y[rows], by_x[rows], saved.inner[rows]
        if d:
            g = _back_through_norm(grad, s[2][rows], moments[2], w.norms[2], by.norms[2], size, own)
            _back_through_dropout(g, keep[1][rows], batch.scales[1], by.global_bias)
            factors, shared = _product(w.phi[slots], w.kernels), not len(w.after)
            gain, own_gain = _gain(factors, np.intp(0), shared), _gain(factors, np.intp(1), shared)
            mixed, by_factors = saved.mixed[slots], _new(len(factors), factors.shape[1], factors)
            c = _project(_new(len(mixed), g.shape[1], g), batch.vectors, ptr, g)
            if not shared:
                _add_transposed(by.after, c, _times(mixed, gain))
                c = _product(c, w.after)
            _gain_gradient(by_factors, factors, np.intp(0), _pair_products(c, mixed, shared))
            c = _times(c, gain)
            _add_transposed(by.mix, c, saved.projected[slots])
            by_scaled = _expand(_new(len(g), g.shape[1], g), batch.vectors, ptr, _product(c, w.mix))
            diagonal = _pair_products(g, saved.own[rows], shared)
            by_gain = _project(gain, batch.squares, ptr, diagonal)
            _gain_gradient(by_factors, factors, np.intp(1), by_gain)
            _add_transposed(by.kernels, w.phi[slots], by_factors)
            if len(to_phi):
                _fill(by.phi[slots], by_factors, to_phi)
            g = _times(g, _expand(diagonal, batch.squares, ptr, own_gain))
            factor = _product(batch.degree_terms[rows], w.scaling)
            _add_transposed(by.own, g, _times(x[rows], factor))
            _add_product(by_scaled, g, w.own)
            _add_transposed(by.scaling, batch.degree_terms[rows], _times(by_scaled, x[rows]))
            _add(own, _times(by_scaled, factor))
        g = _back_through_norm(grad, s[1][rows], moments[1], w.norms[1], by.norms[1], size, own)
        _back_through_dropout(g, keep[0][rows], batch.scales[0], by.second_bias)
        _add_transposed(by.second, g, inner)
        g = _hidden_gradient(_product(g, w.second), inner, one, by.first_bias)
        _add_transposed(by.first, g, saved.gathered[rows])
        _add(own, _fill(grad, g, w.first))
    for k in range(batch.ends.shape[1]):
        v, u, at = _index(batch.ends[0, k]), _index(batch.ends[1, k]), _index(k * (len(e) > 1))
        for j in range(x.shape[1]):
            passed = by_y[u, j]
            passed = passed if x[v, j] + e[at, j] > zero else zero
            by_x[v, j] += passed
            by_e[at, j] += passed
