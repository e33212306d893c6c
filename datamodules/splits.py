"""Turn the `split` option into training, validation and test items."""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import UsageError, require
from datamodules.graph import GraphCollection, GraphData, Split
from datamodules.table import Table, read_table
from datamodules.table.cells import coded

log = logging.getLogger(__name__)

_NUMBER = r"\d*\.?\d+"
SHARES = "/".join([_NUMBER] * 3)
_NAMES = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))
_PARTS = {"": -1} | {name: part for part, names in enumerate(_NAMES) for name in names}


def names_a_file(split: int | str | None) -> bool:
    pattern = rf"random|public|scaffold|(scaffold:|fold:)?{_NUMBER}(/{_NUMBER})*"
    return isinstance(split, str) and not re.fullmatch(pattern, split, re.IGNORECASE)


def choose_split(graph: GraphData, split: int | str | None, seed: int) -> Split:
    """Return the split that `split` names, over labelled items only."""
    require(graph.label_error is None, str(graph.label_error))
    if split is None:
        split = 0 if graph.splits else graph.default_split
    text = str(split) if names_a_file(split) else str(split).lower()
    usual = "80/10/10" if isinstance(graph, GraphCollection) else "60/20/20"
    text = {"random": usual, "public": "0", "scaffold": "scaffold:80/10/10"}.get(text, text)
    if text.isdecimal():
        chosen = _standard(graph, int(text))
    elif re.fullmatch(r"\d+/\d+", text):
        train, val = map(int, text.split("/"))
        chosen = _by_count(graph, train, val, seed)
    elif re.fullmatch(SHARES, text):
        ordered = _stratified_order(graph, seed)
        bounds = np.rint(cumulative(text) * len(ordered)).astype(int)
        chosen = Split(*map(torch.from_numpy, np.split(ordered, bounds)))
    elif found := re.fullmatch(r"fold:(\d+)/(\d+)", text):
        chosen = fold(graph, int(found[1]), int(found[2]), seed)
    elif found := re.fullmatch(f"scaffold:({SHARES})", text):
        chosen = _by_scaffold(graph, cumulative(found[1]))
    elif Path(text).expanduser().is_file():
        chosen = _from_file(graph, Path(text))
    else:
        raise UsageError(
            f"split {text!r} is not a file, a standard split's number, 'random', 'scaffold', "
            "three shares such as 60/20/20, two counts such as 10/20, or a fold such as fold:0/10."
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


def _standard(graph: GraphData, number: int) -> Split:
    count = len(graph.splits)
    require(count, "This data has no standard split. Use split=random; the seed then varies it.")
    require(number < count, f"There is no split {number}: this data has splits 0 to {count - 1}.")
    return graph.splits[number]


def _by_count(graph: GraphData, train: int, val: int, seed: int) -> Split:
    """Two stratified scikit-learn splits: the protocol of IDGL's tabular benchmarks."""
    from sklearn.model_selection import train_test_split

    def divide(nodes: np.ndarray, size: int) -> list[np.ndarray]:
        labels = None if graph.strata is None else graph.strata.numpy()[nodes]
        return train_test_split(nodes, train_size=size, stratify=labels, random_state=seed)

    try:
        known, test = divide(graph.labelled.nonzero()[:, 0].numpy(), train + val)
        return Split(*map(torch.from_numpy, (*divide(known, train), test)))
    except ValueError as error:
        raise UsageError(
            f"Cannot draw {train} training and {val} validation {graph.item_name}: {error}"
        ) from None


def cumulative(text: str) -> np.ndarray:
    """Read three shares, and return the fractions at which training and validation end."""
    shares = [float(share) for share in text.split("/")]
    total = sum(shares)
    require(
        math.isclose(total, 1) or math.isclose(total, 100),
        f"The split's shares add up to {total:g}; they must add up to 1 or to 100.",
    )
    return np.cumsum(shares[:2]) / total


def _shuffled(graph: GraphData, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled items in a random order, and their classes."""
    # Drawn over the ids, so that reordering a file's rows moves no item to another part.
    by_id = graph._by_id(graph.labelled.nonzero()[:, 0])
    # RandomState's stream is frozen, so a stored seed gives the same split under any NumPy.
    items = np.random.RandomState(seed).permutation(by_id.numpy())
    return items, np.zeros(len(items)) if graph.strata is None else graph.strata.numpy()[items]


def _stratified_order(graph: GraphData, seed: int) -> np.ndarray:
    """Spread each class evenly along a random order. Even a tiny class has an item at the start."""
    items, labels = _shuffled(graph, seed)
    position = np.empty(len(items))
    for label in np.unique(labels):
        members = labels == label
        position[members] = np.linspace(0, 1, members.sum(), endpoint=False)
    return items[position.argsort(kind="stable")]


def fold(graph: GraphData, number: int, folds: int, seed: int) -> Split:
    """Of so many stratified folds, test on one, validate on the next and train on the rest."""
    items, labels = _shuffled(graph, seed)
    require(
        3 <= folds <= len(items),
        f"{len(items)} labelled {graph.item_name} cannot make {folds} folds. Three are the fewest.",
    )
    require(number < folds, f"There is no fold {number}: the folds are 0 to {folds - 1}.")
    dealt = torch.from_numpy(items[labels.argsort(kind="stable")])
    distance = (torch.arange(len(dealt)) - number) % folds
    return Split(dealt[distance > 1], dealt[distance == 1], dealt[distance == 0])


def _by_scaffold(graph: GraphData, ends: np.ndarray) -> Split:
    """MoleculeNet's rule: whole scaffolds, the commonest first, go to the first part with room."""
    if not isinstance(graph, GraphCollection) or graph.scaffolds is None:
        raise UsageError("The scaffold split needs molecules that are read from SMILES.")
    groups: dict[int, list[int]] = {}
    items = graph.labelled.nonzero()[:, 0]
    for item, scaffold in zip(items.tolist(), graph.scaffolds()[items].tolist(), strict=True):
        groups.setdefault(scaffold, []).append(item)
    train, val, test = parts = [], [], []  # type: ignore[var-annotated]
    train_end, val_end = ends * len(items) + 1e-9
    for group in sorted(groups.values(), key=lambda group: (len(group), group[0]), reverse=True):
        if len(train) + len(group) <= train_end:
            train += group
        elif len(train) + len(val) + len(group) <= val_end:
            val += group
        else:
            test += group
    require(
        train or not ends[0],
        f"These molecules have {len(groups)} scaffold(s), too few to split by. Those without "
        "rings all share one. Use --data.split random.",
    )
    return Split(*(torch.tensor(part, dtype=torch.long) for part in parts))


def _from_file(graph: GraphData, path: Path) -> Split:
    table = read_table(path, "split")
    ids, row_of = table.column("id"), {node: row for row, node in enumerate(graph.ids)}
    table.require_unique(ids, "id")
    for row, node in enumerate(ids):
        if node not in row_of:
            raise table.error(row, f"{node!r} is not a node or graph of the data.")
    return from_column(table, [row_of[node] for node in ids])


def has_split_column(table: Table) -> bool:
    if table.find("split") is None:
        return False
    trains = any(cell.casefold() in _NAMES[0] for cell in coded(table.cells("split"))[1])
    if not trains:
        log.warning("%s: no row of column 'split' says train, so it is no split.", table.path)
    return trains


def from_column(table: Table, nodes: Sequence[int], column: str = "split") -> Split:
    """Read a table's column of parts, whose rows stand for `nodes`."""
    codes, names = coded(table.cells(column))
    for code, name in enumerate(names):
        if name.casefold() not in _PARTS:
            row = int((codes == code).argmax())
            raise table.error(row, f"the split must be train, val, test or blank, not {name!r}.")
    parts = np.array([_PARTS[name.casefold()] for name in names])[codes]
    items = np.asarray(nodes, dtype=np.int64)
    return Split(*(torch.from_numpy(items[parts == part]) for part in range(3)))
