"""Turn a table's target columns into labels, repeatably."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import require, some
from datamodules.graph import kind_of_classes
from datamodules.sources.numbers import (
    DRESSED,
    GAPS,
    NUMBER,
    TRUTH,
    is_numeric,
    numbers,
    warn_of_units,
)
from datamodules.spec import TargetKind
from datamodules.table import Table
from datamodules.table.cells import coded

log = logging.getLogger(__name__)

MAX_WHOLE_NUMBER_CLASSES = 50
MAX_CLASSES = 10_000
_CENSORED = re.compile(r"[<>≤≥~]=?\s?[+-]?\d")


def fit_target(
    table: Table, names: list[str], kind: TargetKind | None
) -> tuple[TargetKind, list[str]]:
    """Return the kind of target, inferred if `kind` is None, and its classes."""
    distinct = [set(pc.unique(table.cells(name)).to_pylist()) - {""} for name in names]
    for name, values in zip(names, distinct, strict=True):
        require(values, f"{table.path}: column {name!r} is blank in every row.")
    if kind is None and len(names) > 1:
        known = {*TRUTH, *GAPS}
        binary = all(cell.casefold() in known for values in distinct for cell in values)
        kind = "multilabel" if binary else "regression"
    if kind in ("multilabel", "regression"):
        return kind, []
    require(len(names) == 1, f"A {kind} target is one column, not {len(names)}.")
    name, values = names[0], distinct[0]
    if kind is None and _holds_amounts(table, name, values):
        return "regression", []
    classes = sorted(values, key=lambda label: (len(label) * label.isdecimal(), label))
    require(len(classes) > 1, f"{table.path}: column {name!r} has only the class {classes[0]!r}.")
    require(kind != "binary" or len(classes) == 2, f"{name!r} has {len(classes)} classes, not two.")
    require(
        len(classes) <= MAX_CLASSES,
        f"{table.path}: column {name!r} has {len(classes):,} classes; the limit is "
        f"{MAX_CLASSES:,}. Is it the column to predict?",
    )
    _warn_of_odd_classes(table, name, classes)
    return kind_of_classes(len(classes)), classes


def _holds_amounts(table: Table, name: str, values: set[str]) -> bool:
    if any(map(_CENSORED.match, values)) and sum(bool(NUMBER.fullmatch(v)) for v in values) > 2:
        return True  # reading the values then names the first bound
    if not is_numeric(table, name):
        return False
    numeric = (label for label in values if NUMBER.fullmatch(label) or DRESSED.fullmatch(label))
    for count, label in enumerate(numeric, start=1):
        if count > MAX_WHOLE_NUMBER_CLASSES or not re.fullmatch(r"[+-]?\d+([.,]0{1,2})?", label):
            return True
    log.info("%r is taken as classes; --data.target_kind regression overrides.", name)
    return False


def _warn_of_odd_classes(table: Table, name: str, classes: list[str]) -> None:
    warn_of_units(table, name)
    spellings = Counter(label.casefold().removesuffix(".0") for label in classes)
    if alike := [c for c in classes if spellings[c.casefold().removesuffix(".0")] > 1]:
        log.warning("Column %r: these are separate classes, as written: %s.", name, some(alike))
    if gaps := [label for label in classes if label.casefold() in (*GAPS, "-1")]:
        log.warning("Column %r: %s is a class. Only a blank cell is unlabelled.", name, some(gaps))
    codes, values = coded(table.cells(name))
    alone = np.flatnonzero(np.bincount(codes)[codes] == 1).tolist()
    if lone := [f"{values[codes[r]]!r} ({table.place(r)})" for r in alone if values[codes[r]]]:
        log.warning(
            "%s: these classes have one example, so they cannot be both learned and scored: %s.",
            *(table.path, some(lone)),
        )


def encode_target(table: Table, names: list[str], kind: TargetKind, classes: list[str]) -> Tensor:
    """Return class numbers [N] or values [N, T]. A missing column counts as unlabelled."""
    if classes:
        number: dict[str, Any] = {label: i for i, label in enumerate(classes)} | {"": -1}
        return torch.from_numpy(_look_up(table, names[0], number, f"one of {some(classes)}"))
    columns: list[Any] = []
    for name in names:
        if kind == "regression" and table.find(name):
            columns.append(numbers(table, name))
        else:
            truth = TRUTH | dict.fromkeys(GAPS, np.nan)
            columns.append(_look_up(table, name, truth, "0 or 1", fold=True))
    return torch.from_numpy(np.stack(columns, axis=1))


def no_target(size: int, names: list[str], classes: list[str]) -> Tensor:
    """Return what `encode_target` gives for unlabelled rows."""
    return torch.full((size,), -1) if classes else torch.full((size, len(names)), torch.nan)


def _look_up(
    table: Table, name: str, meanings: dict[str, Any], expected: str, fold: bool = False
) -> np.ndarray:
    if table.find(name) is None:
        return np.full(len(table), meanings[""])
    codes, values = coded(table.cells(name))
    keys = [value.casefold() for value in values] if fold else values
    for code, key in enumerate(keys):
        if key not in meanings:
            row = int((codes == code).argmax())
            raise table.error(row, f"{values[code]!r} in column {name!r} is not {expected}.")
    return np.array([meanings[key] for key in keys])[codes]
