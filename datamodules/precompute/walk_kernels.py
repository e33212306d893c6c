"""The compiled walk sampler. Each walk has a SplitMix64 stream, so threads share no state."""

from typing import Any

import numpy as np
from numba import njit

from datamodules.precompute.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_TRIES = 16  # rejections before a biased step weighs every neighbour

State = Any  # a uint64
Array = np.ndarray
Edges = tuple[Array, Array]  # `ptr` and `targets`, as in `Neighbours`
Bias = tuple[float, float]  # the weights of going back, and of going further away


@njit(inline="always")
def mix(z: State) -> State:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(inline="always")
def absorb(state: State, value: int) -> State:
    return mix(state + _GOLDEN * np.uint64(value + 1))


@njit(inline="always")
def draw(state: State) -> tuple[State, float]:
    """Return the next state, and a uniform number in [0, 1)."""
    state += _GOLDEN
    return state, np.int64(mix(state) >> np.uint64(11)) * 2.0**-53


@kernel
def graph_keys(ptr: Array, targets: Array, bounds: Array, seed: int) -> Array:
    """Hash the seed with each graph's edges, in the graph's own node numbers."""
    keys = np.empty(len(bounds) - 1, np.uint64)
    for graph in range(len(keys)):
        key = absorb(_GOLDEN, seed)
        for node in range(bounds[graph], bounds[graph + 1]):
            key = absorb(key, ptr[node + 1] - ptr[node])
            for slot in range(ptr[node], ptr[node + 1]):
                key = absorb(key, targets[slot] - bounds[graph])
        keys[graph] = key
    return keys


@njit(inline="always")
def step_weight(edges: Edges, previous: int, node: int, bias: Bias) -> float:
    (ptr, targets), (back, away) = edges, bias
    if node == previous:
        return back
    low, size = ptr[previous], ptr[previous + 1] - ptr[previous]
    while size > 1:  # a binary search without branches, several times quicker than NumPy's
        half = size // 2
        low += half * (targets[low + half] <= node)
        size -= half
    return 1.0 if targets[low] == node else away


@njit(inline="always")
def _choose(edges: Edges, previous: int, node: int, bias: Bias, state: State) -> tuple[State, int]:
    (ptr, targets), (back, away) = edges, bias
    first, degree, most = ptr[node], ptr[node + 1] - ptr[node], max(back, 1.0, away)
    for _ in range(_TRIES):
        state, u = draw(state)
        state, level = draw(state)
        choice, level = int(u * degree), level * most
        candidate = targets[first + choice]
        if candidate != previous and not min(1.0, away) <= level < max(1.0, away):
            if level < 1:  # either weight gives the same answer, so there is no need to search
                return state, choice
        elif level < step_weight(edges, previous, candidate, bias):
            return state, choice
    total, choice = 0.0, 0
    for place in range(degree):  # a weighted reservoir of one
        weight = step_weight(edges, previous, targets[first + place], bias)
        total += weight
        state, u = draw(state)
        if u * total < weight:
            choice = place
    return state, choice


@kernel
def sample(
    edges: Edges, bounds: Array, keys: Array, bias: Bias, first: int, starts: Array, choices: Array
) -> None:
    """Fill `choices`, the rows from `first` on: graphs if `starts` has rows too, or else nodes."""
    (ptr, targets), count = edges, choices.shape[1]
    per_graph, biased = len(starts) > 0, bias != (1.0, 1.0)
    states, slots = np.empty(count, np.uint64), np.empty(count, np.int64)
    nodes, previous = np.empty(count, np.int64), np.empty(count, np.int64)
    for row in range(first, first + len(choices)):
        graph = row if per_graph else int(np.searchsorted(bounds, row, side="right")) - 1
        size = bounds[graph + 1] - bounds[graph]
        if size == 0:
            continue
        key = absorb(keys[graph], size if per_graph else row - bounds[graph])
        for walk in range(count):
            states[walk], nodes[walk] = absorb(key, walk), row
            if per_graph:
                states[walk], u = draw(states[walk])
                starts[row - first, walk] = int(u * size)
                nodes[walk] = bounds[graph] + int(u * size)
        # The walks advance together, so that their cache misses overlap.
        for step in range(choices.shape[2]):
            for walk in range(count):
                node, state = nodes[walk], states[walk]
                degree = ptr[node + 1] - ptr[node]
                if degree == 0:
                    slots[walk] = -1
                    continue
                if biased and step and degree > 1:
                    state, choice = _choose(edges, previous[walk], node, bias, state)
                else:
                    state, u = draw(state)
                    choice = int(u * degree)
                choices[row - first, walk, step], states[walk] = choice, state
                previous[walk], slots[walk] = node, ptr[node] + choice
            for walk in range(count):
                if slots[walk] >= 0:
                    nodes[walk] = targets[slots[walk]]
