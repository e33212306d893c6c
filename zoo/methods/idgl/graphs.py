"""A learned graph as the few operations that IDGL asks of it, so that it need not be built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from zoo.layers import devices
from zoo.layers.dropout import Mask, draw_mask
from zoo.layers.precision import precise
from zoo.layers.sparse import Matrix

ByTile = Callable[[slice, slice], Tensor]

TINY = 1e-12
TILE = 384  # float32 tiles of this side stay in a core's cache
GPU_TILE = 4096  # 64 MB, which fills a GPU


def inverse(x: Tensor) -> Tensor:
    """Return 1 / x, but 0 where x is 0, so that an empty row sends no huge gradient back."""
    return (x > 0) / x.clamp_min(TINY)


def spans(shape: tuple[int, int], device: torch.device) -> tuple[list[slice], list[slice]]:
    """Return the tiles' rows and columns. On a GPU, a narrow matrix gets taller tiles."""
    height = width = TILE
    if devices.is_gpu(device):
        width = min(shape[1], GPU_TILE)
        height = GPU_TILE**2 // width
    return _cut(shape[0], height), _cut(shape[1], width)


def _cut(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return ⟨a, b⟩ for two matrices, or for each in a stack. Shapes: [..., N, S] -> [...]."""
    if a.dim() > 2:
        return (precise(a) * b).sum((-2, -1))
    if not a.is_contiguous():  # two transposed views then need no copy
        a, b = a.T, b.T
    a = precise(a)  # a long sum, even in mixed precision
    return torch.dot(a.reshape(-1), b.reshape(-1).to(a.dtype))


class Graph(ABC):
    """A non-negative [N, S] matrix A: nodes against nodes (S = N) or against anchors.

    `Explicit` and `Factored` may also hold a stack [T, N, S]. Every result then has that axis too.
    """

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
        self.shape = (matrix.size(-2), matrix.size(-1))

    def matmul(self, f: Tensor, rows: Tensor | None = None) -> Tensor:
        return select(self.matrix @ f, rows)

    def rmatmul(self, f: Tensor) -> Tensor:
        return self.matrix.mT @ f

    def rows(self, rows: Tensor | None) -> Tensor:
        return select(self.matrix, rows)

    def block(self, rows: slice, cols: slice) -> Tensor:
        return self.matrix.detach()[..., rows, cols]

    def square_norm(self) -> Tensor:
        return dot(self.matrix, self.matrix)

    def inner(self, x: Matrix, gram: Graph) -> Tensor:
        return dot(self.matrix, gram.rows(None))

    def two_step(self) -> Graph:
        return Explicit(self.matrix.mT @ (inverse(self.row_sums) * self.matrix))

    @cached_property
    def row_sums(self) -> Tensor:
        return self.matrix.sum(-1, keepdim=True)


class Factored(Graph):
    """A = U Vᵀ with U [N, K] and V [S, K]. Every operation is linear in N.

    This is the graph itself when no entry of U Vᵀ is negative and the threshold is zero.
    """

    def __init__(self, u: Tensor, v: Tensor) -> None:
        self.u, self.v, self.like = u, v, u
        self.shape, self.symmetric = (u.size(-2), v.size(-2)), u is v

    def matmul(self, f: Tensor, rows: Tensor | None = None) -> Tensor:
        return select(self.u, rows) @ (self.v.mT @ f)

    def rmatmul(self, f: Tensor) -> Tensor:
        return self.v @ (self.u.mT @ f)

    def rows(self, rows: Tensor | None) -> Tensor:
        return select(self.u, rows) @ self.v.mT

    def block(self, rows: slice, cols: slice) -> Tensor:
        return self.u.detach()[..., rows, :] @ self.v.detach()[..., cols, :].mT

    def square_norm(self) -> Tensor:
        left = self.u.mT @ self.u
        return dot(left, left if self.symmetric else self.v.mT @ self.v)

    def inner(self, x: Matrix, gram: Graph) -> Tensor:
        project = x.T.__matmul__
        left = side_by_side(project, self.u)
        return dot(left, left if self.symmetric else side_by_side(project, self.v))

    def two_step(self) -> Graph:
        return Factored(self.v @ (self.u.mT @ (inverse(self.row_sums) * self.u)), self.v)

    @cached_property
    def row_sums(self) -> Tensor:
        return self.u @ self.v.sum(-2)[..., None]

    def exact_inner(self, other: Factored) -> Tensor:
        """Return ⟨A, B⟩ in float64, since distances are differences of such near-equal sums."""
        left = self.u.double().mT @ other.u.double()
        both = self.symmetric and other.symmetric
        return dot(left, left if both else self.v.double().mT @ other.v.double())

    @cached_property
    def exact_square_norm(self) -> Tensor:
        return self.exact_inner(self)


def select(matrix: Tensor, rows: Tensor | None) -> Tensor:
    """Shapes: [..., N, K], rows [R] -> [..., R, K]. None stands for all rows."""
    return matrix if rows is None else matrix.index_select(-2, rows)


def stack(graphs: list[Any]) -> Graph:
    if isinstance(graphs[0], Explicit):
        return Explicit(torch.stack([graph.matrix for graph in graphs]))
    u = torch.stack([graph.u for graph in graphs])
    return Factored(u, u if graphs[0].symmetric else torch.stack([graph.v for graph in graphs]))


def dropped(graph: Graph, p: float) -> Graph:
    return graph.dropped(draw_mask(graph.shape, p, graph.like.device)) if p else graph


def side_by_side(apply: Callable[[Tensor], Tensor], f: Tensor) -> Tensor:
    """Apply a linear map on the rows to a whole stack at once. [..., N, K] -> [..., R, K]."""
    if f.dim() == 2:
        return apply(f)
    return apply(f.transpose(0, 1).flatten(1)).unflatten(1, (len(f), -1)).transpose(0, 1)


def grid(shape: tuple[int, int], upper: bool, device: torch.device) -> list[tuple[slice, slice]]:
    """Return each tile's span, column by column; with `upper`, none below the diagonal."""
    all_rows, all_cols = spans(shape, device)
    return [(i, j) for j in all_cols for i in all_rows if not upper or i.start <= j.start]


def sum_tiles(graph: Graph, symmetric: bool, term: ByTile) -> Tensor:
    """Add up a `term` for each tile. If it is `symmetric`, a tile stands for its mirror too."""
    tiles = grid(graph.shape, symmetric, graph.like.device)
    return torch.stack([term(i, j) * (2 if symmetric and i != j else 1) for i, j in tiles]).sum(0)


@torch.no_grad()
def square_distance(a: Graph, b: Graph) -> Tensor:
    """Return ‖A − B‖²."""
    if isinstance(a, Factored) and isinstance(b, Factored):
        return (a.exact_square_norm + b.exact_square_norm - 2 * a.exact_inner(b)).clamp_min(0)

    def square_gap(rows: slice, cols: slice) -> Tensor:
        gap = b.block(rows, cols) - a.block(rows, cols)
        return dot(gap, gap)

    return sum_tiles(a, a.symmetric and b.symmetric, square_gap)


@torch.no_grad()
def square_size(graph: Graph) -> Tensor:
    """Return ‖A‖² as the divisor of a `square_distance`."""
    size = graph.exact_square_norm if isinstance(graph, Factored) else graph.square_norm()
    return size.clamp_min(TINY)
