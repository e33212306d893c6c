"""Find where a table starts, below any titles and comments, and whether that row is a header."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from datamodules.files.tables.table import Cells, Table, keys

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
        if len(keys(rows[place]) & set(names)) > 1:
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


def grid(path: Path | str, columns: list[Cells], lines: Any, titled: bool, unit: str) -> Table:
    if titled:
        log.info("%s: the table is taken to start on %s %d.", path, unit, lines[0])
    columns = [c for c in columns if c[0].as_py() or pc.any(pc.not_equal(c, "")).as_py()]
    header = [f"column {place + 1}" for place in range(len(columns))]
    return Table(path, header, columns, lines, None, unit).checked()


def shape(cell: str) -> str:
    """`Aa9` for `Node17`."""
    for pattern, mark in ((r"[A-Z]+", "A"), (r"[^\W\dA-Z_]+", "a"), (r"\d+", "9")):
        cell = re.sub(pattern, mark, cell)
    return cell


def headed_nodes(table: Table, suffix: str) -> Table:
    """Return a table from `read_grid` with its columns' names, or refuse one that has none."""
    if table.header_line is not None or len(table) < 2:
        return table.headed()
    if suffix == ".content" and not {"id", "label"} & set(map(str.casefold, table.row(0))):
        return replace(table, header=["id", *table.header[1:-1], "label"], header_line=0)  # Cora's
    if _starts_with_a_node(table):
        raise table.error(
            0,
            "this looks like a node, so the header is missing. Add a first line that names the "
            "columns, such as id,size,label.",
        )
    return table.headed()


def _starts_with_a_node(table: Table) -> bool:
    """Whether each cell of the first row is like those below it."""
    top = table.row(0)
    numbers = [cell for cell in top if is_number(cell)]
    if not top[0] or (len(numbers) > 1 and _count_on(numbers)):
        return False
    # Only an id can be words that no other row has.
    named = len(top) > 2 and numbers and not re.search(r"(?i)(\b|_)(id|node|name)s?\b", top[0])
    recurs = False
    for cell, cells in zip(top, table.columns, strict=True):
        below = cells.slice(1, 5000)
        if is_number(cell):
            alike = any(map(is_number, below.slice(0, 20).to_pylist()))
        elif pc.index(below, cell).as_py() >= 0:
            alike = recurs = True
        else:
            shapes = set(map(shape, below.slice(0, 99).to_pylist()))
            free = "9" in shape(cell) or bool(named and cells is table.columns[0])
            alike = not cell or (free and shape(cell) in shapes)
        if not alike:
            return False
    repeated = pc.index(table.columns[0].slice(1), top[0]).as_py() >= 0  # as in two files joined
    return bool(numbers) or (recurs and not repeated)


def _count_on(numbers: list[str]) -> bool:
    """Names may be numbers, as pandas' 0, 1, 2 and years are, but then they count up or down."""
    values = [float(number.replace(",", ".")) for number in numbers]
    rising = sorted(set(values))
    whole = all(number.isdecimal() for number in numbers)
    stepped = whole and rising[-1] - rising[0] == len(values) - 1 and len(values) > 2
    in_order = values in (rising, rising[::-1])
    return in_order and (stepped or len(values) > 7 or (whole and rising[0] > 1800))
