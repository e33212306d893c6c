"""Turn the `split` option into training, validation and test items."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import UsageError, require
from datamodules.files.columns.split_columns import read_parts
from datamodules.files.tables import read_table
from datamodules.graph import GraphCollection, GraphData, Split

_NUMBER = r"\d*\.?\d+"
SHARES = "/".join([_NUMBER] * 3)
_VALIDATION = np.array([0.8, 1.0])  # where training and validation end, among listed training items

UNKNOWN = -1
"""The part of an item that is in none."""
Groups = np.ndarray | None


def names_a_file(split: int | str | None) -> bool:
    pattern = rf"random|public|scaffold|(scaffold:|fold:)?{_NUMBER}(/{_NUMBER})*"
    return isinstance(split, str) and not re.fullmatch(pattern, split, re.IGNORECASE)


class Dealt(NamedTuple):
    """A split, and what was done beyond what was asked.

    Attributes:
        notes: Lines for the user.
        overruled: Whether an item left a part that the user had put it in.
        emptied: The parts that known items have left without any.
    """

    split: Split
    notes: Sequence[str] = ()
    overruled: bool = False
    emptied: Sequence[str] = ()


def choose_split(graph: GraphData, split: int | str | None, seed: int) -> Split:
    """Return the split that `split` names, over labelled items only."""
    return deal(graph, split, seed).split


def deal(
    graph: GraphData,
    split: int | str | None,
    seed: int,
    encoding: str | None = None,
    recall: Callable[[bool], np.ndarray | None] | None = None,
    mend: bool = True,
) -> Dealt:
    """`choose_split` in full.

    Args:
        encoding: That of a split file.
        recall: Told whether training items are drawn, it returns the part that each item had when
            the model's weights were trained, if that can be known.
        mend: Whether to keep duplicates together, and to draw a validation part that a list lacks.
    """
    require(graph.label_error is None, str(graph.label_error))
    groups = None
    if mend and graph.groups is not None:
        groups = np.unique(graph.groups.numpy(), return_inverse=True)[1]
    asked, drawn = _as_asked(graph, split, seed, encoding, groups)
    asked = Split(*(part[graph.labelled[part]].sort().values for part in asked))
    known = None if recall is None else recall(drawn and bool(len(asked.train)))
    lacks_val = mend and not drawn and len(asked.train) > 1 and not len(asked.val)
    if groups is None and known is None and not lacks_val:
        return Dealt(asked)
    parts, name, notes = parts_of(asked, graph.num_items), graph.item_name, []
    used, overruled = parts != UNKNOWN, False
    free = used & (drawn and bool(len(asked.train)))  # the items whose part the user left open
    if groups is not None:
        before, parts = parts, np.where(used, _first_in_group(parts, groups), parts)
        if overruled := bool(moved := (parts != before).sum()):
            notes.append(f"Split: {moved:,} {name} join their duplicates in an earlier part.")
    if lacks_val:
        free = parts == 0
        val = _by_share(graph, torch.from_numpy(free), groups, _VALIDATION, seed).val
        parts[val.numpy()] = 1
    if known is not None:
        known = known if groups is None else _first_in_group(known, groups)
        known, before = np.where(used, known, UNKNOWN).astype(np.int8), parts
        parts = np.where(free & (known != UNKNOWN), known, first_of([parts, known]))
        if (moved := parts != before).any():
            overruled = overruled or bool((moved & ~free).any())
            count = (known != UNKNOWN).sum() if free.any() else moved.sum()
            notes.append(
                f"Split: {count:,} of the {used.sum():,} labelled {name} keep the part that they "
                "had when the model was fitted, so that none is tested that it has learned from."
            )
    if lacks_val:
        notes.append(
            f"Split: it lists no validation {name}, so {(parts == 1).sum():,} are drawn from the "
            "training rows."
        )
    dealt = split_of(parts)
    sizes = zip(Split._fields, asked, dealt, strict=True)
    return Dealt(dealt, notes, overruled, [n for n, was, now in sizes if len(was) and not len(now)])


def _as_asked(
    graph: GraphData, split: int | str | None, seed: int, encoding: str | None, groups: Groups
) -> tuple[Split, bool]:
    """Return the split, and whether it was drawn rather than listed."""
    if split is None:
        split = 0 if graph.splits or graph.split_error else graph.default_split
    text = str(split) if names_a_file(split) else str(split).lower()
    usual = "80/10/10" if isinstance(graph, GraphCollection) else "60/20/20"
    text = {"random": usual, "public": "0", "scaffold": "scaffold:80/10/10"}.get(text, text)
    if text.isdecimal():
        return _standard(graph, int(text)), False
    if re.fullmatch(SHARES, text):
        return _by_share(graph, graph.labelled, groups, cumulative(text), seed), True
    if found := re.fullmatch(f"scaffold:({SHARES})", text):
        return _with_followers(_by_scaffold(graph, cumulative(found[1])), groups), True
    leaders = _leaders(graph, graph.labelled, groups)
    if re.fullmatch(r"\d+/\d+", text):
        train, val = map(int, text.split("/"))
        return _with_followers(_by_count(graph, leaders, train, val, seed), groups), True
    if found := re.fullmatch(r"fold:(\d+)/(\d+)", text):
        chosen = fold(graph, int(found[1]), int(found[2]), seed, leaders)
        return _with_followers(chosen, groups), True
    require(
        Path(text).expanduser().is_file(),
        f"split {text!r} is not a file, a standard split's number, 'random', 'scaffold', "
        "three shares such as 60/20/20, two counts such as 10/20, or a fold such as fold:0/10.",
    )
    return _from_file(graph, Path(text), encoding), False


def parts_of(split: Split, size: int) -> np.ndarray:
    """Return each item's part: 0, 1, 2 or `UNKNOWN`."""
    parts = np.full(size, UNKNOWN, np.int8)
    for part, items in enumerate(split):
        parts[items.numpy()] = part
    return parts


def split_of(parts: np.ndarray) -> Split:
    return Split(*(torch.from_numpy(np.flatnonzero(parts == part)) for part in range(3)))


def first_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return each item's earliest part: having been trained on outweighs having been scored."""
    return np.min([each.view(np.uint8) for each in parts], axis=0).view(np.int8)


def _first_in_group(parts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    first = np.full(groups.max() + 1, UNKNOWN, np.int8)
    np.minimum.at(first.view(np.uint8), groups, parts.view(np.uint8))
    return first[groups]


def _leaders(graph: GraphData, among: Tensor, groups: Groups) -> Tensor:
    """Return the mask of one item for each group, to be drawn in its place."""
    if groups is None:
        return among
    items = graph._by_id(among.nonzero()[:, 0])
    first = np.unique(groups[items.numpy()], return_index=True)[1]
    return torch.zeros_like(among).index_fill_(0, items[first], True)


def _with_followers(split: Split, groups: Groups) -> Split:
    if groups is None:
        return split
    return split_of(_first_in_group(parts_of(split, len(groups)), groups))


def _by_share(
    graph: GraphData, among: Tensor, groups: Groups, ends: np.ndarray, seed: int
) -> Split:
    ordered = _stratified_order(graph, _leaders(graph, among, groups), seed)
    bounds = np.rint(ends * int(among.sum())).astype(int)
    if groups is not None:
        ordered, bounds = _cut_whole(ordered, np.bincount(groups, among.numpy())[groups], bounds)
    chosen = _with_followers(Split(*map(torch.from_numpy, np.split(ordered, bounds))), groups)
    return Split(*(part[among[part]] for part in chosen))


def _cut_whole(leaders: np.ndarray, sizes: np.ndarray, bounds: np.ndarray) -> Sequence[np.ndarray]:
    """Turn bounds among the items into bounds among the leaders of groups of these `sizes`."""
    total = sizes[leaders].sum()
    held = np.diff([*bounds, total])
    # A group that would swallow a held-out part goes first, and those parts share what is left.
    leaders = leaders[
        np.argsort(sizes[leaders] <= held[held > 0].min(initial=total), kind="stable")
    ]
    starts = np.concatenate([[0], sizes[leaders].cumsum()])
    first = np.searchsorted(starts, bounds[0])
    middle = starts[first] + (total - starts[first]) * held[0] / max(held.sum(), 1)
    return leaders, np.array([first, np.searchsorted(starts, round(middle))])


def from_masks(train: Tensor, val: Tensor, test: Tensor) -> list[Split]:
    """Read PyG's masks, each of shape [N] or [N, K], as K splits."""
    masks = torch.broadcast_tensors(*(m.bool().view(len(m), -1) for m in (train, val, test)))
    require(
        torch.stack(masks).sum(0).max() <= 1,
        "train_mask, val_mask and test_mask overlap: a node may be in one of them at most.",
    )
    return [Split(*(m[:, k].nonzero()[:, 0] for m in masks)) for k in range(masks[0].size(1))]


def _standard(graph: GraphData, number: int) -> Split:
    require(graph.split_error is None, str(graph.split_error))
    count = len(graph.splits)
    require(count, "This data has no standard split. Use split=random; the seed then varies it.")
    require(number < count, f"There is no split {number}: this data has splits 0 to {count - 1}.")
    return graph.splits[number]


def _by_count(graph: GraphData, among: Tensor, train: int, val: int, seed: int) -> Split:
    """Two stratified scikit-learn splits: the protocol of IDGL's tabular benchmarks."""
    from sklearn.model_selection import train_test_split

    def divide(nodes: np.ndarray, size: int) -> list[np.ndarray]:
        labels = None if graph.strata is None else graph.strata.numpy()[nodes]
        return train_test_split(nodes, train_size=size, stratify=labels, random_state=seed)

    try:
        known, test = divide(among.nonzero()[:, 0].numpy(), train + val)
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


def _shuffled(graph: GraphData, among: Tensor, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the items of a mask in a random order, and their classes."""
    # Drawn over the ids, so that reordering a file's rows moves no item to another part.
    by_id = graph._by_id(among.nonzero()[:, 0])
    # RandomState's stream is frozen, so a stored seed gives the same split under any NumPy.
    items = np.random.RandomState(seed).permutation(by_id.numpy())
    return items, np.zeros(len(items)) if graph.strata is None else graph.strata.numpy()[items]


def _stratified_order(graph: GraphData, among: Tensor, seed: int) -> np.ndarray:
    """Spread each class evenly along a random order. Even a tiny class has an item at the start."""
    items, labels = _shuffled(graph, among, seed)
    position = np.empty(len(items))
    for label in np.unique(labels):
        members = labels == label
        position[members] = np.linspace(0, 1, members.sum(), endpoint=False)
    return items[position.argsort(kind="stable")]


def fold(
    graph: GraphData, number: int, folds: int, seed: int, among: Tensor | None = None
) -> Split:
    """Of so many stratified folds, test on one, validate on the next and train on the rest."""
    items, labels = _shuffled(graph, graph.labelled if among is None else among, seed)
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


def encoding_of(file: Path, given: str | None) -> str | None:
    """A run's own split file is UTF-8, whatever the encoding of its data."""
    own = file.name == "split.csv" and file.expanduser().with_name("config.yaml").is_file()
    return None if own else given


def _from_file(graph: GraphData, path: Path, encoding: str | None) -> Split:
    table = read_table(path, "split", encoding_of(path, encoding))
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
    return split_of(parts[line_of])
