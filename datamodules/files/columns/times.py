"""Find a column of times, and read it: numbers, or dates as people write them."""

import re
import warnings
from collections.abc import Container
from shlex import quote

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from datamodules.errors import require, some
from datamodules.files.columns.names import words
from datamodules.files.columns.numbers import is_numeric, numbers, sample
from datamodules.files.tables.table import Table

_NAMED = re.compile(r"(^| )(time|timestamp|date|datetime|ts|datum|fecha)( |$)|ed (at|on)$")
_PERHAPS = re.compile(r"(^| )(year|month|week|day|t|when|step|period|epoch|created|joined)$")
_YEAR_LAST = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d),?(.*)")
_MONTH = re.compile(r"(0?[1-9]|1[0-2])[-/.]((?:19|20)\d\d)")
_DATED = re.compile(
    r"\d{4}[-/]\d|\d{4}\.\d\d?\.\d|\d{8}T\d|\d{4} ?-?Q[1-4]|[A-Za-z]{3}.*\b\d{4}\b|"
    r"\d{4}[- ][A-Za-z]{3}|\d\d?[- ][A-Za-z]{3}[- ]\d\d\b"
)
_UNIX_TIMES = 1e8


def find_times(table: Table, given: str | None, taken: Container[str | None]) -> str | None:
    """Return the column of times, going by its name or else by its cells. Several are refused."""
    if given is not None:
        return table.find(given)
    free = [name for name in table.header if name and name not in taken]
    found = [name for name in free if _NAMED.search(words(name))]
    found = found or [name for name in free if _holds_dates(table, name)]
    found = found or [name for name in free if _PERHAPS.search(words(name))]
    if not found and table.header_line is None:
        counted = (name for name in free if is_numeric(table, name))
        found = [name for name in counted if np.nanmin(numbers(table, name)) > _UNIX_TIMES]
    require(
        len(found) < 2,
        f"{table.path}: the time could be in {some(map(repr, found))}. Name one, as in "
        f"--data.time_column {quote(''.join(found[:1]))}.",
    )
    return found[0] if found else None


def no_times(table: Table, given: str | None) -> str:
    named = "no column of times" if given is None else f"no column {given!r}"
    return (
        f"{table.path} has {named} to split by. Name it with --data.time_column. The table has: "
        f"{some(table.header, 30)}."
    )


def _holds_dates(table: Table, name: str) -> bool:
    cells = sample(table, name)[:200]
    dated = (bool(_YEAR_LAST.fullmatch(cell) or _DATED.search(cell)) for cell in cells)
    return 10 * sum(dated) > 9 * len(cells) or (bool(cells) and all(map(_MONTH.fullmatch, cells)))


def read_times(table: Table, name: str, day_first: bool | None) -> np.ndarray:
    """Return float64 [R], with NaN for blanks. Dates become seconds, in UTC unless they say."""
    if not _holds_dates(table, name) and is_numeric(table, name):
        return numbers(table, name)
    cells = table.cells(name)
    distinct = pc.unique(cells)
    written = distinct.to_pylist()
    texts = pd.Series(_year_first(table, name, written, day_first), dtype=object)
    # Without a year, the parser would take today's.
    texts = texts.where(texts.str.contains(_DATED))
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    seconds, rest = _seconds(dates), (dates.isna() & texts.notna()).to_numpy()
    # The parser would read 2024-13-01 as the 13th of January.
    rest = rest & ~texts.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)", na=False).to_numpy(bool)
    with warnings.catch_warnings(action="ignore"):
        seconds[rest] = _seconds(
            pd.to_datetime(texts[rest], format="mixed", utc=True, errors="coerce")
        )
    for cell in (written[place] for place in np.flatnonzero(np.isnan(seconds))):
        if cell:
            raise table.error(
                table.row_of(name, cell),
                f"{cell!r} in column {name!r} cannot be read as a date. Write it as 2024-01-31 or "
                "2024-01-31 14:30, or give numbers in the whole column.",
            )
    return seconds[pc.index_in(cells, distinct).to_numpy()]


def _seconds(dates: pd.Series) -> np.ndarray:
    return np.array((dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds(), dtype=float)


def _year_first(table: Table, name: str, cells: list[str], day_first: bool | None) -> list[str]:
    """Rewrite the dates that end in their year, all in one order of day and month."""
    found = {cell: match for cell in cells if (match := _YEAR_LAST.fullmatch(cell))}
    if found and day_first is None:
        day_first = _shown_order(table, name, list(found.values()))

    def rewritten(cell: str) -> str:
        if month := _MONTH.fullmatch(cell):
            return f"{month[2]}-{int(month[1]):02}-01"
        if (match := found.get(cell)) is None:
            return cell
        day, number, year = map(int, match.group(1, 3, 4) if day_first else match.group(3, 1, 4))
        year += 0 if len(match[4]) == 4 else 2000 if year < 69 else 1900
        return f"{year}-{number:02}-{day:02}{match[5]}"

    return list(map(rewritten, cells))


def _shown_order(table: Table, name: str, dates: list[re.Match[str]]) -> bool:
    """Return whether the day comes first, if the dates leave no doubt."""
    days, months = ([date for date in dates if int(date[place]) > 12] for place in (1, 3))
    remedy = "Give --data.day_first true or false, or write the dates as 2024-01-31."
    if days and months:
        other = table.place(table.row_of(name, months[0][0]))
        raise table.error(
            table.row_of(name, days[0][0]),
            f"{days[0][0]!r} in column {name!r} has the day first, but {months[0][0]!r} on {other} "
            "has the month first. Write all the dates in one way.",
        )
    if days and all(len(date[4]) == 2 for date in dates):
        problem = (
            f"{days[0][0]!r} in column {name!r} is ambiguous: the day or the year could be first."
        )
        raise table.error(table.row_of(name, days[0][0]), f"{problem} {remedy}")
    unclear = [date[0] for date in dates if int(date[1]) != int(date[3])]
    if unclear and not (days or months):
        problem = (
            f"{unclear[0]!r} in column {name!r} is ambiguous: the day or the month could be first."
        )
        raise table.error(table.row_of(name, unclear[0]), f"{problem} {remedy}")
    return bool(days)
