"""Find the table among rows of cells: below any titles and comments, without its blank rows."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError, require
from datamodules.files.tables.cells import TEXT, Cells, Table, check_lengths, key, text_cells

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]
SAMPLE_ROWS = 200
MARKS = ("#", "%")
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 2**14, 2**22
# Ids may start with a mark too, as hashtags do; a comment's mark stands alone.
_COMMENT = re.compile(r"[#%]+(\s|$)")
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
        above = following == place + 1 and not _COMMENT.match(rows[following][0])
        names_data = above and _has_numbers(rows[following]) and not _has_numbers(rows[place])
        commented = re.match(r"[#%]+\s", rows[place][0]) and not names_data
        # Too short for a header, and followed by one: a title with separators in it.
        title = rows[place][0].startswith(MARKS) or not _has_numbers(rows[following])
        if not commented and (len(rows[place]) >= usual or not title):
            return place
    return places[-1]


def _has_numbers(cells: list[str]) -> bool:
    return any(is_number(cell.lstrip("#% ")) for cell in cells)


def from_rows(
    path: Path | str, rows: Iterator[Row], names: Sequence[str], separator: str | None, unit: str
) -> Table:
    """Gather rows that are not blank into a table that is yet to be `headed`."""
    sample = list(islice(rows, SAMPLE_ROWS))
    require(sample, f"{path} is empty.")
    start = first_row(sample, names, separator)
    top_line, top = sample[start]
    body = _even(path, chain(sample[start:], rows), top_line, top, separator, unit)
    lines, chunks = [], []
    while chunk := list(islice(body, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(top)))):
        lines.append(np.array([line for line, _ in chunk]))
        chunks.append(list(map(text_cells, zip(*(cells for _, cells in chunk), strict=True))))
    columns = [pa.chunked_array(parts, TEXT) for parts in zip(*chunks, strict=True)]
    numbers = np.concatenate(lines)
    for cells in columns:
        check_lengths(cells, lambda row: f"{path}, {unit} {numbers[row]}")
    return grid(path, columns, numbers, bool(start), separator, unit)


def _even(
    path: Path | str,
    rows: Iterable[Row],
    top_line: int,
    top: list[str],
    separator: str | None,
    unit: str,
) -> Iterator[Row]:
    """Give each row the first one's length. A row that does not fit is a comment or a mistake."""
    size, needed = len(top), max(place for place, cell in enumerate(top, start=1) if cell)
    last = top_line
    for line, cells in rows:
        if separator == " " and line != top_line and _COMMENT.match(cells[0]):
            continue  # its number of words says nothing
        if len(cells) < needed or any(cells[size:]):
            loose = separator == " " or len(cells) == 1
            if _COMMENT.match(cells[0]) or (loose and cells[0].startswith(MARKS)):
                continue
            mend = f", or quote cells that hold a {separator!r}" if separator else ""
            raise UsageError(
                f"{path}, {unit} {line}: {len(cells)} cells, but {unit} {top_line} has {size}. "
                f"Mend the row{mend}."
            )
        if size == 1 and last != top_line:  # there, an empty line is a blank cell
            yield from ((blank, [""]) for blank in range(last + 1, line))
        last = line + sum(cell.count("\n") for cell in cells) if size == 1 else line
        yield line, cells[:size] + [""] * (size - len(cells))


def grid(
    path: Path | str,
    columns: list[Cells],
    lines: Any,
    titled: bool,
    separator: str | None,
    unit: str,
) -> Table:
    if titled:
        log.info("%s: the table is taken to start on %s %d.", path, unit, lines[0])
    columns = [c for c in columns if c[0].as_py() or pc.any(pc.not_equal(c, "")).as_py()]
    header = [f"column {place + 1}" for place in range(len(columns))]
    return Table(path, header, columns, lines, None, unit, separator)
