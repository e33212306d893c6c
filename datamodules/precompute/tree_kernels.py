"""The compiled parts of spanning-tree sampling. Node u's edges are `targets[ptr[u]:ptr[u + 1]]`."""

import numpy as np
from numpy.random import Generator

from datamodules.precompute.jit import kernel


@kernel
def find_bridges(ptr: np.ndarray, targets: np.ndarray, beyond: np.ndarray) -> None:
    """Set `beyond[v]` to u for each bridge u–v that a depth-first search crosses from u."""
    size = len(ptr) - 1
    reached, lowest = np.zeros(size, np.int64), np.zeros(size, np.int64)
    parent, slot, clock = np.zeros(size, np.int64), ptr.copy(), 0
    for start in range(size):
        if reached[start]:
            continue
        node, parent[start] = start, -1
        while node >= 0:
            if not reached[node]:
                clock += 1
                reached[node] = lowest[node] = clock
            above = parent[node]
            if slot[node] < ptr[node + 1]:
                other = targets[slot[node]]
                slot[node] += 1
                if not reached[other]:
                    parent[other], node = node, other
                elif other != above:
                    lowest[node] = min(lowest[node], reached[other])
                continue
            if above >= 0:
                lowest[above] = min(lowest[above], lowest[node])
                if lowest[node] > reached[above]:
                    beyond[node] = above
            node = above


@kernel
def accumulate(ptr: np.ndarray, weights: np.ndarray) -> None:
    """Turn each node's weights into running sums. One global sum would round small ones away."""
    for node in range(len(ptr) - 1):
        for slot in range(ptr[node] + 1, ptr[node + 1]):
            weights[slot] += weights[slot - 1]


@kernel
def wilson(
    edges: tuple[np.ndarray, ...], joined: np.ndarray, exits: np.ndarray, rng: Generator, steps: int
) -> bool:
    """Walk from each node until it meets one that has `joined`; False if `steps` do not suffice.

    Only the last exit from a node is kept, which erases the loops.
    """
    ptr, targets, running = edges
    for start in range(len(joined)):
        node = start
        while not joined[node]:
            steps -= 1
            if steps < 0:
                return False
            low, size = ptr[node], ptr[node + 1] - ptr[node]
            level = rng.random() * running[low + size - 1]
            while size > 1:
                half = size // 2
                low += half * (running[low + half - 1] <= level)
                size -= half
            exits[node] = targets[low]
            node = targets[low]
        node = start
        while not joined[node]:
            joined[node] = True
            node = exits[node]
    return True


@kernel
def root_at_centres(ends: np.ndarray, parent: np.ndarray, depth: np.ndarray) -> None:
    """Peel a forest's leaves, layer by layer; the last node of each tree is its centre.

    Shapes: ends [E, 2]. Fills `parent` [N], in which a root is its own, and `depth` [N].
    """
    size = len(parent)
    degree, queue = np.zeros(size, np.int64), np.zeros(size, np.int64)
    others = np.zeros(size, np.int64)  # the XOR of a node's neighbours: at a leaf, the only one
    for edge in range(len(ends)):
        for side in range(2):
            degree[ends[edge, side]] += 1
            others[ends[edge, side]] ^= ends[edge, 1 - side]
    count = 0
    for node in range(size):
        if degree[node] <= 1:
            queue[count] = node
            count += 1
    for place in range(size):
        node = queue[place]
        above = parent[node] = others[node] if degree[node] else node
        if above != node:
            others[above] ^= node
            degree[above] -= 1
            if degree[above] == 1:
                queue[count] = above
                count += 1
    for place in range(size - 1, -1, -1):
        node = queue[place]
        depth[node] = 0 if parent[node] == node else depth[parent[node]] + 1
