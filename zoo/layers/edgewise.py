"""Products with a learned number on each edge, which build no per-edge vectors.

Each is the other's derivative. An edge is an entry (i, j) of a `Pattern`, in its order.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

from zoo.layers.precision import precise
from zoo.layers.sparse import Pattern, SparseMatrix


def edge_dots(pattern: Pattern, rows: Tensor, columns: Tensor) -> Tensor:
    """Return rows_i · columns_j for each edge. Shapes: [N, K], [M, K] -> [E]."""
    if torch.compiler.is_compiling():  # which fuses this, and cannot trace a sparse layout
        return (precise(rows)[pattern.row] * precise(columns)[pattern.col]).sum(1).to(rows.dtype)
    return _returned(_Dots.apply(precise(rows), precise(columns), pattern), rows)


def edge_sums(pattern: Pattern, weight: Tensor, dense: Tensor) -> Tensor:
    """Return Σ_j weight_ij dense_j for each i. Shapes: [E], [M, K] -> [N, K]."""
    if torch.compiler.is_compiling():
        terms = precise(weight)[:, None] * precise(dense)[pattern.col]
        zeros = terms.new_zeros(len(pattern.ptr) - 1, dense.size(1))
        return _returned(zeros.index_add(0, pattern.row, terms), dense)
    return _returned(_Sums.apply(precise(weight), precise(dense), pattern), dense)


def row_sums(pattern: Pattern, values: Tensor) -> Tensor:
    """Return Σ_j values_ij for each i. Shapes: [E] -> [N]."""
    terms, height = precise(values), len(pattern.ptr) - 1
    return _returned(terms.new_zeros(height).index_add_(0, pattern.row, terms), values)


def _returned(result: Tensor, given: Tensor) -> Tensor:
    """Mixed precision may keep the float32 result; a model in half precision needs its own type."""
    return result if torch.is_autocast_enabled(given.device.type) else result.to(given.dtype)


def _dots(pattern: Pattern, rows: Tensor, columns: Tensor) -> Tensor:
    zeros, shape = rows.new_zeros(len(pattern.col)), (len(rows), pattern.width)
    with warnings.catch_warnings(action="ignore"):  # that the layout is in beta
        mask = torch.sparse_csr_tensor(
            pattern.ptr, pattern.col, zeros, shape, check_invariants=False
        )
    with torch.autocast(rows.device.type, enabled=False):
        dots = torch.sparse.sampled_addmm(mask, rows.contiguous(), columns.contiguous().T)
    return dots.values().clone()  # torch.compile fails on a view of a sparse tensor


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, columns: Tensor, pattern: Pattern) -> Tensor:
        ctx.save_for_backward(rows, columns)
        ctx.pattern = pattern
        return _dots(pattern, rows, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, columns = ctx.saved_tensors
        matrix = SparseMatrix(ctx.pattern, grad.contiguous())
        return matrix @ columns, matrix.T @ rows, None


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, dense: Tensor, pattern: Pattern) -> Tensor:
        ctx.save_for_backward(weight, dense)
        ctx.pattern = pattern
        return SparseMatrix(pattern, weight) @ dense

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        weight, dense = ctx.saved_tensors
        by_weight = _dots(ctx.pattern, grad, dense) if ctx.needs_input_grad[0] else None
        return by_weight, SparseMatrix(ctx.pattern, weight).T @ grad, None
