"""Approximate nearest neighbours in nearly linear time: random trees, then NN-descent.

The trees' leaves give each point its first neighbours. Each round then introduces a point's
neighbours to each other (Dong, Charikar and Li, WWW 2011).
"""

import numpy as np

from datamodules.progress import progress

_TREES, _LEAF, _ROUNDS = 4, 128, 12
_LEADS = 12, 24  # the shortest list that is kept, from few dimensions to many
_SETTLED = 0.02  # the share of the entries that a round changed


def approximate_neighbours(points: np.ndarray, k: int) -> np.ndarray:
    """Return each point's k nearest others, the nearest first. The search is seeded.

    Shapes: points [N, D], finite, with N > k -> [N, k].
    """
    from datamodules.precompute import knn_kernels  # numba takes a while to import

    size, random = len(points), np.random.default_rng(0)
    count = min(max(k, int(np.clip(points.shape[1], *_LEADS))), size - 1)
    leaf = min(max(_LEAF, count + 1), size)
    # In one tree's order, close points are close in memory too.
    order, _ = knn_kernels.split(np.ascontiguousarray(points), random, leaf // 4 + 1)
    points, found = points[order], np.full((size, count), -1, np.int32)
    fresh = np.zeros(found.shape, bool)
    lists = found, np.full(found.shape, np.inf, points.dtype), fresh
    # Stretches of a whole leaf's length leave no list short.
    stops = np.minimum(np.arange(0, size, leaf) + leaf, size)
    knn_kernels.join(points, np.arange(size, dtype=np.int32), _all(stops - leaf, stops), *lists)
    with progress("Nearest neighbours", _TREES + _ROUNDS) as advance:
        for _ in range(_TREES):
            members, bounds = knn_kernels.split(points, random, leaf)
            groups = _all(bounds[:-1], bounds[1:])
            knn_kernels.join(points, members.astype(np.int32), groups, *lists)
            advance(1)
        for _ in range(_ROUNDS):
            taken = knn_kernels.join(points, *knn_kernels.circles(found, fresh), *lists)
            advance(1)
            if taken < _SETTLED * found.size:
                break
    return order[found[:, :k]][order.argsort()]


def _all(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return groups in which no two members have met."""
    return np.stack([starts, stops, stops], axis=1)
