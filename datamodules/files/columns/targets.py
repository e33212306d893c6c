"""Turn a table's target columns into labels, repeatably.

`missing` is the user's list of the cells that mean "not known", or None if there is no word on it.
"""

import logging
import re
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

import datamodules.limits as limits
from datamodules.errors import UsageError, require, some
from datamodules.files.columns import class_names, target_kinds
from datamodules.files.columns.class_names import gap_words, meaning
from datamodules.files.columns.names import as_flag, words
from datamodules.files.columns.numbers import GAPS, NUMBER, TRUTH, is_numeric, numbers, unit_of
from datamodules.files.tables.matching import positions
from datamodules.files.tables.table import Table, key, keys, text_cells
from datamodules.graph import kind_of_classes
from datamodules.spec import Spec, TargetKind

log = logging.getLogger(__name__)

Missing = Sequence[str] | None
USUAL_NAMES = ("label", "target", "class", "y")
_CENSORED = re.compile(r"[<>≤≥~]=?\s?[+-]?\d")
_UNLABELLED = re.compile(
    r"[(\[<]?(un(labell?ed|defined|specified|assigned|classified|known)|nil|tb[acd]|blank|empty|"
    r"missing|no[ _](label|data|answer)|not[ _](labell?ed|available|applicable|known|set|recorded)|"
    r"n[./] ?[ad]\.?|k\. ?a\.|#n[vd]|\?+|unbekannt|inconnue?|desconocid[oa]|onbekend|未知|不明)"
    r"[)\]>]?"
)
_SIGNED = re.compile(r"\b(sentiment|polarity|stance|sign|direction|trend)\b")
_OPENS_WITH_A_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)*\s+([^\d\s–-].*)")
_OF_CLASSES = {"binary", "multiclass"}
_FEWEST_NAMES = 5


class NamesRows(UsageError):
    """The column is a display name, with another value in nearly every row."""

    @classmethod
    def of(cls, table: Table, name: str) -> "NamesRows":
        return cls(
            f"{table.path}: column {name!r} differs in nearly every row, as a name does, so it "
            "holds no classes to learn. Name the column to predict with --data.target."
        )


def read_labels(
    table: Table,
    names: list[str],
    kind: TargetKind | None,
    spec: Spec | None,
    missing: Missing = None,
) -> dict[str, Any]:
    """Return the fields of `GraphData` that describe the labels. A `spec` fixes their encoding."""
    if (fixed := fixing_target(spec)) is None:
        names = find_targets(table, names)
        kind, classes = _fit_target(table, names, kind, missing)
    else:
        require(
            not names or keys(names) == keys(fixed["targets"]),
            f"This model predicts {some(fixed['targets'])}; target cannot change after fitting.",
        )
        require(
            kind in (None, fixed["target_kind"]) or {kind, fixed["target_kind"]} == _OF_CLASSES,
            f"This model's target is {fixed['target_kind']}, which cannot change after fitting.",
        )
        names, kind, classes = fixed["targets"], fixed["target_kind"], fixed["classes"]
        missing = fixed["encoding"].get("missing") if missing is None else missing
    labels = {"target_kind": kind, "classes": classes, "targets": names}
    try:
        return labels | {"y": _encode_target(table, names, kind, classes, missing)}
    except UsageError as error:  # predicting does not need the labels
        return labels | {"y": no_target(len(table), names, classes), "label_error": str(error)}


def fixing_target(spec: Spec | None) -> Spec | None:
    """Return a fitted model's spec, unless its target is read afresh, as for fine-tuning."""
    return None if spec is None or "new_target" in spec else spec


def has_target(table: Table, name: str | None) -> bool:
    """Whether the column of that name, or else of a usual one, is there and holds anything."""
    found = table.find(*(USUAL_NAMES if name is None else [name]))
    return found is not None and any(table.column(found))


def find_targets(table: Table, names: list[str], taken: Container[str] = ()) -> list[str]:
    if names:
        return list(dict.fromkeys(map(table.name, names)))
    found = [name for name in table.header if key(name) in USUAL_NAMES and name not in taken]
    if len(found) > 1:  # a display name gives way
        found = [name for name in found if not names_rows(table, name)] or found
    require(
        len(found) == 1,
        "Name the column to predict with --data.target. "
        f"{table.path} has: {some(table.header, 30)}.",
    )
    return found


def _fit_target(
    table: Table, names: list[str], kind: TargetKind | None, missing: Missing
) -> tuple[TargetKind, list[str]]:
    """Return the kind of target, inferred if `kind` is None, and its classes."""
    for name in names:
        require(
            pc.any(pc.not_equal(table.cells(name), "")).as_py(),
            f"{table.path}: column {name!r} is blank in every row. Name another with --data.target "
            "or, to predict edges, give --data.task link.",
        )
    if kind is None and len(names) > 1:
        kind = _kind_of_several(table, names, missing)
    if kind is None and _holds_amounts(table, names[0], missing):
        kind = "regression"
    for name in names if kind == "regression" and missing is None else ():
        _ask_of_stand_in(table, name)
    if kind in ("multilabel", "regression"):
        return kind, []
    require(len(names) == 1, f"A {kind} target is one column, not {len(names)}.")
    classes = _fit_classes(table, names[0], kind, missing)
    return kind_of_classes(len(classes)), classes


def names_rows(table: Table, name: str) -> bool:
    """Whether a column is text that differs from row to row, as Gephi's `Label` does."""
    if is_numeric(table, name):
        return False
    counts = pc.value_counts(table.cells(name).filter(pc.not_equal(table.cells(name), "")))
    counts = counts.field("counts").to_numpy()
    return target_kinds.mostly_distinct(counts) or _FEWEST_NAMES <= len(counts) == counts.sum()


def _kind_of_several(table: Table, names: list[str], missing: Missing) -> TargetKind:
    try:
        y = np.stack([_indicators(table, name, missing) for name in names], axis=1)
    except UsageError:
        return "regression"
    require(
        target_kinds.read_indicators(y) == "labels",
        f"{table.path}: among the 0s and 1s of {some(names)}, -1 could be a gap or a value. Choose "
        f"with --data.missing {as_flag(['-1'])} or --data.target_kind regression.",
    )
    return "multilabel"


def _holds_amounts(table: Table, name: str, missing: Missing) -> bool:
    opening = pc.unique(table.cells(name).slice(0, 100_000)).to_pylist()
    plain = list(filter(NUMBER.fullmatch, opening))
    if len(plain) > 2 and any(map(_CENSORED.match, opening)):
        return True  # reading the values then names the first bound
    if not is_numeric(table, name, gap_words(missing)):
        _refuse_unread_amounts(table, name, opening)
        return False
    try:
        values = _amounts(table, name, missing)
    except UsageError:  # a few words may be classes among numbered ones, as in 1, 2, 3 and "4+"
        if 0 < len(plain) <= 10 and all(meaning(cell).lstrip("-").isdecimal() for cell in plain):
            return False
        raise
    values = values[~np.isnan(values)]
    if unit_of(table, name):
        return True
    if missing is None and (stand_in := target_kinds.stand_in(values)) is not None:
        values = values[values != stand_in]  # that is asked about next
    floats = len(values) == len(table) and all("." in cell or "," in cell for cell in opening)
    reading = target_kinds.read_numbers(name, values, floats)
    if reading == "either":
        raise UsageError(
            f"{table.path}: column {name!r} has {len(np.unique(values)):,} different whole "
            f"numbers, from {values.min():.0f} to {values.max():.0f}, which could be amounts or "
            "classes. Choose with --data.target_kind regression or --data.target_kind multiclass."
        )
    return reading == "amounts"


def _refuse_unread_amounts(table: Table, name: str, values: list[str]) -> None:
    """Many numbers that are followed by the same words, as in `7.2 ± 0.1`, are hardly classes."""
    found = list(filter(None, map(_OPENS_WITH_A_NUMBER.fullmatch, values)))
    tails = {re.sub(r"\d+", "0", match[1]) for match in found}
    if len(found) > max(10, 0.9 * len(values)) and len(tails) <= 2:
        raise table.error(
            table.row_of(name, found[0][0]),
            f"{found[0][0]!r} in column {name!r} could be an amount or a class. Write the column "
            "as plain numbers, or give --data.target_kind multiclass.",
        )


def _ask_of_stand_in(table: Table, name: str) -> None:
    try:
        values = numbers(table, name)
    except UsageError:  # encoding the target reports that
        return
    stand_in = target_kinds.stand_in(values)
    # A single −1 or −9 is as likely the lowest value.
    if stand_in is not None and (stand_in <= -99 or (values == stand_in).sum() > 1):
        cell = table.cell(name, int((values == stand_in).argmax()))
        raise _could_be_a_gap(table, name, [cell], "a value")


def _could_be_a_gap(table: Table, name: str, cells: list[str], or_: str) -> UsageError:
    return table.error(
        table.row_of(name, cells[0]),
        f"{some(map(repr, cells))} in column {name!r} could mark an unlabelled row or be {or_}. "
        f"Choose with --data.missing {as_flag(cells)} (unlabelled) or --data.missing '[]' ({or_}).",
    )


def _fit_classes(table: Table, name: str, kind: TargetKind | None, missing: Missing) -> list[str]:
    if kind is None and names_rows(table, name):
        raise NamesRows.of(table, name)
    # Rows that were added for ids that the file lacks stand on no line, and do not count.
    blank = table.row_of(name, "")
    has_blanks = blank == 0 or (blank > 0 and table.lines[blank] != 0)
    distinct = pc.count_distinct(table.cells(name)).as_py() - (blank >= 0)
    limits.CLASSES.check(distinct, f"{table.path}: column {name!r}")
    gaps = gap_words(missing)
    counts = {cell: n for cell, n in table.counts(name).items() if meaning(cell) not in gaps}
    require(counts, f"{table.path}: every row of column {name!r} is blank or in --data.missing.")
    merged = class_names.merge(counts)
    for alike in list(merged.values()):
        if kind != "binary" and class_names.may_differ(alike):
            require(
                kind,
                f"{table.path}: {some(map(repr, alike))} in column {name!r} could be one class or "
                "several. Write them alike, or keep them apart with --data.target_kind multiclass.",
            )
            merged |= {label: [label] for label in alike}
    classes = sorted(merged, key=class_names.sort_key)
    if missing is None and not has_blanks:
        _ask_of_gap_words(table, name, classes)
    require(len(classes) > 1, f"{table.path}: column {name!r} has only the class {classes[0]!r}.")
    require(kind != "binary" or len(classes) == 2, f"{name!r} has {len(classes)} classes, not two.")
    if several := [" = ".join(map(repr, own)) for own in merged.values() if len(own) > 1]:
        log.info("Column %r: these spellings are one class: %s.", name, some(several))
    if lone := [label for label in classes if sum(map(counts.__getitem__, merged[label])) == 1]:
        places = map(table.place, positions(text_cells(lone), table.cells(name)))
        log.warning(
            "%s: these classes have one example, so they cannot be both learned and scored: %s.",
            *(table.path, some(map("{!r} ({})".format, lone, places))),
        )
    return classes


def _ask_of_gap_words(table: Table, name: str, classes: list[str]) -> None:
    doubtful = [c for c in classes if c.casefold() in GAPS or _UNLABELLED.fullmatch(c.casefold())]
    rest = [label for label in classes if label not in doubtful]
    if len(rest) < 2:  # without those rows there would be nothing to learn
        return
    meanings = {meaning(label): label for label in rest}
    whole = [int(own) for own in meanings if re.fullmatch(r"-?\d{1,18}", own)]
    # Among words, −1 stands in for a gap just as it does among numbers.
    values = np.array(whole + list(range(len(rest) - len(whole))))
    stand_in = target_kinds.stand_in(values)
    if stand_in is not None and not (stand_in == -1 and _SIGNED.search(words(name))):
        doubtful.append(meanings[str(stand_in)])
    if doubtful:
        raise _could_be_a_gap(table, name, doubtful, "a class")


def _encode_target(
    table: Table, names: list[str], kind: TargetKind, classes: list[str], missing: Missing
) -> Tensor:
    """Return class numbers [N] or values [N, T]. A missing column counts as unlabelled."""
    if classes and table.find(names[0]) is None:
        return no_target(len(table), names, classes)
    if classes:
        return torch.from_numpy(_class_numbers(table, names[0], classes, missing))
    read = _amounts if kind == "regression" else _indicators
    gaps = np.full(len(table), np.nan)
    y = np.stack([read(table, name, missing) if table.find(name) else gaps for name in names], 1)
    return torch.from_numpy(y if kind == "regression" else target_kinds.as_indicators(y))


def no_target(size: int, names: list[str], classes: list[str]) -> Tensor:
    """Return `y` for rows that are all unlabelled."""
    return torch.full((size,), -1) if classes else torch.full((size, len(names)), torch.nan)


def _class_numbers(table: Table, name: str, classes: list[str], missing: Missing) -> np.ndarray:
    gaps, number = gap_words(missing) | {""}, class_names.numbering(classes)

    def fault(cell: str) -> str:
        return (
            f"{cell!r} in column {name!r} is not one of {some(classes)}. If it marks an "
            f"unlabelled row, give --data.missing {as_flag([*(missing or ()), cell])}."
        )

    return table.decode(name, lambda cell: -1 if meaning(cell) in gaps else number(cell), fault)


def _amounts(table: Table, name: str, missing: Missing) -> np.ndarray:
    gaps = gap_words(missing)
    values = numbers(table, name, gaps)
    stand_ins = [float(gap.replace(",", ".")) for gap in gaps if NUMBER.fullmatch(gap)]
    return np.where(np.isin(values, stand_ins), np.nan, values) if stand_ins else values


def _indicators(table: Table, name: str, missing: Missing) -> np.ndarray:
    values = TRUTH | {"-1": -1.0} | dict.fromkeys(GAPS | gap_words(missing), np.nan)
    return table.decode(
        name,
        lambda cell: values.get(meaning(cell)),
        lambda cell: f"{cell!r} in column {name!r} is not 0 or 1.",
    )
