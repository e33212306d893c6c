"""A row-compressed matrix whose product with a dense one is quick in both directions."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.segments import select_runs
from zoo.layers.adjoint import linear_map
from zoo.layers.exporting import exporting

# Above this share of non-zero entries a dense product is the quicker one.
_MAX_DENSITY = 0.125


@dataclass(eq=False)
class Pattern:
    """Where the entries are: row i owns `col[ptr[i]:ptr[i + 1]]`."""

    ptr: Tensor
    col: Tensor
    width: int
    _spread: dict[int, Pattern] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_sorted(cls, row: Tensor, col: Tensor, height: int, width: int) -> Pattern:
        bounds = torch.arange(height + 1, device=row.device)
        return cls(torch.searchsorted(row.contiguous(), bounds), col.contiguous(), width)

    @cached_property
    def row(self) -> Tensor:
        return torch.repeat_interleave(self.ptr.diff(), output_size=len(self.col))

    @cached_property
    def host_ptr(self) -> Tensor:
        """`ptr` on the CPU, where reading a bound makes no device wait."""
        return self.ptr.cpu()

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """The transpose's pattern, and the order in which it lists our entries."""
        col, order = self.col.int().sort(stable=True)
        flipped = Pattern.from_sorted(col.long(), self.row[order], self.width, len(self.ptr) - 1)
        return flipped, order

    def spread(self, copies: int) -> Pattern:
        """The pattern in which each column has become `copies` neighbouring ones."""
        if copies not in self._spread:
            col = self.col[:, None] * copies + torch.arange(copies, device=self.col.device)
            self._spread[copies] = Pattern(self.ptr * copies, col.flatten(), self.width * copies)
        return self._spread[copies]


@dataclass(eq=False)
class SparseMatrix:
    """An [N, M] matrix. Products are differentiable in the dense operand only.

    Matrices that differ only in their values share one `Pattern`, so the sort that a backward pass
    needs is done once per run; `torch.sparse` repeats it on every step.
    """

    pattern: Pattern
    values: Tensor

    @classmethod
    def from_entries(
        cls, row: Tensor, col: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> SparseMatrix:
        """Build from entries in any order; repeated positions add up."""
        position, slot = (row * shape[1] + col).unique(return_inverse=True)
        summed = values.new_zeros(len(position)).index_add_(0, slot, values)
        return cls(Pattern.from_sorted(position // shape[1], position % shape[1], *shape), summed)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pattern.ptr) - 1, self.pattern.width

    @property
    def T(self) -> SparseMatrix:
        pattern, order = self.pattern.transposed
        return SparseMatrix(pattern, self.values.index_select(0, order))

    def with_values(self, values: Tensor) -> SparseMatrix:
        return SparseMatrix(self.pattern, values)

    def pruned(self) -> SparseMatrix:
        """Return the same matrix without its stored zeros."""
        kept = self.values.nonzero()[:, 0]
        pattern = Pattern.from_sorted(self.pattern.row[kept], self.pattern.col[kept], *self.shape)
        return SparseMatrix(pattern, self.values[kept])

    def detach(self) -> SparseMatrix:
        return self.with_values(self.values.detach())

    def square(self) -> SparseMatrix:
        return self.with_values(self.values.square())

    def __rmul__(self, factor: float) -> SparseMatrix:
        return self.with_values(factor * self.values)

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Shapes: [N, M] @ [M, K] -> [N, K]."""
        return linear_map(dense.to(self.values.dtype), self._times, lambda g: self.T._times(g))

    def _times(self, dense: Tensor) -> Tensor:
        # A weighted embedding bag is a CSR product, with quicker kernels than torch.sparse.mm.
        return F.embedding_bag(
            self.pattern.col,
            dense.detach().contiguous(),
            self.pattern.ptr,
            mode="sum",
            per_sample_weights=self.values.detach(),
            include_last_offset=True,
        )

    def __getitem__(self, rows: slice | Tensor) -> SparseMatrix:
        """Select rows. A slice, which needs both bounds, shares its values with this matrix."""
        ptr, col, width = self.pattern.ptr, self.pattern.col, self.pattern.width
        if isinstance(rows, slice):
            ptr, bounds = ptr[rows.start : rows.stop + 1], self.pattern.host_ptr
            span = slice(int(bounds[rows.start]), int(bounds[rows.stop]))
            return SparseMatrix(Pattern(ptr - span.start, col[span], width), self.values[span])
        entries, _, ptr = select_runs(ptr, rows)
        return SparseMatrix(Pattern(ptr, col[entries], width), self.values.index_select(0, entries))

    def to_dense(self) -> Tensor:
        """Return it as a tensor whose transpose is contiguous."""
        height, width = self.shape
        flat = self.values.new_zeros(width * height)
        flat.index_put_((self.pattern.col * height + self.pattern.row,), self.values)
        return flat.view(width, height).T


Matrix = Tensor | SparseMatrix


@dataclass
class _EdgeList:
    """A square matrix as an exported program multiplies by it."""

    source: Tensor
    target: Tensor
    weight: Tensor

    def __matmul__(self, dense: Tensor) -> Tensor:
        sent = self.weight[:, None] * dense.index_select(0, self.source)
        return torch.zeros_like(dense).index_add(0, self.target, sent)


def compress(dense: Tensor) -> Matrix:
    """Return `dense` [N, M] in whichever form multiplies faster."""
    if exporting() or dense.requires_grad or dense.count_nonzero() > _MAX_DENSITY * dense.numel():
        return dense
    row, col = dense.nonzero(as_tuple=True)
    return SparseMatrix(Pattern.from_sorted(row, col, *dense.shape), dense[row, col])


def square_matrix(edge_index: Tensor, weight: Tensor, size: int) -> Matrix:
    """Return the [N, N] matrix whose entry (target, source) is that edge's weight."""
    source, target = edge_index
    if exporting():
        return cast(SparseMatrix, _EdgeList(source, target, weight))
    if len(weight) > _MAX_DENSITY * size**2:
        return weight.new_zeros(size, size).index_put_((target, source), weight, accumulate=True)
    return SparseMatrix.from_entries(target, source, weight, (size, size))
