"""Refuse what a spreadsheet has beside its data: totals, averages, a note or a rule."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from datamodules.errors import some
from datamodules.table import Table

TOTALS = re.compile(r"(?i)((grand )?totals?|sum):?")
_AVERAGES = re.compile(r"(?i)(average|mean):?")
_NOTE = re.compile(r"(?i)(sources?|notes?|exported|generated|created|printed)\b.*[: ].*")
_DASHES = re.compile(r"[-–—]+")
_LAST_ROWS = 4
_FEWEST_TERMS = 3
_MANY_TERMS = 6

IsData = Callable[[int], bool]
"""Whether something else shows a row to be data, as an edge that names it does."""


def about_totals(cell: str) -> str:
    return f"{cell!r} looks like a row of totals. Delete or rename it."


def refuse_summaries(table: Table, is_data: IsData) -> None:
    """Call this once the columns of numbers have been read."""
    first = [cell for cell in table.row(0) if cell]
    if len(first) > 1 and all(map(_DASHES.fullmatch, first)) and not is_data(0):
        raise table.error(
            0, "this looks like a rule or a row of units below the header. Delete it."
        )
    last = len(table) - 1
    while last > 0 and table.lines[last] == 0:  # added for an id that the file lacks
        last -= 1
    if (problem := _by_its_words(table, last)) and not is_data(last):
        raise table.error(last, problem)
    columns = {name: values[: last + 1] for name, values in table.parsed.items()}
    for row, verb, names in _by_arithmetic(table, columns, last):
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


def _by_arithmetic(
    table: Table, columns: dict[str, np.ndarray], last: int
) -> list[tuple[int, str, list[str]]]:
    """Return the rows that sum up the others, each with how and in which columns."""
    ends = {0, *range(max(last + 1 - _LAST_ROWS, 0), last + 1)}
    sums: dict[int, dict[str, int]] = {}
    means: dict[int, list[str]] = {}
    for name, values in columns.items():
        gaps = np.isnan(values)
        values, filled = np.where(gaps, 0, values) if gaps.any() else values, len(gaps) - gaps.sum()
        whole, terms = float(values.sum()), np.count_nonzero(values)
        top, bottom = int(values.argmax()), int(values.argmin())
        largest = top if values[top] >= -values[bottom] else bottom
        for row in {*ends, largest}:
            value = float(values[row])
            # More summaries may stand below this one.
            below = values[row + 1 :] if row and row in ends else values[:0]
            count = int(terms - 1 - np.count_nonzero(below))
            if not value or count < _FEWEST_TERMS:
                continue
            rest, room = whole - value, (_rounding(value, count) if row == largest else 1e-9)
            # Below subtotals, the others add up to twice the total.
            totals = (rest, rest - below.sum(), *[rest / 2] * (row == largest == last))
            if any(abs(value - total) <= room * abs(value) for total in totals):
                sums.setdefault(row, {})[name] = count
            elif row and row in ends:
                mean, spread = (
                    totals[1] / (filled - 1 - (~gaps[row + 1 :]).sum()),
                    values[top] - values[bottom],
                )
                if abs(value - mean) < spread / 200 and _is_mean(
                    table.cell(name, row), value, mean, spread
                ):
                    means.setdefault(row, []).append(name)
    found = []
    for row in sorted({*sums, *means}):
        own, averaged = sums.get(row, {}), means.get(row, [])
        others = sum(not np.isnan(v[row]) for v in columns.values()) - len(own) - len(averaged)
        # In one column among many, a value may be the sum of the others by chance.
        many = max(own.values(), default=0) >= _MANY_TERMS
        if len(own) > max(1, others - 1) or (many and others <= 3 * (row in ends)):
            found.append((row, "total", list(own)))
        elif len(averaged) > 1 and not others:
            found.append((row, "average", averaged))
    return found


def _rounding(total: float, terms: int) -> float:
    """The relative error of a total whose terms were rounded after they had been added."""
    return 1e-3 if total % 1 and terms >= _MANY_TERMS else 1e-4


def _is_mean(cell: str, value: float, mean: float, spread: float) -> bool:
    """Whether a cell is the mean, to more digits than chance would match."""
    decimals = re.search(r"[.,](\d+)\D*$", cell)
    room = 0.51 * 10.0 ** -min(len(decimals[1]) if decimals else 0, 9)
    return abs(value - mean) <= room < spread / 200
