"""Read a split that the user lists: in a table of ids or of pairs, as masks, or as a dict."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import require
from datamodules.files.columns.split_columns import PART, find_split, read_parts
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.edges.listed_pairs import find_link_column, read_links
from datamodules.files.tables import Frame, read_table
from datamodules.graph import UNKNOWN, GraphData, HeldOut, NodeGraph, Split
from datamodules.splitting.pairs import among, pair_keys


def encoding_of(table: Path | Frame, given: str | None) -> str | None:
    """A run's own split file is UTF-8, whatever the encoding of its data."""
    if isinstance(table, Path) and table.name == "split.csv":
        return None if table.expanduser().with_name("config.yaml").is_file() else given
    return given


def read_items(source: Path | Frame, graph: GraphData, encoding: str | None) -> Split:
    """Return the split that a table of `id,split` lists."""
    table = read_table(source, "split", encoding_of(source, encoding))
    ids, rows_of = table.column("id"), defaultdict(list)
    for row, name in enumerate(graph.ids):
        rows_of[name].append(row)
    lines_of = defaultdict(list)
    for line, name in enumerate(ids):
        if name not in rows_of:
            raise table.error(line, f"{name!r} is not a node or graph of the data.")
        lines_of[name].append(line)
    # Replicates share an id: one line stands for them all, or each has its own, in order.
    line_of = np.full(graph.num_items, -1)
    for name, lines in lines_of.items():
        if len(lines) not in (1, len(rows_of[name])):
            raise table.error(lines[1], f"id {name!r} is also on {table.place(lines[0])}.")
        line_of[rows_of[name]] = lines
    parts = np.append(read_parts(table, [table.name("split")])[0], UNKNOWN)
    return Split.of(parts[line_of])


def read_pairs(
    source: Path | Frame, graph: NodeGraph, edges: np.ndarray, encoding: str | None
) -> HeldOut:
    """Return the pairs that a table holds out of a graph. `edges` are its sorted keys."""
    file = EdgeTable.of_pairs(source, encoding_of(source, encoding))
    pairs, table, size = file.pairs_in(graph), file.table, len(graph.ids)
    free = [name for name in table.header if name not in file.ends]
    label = table.find("label") or find_link_column(table, free, for_links=True, asks=False)
    positive = np.ones(len(table), dtype=bool) if label is None else read_links(table, label)
    part = read_parts(table, find_split(table, taken=file.ends) or [table.name("split")])[0]
    keys = pair_keys(pairs, size)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    earlier, linked = first[inverse], among(keys, edges)
    if len(again := np.flatnonzero(earlier != np.arange(len(keys)))):
        raise table.error(again[0], f"this pair is also on {table.place(earlier[again[0]])}.")
    for wrong, fault in (
        (keys // size == keys % size, "a pair needs two different nodes."),
        (~positive & linked, "this pair has the label 0, but is an edge of the graph."),
        (positive & (part == 0) & ~linked, "a training pair must be an edge of the graph."),
    ):
        if wrong.any():
            raise table.error(int(wrong.argmax()), fault)
    chosen = ((part == n) & own for n in (1, 2) for own in (positive, ~positive))
    return HeldOut(*(pairs[torch.from_numpy(rows)] for rows in chosen))


def from_masks(train: Tensor, val: Tensor, test: Tensor) -> list[Split]:
    """Read PyG's masks, each of shape [N] or [N, K], as K splits."""
    masks = torch.broadcast_tensors(*(m.bool().view(len(m), -1) for m in (train, val, test)))
    apart = torch.stack(masks).sum(0).max() <= 1
    require(apart, "train, val and test overlap: a node or graph may be in one of them at most.")
    return [Split(*(m[:, k].nonzero()[:, 0] for m in masks)) for k in range(masks[0].size(1))]


def from_dict(parts: Mapping[str, Any], graph: GraphData) -> list[Split]:
    """Read a split that is given as a dict, as OGB's `get_idx_split` returns one."""
    size, masks = graph.num_items, torch.zeros(3, graph.num_items, dtype=torch.bool)
    for name, given in parts.items():
        part = PART.get(str(name).casefold().removesuffix("_mask").removesuffix("_idx"))
        require(part is not None, f"split has the key {name!r}; its keys are train, val and test.")
        items = torch.as_tensor(given).cpu().flatten()
        if items.dtype == torch.bool:
            require(len(items) == size, f"The mask split[{name!r}] needs {size:,} rows.")
            items = items.nonzero()[:, 0]
        inside = ((items >= 0) & (items < size) & (items % 1 == 0)).all()
        require(inside, f"split[{name!r}] must number {graph.item_name}, from 0 to {size - 1:,}.")
        repeats = len(items.unique()) < len(items)
        require(not repeats, f"split[{name!r}] has a number twice. A mask must be of type bool.")
        masks[part, items.long()] = True
    return from_masks(*masks)
