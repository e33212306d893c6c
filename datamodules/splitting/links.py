"""Turn a graph into a link task: hold edges out, and give each part its negatives."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from datamodules.cache import fingerprint
from datamodules.errors import require
from datamodules.graph import GraphData, HeldOut, LinkGraph, ListedPairs, NodeGraph, Split
from datamodules.splitting.listed import read_pairs
from datamodules.splitting.negatives import FreePairs, find_sides
from datamodules.splitting.pairs import among, distinct_keys, key_pairs, pair_keys
from datamodules.splitting.rule import NO_TIMES, SHARES, SplitRule, cumulative

Known = Callable[[Tensor], np.ndarray]
"""Gives each of [P, 2] pairs the part that it must keep, 0, 1 or 2, or else −1."""
_VALIDATED = 5 / 85  # of the training edges, where a table has no others to validate on


def hold_out(graph: NodeGraph, rule: SplitRule, known: Known | None = None) -> LinkGraph:
    """Return the link task on a cleaned, undirected graph."""
    assert graph.edge_index is not None
    size, text = len(graph.x), str(rule.choice).lower()
    listed = pair_keys(graph.edge_index.T, size)
    edges, kept = distinct_keys(listed), np.ones(len(listed), dtype=bool)
    require(not rule.by_time, NO_TIMES)
    require(len(edges), "Link prediction needs edges, and this graph has none.")
    sides = find_sides(graph.edge_index, size) if graph.sides is None else graph.sides
    sides = sides if sides is not None and sides.any() else None
    notes, standard = list(graph.notes), text in ("none", "0", "public")
    if sides is not None:
        counts = " and ".join(f"{int((sides == side).sum()):,}" for side in (1, -1))
        notes.append(f"Every link joins two sides, of {counts} nodes, and so do the negatives")
    if graph.held_out is not None and standard:
        held = graph.held_out  # later events; a pair may also have met before, in training
    else:
        dealer = _Dealer(graph, edges, sides, rule.seed)
        if rule.table is not None:
            held = dealer.fill(read_pairs(rule.table, graph, edges, rule.text_encoding))
        elif standard and graph.listed is not None and graph.listed.part is not None:
            held = dealer.as_listed(graph.listed, notes)
        elif found := re.fullmatch(r"fold:(\d+)/(\d+)", text):
            held = dealer.by_share(
                partial(by_fold, int(found[1]), int(found[2])), graph.listed, known
            )
        else:
            shares = "80/5/15" if text in ("none", "random") else text
            require(
                re.fullmatch(SHARES, shares),
                f"For links, split must be 'random', three shares such as 80/5/15, a fold such as "
                f"fold:0/10, or a file of source,target,split; not {rule.choice!r}.",
            )
            held = dealer.by_share(partial(by_share, cumulative(shares)), graph.listed, known)
        kept = ~among(listed, np.sort(pair_keys(torch.cat([held.val, held.test]), size)))
    require(kept.any(), f"The split {rule.choice} holds out every edge. Keep some, as in 85/0/15.")
    parts = [key_pairs(distinct_keys(listed[kept]), size), *held]
    rows = torch.arange(sum(map(len, parts))).split([len(part) for part in parts])
    keep = torch.from_numpy(kept)
    return LinkGraph(
        x=graph.x,
        y=torch.tensor([1, 1, 0, 1, 0]).repeat_interleave(torch.tensor([*map(len, parts)])),
        pairs=torch.cat(parts),
        sides=sides,
        edge_index=graph.edge_index[:, keep],
        edge_weight=None if graph.edge_weight is None else graph.edge_weight[keep],
        edge_attr=None if graph.edge_attr is None else graph.edge_attr[keep],
        target_kind="binary",
        classes=("none", "link"),
        targets=("link",),
        ids=graph.ids,
        splits=[Split(rows[0], torch.cat(rows[1:3]), torch.cat(rows[3:]))],
        metric="roc_auc" if graph.held_out is None else graph.metric,
        encoding=graph.encoding,
        drift=graph.drift,
        carried=graph.carried,
        notes=notes,
    )


class _ById:
    """Numbers the nodes by their ids, so that reordering a file's rows changes no draw."""

    def __init__(self, graph: GraphData) -> None:
        self.size, self.nodes = len(graph.ids), graph.id_order

    def keys(self, pairs: Tensor) -> np.ndarray:
        """Return the sorted, distinct keys of [P, 2] pairs."""
        return distinct_keys(pair_keys(self.nodes.argsort()[pairs], self.size))

    def pairs(self, keys: np.ndarray) -> Tensor:
        return self.nodes[key_pairs(keys, self.size)]


def fingerprint_pairs(graph: GraphData, *parts: Tensor) -> str:
    """Hash sets of undirected [P, 2] pairs by their nodes' ids, whatever the order of the rows."""
    order = _ById(graph)
    keys = (torch.from_numpy(order.keys(pairs)) for pairs in parts)
    return fingerprint("\n".join(sorted(graph.ids)), *keys)[:16]


def by_share(ends: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    return np.split(edges, np.rint(ends * len(edges)).astype(int))


def by_fold(number: int, folds: int, edges: np.ndarray) -> list[np.ndarray]:
    require(folds >= 3, f"{folds} folds are too few: one tests, one validates and the rest train.")
    require(number < folds, f"There is no fold {number}: the folds are 0 to {folds - 1}.")
    distance = (np.arange(len(edges)) - number) % folds
    return [edges[distance > 1], edges[distance == 1], edges[distance == 0]]


def _without(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    return keys[~among(keys, known)]


class _Dealer:
    """Deals a graph's edges, and pairs that are none, to validation and test."""

    def __init__(
        self, graph: NodeGraph, edges: np.ndarray, sides: Tensor | None, seed: int
    ) -> None:
        self._order, self._random = _ById(graph), np.random.RandomState(seed)
        self._edges = self._order.keys(key_pairs(edges, len(graph.ids)))
        self._sides = None if sides is None else sides[self._order.nodes]

    def _draw(self, count: int, also_taken: np.ndarray) -> np.ndarray:
        taken = distinct_keys(self._edges, also_taken) if len(also_taken) else self._edges
        return FreePairs(self._order.size, taken, self._sides).draw(count, self._random, True)

    def _unlinked(self, pairs: Tensor) -> np.ndarray:
        """A pair that is listed both as a link and as none is a link."""
        return _without(self._order.keys(pairs[pairs[:, 0] != pairs[:, 1]]), self._edges)

    def by_share(
        self,
        cut: Callable[[np.ndarray], list[np.ndarray]],
        listed: ListedPairs | None,
        known: Known | None,
    ) -> HeldOut:
        """`cut` deals shuffled edges to the three parts.

        Negatives are the pairs `listed` as no links, and drawn ones if those run out.
        """
        order, edges = self._order, self._edges
        part = np.full(len(edges), -1) if known is None else known(order.pairs(edges))
        new = self._random.permutation(edges[part < 0])
        dealt = cut(new)
        val, test = (np.concatenate([edges[part == n], dealt[n]]) for n in (1, 2))
        count, given = len(val) + len(test), edges[:0]
        if listed is not None:
            given = self._random.permutation(self._unlinked(listed.pairs[~listed.linked]))[:count]
        free = np.concatenate([given, self._draw(count - len(given), given)])
        free = self._random.permutation(free) if len(given) else free
        return HeldOut(*map(order.pairs, (val, free[: len(val)], test, free[len(val) :])))

    def as_listed(self, listed: ListedPairs, notes: list[str]) -> HeldOut:
        """A pair that is listed in several parts is in the first of them, so nothing leaks."""
        order, (pairs, linked, part) = self._order, listed
        joining = linked & (pairs[:, 0] != pairs[:, 1])
        links = [order.keys(pairs[joining & (part == n)]) for n in range(3)]
        others = [self._unlinked(pairs[~linked & (part == n)]) for n in range(3)]
        before = sum(map(len, links))
        for own in (links, others):
            own[1:] = _without(own[1], own[0]), _without(own[2], distinct_keys(*own[:2]))
        if repeated := before - sum(map(len, links)):
            notes.append(f"{repeated:,} links are listed in several parts, and stay in the first")
        require(len(links[0]), "The edges' split has no training links. Mark some as train.")
        if not len(links[1]) and len(links[2]):
            count = max(1, round(_VALIDATED * len(links[0])))
            links[1], others[1] = (self._random.permutation(o[0])[:count] for o in (links, others))
            notes.append(f"The split has no validation links, so {count:,} training links serve")
        return self.fill(HeldOut(*map(order.pairs, (links[1], others[1], links[2], others[2]))))

    def fill(self, given: HeldOut) -> HeldOut:
        """Give a part without negatives as many as it has links."""
        held = list(given)
        for place in (1, 3):
            if len(held[place - 1]) and not len(held[place]):
                drawn = self._draw(len(held[place - 1]), self._order.keys(torch.cat(held)))
                held[place] = self._order.pairs(drawn)
        return HeldOut(*held)
