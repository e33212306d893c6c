"""EASE's closed form: B = I − P diag(P)⁻¹ with P = (XᵀX + λI)⁻¹, and the scores h B."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from datamodules.errors import require

_CELLS_AT_ONCE = 2**22


class Solution:
    """Solves for the links `x` [S, T].

    With fewer sources than targets it inverts the smaller K = (XXᵀ + λI)⁻¹, as λP = I − XᵀKX.
    """

    def __init__(self, x: sp.csr_array, ridge: float) -> None:
        self._x, self._transposed, self._dual = x, x.T.tocsr(), x.shape[0] < x.shape[1]
        self._inverse = inverse = _inverted_gram(x if self._dual else self._transposed, ridge)
        self._diagonal = inverse.diagonal()
        if self._dual:
            blocks = (self._transposed[rows] for rows in _blocks(*self._transposed.shape))
            self._diagonal = 1 - np.concatenate([b.multiply(b @ inverse).sum(1) for b in blocks])

    def scores(self, history: sp.csr_array) -> np.ndarray:
        """Shapes: [R, T] -> [R, T]."""
        dense = history.toarray()
        if self._dual:
            solved = (self._x @ dense.T).T @ self._inverse
            return dense - (dense - (self._transposed @ solved.T).T) / self._diagonal
        return dense - history @ self._inverse / self._diagonal


def _inverted_gram(x: sp.csr_array, ridge: float) -> np.ndarray:
    """Return (x xᵀ + λI)⁻¹, holding the one dense matrix and nothing of its size beside it."""
    size, transposed = x.shape[0], x.T.tocsr()
    gram = np.empty((size, size), x.dtype)
    for rows in _blocks(size, size):
        gram[rows] = (x[rows] @ transposed).toarray()
    gram.flat[:: size + 1] += ridge
    factorise, invert = lapack.get_lapack_funcs(("potrf", "potri"), (gram,))
    factor, failed = factorise(gram.T, overwrite_a=True)
    require(not failed, f"A ridge of {ridge:g} is too small to solve with. Raise --model.ridge.")
    lower = invert(factor, overwrite_c=True)[0].T
    for rows in _blocks(size, size):
        lower[: rows.start, rows] = lower[rows, : rows.start].T
        lower[rows, rows] += np.tril(lower[rows, rows], -1).T
    return lower


def _blocks(height: int, width: int) -> list[slice]:
    step = max(1, _CELLS_AT_ONCE // width)
    return [slice(first, first + step) for first in range(0, height, step)]
