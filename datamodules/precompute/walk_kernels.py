"""The compiled walk sampler. Each walk has a SplitMix64 stream, so threads share no state."""

from typing import Any

import numpy as np
from numba import njit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_TRIES = 16  # rejections before a biased step weighs every neighbour

State = Any  # a uint64


@njit(inline="always")
def _mix(z: State) -> State:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(inline="always")
def _absorb(state: State, value: int) -> State:
    return _mix(state + _GOLDEN * np.uint64(value + 1))


@njit(inline="always")
def _draw(state: State) -> tuple[State, float]:
    """Return the next state, and a uniform number in [0, 1)."""
    state += _GOLDEN
    return state, np.int64(_mix(state) >> np.uint64(11)) * 2.0**-53


@njit
def graph_keys(ptr: np.ndarray, targets: np.ndarray, bounds: np.ndarray, seed: int) -> np.ndarray:
    """Hash the seed with each graph's edges, in the graph's own node numbers."""
    keys = np.empty(len(bounds) - 1, np.uint64)
    for graph in range(len(keys)):
        key = _absorb(_GOLDEN, seed)
        for node in range(bounds[graph], bounds[graph + 1]):
            key = _absorb(key, ptr[node + 1] - ptr[node])
            for slot in range(ptr[node], ptr[node + 1]):
                key = _absorb(key, targets[slot] - bounds[graph])
        keys[graph] = key
    return keys


@njit
def _weight(
    ptr: np.ndarray, targets: np.ndarray, previous: int, node: int, back: float, away: float
) -> float:
    if node == previous:
        return back
    near = targets[ptr[previous] : ptr[previous + 1]]
    place = np.searchsorted(near, node)
    return 1.0 if place < len(near) and near[place] == node else away


@njit
def _biased_choice(
    ptr: np.ndarray,
    targets: np.ndarray,
    previous: int,
    node: int,
    back: float,
    away: float,
    state: State,
) -> tuple[State, int]:
    first, degree, most = ptr[node], ptr[node + 1] - ptr[node], max(back, 1.0, away)
    for _ in range(_TRIES):
        state, u = _draw(state)
        state, level = _draw(state)
        choice, level = int(u * degree), level * most
        if level < min(back, 1.0, away):
            return state, choice
        if level < _weight(ptr, targets, previous, targets[first + choice], back, away):
            return state, choice
    total, choice = 0.0, 0
    for candidate in range(degree):  # a weighted reservoir of one
        weight = _weight(ptr, targets, previous, targets[first + candidate], back, away)
        total += weight
        state, u = _draw(state)
        if u * total < weight:
            choice = candidate
    return state, choice


@njit(nogil=True)
def sample(
    ptr: np.ndarray,
    targets: np.ndarray,
    bounds: np.ndarray,
    keys: np.ndarray,
    back: float,
    away: float,
    first: int,
    stop: int,
    starts: np.ndarray,
    choices: np.ndarray,
) -> None:
    """Fill some rows of `choices`, which are graphs if `starts` has rows to fill, or else nodes."""
    per_graph, biased = len(starts) > 0, back != 1 or away != 1
    for row in range(first, stop):
        graph = row if per_graph else int(np.searchsorted(bounds, row, side="right")) - 1
        size = bounds[graph + 1] - bounds[graph]
        key = _absorb(keys[graph], size if per_graph else row - bounds[graph])
        for walk in range(choices.shape[1] if size else 0):
            state, node = _absorb(key, walk), row
            if per_graph:
                state, u = _draw(state)
                starts[row, walk] = int(u * size)
                node = bounds[graph] + starts[row, walk]
            previous = node
            for step in range(choices.shape[2]):
                degree = ptr[node + 1] - ptr[node]
                if degree == 0:
                    break
                if biased and step and degree > 1:
                    state, choice = _biased_choice(ptr, targets, previous, node, back, away, state)
                else:
                    state, u = _draw(state)
                    choice = int(u * degree)
                choices[row, walk, step] = choice
                previous, node = node, targets[ptr[node] + choice]
