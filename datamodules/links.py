"""Turn a graph into a link task: hold edges out, and draw pairs that are no edges."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.cache import fingerprint
from datamodules.errors import require
from datamodules.graph import HeldOut, LinkGraph, NodeGraph, Split
from datamodules.sources.edge_table import EdgeTable
from datamodules.sources.numbers import numbers
from datamodules.splits import SHARES, cumulative, from_column, names_a_file

_DRAWS_AT_ONCE = 2**22


def pair_keys(pairs: Tensor, size: int) -> np.ndarray:
    """Number [P, 2] pairs of `size` nodes so that (u, v) and (v, u) are the same."""
    return (pairs.amin(1) * size + pairs.amax(1)).numpy()


def key_pairs(keys: np.ndarray, size: int) -> Tensor:
    return torch.from_numpy(np.stack(np.divmod(keys, size), axis=1))


def draw_free(
    count: int, size: int, taken: np.ndarray, random: np.random.RandomState, distinct: bool
) -> np.ndarray:
    """Draw keys uniformly from the pairs of two nodes that the sorted keys `taken` leave free."""
    free = size * (size - 1) // 2 - len(taken)
    require(
        free > count * distinct,
        f"The graph is too dense for link prediction: only {free:,} pairs of its nodes are free "
        "to serve as negatives.",
    )
    found = np.empty(0, np.int64)
    while len(found) < count:
        draws = min(_DRAWS_AT_ONCE, 16 + int(0.6 * count * size**2 / free))
        pairs = torch.from_numpy(random.randint(size, size=(draws, 2), dtype=np.int64))
        keys = pair_keys(pairs[pairs[:, 0] != pairs[:, 1]], size)
        clash = taken[np.searchsorted(taken, keys).clip(max=len(taken) - 1)] == keys
        found = np.concatenate([found, keys[~clash]])
        if distinct:
            found = found[np.sort(np.unique(found, return_index=True)[1])]
    return found[:count]


def hold_out(graph: NodeGraph, split: int | str | None, seed: int) -> LinkGraph:
    """Return the link task on a cleaned, undirected graph."""
    assert graph.edge_index is not None
    size, text = len(graph.x), str(split).lower()
    listed = pair_keys(graph.edge_index.T, size)
    edges, kept = np.unique(listed), np.ones(len(listed), dtype=bool)
    require(len(edges), "Link prediction needs edges, and this graph has none.")
    if graph.held_out is not None and text in ("none", "0", "public"):
        held = graph.held_out  # later events; a pair may also have met before, in training
    else:
        if names_a_file(split):
            held = _from_file(graph.ids, edges, Path(str(split)), seed)
        else:
            shares = "80/5/15" if text in ("none", "random") else text
            require(
                re.fullmatch(SHARES, shares),
                f"For links, split must be 'random', three shares such as 80/5/15, or a file of "
                f"source,target,split; not {split!r}.",
            )
            held = _by_share(graph.ids, edges, cumulative(shares), seed)
        kept = ~np.isin(listed, pair_keys(torch.cat([held.val, held.test]), size))
    require(kept.any(), f"The split {split} holds out every edge. Keep some, as in 85/0/15.")
    parts = [key_pairs(np.unique(listed[kept]), size), *held]
    rows = torch.arange(sum(map(len, parts))).split([len(part) for part in parts])
    keep = torch.from_numpy(kept)
    return LinkGraph(
        x=graph.x,
        y=torch.tensor([1, 1, 0, 1, 0]).repeat_interleave(torch.tensor([*map(len, parts)])),
        pairs=torch.cat(parts),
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
        notes=graph.notes,
    )


class _ById:
    """Numbers the nodes by their ids, so that reordering a file's rows changes no draw."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.size = len(ids)
        self._nodes = torch.tensor(sorted(range(self.size), key=ids.__getitem__))

    def keys(self, keys: np.ndarray) -> np.ndarray:
        return np.unique(pair_keys(self._nodes.argsort()[key_pairs(keys, self.size)], self.size))

    def pairs(self, keys: np.ndarray) -> Tensor:
        return self._nodes[key_pairs(keys, self.size)]


def fingerprint_pairs(ids: Sequence[str], *parts: Tensor) -> str:
    """Hash sets of undirected [P, 2] pairs by their nodes' ids, whatever the order of the rows."""
    order = _ById(ids)
    keys = (torch.from_numpy(order.keys(pair_keys(pairs, len(ids)))) for pairs in parts)
    return fingerprint("\n".join(sorted(ids)), *keys)[:16]


def _by_share(ids: Sequence[str], edges: np.ndarray, ends: np.ndarray, seed: int) -> HeldOut:
    order, random = _ById(ids), np.random.RandomState(seed)
    taken = order.keys(edges)
    _, val, test = np.split(random.permutation(taken), np.rint(ends * len(taken)).astype(int))
    count = len(val) + len(test)
    free = draw_free(count, len(ids), taken, random, distinct=True) if count else val
    return HeldOut(*map(order.pairs, (val, free[: len(val)], test, free[len(val) :])))


def _from_file(ids: Sequence[str], edges: np.ndarray, path: Path, seed: int) -> HeldOut:
    file = EdgeTable(path, also=("split", "label"))
    pairs = file.index(ids, "the data").T
    table, size = file.table, len(ids)
    keys = pair_keys(pairs, size)
    labels = numbers(table, "label") if table.find("label") else np.ones(len(table))
    train, val, test = from_column(table, range(len(table)))
    trained, linked = set(train.tolist()), np.isin(keys, edges)
    seen: dict[int, int] = {}
    for row, (key, label) in enumerate(zip(keys.tolist(), labels, strict=True)):
        if label not in (0, 1):
            raise table.error(row, "the label must be 1 for a link or 0 for none.")
        if key // size == key % size:
            raise table.error(row, "a pair needs two different nodes.")
        if seen.setdefault(key, row) != row:
            raise table.error(row, f"this pair is also on {table.place(seen[key])}.")
        if label == 0 and linked[row]:
            raise table.error(row, "this pair has the label 0, but is an edge of the graph.")
        if row in trained and not linked[row]:
            raise table.error(row, "a training pair must be an edge of the graph.")
    positive = torch.from_numpy(labels == 1)
    held = [pairs[rows[mask[rows]]] for rows in (val, test) for mask in (positive, ~positive)]
    order, random = _ById(ids), np.random.RandomState(seed)
    for place in (1, 3):  # a part without negatives gets as many as it has links
        if len(held[place - 1]) and not len(held[place]):
            taken = order.keys(np.concatenate([edges, pair_keys(torch.cat(held), size)]))
            held[place] = order.pairs(draw_free(len(held[place - 1]), size, taken, random, True))
    return HeldOut(*held)
