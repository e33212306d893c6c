"""Cut a table of events, and build the graph from its training rows alone."""

import re
from typing import Any

import numpy as np
import torch
from pandas.util import hash_array
from torch import Tensor

from datamodules.edges import clean_graph
from datamodules.errors import require
from datamodules.events import PLACEHOLDERS, EventGraph, EventTable
from datamodules.files.columns.split_columns import find_split, read_parts
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.edges.listed_pairs import read_links
from datamodules.files.encoders.structure import structure_features
from datamodules.files.graphs.snapshots import parts_by_time
from datamodules.graph import NodeGraph, Split, no_labels
from datamodules.splitting.links import Known, by_fold, by_share
from datamodules.splitting.listed import encoding_of
from datamodules.splitting.negatives import other_targets
from datamodules.splitting.pairs import among, link_keys
from datamodules.splitting.rule import SHARES, SplitRule, cumulative

_LINKS = {"target_kind": "binary", "classes": ("none", "link"), "targets": ("link",)}


def cut(
    table: EventTable, rule: SplitRule | None, directed: bool, known: Known | None = None
) -> EventGraph:
    """Return the link task. Without a `rule` every row trains, as for a prediction."""
    ordered, labels = directed or table.sides is not None, table.values
    rank = table.id_order.argsort().numpy()  # so that the order of the file changes nothing
    keys = link_keys(rank[table.rows], len(rank), ordered)
    times = np.zeros(len(keys)) if table.times is None else table.times
    rows = np.lexsort((keys, times))
    rows = rows[table.rows[rows, 0] != table.rows[rows, 1]]
    require(table.linked[rows].any(), "Link prediction needs edges, and this graph has none.")
    parts = np.zeros(len(keys), np.int8)
    if rule is not None:
        problem = labels and labels.get("label_error")
        require(not problem, str(problem))
        parts[rows] = _deal(table, rule, rows, keys, ordered, known)
    rows = rows[np.argsort(parts[rows], kind="stable")]
    unlinked = rows[~table.linked[rows] & ~np.isin(keys[rows], keys[table.linked])]
    rows = rows[table.linked[rows]]
    if labels is None:  # a link that is known already is not predicted again
        rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])]
    train = rows[parts[rows] == 0]
    require(len(train), "The split leaves no link to train on. Give training a larger share.")

    present = table.in_table.copy()
    present[table.rows[train]] = True
    fields, number = _graph_of(table, train, present, PLACEHOLDERS if rule else ())
    size = int(present.sum())
    sides = fields["sides"]
    candidates = np.arange(size) if sides is None else np.flatnonzero(sides == -1)
    ends, part = number[table.rows[rows]], parts[rows]
    if labels is None:
        taken = np.sort(link_keys(ends, len(fields["names"]), ordered))
        random = np.random.RandomState(rule.seed if rule else 0)
        for held in (1, 2):
            others = number[table.rows[unlinked[parts[unlinked] == held]]]
            if not len(others):
                others = ends[: len(rows)][parts[rows] == held]
                shape = len(fields["names"]), ordered
                others, free = other_targets(others, candidates, taken, *shape, random)
                others = others[free]
            ends, part = np.concatenate([ends, others]), np.append(part, [held] * len(others))
    is_link = torch.arange(len(ends)) < len(rows)
    target: dict[str, Any] = _LINKS | {"y": is_link.long()}
    if labels is not None:
        target = {name: labels[name] for name in _LINKS} | {"y": labels["y"][rows]}
    graph = EventGraph(
        **fields,
        **target,
        pairs=torch.from_numpy(np.where(ends < size, ends, [size, size + 1])),
        ends=torch.from_numpy(ends),
        is_link=is_link,
        candidates=torch.from_numpy(candidates),
        ordered=ordered,
        time_cut=table.time_cut if rule and rule.by_time else None,
        metric=None if labels else "roc_auc" if sides is None else "ndcg@10",
        drift=table.drift,
        history={},
    )
    graph.splits = [Split.of(np.where(graph.known.numpy(), part, -1))]
    graph.history = _history(graph, times[train])
    if graph.time_cut:
        how = "each source's rows" if graph.time_cut == "source" else "all rows at once"
        new = int((~graph.links[: len(rows)]).sum())
        graph.notes.append(f"Split: by time, {how}; {new:,} held-out rows have a new node")
    return graph


def _graph_of(
    table: EventTable, train: np.ndarray, present: np.ndarray, placeholders: tuple[str, ...]
) -> tuple[dict[str, Any], np.ndarray]:
    """Return the fields that a model reads, and each of the table's nodes' new number."""
    order = table.id_order.numpy()
    nodes, later = order[present[order]], order[~present[order]]
    number, extra = np.empty(len(order), np.int64), len(placeholders)
    number[nodes], number[later] = np.arange(len(nodes)), len(nodes) + extra + np.arange(len(later))
    ids = [*(table.ids[node] for node in nodes), *placeholders]
    names = [*(table.names[n] for n in nodes), *placeholders, *(table.names[n] for n in later)]
    x = torch.cat([table.x[nodes], table.x.new_zeros(extra, table.x.size(1))])
    edges = table.edges_of(train)
    index = torch.from_numpy(number[table.rows[train].T])
    edges |= {"encoding": table.encoding | edges["encoding"]}
    edges |= {"notes": [*table.notes, *edges["notes"]]}
    plain = NodeGraph(x=x, edge_index=index, ids=ids, **edges, **no_labels(len(x)))
    clean_graph(plain, directed=False)  # messages pass both ways; `history` keeps the direction
    if (kind := table.encoding["structure"]) != "none":
        x = torch.cat([x, structure_features(kind, index, ids)], 1)
    sides = table.sides
    sides = None if sides is None else torch.nn.functional.pad(sides[nodes], (0, extra))
    cleaned = {name: getattr(plain, name) for name in ("edge_index", "edge_weight", "edge_attr")}
    return edges | cleaned | {"x": x, "ids": ids, "names": names, "sides": sides}, number


def _history(graph: EventGraph, times: np.ndarray) -> dict[str, Tensor]:
    count, keys = len(times), hash_array(np.array(graph.ids, dtype=object), categorize=False)
    y = graph.y[:count]
    if not graph.has_values:
        values = torch.empty(count, 0)
    elif graph.has_classes:
        values = torch.eye(len(graph.classes))[y].masked_fill(y[:, None] < 0, torch.nan)
    else:
        values = y.float()
    return {
        "link_index": graph.pairs[:count].T.contiguous(),
        "link_time": torch.from_numpy(np.searchsorted(times, times) / count).float(),
        "link_value": values,
        "link_candidate": torch.zeros(len(keys), dtype=torch.bool).index_fill(
            0, graph.candidates, True
        ),
        "node_key": torch.from_numpy(keys.view(np.int64)),
    }


def _deal(
    table: EventTable,
    rule: SplitRule,
    rows: np.ndarray,
    keys: np.ndarray,
    ordered: bool,
    known: Known | None,
) -> np.ndarray:
    """Return the part of each of the `rows`. Except by time, a pair's rows stay together."""
    text = str(rule.choice).lower()
    if rule.by_time:
        assert table.times is not None
        groups = table.rows[rows, 0] if table.time_cut == "source" else None
        return parts_by_time(table.times[rows], rule.time_shares, groups)
    _, first, pair = np.unique(keys[rows], return_index=True, return_inverse=True)
    pairs, parts = table.rows[rows[first]], np.full(len(first), 2, np.int8)
    random = np.random.RandomState(rule.seed)
    if rule.table is not None:
        parts = _as_listed(table, rule, pairs, ordered)
    elif table.parts is not None and text in ("none", "0", "public"):
        np.minimum.at(parts, pair, table.parts[rows].astype(np.int8))
    else:
        parts = (
            np.full(len(first), -1, np.int8) if known is None else known(torch.from_numpy(pairs))
        )
        new = random.permutation(np.flatnonzero(parts < 0))
        shares = "80/5/15" if text in ("none", "random") else text
        fold = re.fullmatch(r"fold:(\d+)/(\d+)", text)
        require(
            fold or re.fullmatch(SHARES, shares),
            "For links, split must be 'time', 'random', three shares such as 80/5/15, a fold such "
            f"as fold:0/10, or a file of source,target,split; not {rule.choice!r}.",
        )
        dealt = (
            by_fold(int(fold[1]), int(fold[2]), new) if fold else by_share(cumulative(shares), new)
        )
        for part, own in enumerate(dealt):
            parts[own] = part
        return parts[pair]
    if (parts == 2).any() and not (parts == 1).any():
        trained = random.permutation(np.flatnonzero(parts == 0))
        parts[trained[: max(1, len(trained) // 17)]] = 1
    return parts[pair]


def _as_listed(table: EventTable, rule: SplitRule, pairs: np.ndarray, ordered: bool) -> np.ndarray:
    """Return the part that a file gives each of `pairs` [P, 2]. One that it leaves out trains."""
    assert rule.table is not None
    file = EdgeTable.of_pairs(rule.table, encoding_of(rule.table, rule.text_encoding))
    listed, size = file.pairs_in(table).numpy(), len(table.ids)
    names = find_split(file.table, taken=file.ends) or [file.table.name("split")]
    part, label = read_parts(file.table, names)[0].clip(min=0), file.table.find("label")
    linked = np.ones(len(part), bool) if label is None else read_links(file.table, label)
    keys, wanted = link_keys(pairs, size, ordered), link_keys(listed, size, ordered)
    if (absent := linked & ~among(wanted, np.sort(keys))).any():
        raise file.table.error(int(absent.argmax()), "this pair is not in the table of edges.")
    parts = np.zeros(len(keys), np.int8)
    for number in (2, 1, 0):
        parts[among(keys, np.sort(wanted[linked & (part == number)]))] = number
    return parts
