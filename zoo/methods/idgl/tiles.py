"""A thresholded inner-product graph, worked through in tiles that suit the device.

Stock autograd would keep several [N, N] arrays for each operation on A. Here an operation's
backward pass only notes its share of ∂L/∂A, which is of low rank or a multiple of a known matrix.
All operations hang on one scalar token, so autograd reaches the token's own node last. That node
adds the notes up, one tile at a time, and turns them into the gradients of the factors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo.layers import devices
from zoo.layers.dropout import Mask
from zoo.layers.sparse import Matrix, SparseMatrix
from zoo.methods.idgl.graphs import TINY, ByTile, Graph, dot, grid, spans, sum_tiles

# Adds one operation's share of ∂L/∂A[rows, cols] to a tile, in place.
Note = Callable[[slice, slice, Tensor], object]


class _Store:
    """The tiles of one matrix and the notes on its gradient. Holds nothing that autograd tracks."""

    def __init__(self, shape: tuple[int, int], symmetric: bool, keep: bool, like: Tensor) -> None:
        self.shape, self.symmetric, self.keep, self.like = shape, symmetric, keep, like
        self.grid = grid(shape, symmetric, like.device)
        self.low_rank: list[tuple[Tensor, Tensor]] = []  # (Lᵀ, Rᵀ) stands for L Rᵀ
        self.notes: list[Note] = []
        self._tiles: dict[tuple[int, int], Tensor] = {}

    def build(self, rows: slice, cols: slice) -> Tensor:
        raise NotImplementedError

    def block(self, rows: slice, cols: slice) -> Tensor:
        if self.symmetric and rows.start > cols.start:
            return self.block(cols, rows).T
        tile = self._tiles.get((rows.start, cols.start))
        if tile is None:
            with torch.autocast(self.like.device.type, enabled=False):
                tile = self.build(rows, cols)
            if self.keep:
                self._tiles[rows.start, cols.start] = tile
        return tile

    def sweep(self) -> Iterator[tuple[slice, slice, Tensor]]:
        for rows, cols in self.grid:
            tile = self.block(rows, cols)
            yield rows, cols, tile
            if self.symmetric and rows != cols:
                yield cols, rows, tile.T

    def multiply(self, f: Tensor, transposed: bool) -> Tensor:
        # BLAS is up to three times quicker with the thin operand on the left.
        thin = f.T.to(self.like.dtype).contiguous()
        out = thin.new_zeros(len(thin), self.shape[transposed])
        for rows, cols, tile in self.sweep():
            if transposed:
                out[:, cols].addmm_(thin[:, rows], tile)
            else:
                out[:, rows].addmm_(thin[:, cols], tile.T)
        return out.T.contiguous()

    def add_gradient(self, rows: slice, cols: slice, out: Tensor) -> None:
        if len(self.low_rank) > 1:
            lefts, rights = zip(*self.low_rank, strict=True)
            self.low_rank = [(torch.cat(lefts), torch.cat(rights))]
        for left, right in self.low_rank:
            out.addmm_(left[:, rows].T, right[:, cols])
        for note in self.notes:
            note(rows, cols, out)

    def forget(self) -> None:
        self.low_rank, self.notes = [], []


class _Thresholded(_Store):
    """U Vᵀ with the entries at or below `threshold` set to zero."""

    def __init__(self, u: Matrix, v: Matrix | None, threshold: float | None, keep: bool) -> None:
        self.u = u.detach()
        self.v = self.u if v is None else v.detach()
        shape = (self.u.shape[0], self.v.shape[0])
        super().__init__(shape, v is None, keep, _values(self.u))
        self.threshold = threshold
        self._columns: tuple[slice, Tensor] | None = None

    def build(self, rows: slice, cols: slice) -> Tensor:
        if self._columns is None or self._columns[0] != cols:
            self._columns = cols, self.v[cols].to_dense().T
        tile = self.u[rows] @ self._columns[1]
        return tile if self.threshold is None else torch.threshold_(tile, self.threshold, 0.0)

    def _gradient(self, rows: slice, cols: slice) -> Tensor:
        """Return a tile of ∂L/∂(U Vᵀ), plus its mirror image when V is U."""
        tile = self.block(rows, cols)
        grad = torch.zeros_like(tile)
        self.add_gradient(rows, cols, grad)
        if self.symmetric:
            self.add_gradient(cols, rows, grad.T)
        if self.threshold is None:
            return grad
        return torch.ops.aten.threshold_backward(grad, tile, 0.0)

    def factor_gradients(self) -> tuple[Tensor, Tensor | None]:
        u, v = self.u, self.v
        if isinstance(u, SparseMatrix) and isinstance(v, SparseMatrix):
            cuts = spans(self.shape, self.like.device)
            grad_v = _sampled_gradient(u, v, self._gradient, cuts)
            if self.symmetric:
                return grad_v, None
            grad_u = _sampled_gradient(v, u, lambda i, j: self._gradient(j, i).T, cuts[::-1])
            return grad_u, grad_v
        assert isinstance(u, Tensor) and isinstance(v, Tensor)
        grad_u = torch.zeros_like(u)
        grad_v = grad_u if self.symmetric else torch.zeros_like(v)
        for rows, cols in self.grid:
            grad = self._gradient(rows, cols)
            grad_u[rows].addmm_(grad, v[cols])
            if not self.symmetric or rows != cols:
                grad_v[cols].addmm_(grad.T, u[rows])
        return grad_u, None if self.symmetric else grad_v


def _sampled_gradient(
    u: SparseMatrix, v: SparseMatrix, gradient: ByTile, cuts: tuple[list[slice], ...]
) -> Tensor:
    """Return Gᵀ U at V's stored entries, given G tile by tile."""
    (all_rows, all_cols), transposed, parts = cuts, u.T, []
    for cols in all_cols:
        strip = torch.cat([gradient(rows, cols) for rows in all_rows])
        entries = v[cols].pattern
        parts.append((transposed @ strip).take(entries.col * strip.size(1) + entries.row))
    return torch.cat(parts)


class _Dropped(_Store):
    """Another store's matrix after dropout, which is never symmetric."""

    def __init__(self, parent: _Store, mask: Mask) -> None:
        super().__init__(parent.shape, False, parent.keep, parent.like)
        self.parent, self.mask = parent, mask
        self._masks: dict[tuple[int, int], Tensor] = {}

    def _keep(self, rows: slice, cols: slice, like: Tensor) -> Tensor:
        if (rows.start, cols.start) not in self._masks:
            # Laid out as the tile is: mixing layouts makes elementwise work ten times slower.
            keep = torch.empty_like(like, dtype=torch.uint8).copy_(self.mask.keep[rows, cols])
            self._masks[rows.start, cols.start] = keep
        return self._masks[rows.start, cols.start]

    def build(self, rows: slice, cols: slice) -> Tensor:
        tile = self.parent.block(rows, cols)
        return (tile * self._keep(rows, cols, tile)).mul_(self.mask.scale)

    def pass_gradient(self, rows: slice, cols: slice, out: Tensor) -> None:
        grad = torch.zeros_like(out)
        self.add_gradient(rows, cols, grad)
        out.add_(grad.mul_(self._keep(rows, cols, out)), alpha=self.mask.scale)


def _values(matrix: Matrix) -> Tensor:
    return matrix if isinstance(matrix, Tensor) else matrix.values


class _Attached(torch.autograd.Function):
    """`result()` as a function of two inputs. `backward(grad)` returns their gradients, if any."""

    @staticmethod
    def forward(ctx: Any, result: Callable[[], Tensor], backward: Any, *inputs: Any) -> Tensor:
        ctx.gradients = backward
        return result()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(ctx.gradients(grad) or (None, None))


class Tiled(Graph):
    """A = threshold(U Vᵀ). Time is O(N S K); memory is linear in N unless the tiles are kept."""

    def __init__(self, store: _Store, backward: Callable[[Tensor], Any], *inputs: Any) -> None:
        """`backward` runs once all notes are in, and returns the gradients of the two `inputs`."""
        self._store = store
        self._token = _Attached.apply(lambda: store.like.new_zeros(()), backward, *inputs)
        self.shape, self.symmetric, self.like = store.shape, store.symmetric, store.like
        self._rows: tuple[Tensor | None, Tensor] | None = None

    @classmethod
    def of(cls, u: Matrix, v: Matrix | None, threshold: float | None, budget: int) -> Tiled:
        """Build from U [N, K] and V [S, K], or U twice. Keeps the tiles if `budget` entries do."""
        entries = u.shape[0] ** 2 // 2 if v is None else u.shape[0] * v.shape[0]
        store = _Thresholded(u, v, threshold, keep=entries <= budget)

        def backward(_: Tensor) -> tuple[Tensor, Tensor | None]:
            gradients = store.factor_gradients()
            store.forget()
            return gradients

        return cls(store, backward, _values(u), None if v is None else _values(v))

    def _noted(self, result: Callable[[], Tensor], note: Callable[..., object]) -> Tensor:
        """Return `result()`, whose backward pass leaves `note(grad, rows, cols, out)`."""
        store = self._store
        return _Attached.apply(
            result, lambda grad: store.notes.append(partial(note, grad)), self._token, None
        )

    def _product(self, f: Tensor, transposed: bool) -> Tensor:
        store, thin, needed = self._store, f.detach().T.to(self.like.dtype), f.requires_grad

        def backward(grad: Tensor) -> tuple[None, Tensor | None]:
            store.low_rank.append((thin, grad.T) if transposed else (grad.T, thin))
            return None, store.multiply(grad, not transposed) if needed else None

        return _Attached.apply(lambda: store.multiply(f, transposed), backward, self._token, f)

    def matmul(self, f: Tensor, rows: Tensor | None = None) -> Tensor:
        few = rows is not None and self._store.keep and 8 * len(rows) <= self.shape[0]
        if few and not devices.is_gpu(f.device):  # sorting them into tiles waits for each
            return self.rows(rows) @ f
        product = self._product(f, transposed=False)
        return product if rows is None else product[rows]

    def rmatmul(self, f: Tensor) -> Tensor:
        return self._product(f, transposed=True)

    def rows(self, rows: Tensor | None) -> Tensor:
        if self._rows is None or self._rows[0] is not rows:
            self._rows = (rows, self._all_rows() if rows is None else self._some_rows(rows))
        return self._rows[1]

    def _all_rows(self) -> Tensor:
        store = self._store

        def assemble() -> Tensor:
            out = store.like.new_empty(store.shape)
            for rows, cols, tile in store.sweep():
                out[rows, cols] = tile
            return out

        return self._noted(assemble, lambda grad, rows, cols, out: out.add_(grad[rows, cols]))

    def _some_rows(self, index: Tensor) -> Tensor:
        store, wanted = self._store, {}
        all_rows, all_cols = spans(self.shape, index.device)
        for rows in all_rows:
            slots = ((index >= rows.start) & (index < rows.stop)).nonzero()[:, 0]
            if len(slots):
                wanted[rows.start] = (rows, slots, index[slots] - rows.start)

        def gather() -> Tensor:
            out = store.like.new_empty(len(index), store.shape[1])
            for cols in all_cols:
                for rows, slots, local in wanted.values():
                    out[slots, cols] = store.block(rows, cols)[local]
            return out

        def note(grad: Tensor, rows: slice, cols: slice, out: Tensor) -> None:
            if rows.start in wanted:
                _, slots, local = wanted[rows.start]
                out.index_add_(0, local, grad[slots, cols])

        return self._noted(gather, note)

    def block(self, rows: slice, cols: slice) -> Tensor:
        return self._store.block(rows, cols)

    def _dot(self, other: ByTile, slope: float) -> Tensor:
        """Return ⟨A, B⟩, whose gradient is `slope` B. B is symmetric wherever A is."""

        def term(rows: slice, cols: slice) -> Tensor:
            return dot(self.block(rows, cols), other(rows, cols))

        return self._noted(
            partial(sum_tiles, self, self.symmetric, term),
            lambda grad, rows, cols, out: out.addcmul_(other(rows, cols), grad, value=slope),
        )

    def square_norm(self) -> Tensor:
        return self._dot(self._store.block, slope=2)

    def inner(self, x: Matrix, gram: Graph) -> Tensor:
        return self._dot(gram.block, slope=1)

    def two_step(self) -> Graph:
        scale = (self.row_sums > 0) * self.row_sums.clamp_min(TINY).rsqrt()
        return Tiled.of((self.rows(None) * scale).T, None, None, self.shape[1] ** 2)

    def dropped(self, mask: Mask) -> Graph:
        parent = self._store
        store = _Dropped(parent, mask)

        def backward(_: Tensor) -> None:
            # The notes move to a copy, so that a second backward pass starts from none.
            parent.notes.append(copy(store).pass_gradient)
            store.forget()

        return Tiled(store, backward, self._token, None)
