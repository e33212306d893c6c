"""Refuse what a spreadsheet has beside its data: totals, averages, a note or a rule."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from datamodules.errors import some
from datamodules.files.tables.table import Table

TOTALS = re.compile(r"(?i)((grand )?totals?|sum):?")
_AVERAGES = re.compile(r"(?i)(average|mean):?")
_NOTE = re.compile(r"(?i)(sources?|notes?|exported|generated|created|printed)\b.*[: ].*")
_DASHES = re.compile(r"[-–—]+")
_LAST_ROWS = 4
_FEWEST_TERMS = 3
_MANY_TERMS = 6
_LARGE = 50

Match = Literal["sure", "likely", "small", "mean"]
"""How well a total shows that its row is one, or else that the cell is a mean."""


def about_totals(cell: str) -> str:
    return f"{cell!r} looks like a row of totals. Delete or rename it."


def refuse_summaries(table: Table, is_data: Callable[[int], bool]) -> None:
    """Call this once the numbers are read. A row `is_data` if, say, an edge names it."""
    first = [cell for cell in table.row(0) if cell]
    if len(first) > 1 and all(map(_DASHES.fullmatch, first)) and not is_data(0):
        fault = "this looks like a rule or a row of units below the header. Delete it."
        raise table.error(0, fault)
    last = len(table) - 1
    while last > 0 and table.lines[last] == 0:  # added for an id that the file lacks
        last -= 1
    if (problem := _by_its_words(table, last)) and not is_data(last):
        raise table.error(last, problem)
    for row, verb, names in _by_arithmetic(table, last):
        if not is_data(row):
            raise table.error(
                row,
                f"this row holds the {verb} of the others in {some(map(repr, sorted(names)))}, so "
                f"it looks like a row of {verb}s. Delete it.",
            )


def _by_its_words(table: Table, last: int) -> str | None:
    cells = table.row(last)
    if len(cells) > 2 and not any(cells[1:]) and _NOTE.fullmatch(cells[0]):
        return f"{cells[0]!r} looks like a note below the table. Delete it."
    for place, (cell, column) in enumerate(zip(cells, table.columns, strict=True)):
        sums = TOTALS.fullmatch(cell) or (not place and _AVERAGES.fullmatch(cell))
        if sums and pc.sum(pc.equal(column, cell)).as_py() == 1:
            return about_totals(cell)
    return None


def _by_arithmetic(table: Table, last: int) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the rows that sum up the others, each with how and in which columns."""
    columns = {name: values[: last + 1] for name, values in table.parsed.items()}
    matches: dict[int, dict[str, Match]] = defaultdict(dict)
    for name, values in columns.items():
        for row, match in _matches(table, name, values, last):
            matches[row][name] = match
    for row, found in sorted(matches.items()):
        counts = Counter(found.values())
        blank = sum(np.isnan(values[row]) for values in columns.values())
        others, totals = len(columns) - blank - len(found), counts["sure"] + counts["likely"]
        # In a single column, a value may be the sum of the others by chance.
        if (
            (totals > 1 and len(found) >= others)
            or (counts["sure"] and others <= 3 * (row == last))
            or (totals and row == last and (blank or counts["mean"]) and not others)
        ):
            yield row, "total", [name for name in found if found[name] != "mean"]
        elif counts["mean"] > 1 and not others:
            yield row, "average", list(found)


def _matches(table: Table, name: str, values: np.ndarray, last: int) -> Iterator[tuple[int, Match]]:
    """Compare a column's largest value, and those at its ends, with the others' sum and mean."""
    gaps = np.isnan(values)
    values = np.where(gaps, 0, values) if gaps.any() else values
    whole, terms, filled = float(values.sum()), np.count_nonzero(values), len(gaps) - gaps.sum()
    top, bottom = int(values.argmax()), int(values.argmin())
    largest = top if values[top] >= -values[bottom] else bottom
    near = (values[top] - values[bottom]) / 200
    ends = range(max(last + 1 - _LAST_ROWS, 1), last + 1)
    for row in {0, *ends, largest}:
        # More summaries may stand below this one.
        value, below = float(values[row]), slice(row + 1 if row in ends else len(values), None)
        count = terms - 1 - np.count_nonzero(values[below])
        if not value or count < _FEWEST_TERMS:
            continue
        above = whole - value - values[below].sum()
        # Below subtotals, the others add up to twice the total.
        totals = (above, whole - value, *[above / 2] * (row == largest == last))
        error = min(abs(value - total) for total in totals) / abs(value)
        # Terms may have been rounded after they were added.
        rounded = row == largest and error <= (1e-3 if value % 1 else 1e-4)
        if row == largest and count >= _MANY_TERMS and (error <= 1e-9 or (rounded and row == last)):
            yield row, "sure"
        elif rounded or error <= 1e-9:
            yield row, "likely" if rounded or value % 1 or abs(value) >= _LARGE else "small"
        elif row in ends:
            mean = above / (filled - 1 - (~gaps[below]).sum())
            # It must be the mean to more digits than chance would match.
            if (off := abs(value - mean)) < near and off <= _rounding(table.cell(name, row)) < near:
                yield row, "mean"


def _rounding(cell: str) -> float:
    decimals = re.search(r"[.,](\d+)\D*$", cell)
    return 0.51 * 10.0 ** -min(len(decimals[1]) if decimals else 0, 9)
