"""Turn the `split` option into training, validation and test items."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import UsageError, require
from datamodules.graph import UNKNOWN, GraphCollection, GraphData, Split, first_of
from datamodules.splitting.listed import read_items
from datamodules.splitting.rule import NO_TIMES, SHARES, SplitRule, cumulative

_VALIDATION = np.array([0.8, 1.0])  # where training and validation end, among listed training items

Groups = np.ndarray | None
Recall = Callable[[bool], np.ndarray | None]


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


def deal(
    graph: GraphData, rule: SplitRule, recall: Recall | None = None, mend: bool = True
) -> Dealt:
    """Return the split that `rule` names, over labelled items only.

    Args:
        recall: Told whether training items are drawn, it returns the part that each item had when
            the model's weights were trained, if that can be known.
        mend: Whether to keep duplicates together, and to draw a validation part that a list lacks.
    """
    require(graph.label_error is None, str(graph.label_error))
    groups = None
    if mend and graph.groups is not None:
        groups = np.unique(graph.groups.numpy(), return_inverse=True)[1]
    asked, drawn = _as_asked(graph, rule, groups)
    asked = Split(*(part[graph.labelled[part]].sort().values for part in asked))
    known = None if recall is None else recall(drawn and bool(len(asked.train)))
    lacks_val = mend and not drawn and len(asked.train) > 1 and not len(asked.val)
    if groups is None and known is None and not lacks_val:
        return Dealt(asked)
    parts, name, notes = asked.parts(graph.num_items), graph.item_name, []
    used, overruled = parts != UNKNOWN, False
    free = used & (drawn and bool(len(asked.train)))  # the items whose part the user left open
    if groups is not None:
        before, parts = parts, np.where(used, _first_in_group(parts, groups), parts)
        if overruled := bool(moved := (parts != before).sum()):
            notes.append(f"Split: {moved:,} {name} join their duplicates in an earlier part.")
    if lacks_val:
        free = parts == 0
        val = _by_share(graph, torch.from_numpy(free), groups, _VALIDATION, rule.seed).val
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
    dealt = Split.of(parts)
    sizes = zip(Split._fields, asked, dealt, strict=True)
    return Dealt(dealt, notes, overruled, [n for n, was, now in sizes if len(was) and not len(now)])


def _as_asked(graph: GraphData, rule: SplitRule, groups: Groups) -> tuple[Split, bool]:
    """Return the split, and whether it was drawn rather than listed."""
    if rule.choice is None:
        standard = graph.splits or graph.split_error
        rule = replace(rule, choice=0 if standard else graph.default_split)
    if rule.table is not None and not rule.table_is_missing:
        return read_items(rule.table, graph, rule.text_encoding), False
    if rule.by_time:
        require(getattr(graph, "snapshots", None), NO_TIMES)
        return graph.splits[0], False
    text, seed = str(rule.choice).lower(), rule.seed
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
    raise UsageError(
        f"split {str(rule.choice)!r} is not a file, a standard split's number, 'random', "
        "'scaffold', 'time', three shares such as 60/20/20, two counts such as 10/20, or a fold "
        "such as fold:0/10."
    )


def _first_in_group(parts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    first = np.full(groups.max() + 1, UNKNOWN, np.int8)
    np.minimum.at(first.view(np.uint8), groups, parts.view(np.uint8))
    return first[groups]


def _leaders(graph: GraphData, among: Tensor, groups: Groups) -> Tensor:
    """Return the mask of one item for each group, to be drawn in its place."""
    if groups is None:
        return among
    items = graph.in_id_order(among.nonzero()[:, 0])
    first = np.unique(groups[items.numpy()], return_index=True)[1]
    return torch.zeros_like(among).index_fill_(0, items[first], True)


def _with_followers(split: Split, groups: Groups) -> Split:
    if groups is None:
        return split
    return Split.of(_first_in_group(split.parts(len(groups)), groups))


def _by_share(
    graph: GraphData, among: Tensor, groups: Groups, ends: np.ndarray, seed: int
) -> Split:
    ordered = _stratified_order(graph, _leaders(graph, among, groups), seed)
    bounds = np.rint(ends * int(among.sum())).astype(int)
    if graph.has_classes and bounds[0] == 1 and len(ordered) == 2:
        bounds = bounds.clip(min=2)  # one example of each of two classes, for pretrained weights
    if groups is not None:
        ordered, bounds = _cut_whole(ordered, np.bincount(groups, among.numpy())[groups], bounds)
    chosen = _with_followers(Split(*map(torch.from_numpy, np.split(ordered, bounds))), groups)
    return Split(*(part[among[part]] for part in chosen))


def _cut_whole(leaders: np.ndarray, sizes: np.ndarray, bounds: np.ndarray) -> Sequence[np.ndarray]:
    """Turn bounds among the items into bounds among the leaders of groups of these `sizes`."""
    total = sizes[leaders].sum()
    held = np.diff([*bounds, total])
    # A group that would swallow a held-out part goes first, and those parts share what is left.
    small = sizes[leaders] <= held[held > 0].min(initial=total)
    leaders = leaders[np.argsort(small, kind="stable")]
    starts = np.concatenate([[0], sizes[leaders].cumsum()])
    first = np.searchsorted(starts, bounds[0])
    middle = starts[first] + (total - starts[first]) * held[0] / max(held.sum(), 1)
    return leaders, np.array([first, np.searchsorted(starts, round(middle))])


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


def _shuffled(graph: GraphData, among: Tensor, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the items of a mask in a random order, and their classes."""
    # Drawn over the ids, so that reordering a file's rows moves no item to another part.
    by_id = graph.in_id_order(among.nonzero()[:, 0])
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
