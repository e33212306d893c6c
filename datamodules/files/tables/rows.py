"""Find the table among rows of cells: below any titles and comments, without its blank rows."""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from datamodules.errors import require
from datamodules.files.tables.table import Cells, Table, check_lengths, key, text_cells

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]
SAMPLE_ROWS = 200
MARKS = ("#", "%")
# Ids may start with a mark too, as hashtags do; a comment's mark stands alone.
COMMENT = re.compile(r"[#%]+(\s|$)")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def first_row(sample: Sequence[Row], names: Sequence[str], separator: str | None) -> int:
    """Return the position of the header or, if there is none, of the first row of data."""
    rows = [cells for _, cells in sample]
    filled = [len(cells) if separator == " " else sum(map(bool, cells)) for cells in rows]
    counted = [n for n, cells in zip(filled, rows, strict=True) if not cells[0].startswith(MARKS)]
    usual = sorted(counted or filled)[len(counted or filled) // 2]
    if usual == 1 and separator != " ":
        return 0
    # A title fills one cell or half a row at most. Between spaces, it has any number of words.
    fits = [n == usual if separator == " " else n > max(1, usual / 2) for n in filled]
    places = [place for place, fit in enumerate(fits) if fit]
    for place in places:
        if len(set(map(key, rows[place])) & set(names)) > 1:
            return place
    for place, following in pairwise(places):
        # A comment is the header only if it has no numbers and stands right above a row that has.
        above = following == place + 1 and not COMMENT.match(rows[following][0])
        names_data = above and _has_numbers(rows[following]) and not _has_numbers(rows[place])
        commented = re.match(r"[#%]+\s", rows[place][0]) and not names_data
        # Too short for a header, and followed by one: a title with separators in it.
        title = rows[place][0].startswith(MARKS) or not _has_numbers(rows[following])
        if not commented and (len(rows[place]) >= usual or not title):
            return place
    return places[-1]


def _has_numbers(cells: list[str]) -> bool:
    return any(is_number(cell.lstrip("#% ")) for cell in cells)


def from_rows(path: Path | str, rows: Sequence[Row], names: Sequence[str], unit: str) -> Table:
    """Gather rows of one length, none of them blank, into a table that is yet to be `headed`."""
    require(rows, f"{path} is empty.")
    start = first_row(rows[:SAMPLE_ROWS], names, None)
    lines, cells = zip(*rows[start:], strict=True)
    columns = list(map(text_cells, zip(*cells, strict=True)))
    return grid(path, columns, np.array(lines), bool(start), None, unit)


def grid(
    path: Path | str,
    columns: list[Cells],
    lines: Any,
    titled: bool,
    separator: str | None,
    unit: str,
) -> Table:
    for cells in columns:
        check_lengths(cells, lambda row: f"{path}, {unit} {lines[row]}")
    if titled:
        log.info("%s: the table is taken to start on %s %d.", path, unit, lines[0])
    columns = [c for c in columns if c[0].as_py() or pc.any(pc.not_equal(c, "")).as_py()]
    header = [f"column {place + 1}" for place in range(len(columns))]
    return Table(path, header, columns, lines, None, unit, separator)
