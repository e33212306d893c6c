"""Turn the `split` option into training, validation and test nodes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import UsageError, require
from datamodules.graph import NodeGraph, Split
from datamodules.table import Table, read_table

_NUMBER = r"\d*\.?\d+"
_PARTS = {"train": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "": None}


def names_a_file(split: int | str | None) -> bool:
    pattern = rf"random|public|{_NUMBER}(/{_NUMBER})*"
    return isinstance(split, str) and not re.fullmatch(pattern, split)


def choose_split(graph: NodeGraph, split: int | str | None, seed: int) -> Split:
    """Return the split that `split` names, over labelled nodes only."""
    require(graph.label_error is None, str(graph.label_error))
    if split is None:
        split = 0 if graph.splits else graph.default_split
    text = {"random": "60/20/20", "public": "0"}.get(str(split), str(split))
    if text.isdecimal():
        chosen = _standard(graph, int(text))
    elif re.fullmatch(r"\d+/\d+", text):
        train, val = map(int, text.split("/"))
        chosen = _by_count(graph, train, val, seed)
    elif re.fullmatch("/".join([_NUMBER] * 3), text):
        chosen = _by_share(graph, [float(share) for share in text.split("/")], seed)
    elif Path(text).expanduser().is_file():
        chosen = _from_file(graph, Path(text))
    else:
        raise UsageError(
            f"split {text!r} is not a file, a standard split's number, 'random', "
            "three shares such as 60/20/20, or two counts such as 10/20."
        )
    return Split(*(part[graph.labelled[part]].sort().values for part in chosen))


def from_masks(train: Tensor, val: Tensor, test: Tensor) -> list[Split]:
    """Read PyG's masks, each of shape [N] or [N, K], as K splits."""
    masks = torch.broadcast_tensors(*(m.bool().view(len(m), -1) for m in (train, val, test)))
    require(
        torch.stack(masks).sum(0).max() <= 1,
        "train_mask, val_mask and test_mask overlap: a node may be in one of them at most.",
    )
    return [Split(*(m[:, k].nonzero()[:, 0] for m in masks)) for k in range(masks[0].size(1))]


def _standard(graph: NodeGraph, number: int) -> Split:
    count = len(graph.splits)
    require(count, "This data has no standard split. Use split=random; the seed then varies it.")
    require(number < count, f"There is no split {number}: this data has splits 0 to {count - 1}.")
    return graph.splits[number]


def _by_count(graph: NodeGraph, train: int, val: int, seed: int) -> Split:
    """Two stratified scikit-learn splits: the protocol of IDGL's tabular benchmarks."""
    from sklearn.model_selection import train_test_split

    def divide(nodes: np.ndarray, size: int) -> list[np.ndarray]:
        labels = graph.y.numpy()[nodes] if graph.has_classes else None
        return train_test_split(nodes, train_size=size, stratify=labels, random_state=seed)

    try:
        known, test = divide(graph.labelled.nonzero()[:, 0].numpy(), train + val)
        return Split(*map(torch.from_numpy, (*divide(known, train), test)))
    except ValueError as error:
        raise UsageError(
            f"Cannot draw {train} training and {val} validation nodes: {error}"
        ) from None


def _by_share(graph: NodeGraph, shares: list[float], seed: int) -> Split:
    """A stratified split that copes with tiny classes: each sends its first node to training."""
    total = sum(shares)
    require(
        math.isclose(total, 1) or math.isclose(total, 100),
        f"The split's shares add up to {total:g}; they must add up to 1 or to 100.",
    )
    # Drawn over the ids, so that reordering a file's rows moves no node to another part.
    by_id = sorted(graph.labelled.nonzero()[:, 0].tolist(), key=graph.ids.__getitem__)
    # RandomState's stream is frozen, so a stored seed gives the same split under any NumPy.
    nodes = np.random.RandomState(seed).permutation(np.array(by_id, dtype=np.int64))
    labels = graph.y.numpy()[nodes] if graph.has_classes else np.zeros(len(nodes))
    position = np.empty(len(nodes))
    for label in np.unique(labels):
        members = labels == label
        position[members] = np.linspace(0, 1, members.sum(), endpoint=False)
    ordered = nodes[position.argsort(kind="stable")]
    bounds = np.rint(np.cumsum(shares[:2]) / total * len(nodes)).astype(int)
    return Split(*map(torch.from_numpy, np.split(ordered, bounds)))


def _from_file(graph: NodeGraph, path: Path) -> Split:
    table = read_table(path)
    ids, row_of = table.column("id"), {node: row for row, node in enumerate(graph.ids)}
    table.require_unique(ids, "id")
    for row, node in enumerate(ids):
        if node not in row_of:
            raise table.error(row, f"{node!r} is not a node of the graph.")
    return from_column(table, [row_of[node] for node in ids])


def has_split_column(table: Table) -> bool:
    return table.find("split") is not None and "train" in map(str.casefold, table.column("split"))


def from_column(table: Table, nodes: Sequence[int]) -> Split:
    """Read a table's `split` column, whose rows stand for `nodes`."""
    parts: list[list[int]] = [[], [], []]
    for row, name in enumerate(table.column("split")):
        if name.casefold() not in _PARTS:
            raise table.error(row, f"the split must be train, val, test or blank, not {name!r}.")
        if (part := _PARTS[name.casefold()]) is not None:
            parts[part].append(nodes[row])
    return Split(*(torch.tensor(part, dtype=torch.long) for part in parts))
