"""Turn a table's text columns into features and targets, repeatably."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import require, some
from datamodules.graph import kind_of_classes
from datamodules.spec import TargetKind
from datamodules.table import Table

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100
MAX_WHOLE_NUMBER_CLASSES = 50
_MAX_DEVIATIONS = 1e12  # beyond this, squares overflow float32 on their way through a model
_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
# A number with a currency, a percent sign or grouped digits: meant as one, but not readable as one.
_DRESSED = re.compile(r"[(+−-]?[$€£¥]?\s?[+−-]?\d[\d.,'\s]*(%|[$€£¥])?\)?-?")
_CENSORED = re.compile(r"[<>≤≥~]=?\s?[+-]?\d")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {
    "0": 0.0,
    "1": 1.0,
    "0.0": 0.0,
    "1.0": 1.0,
    "false": 0.0,
    "true": 1.0,
    "no": 0.0,
    "yes": 1.0,
}

Encoding = dict[str, Any]


def _values(table: Table, name: str) -> list[str]:
    return [cell for cell in table.column(name) if cell.casefold() not in _GAPS]


def _is_numeric(table: Table, name: str) -> bool:
    """Whether most of a column is numbers. The rest is then a mistake, not a set of categories."""
    counts = Counter(_values(table, name))
    numeric = sum(n for c, n in counts.items() if _NUMBER.fullmatch(c) or _DRESSED.fullmatch(c))
    return 2 * numeric > counts.total()


def numbers(table: Table, name: str) -> np.ndarray:
    """Return a column as float64 [N], with NaN for gaps. The decimal mark may be a comma."""
    cells, parsed = table.column(name), {}
    for cell in dict.fromkeys(cells):
        if cell.casefold() in _GAPS:
            parsed[cell] = np.nan
        elif _NUMBER.fullmatch(cell) and np.isfinite(value := float(cell.replace(",", "."))):
            parsed[cell] = value
        else:
            raise table.error(
                cells.index(cell),
                f"{cell!r} in column {name!r} is not a plain, finite number. "
                "Correct it, leave it blank, or drop the column.",
            )
    commas, points = ([cell for cell in parsed if mark in cell] for mark in ",.")
    if commas and points:
        raise table.error(
            cells.index(commas[0]),
            f"column {name!r} has both {commas[0]!r} and {points[0]!r}. "
            "Use one decimal mark, and no thousands separator.",
        )
    marked = commas or points
    if marked and all(map(_GROUPED.fullmatch, marked)) and _decimal_comma(table) != bool(commas):
        raise table.error(
            cells.index(marked[0]),
            f"{marked[0]!r} in column {name!r} could be a decimal or a number of thousands. "
            "Use a decimal point throughout, and no thousands separator.",
        )
    return np.array([parsed[cell] for cell in cells], dtype=np.float64)


def _decimal_comma(table: Table) -> bool:
    """Whether some cell can only be a number with a decimal comma."""
    return any(
        "," in cell and _NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell)
        for column in table.columns
        for cell in column
    )


def fit_features(table: Table, names: list[str], needed: bool = True) -> list[Encoding]:
    """Decide, from all rows, how each column becomes features."""
    encodings: list[Encoding] = []
    unused = []
    for name in names:
        if _is_numeric(table, name):
            values = numbers(table, name)
            values = values[~np.isnan(values)]
            fill = float(values.mean())
            # Indicators stay 0 and 1, which keeps a bag of words sparse.
            indicator = np.isin(values, (0, 1)).all()
            centre, scale = (0.0, 1.0) if indicator else (fill, float(values.std()) or 1.0)
            encodings.append({"name": name, "fill": fill, "centre": centre, "scale": scale})
            continue
        cells = [cell.casefold() for cell in table.column(name) if cell]
        categories = sorted(set(cells))
        if 0 < len(categories) <= MAX_CATEGORIES and 2 * len(categories) <= len(cells):
            encodings.append({"name": name, "categories": categories})
        else:
            unused.append(name)
    if unused:
        log.warning(
            "%s: left out, as empty or as text that seldom repeats: %s.", table.path, some(unused)
        )
    require(
        encodings or not needed,
        f"{table.path} has no column of numbers or categories to use as a feature.",
    )
    return encodings


def encode_features(table: Table, encodings: list[Encoding]) -> Tensor:
    """Return [N, D]: numbers standardised with gaps at the mean, categories one-hot."""
    blocks = []
    for encoding in encodings:
        name = encoding["name"]
        if "categories" in encoding:
            cells = [cell.casefold() for cell in table.column(name)]
            if unseen := set(cells) - {"", *encoding["categories"]}:
                log.warning(
                    "Column %r: new categories count as blank: %s.", name, some(sorted(unseen))
                )
            blocks.append(np.array(cells)[:, None] == np.array(encoding["categories"]))
        else:
            values = np.nan_to_num(numbers(table, name), nan=encoding["fill"])
            values = (values - encoding["centre"]) / encoding["scale"]
            if np.abs(values).max() > _MAX_DEVIATIONS:
                row = int(np.abs(values).argmax())
                cell = table.column(name)[row]
                raise table.error(row, f"{cell} is far beyond what column {name!r} was fitted on.")
            blocks.append(values[:, None])
    return torch.from_numpy(np.concatenate(blocks, axis=1, dtype=np.float32))


def fit_target(
    table: Table, names: list[str], kind: TargetKind | None
) -> tuple[TargetKind, list[str]]:
    """Return the kind of target, inferred if `kind` is None, and its classes."""
    for name in names:
        require(any(table.column(name)), f"{table.path}: column {name!r} is blank in every row.")
    if kind is None and len(names) > 1:
        binary = all(cell.casefold() in _TRUTH for name in names for cell in _values(table, name))
        kind = "multilabel" if binary else "regression"
    if kind in ("multilabel", "regression"):
        return kind, []
    require(len(names) == 1, f"A {kind} target is one column, not {len(names)}.")
    name = names[0]
    classes = sorted(
        set(table.column(name)) - {""}, key=lambda label: (len(label) * label.isdecimal(), label)
    )
    plain = [label for label in classes if _NUMBER.fullmatch(label)]
    if kind is None and len(plain) > 2 and any(map(_CENSORED.match, classes)):
        return "regression", []  # reading the values then names the first bound
    if kind is None and _is_numeric(table, name):
        numeric = [
            label for label in classes if _NUMBER.fullmatch(label) or _DRESSED.fullmatch(label)
        ]
        whole = all(re.fullmatch(r"[+-]?\d+([.,]0{1,2})?", label) for label in numeric)
        if not whole or len(numeric) > MAX_WHOLE_NUMBER_CLASSES:
            return "regression", []
        log.info("%r is taken as classes; --data.target_kind regression overrides.", name)
    require(len(classes) > 1, f"{table.path}: column {name!r} has only the class {classes[0]!r}.")
    require(kind != "binary" or len(classes) == 2, f"{name!r} has {len(classes)} classes, not two.")
    _warn_of_odd_classes(name, classes)
    return kind_of_classes(len(classes)), classes


def _warn_of_odd_classes(name: str, classes: list[str]) -> None:
    spellings = Counter(label.casefold().removesuffix(".0") for label in classes)
    if alike := [c for c in classes if spellings[c.casefold().removesuffix(".0")] > 1]:
        log.warning("Column %r: these are separate classes, as written: %s.", name, some(alike))
    if gaps := [label for label in classes if label.casefold() in (*_GAPS, "-1")]:
        log.warning("Column %r: %s is a class. Only a blank cell is unlabelled.", name, some(gaps))


def encode_target(table: Table, names: list[str], kind: TargetKind, classes: list[str]) -> Tensor:
    """Return class numbers [N] or values [N, T]. A missing column counts as unlabelled."""
    if classes:
        number: dict[str, Any] = {label: i for i, label in enumerate(classes)} | {"": -1}
        return torch.tensor(_look_up(table, names[0], number, f"one of {some(classes)}"))
    columns: list[Any] = []
    for name in names:
        if kind == "regression" and table.find(name):
            columns.append(numbers(table, name))
        else:
            truth = _TRUTH | dict.fromkeys(_GAPS, np.nan)
            columns.append(_look_up(table, name, truth, "0 or 1", fold=True))
    return torch.from_numpy(np.stack(columns, axis=1))


def no_target(size: int, names: list[str], classes: list[str]) -> Tensor:
    """Return what `encode_target` gives for unlabelled rows."""
    return torch.full((size,), -1) if classes else torch.full((size, len(names)), torch.nan)


def _look_up(
    table: Table, name: str, codes: dict[str, Any], expected: str, fold: bool = False
) -> list[Any]:
    cells = table.column(name) if table.find(name) else [""] * len(table)
    keys = [cell.casefold() for cell in cells] if fold else cells
    for row, key in enumerate(keys):
        if key not in codes:
            raise table.error(row, f"{cells[row]!r} in column {name!r} is not {expected}.")
    return [codes[key] for key in keys]
