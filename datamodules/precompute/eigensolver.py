"""The smallest non-zero eigenpairs of one large, connected Laplacian.

Subspace iteration works on a whole block of vectors, so it finds every copy of a repeated
eigenvalue. Lanczos can skip copies without any sign of it.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.linalg import qr
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from datamodules.errors import UsageError

Block = TypeVar("Block", np.ndarray, torch.Tensor)

TOLERANCE = 1e-5  # on ‖L p − λ p‖, relative to the largest λ that is asked for
# Past a large graph's few isolated eigenvalues, the gaps shrink as it grows, and telling their
# vectors apart would take ever more products. Any mix of such vectors meets this tolerance.
LOOSE_TOLERANCE = 1e-2
_LARGE, _STRICT_PRODUCTS = 50_000, 60
_ROUGH = 1e-4  # float32 can reach a residual of this share of the spectrum's width
_MAX_PRODUCTS = 20_000
_MAX_DEGREE = 250
_GAIN = 1e6  # of the slowest mode over the unwanted ones, per round; more would cost precision
_STIFF = 5e-3  # below this share of the spectrum's width, polynomial filters are slow
_MAX_ENVELOPE = 2e8


def smallest(
    laplacian: sp.csr_array, null: np.ndarray, count: int, upper: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` eigenvalues, ascending, and their [n, count] vectors.

    `laplacian` [n, n] has one `null` vector [n], of unit norm, and no eigenvalue above `upper`.
    """
    n = len(null)
    block = np.random.RandomState(0).standard_normal((n, min(n - 1, count + max(16, count // 2))))
    inverse = cache(lambda: _inverse(laplacian, upper))
    products, large, factorised = 0, n > _LARGE, False
    while products < _MAX_PRODUCTS:
        block = qr(block - np.outer(null, null @ block), mode="economic", check_finite=False)[0]
        image = laplacian @ block
        values, rotation = np.linalg.eigh(block.T @ image)
        block, image = block @ rotation, image @ rotation
        residual = np.linalg.norm((image - block * values)[:, :count], axis=0).max()
        wanted = values[count - 1]
        loose = large and products >= _STRICT_PRODUCTS and not factorised
        if residual <= (LOOSE_TOLERANCE if loose else TOLERANCE) * wanted:
            return values[:count], block[:, :count]
        # Kept clear of the wanted values, which may tie with the rest of the block.
        edge = min(max(values[-1], 1.2 * wanted), (wanted + upper) / 2)
        degree = math.acosh(_GAIN) / math.acosh((upper + edge) / max(upper - edge, 1e-12))
        if edge < _STIFF * upper and (solve := inverse()) is not None:
            block, products, factorised = solve(block), products + 50, True
        else:
            degree = min(math.ceil(degree), _MAX_DEGREE)
            rough = large and residual > _ROUGH * upper
            block = _chebyshev(laplacian, block, edge, upper, degree, rough)
            products += degree
    raise UsageError(
        f"The eigenpairs of a component of {n:,} nodes did not converge (residual {residual:.1e}). "
        "Use the normalised Laplacian, or random features."
    )


def _chebyshev(
    laplacian: sp.csr_array, block: np.ndarray, low: float, high: float, degree: int, rough: bool
) -> np.ndarray:
    """Apply the polynomial that stays within ±1 on [low, high] and grows fastest below it.

    `rough` works in float32, by a product that fetches rows ahead: on a large graph, far quicker.
    """
    shifted = laplacian - (high + low) / 2 * sp.eye_array(laplacian.shape[0])
    doubled = sp.csr_array(shifted * (4 / (high - low)))  # maps [low, high] to [−2, 2]
    if not rough:
        return _recur(doubled.__matmul__, block, degree)
    col, ptr, values = map(torch.from_numpy, (doubled.indices, doubled.indptr, doubled.data))
    product = partial(F.embedding_bag, col, offsets=ptr[:-1], mode="sum")
    start = torch.from_numpy(block.astype(np.float32, order="C"))
    result = _recur(partial(product, per_sample_weights=values.float()), start, degree)
    return result.numpy().astype(np.float64)


def _recur(doubled: Callable[[Block], Block], block: Block, degree: int) -> Block:
    previous, current = block, doubled(block) / 2
    for _ in range(degree - 1):
        following = doubled(current)
        following -= previous
        previous, current = current, following
    return current


def _inverse(laplacian: sp.csr_array, upper: float) -> Callable[[np.ndarray], np.ndarray] | None:
    """Factorise L + εI, unless its envelope suggests that the factors would be too large."""
    order = reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    banded = laplacian[order][:, order]
    envelope = np.arange(len(order)) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
    if envelope.sum() > _MAX_ENVELOPE:
        return None
    matrix = sp.csc_array(laplacian + 1e-10 * upper * sp.eye_array(len(order)))
    symmetric = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return splu(matrix, permc_spec="MMD_AT_PLUS_A", **symmetric).solve
