"""Draw pairs of nodes that are no links, but could have been."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from datamodules.errors import require
from datamodules.splitting.pairs import among, link_keys, pair_keys

_DRAWS_AT_ONCE = 2**22
_FIRST_EDGES = 2**17
_REDRAWS = 20
_FEWEST_CYCLES = 20  # all are even by chance in one graph of a million


class FreePairs:
    """The pairs of two nodes that the sorted keys `taken` leave free.

    With `sides` [N], only those of a node of side 1 and one of side −1. Two customers are never
    linked, so a model that merely told customers from products would score well against such pairs.
    """

    def __init__(self, size: int, taken: np.ndarray, sides: Tensor | None = None) -> None:
        self._size, self._taken = size, taken
        self._sides: list[np.ndarray] = []
        self._free, self._outcomes = size * (size - 1) // 2 - len(taken), size**2
        if sides is not None:
            side = sides.numpy()
            first = side[side != 0][0]  # so that the draw is the same whichever side is called 1
            self._sides = [np.flatnonzero(side == own) for own in (first, -first)]
            crossing = len(self._sides[0]) * len(self._sides[1])
            self._free = crossing - int((side[taken // size] * side[taken % size] < 0).sum())
            self._outcomes = 2 * crossing

    def draw(self, count: int, random: np.random.RandomState, distinct: bool) -> np.ndarray:
        """Return the keys of so many, drawn uniformly."""
        found, taken = np.empty(0, np.int64), self._taken
        require(
            not count or self._free > count * distinct,
            f"The graph is too dense for link prediction: only {self._free:,} pairs of its nodes "
            f"are free to serve as negatives{' across its two sides' * bool(self._sides)}.",
        )
        while len(found) < count:
            draws = min(_DRAWS_AT_ONCE, 16 + int(0.6 * count * self._outcomes / self._free))
            pairs = torch.from_numpy(self._any_pairs(draws, random))
            keys = pair_keys(pairs[pairs[:, 0] != pairs[:, 1]], self._size)
            clash = taken[np.searchsorted(taken, keys).clip(max=len(taken) - 1)] == keys
            found = np.concatenate([found, keys[~clash]])
            if distinct:
                found = found[np.sort(np.unique(found, return_index=True)[1])]
        return found[:count]

    def _any_pairs(self, count: int, random: np.random.RandomState) -> np.ndarray:
        if not self._sides:
            return random.randint(self._size, size=(count, 2), dtype=np.int64)
        return np.stack([random.choice(nodes, count) for nodes in self._sides], axis=1)


def other_targets(
    links: np.ndarray,
    candidates: np.ndarray,
    taken: np.ndarray,
    size: int,
    ordered: bool,
    random: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the source of each of `links` [P, 2] a candidate outside the sorted keys `taken`.

    Returns the pairs, and whether each is free: a source may have nearly every candidate already.
    """
    pairs, left = links.copy(), np.arange(len(links))
    for _ in range(_REDRAWS):
        pairs[left, 1] = random.choice(candidates, len(left))
        drawn = pairs[left]
        left = left[among(link_keys(drawn, size, ordered), taken) | (drawn[:, 0] == drawn[:, 1])]
        if not len(left):
            break
    return pairs, ~np.isin(np.arange(len(pairs)), left)


def find_sides(edge_index: Tensor, size: int) -> Tensor | None:
    """Return [N] of 1 and −1 if every edge of a cleaned graph joins the two, and not by chance.

    A component without a cycle could lie either way round, so its nodes get 0.
    """
    source, target = edge_index.numpy()
    for count in (_FIRST_EDGES, len(source)):  # most graphs show an odd cycle early
        # In two copies of the nodes, with each edge going across, only an odd cycle joins a node
        # to its own copy.
        first, second = source[:count], target[:count]
        crossed = np.concatenate([first, first + size]), np.concatenate([second + size, second])
        doubled = sp.csr_array((np.ones(len(crossed[0]), bool), crossed), shape=(2 * size,) * 2)
        own, copied = connected_components(doubled, directed=False)[1].reshape(2, size)
        if (own == copied).any():
            return None
    component, nodes = np.minimum(own, copied), np.bincount(own, minlength=2 * size)
    edges = np.bincount(component[source], minlength=2 * size) // 2
    cycles = (edges - np.bincount(component, minlength=2 * size) + 1) * (edges > 0)
    if cycles.sum() < _FEWEST_CYCLES:
        return None
    # Between components, the larger sides are taken to be of one kind.
    larger = np.where(nodes[own] == nodes[copied], own < copied, nodes[own] > nodes[copied])
    return torch.from_numpy((np.where(larger, 1, -1) * (cycles[component] > 0)).astype(np.int8))
