"""The compiled sampler of covering walks, in which no choice depends on how nodes are numbered.

A node's *colour* is a hash of its surroundings. A step numbers the neighbours by colour, and those
of one colour by their shortest paths to the walk so far. What is still tied is taken to be
symmetric.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from datamodules.precompute.jit import kernel
from datamodules.precompute.walk_kernels import (
    Array,
    Bias,
    Edges,
    State,
    absorb,
    draw,
    mix,
    step_weight,
)

_SEARCHED = 512  # the edges that one search for nearby nodes may read
_RADIUS = 16
_TRIES = 32


class Ranked(NamedTuple):
    """Each node's edges by colour. The first four arrays have an entry for each such slot."""

    targets: Array
    place: Array  # among the node's edges by ascending target
    first: Array  # the slots `first` to `stop` have one colour, and their targets ascend
    stop: Array
    colours: Array  # [N]
    tied: Array  # [N]: whether another node of its graph has this node's colour


@kernel
def hash_rows(bits: Array) -> Array:
    """Shapes: float32 values as uint32 [R, F] -> [R]. Both zeros are alike."""
    hashes = np.zeros(len(bits), np.uint64)
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            if bits[row, column] & 0x7FFFFFFF:
                hashes[row] += absorb(np.uint64(bits[row, column]), column)
    return hashes


@kernel
def refine(edges: Edges, labels: Array, colours: Array, rounds: int) -> Array:
    """Hash each colour with those at its edges' other ends and the edges' `labels`, repeatedly."""
    ptr, targets = edges
    for _ in range(rounds):
        mixed = colours.copy()
        for node in range(len(colours)):
            for slot in range(ptr[node], ptr[node + 1]):
                mixed[node] += absorb(colours[targets[slot]] ^ labels[slot], 0)
                mixed[targets[slot]] += absorb(colours[node] ^ labels[slot], 1)
        for node in range(len(colours)):
            mixed[node] = mix(mixed[node])
        colours = mixed
    return colours


class _Near(NamedTuple):
    """What a search has found. Whoever reads it sets the `level` of each node back to 0."""

    nodes: Array
    level: Array  # [N]: 1 + the distance, or 0
    trail: Array  # [N]: a hash of the shortest paths that pass through it


@njit
def _nothing_near(size: int) -> _Near:
    nodes = np.empty(_SEARCHED + 1, np.int64)
    return _Near(nodes, np.zeros(size, np.int8), np.empty(size, np.uint64))


@njit
def _search(edges: Edges, tied: Array, colours: Array, start: int, radius: int, near: _Near) -> int:
    """Find the tied nodes around `start`, and return their number.

    It takes whole levels, so that the order of the edges cannot matter.
    """
    (ptr, targets), (found, level, trail), done, count, spent = edges, near, 0, 1, 0
    found[0], level[start], trail[start] = start, 1, 1
    for distance in range(1, radius + 1):
        stop = count
        for i in range(done, stop):
            spent += ptr[found[i] + 1] - ptr[found[i]]
        if done == stop or spent > _SEARCHED:
            break
        for i in range(done, stop):
            onward = absorb(trail[found[i]] ^ colours[found[i]], 0)
            for slot in range(ptr[found[i]], ptr[found[i] + 1]):
                node = targets[slot]
                if tied[node] and not level[node]:
                    found[count], level[node], trail[node] = node, distance + 1, 0
                    count += 1
                if level[node] == distance + 1:
                    trail[node] += onward
        done = stop
    for node in found[:done][::-1]:  # and back, which tells a prism's rungs from its other edges
        for other in targets[ptr[node] : ptr[node + 1]]:
            if level[other] >= level[node]:
                beyond = trail[other] if level[other] > level[node] else colours[other]
                trail[node] += absorb(beyond, 1)
    return count


@kernel
def survey(edges: Edges, tied: Array, colours: Array) -> Array:
    """Recolour tied nodes by the distances around them, which tell a 6-cycle from two triangles."""
    surveyed, near = colours.copy(), _nothing_near(len(tied))
    for start in range(len(tied)):
        if tied[start]:
            for node in near.nodes[: _search(edges, tied, colours, start, _RADIUS, near)]:
                near.level[node] = 0
            surveyed[start] += mix(near.trail[start])
    return surveyed


@njit(inline="always")
def _rank_among(marks: Array, count: int, rank: int) -> int:
    """Return the place of the `rank`-th smallest of the first `count` marks."""
    low, high = np.uint64(0), ~np.uint64(0)
    while True:
        pivot, less, equal = low, 0, 0
        for i in range(count):
            if low <= marks[i] <= high:
                pivot = marks[i]
        for i in range(count):
            less, equal = less + (marks[i] < pivot), equal + (marks[i] == pivot)
        if rank < less:
            high = pivot - np.uint64(1)
        elif rank >= less + equal:
            low = pivot + np.uint64(1)
        else:
            for i in range(count):
                less += marks[i] == pivot
                if less > rank:
                    return i


@njit
def _untie(ranked: Ranked, slot: int, marks: Array, marked: Array, scratch: tuple) -> int:
    """Return the slot that has `slot`'s rank once its colour's `marked` nodes come first."""
    first, (slots, keys), count = ranked.first[slot], scratch, 0
    for node in marked:
        low, size = first, ranked.stop[slot] - first
        while size > 1:
            half = size // 2
            low += half * (ranked.targets[low + half] <= node)
            size -= half
        if ranked.targets[low] == node:
            slots[count], keys[count] = low, marks[node]
            count += 1
    if slot - first < count:
        return slots[_rank_among(keys, count, slot - first)]
    chosen = unmarked = slot - count
    while True:  # step over the marked ones
        passed = 0
        for i in range(count):
            passed += slots[i] <= chosen
        if chosen == unmarked + passed:
            return chosen
        chosen = unmarked + passed


@njit(inline="always")
def _turn(state: State, u: float) -> tuple[State, float]:
    """Shift u around [0, 1). Walks with one state stay evenly spaced, and others independent."""
    state, shift = draw(state)
    return state, u + shift - (u + shift >= 1)


@kernel
def sample(
    edges: Edges, ranked: Ranked, bias: Bias, starts: Array, keys: Array, phases: Array, out: Array
) -> None:
    """Fill the choices `out` [W, L] of walks that have `starts`, `keys` and `phases` [W].

    A walk's phase u in [0, 1) picks the neighbour ⌊u · degree⌋, and the remainder goes on. So walks
    with one key and evenly spaced phases divide evenly at every step. A biased step is rejected by
    the remainder too, and after many rejections it weighs every neighbour.
    """
    ptr, length, most = edges[0], out.shape[1], max(bias[0], 1.0, bias[1])
    size, room = len(ranked.tied), (_SEARCHED + 1) * length
    marks, marked = np.zeros(size, np.uint64), np.empty(room, np.int64)
    near, path = _nothing_near(size), np.empty(length + 1, np.int64)
    scratch = np.empty(room, np.int64), np.empty(room, np.uint64)
    for walk in range(len(out)):
        path[0], state, u, seen, count = starts[walk], keys[walk], phases[walk], 0, 0
        for step in range(length):
            first, degree = ptr[path[step]], ptr[path[step] + 1] - ptr[path[step]]
            if degree == 0:
                break
            biased, chosen, total = step > 0 and degree > 1 and bias != (1.0, 1.0), first, 0.0
            for attempt in range(_TRIES + degree):
                state, u = _turn(state, u)
                rank = int(u * degree) if attempt < _TRIES else attempt - _TRIES
                slot = first + rank
                if ranked.stop[slot] - ranked.first[slot] > 1:
                    while seen <= step:  # mark each node by its paths to the walk
                        at = path[seen]
                        if ranked.tied[at]:
                            found = _search(edges, ranked.tied, ranked.colours, at, length, near)
                            for node in near.nodes[:found]:
                                marked[count] = node
                                count += marks[node] == 0
                                marks[node] += absorb(near.trail[node], seen)
                                near.level[node] = 0
                        seen += 1
                    slot = _untie(ranked, slot, marks, marked[:count], scratch)
                weight = most
                if biased:
                    weight = step_weight(edges, path[step - 1], ranked.targets[slot], bias)
                state = absorb(state, rank)
                if attempt >= _TRIES:  # a weighted reservoir of one
                    total += weight
                    chosen = slot if u * total < weight else chosen
                    continue
                u, share = u * degree - rank, weight / most
                if u < share:
                    chosen, u = slot, u / share
                    break
                state, u = mix(state), (u - share) / (1 - share)
            out[walk, step], path[step + 1] = ranked.place[chosen], ranked.targets[chosen]
        for i in range(count):
            marks[marked[i]] = 0
