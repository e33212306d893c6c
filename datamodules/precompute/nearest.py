"""Approximate nearest neighbours in nearly linear time: random trees, then NN-descent.

The trees' leaves give each point its first neighbours. Each round then introduces a point's
neighbours to each other (Dong, Charikar and Li, WWW 2011).

Row u of `found` [N, K] lists u's nearest points so far, by ascending `distance`, and −1 where it
has none yet. `fresh` marks those that have not been compared with u's other neighbours.
"""

from functools import partial

import numpy as np

from datamodules.precompute.jit import kernel
from datamodules.progress import progress

_TREES, _LEAF, _ROUNDS = 4, 128, 12
_LEADS = 12, 24  # the shortest list that is kept, from few dimensions to many
_SETTLED = 0.02  # the share of the entries that a round changed
_kernel = partial(kernel, fastmath={"reassoc", "contract"})  # so that sums vectorise
_SAFE = np.float32(1 - 1e-5)
_Lists = tuple[np.ndarray, np.ndarray, np.ndarray]  # found, distance and fresh


def approximate_neighbours(points: np.ndarray, k: int) -> np.ndarray:
    """Return each point's k nearest others, the nearest first. The search is seeded.

    Shapes: points [N, D], finite, with N > k -> [N, k].
    """
    size, random = len(points), np.random.default_rng(0)
    count = min(max(k, int(np.clip(points.shape[1], *_LEADS))), size - 1)
    leaf = min(max(_LEAF, count + 1), size)
    # In one tree's order, close points are close in memory too.
    order, _ = _split(np.ascontiguousarray(points), random, leaf // 4 + 1)
    points, found = points[order], np.full((size, count), -1, np.int32)
    fresh = np.zeros(found.shape, bool)
    lists = found, np.full(found.shape, np.inf, points.dtype), fresh
    # Stretches of a whole leaf's length leave no list short.
    stops = np.minimum(np.arange(0, size, leaf) + leaf, size)
    _join(points, np.arange(size, dtype=np.int32), _all(stops - leaf, stops), lists)
    with progress("Nearest neighbours", _TREES + _ROUNDS) as advance:
        for _ in range(_TREES):
            members, bounds = _split(points, random, leaf)
            _join(points, members.astype(np.int32), _all(bounds[:-1], bounds[1:]), lists)
            advance(1)
        for _ in range(_ROUNDS):
            taken = _join(points, *_circles(found, fresh), lists)
            advance(1)
            if taken < _SETTLED * found.size:
                break
    return order[found[:, :k]][order.argsort()]


def _all(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return groups in which no two members have met."""
    return np.stack([starts, stops, stops], axis=1)


@_kernel
def _split(points: np.ndarray, random: np.random.Generator, most: int) -> tuple[np.ndarray, ...]:
    """Halve the points between two random ones, down to leaves of at `most` so many.

    Returns the points' order, leaf by leaf, and the leaves' bounds in it.
    """
    size, width = points.shape
    order, bounds = np.arange(size), np.zeros(size + 1, np.int64)
    stops, pending, leaves = np.full(size + 1, size), 1, 0
    normal, middle = np.empty(width, points.dtype), np.empty(width, points.dtype)
    while pending:
        start, stop = bounds[leaves], stops[pending - 1]
        if stop - start <= most:
            leaves, pending = leaves + 1, pending - 1
            bounds[leaves] = stop
            continue
        a = order[start + int(random.random() * (stop - start))]
        b = order[start + int(random.random() * (stop - start))]
        for c in range(width):
            normal[c], middle[c] = points[a, c] - points[b, c], (points[a, c] + points[b, c]) / 2
        cut = start
        for place in range(start, stop):
            u, margin = order[place], points.dtype.type(0)
            for c in range(width):
                margin += normal[c] * (points[u, c] - middle[c])
            # Equal points part by a coin. The swap has no branch, so that cache misses overlap.
            left = margin > 0 if abs(margin) > 0 else random.random() < 0.5
            order[place], order[cut] = order[cut], u
            cut += left
        if start < cut < stop:
            stops[pending] = cut
            pending += 1
    return order, bounds[: leaves + 1]


@_kernel
def _join(points: np.ndarray, members: np.ndarray, groups: np.ndarray, lists: _Lists) -> int:
    """Offer each group's members to each other, and return how many were taken.

    A row (start, middle, stop) of `groups` spans `members`. Those from the middle on have met.
    """
    found, distance, fresh = lists
    width, last, taken = points.shape[1], found.shape[1] - 1, 0
    most = (groups[:, 2] - groups[:, 0]).max()
    block = np.empty((most, width), points.dtype)
    square, worst = np.empty(most, points.dtype), np.empty(most, points.dtype)
    for group in range(len(groups)):
        start = groups[group, 0]
        new, count = groups[group, 1] - start, groups[group, 2] - start
        if new == 0:
            continue
        for i in range(count):
            u, first, total = members[start + i], members[start], points.dtype.type(0)
            for c in range(width):  # centred, for the product's precision
                block[i, c] = points[u, c] - points[first, c]
                total += block[i, c] * block[i, c]
            square[i], worst[i] = total, distance[u, last]
        dots = np.dot(block[:new], block[:count].T)
        for i in range(new):
            for j in range(i + 1, count):
                # The product only sifts the pairs, as it may round a short distance away.
                least = _SAFE * (square[i] + square[j]) - dots[i, j] - dots[i, j]
                if least >= max(worst[i], worst[j]):
                    continue
                for own, other in ((i, j), (j, i)):
                    u, v = members[start + own], members[start + other]
                    if not least < worst[own]:
                        continue
                    known = u == v
                    for slot in range(last + 1):
                        known |= found[u, slot] == v
                    if known:
                        continue
                    d, slot = points.dtype.type(0), last
                    for c in range(width):
                        d += (points[u, c] - points[v, c]) * (points[u, c] - points[v, c])
                    if not d < worst[own]:
                        continue
                    while slot and distance[u, slot - 1] > d:
                        found[u, slot], fresh[u, slot] = found[u, slot - 1], fresh[u, slot - 1]
                        distance[u, slot] = distance[u, slot - 1]
                        slot -= 1
                    found[u, slot], distance[u, slot], fresh[u, slot] = v, d, True
                    worst[own], taken = distance[u, last], taken + 1
    return taken


@_kernel
def _circles(found: np.ndarray, fresh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `_join`'s members and groups: each point's neighbours and as many that chose it.

    The fresh ones come first, and are then fresh no longer.
    """
    size, count = found.shape
    members, groups = np.empty((size, 2 * count), found.dtype), np.empty((size, 3), np.int64)
    # Each row fills with fresh members from the left, and with the others from the right.
    new, old = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for reverse in (False, True):
        for u in range(size):
            for slot in range(count):
                owner, member = (found[u, slot], u) if reverse else (u, found[u, slot])
                if new[owner] + old[owner] == 2 * count:
                    continue
                if reverse:
                    known = False
                    for other in range(count):
                        known |= found[owner, other] == member
                    if known:
                        continue
                if fresh[u, slot]:
                    members[owner, new[owner]] = member
                    new[owner] += 1
                else:
                    old[owner] += 1
                    members[owner, 2 * count - old[owner]] = member
    for u in range(size):
        for place in range(old[u]):
            members[u, new[u] + place] = members[u, 2 * count - old[u] + place]
        start = 2 * count * u
        groups[u, 0], groups[u, 1], groups[u, 2] = start, start + new[u], start + new[u] + old[u]
        for slot in range(count):
            fresh[u, slot] = False
    return members.ravel(), groups
