"""A learned graph as the few operations that IDGL asks of it, so that it need not be built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from zoo.layers.dropout import Mask
from zoo.layers.sparse import Matrix
from zoo.precision import precise

TINY = 1e-12
TILE = 384  # float32 tiles of this side stay in a core's cache


def inverse(x: Tensor) -> Tensor:
    """Return 1 / x, but 0 where x is 0, so that an empty row sends no huge gradient back."""
    return (x > 0) / x.clamp_min(TINY)


def spans(size: int) -> list[slice]:
    return [slice(start, min(start + TILE, size)) for start in range(0, size, TILE)]


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return ⟨a, b⟩ for two matrices, without a copy when both are transposed views."""
    if not a.is_contiguous():
        a, b = a.T, b.T
    a = precise(a)  # a long sum, even in mixed precision
    return torch.dot(a.reshape(-1), b.reshape(-1).to(a.dtype))


class Graph(ABC):
    """A non-negative [N, S] matrix A: nodes against nodes (S = N) or against anchors."""

    shape: tuple[int, int]
    symmetric: bool = False
    like: Tensor  # carries the dtype and device

    @abstractmethod
    def matmul(self, f: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return (A F)[rows]. Shapes: [S, K] -> [R, K]."""

    @abstractmethod
    def rmatmul(self, f: Tensor) -> Tensor:
        """Return Aᵀ F. Shapes: [N, K] -> [S, K]."""

    @abstractmethod
    def rows(self, rows: Tensor | None) -> Tensor:
        """Return A[rows] as a dense matrix."""

    @abstractmethod
    def block(self, rows: slice, cols: slice) -> Tensor:
        """Return one tile, without gradient."""

    @abstractmethod
    def square_norm(self) -> Tensor:
        """Return ‖A‖²."""

    @abstractmethod
    def inner(self, x: Matrix, gram: Graph) -> Tensor:
        """Return ⟨A, X Xᵀ⟩ from X [N, D] or from `gram` = X Xᵀ, whichever is cheaper."""

    @abstractmethod
    def two_step(self) -> Graph:
        """Return B′ = Aᵀ Δ⁻¹ A, with Δ the row sums. Shape [S, S]."""

    def dropped(self, mask: Mask) -> Graph:
        """Return A after dropout."""
        return Explicit(self.rows(None) * mask.keep * mask.scale)

    @cached_property
    def row_sums(self) -> Tensor:
        return self.matmul(self.like.new_ones(self.shape[1], 1))

    @cached_property
    def column_sums(self) -> Tensor:
        return self.rmatmul(self.like.new_ones(self.shape[0], 1))


class Explicit(Graph):
    """A held as one tensor: for small graphs, and for similarities that are not inner products."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = self.like = matrix
        self.shape = (matrix.size(0), matrix.size(1))

    def matmul(self, f: Tensor, rows: Tensor | None = None) -> Tensor:
        product = self.matrix @ f
        return product if rows is None else product[rows]

    def rmatmul(self, f: Tensor) -> Tensor:
        return self.matrix.T @ f

    def rows(self, rows: Tensor | None) -> Tensor:
        return self.matrix if rows is None else self.matrix[rows]

    def block(self, rows: slice, cols: slice) -> Tensor:
        return self.matrix.detach()[rows, cols]

    def square_norm(self) -> Tensor:
        return dot(self.matrix, self.matrix)

    def inner(self, x: Matrix, gram: Graph) -> Tensor:
        return dot(self.matrix, gram.rows(None))

    def two_step(self) -> Graph:
        return Explicit(self.matrix.T @ (inverse(self.row_sums) * self.matrix))

    @cached_property
    def row_sums(self) -> Tensor:
        return self.matrix.sum(1, keepdim=True)


class Factored(Graph):
    """A = U Vᵀ with U [N, K] and V [S, K]. Every operation is linear in N.

    This is the graph itself when no entry of U Vᵀ is negative and the threshold is zero.
    """

    def __init__(self, u: Tensor, v: Tensor) -> None:
        self.u, self.v, self.like = u, v, u
        self.shape, self.symmetric = (len(u), len(v)), u is v

    def matmul(self, f: Tensor, rows: Tensor | None = None) -> Tensor:
        return (self.u if rows is None else self.u[rows]) @ (self.v.T @ f)

    def rmatmul(self, f: Tensor) -> Tensor:
        return self.v @ (self.u.T @ f)

    def rows(self, rows: Tensor | None) -> Tensor:
        return (self.u if rows is None else self.u[rows]) @ self.v.T

    def block(self, rows: slice, cols: slice) -> Tensor:
        return self.u.detach()[rows] @ self.v.detach()[cols].T

    def square_norm(self) -> Tensor:
        left = self.u.T @ self.u
        return dot(left, left if self.symmetric else self.v.T @ self.v)

    def inner(self, x: Matrix, gram: Graph) -> Tensor:
        transposed = x.T
        left = transposed @ self.u
        return dot(left, left if self.symmetric else transposed @ self.v)

    def two_step(self) -> Graph:
        return Factored(self.v @ (self.u.T @ (inverse(self.row_sums) * self.u)), self.v)

    @cached_property
    def row_sums(self) -> Tensor:
        return (self.u @ self.v.sum(0))[:, None]

    def exact_inner(self, other: Factored) -> float:
        """Return ⟨A, B⟩ in float64, since distances are differences of such near-equal sums."""
        left = self.u.double().T @ other.u.double()
        both = self.symmetric and other.symmetric
        return float(dot(left, left if both else self.v.double().T @ other.v.double()))

    @cached_property
    def exact_square_norm(self) -> float:
        return self.exact_inner(self)


def grid(shape: tuple[int, int], upper: bool) -> Iterator[tuple[slice, slice]]:
    """Yield each tile's span, column by column; with `upper`, none below the diagonal."""
    for cols in spans(shape[1]):
        for rows in spans(shape[0]):
            if not upper or rows.start <= cols.start:
                yield rows, cols


@torch.no_grad()
def square_distance(a: Graph, b: Graph) -> float:
    """Return ‖A − B‖²."""
    if isinstance(a, Factored) and isinstance(b, Factored):
        return max(0.0, a.exact_square_norm + b.exact_square_norm - 2 * a.exact_inner(b))
    upper, parts = a.symmetric and b.symmetric, []
    for rows, cols in grid(a.shape, upper):
        gap = b.block(rows, cols) - a.block(rows, cols)
        parts.append(dot(gap, gap) * (2 if upper and rows != cols else 1))
    return float(torch.stack(parts).sum())
