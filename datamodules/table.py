"""Read a delimited text file as text cells that remember their line."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.errors import UsageError, require, suggest

log = logging.getLogger(__name__)

MAX_BYTES = 2**29
# On a tie the first wins: a file with semicolons often has decimal commas too.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200

Row = tuple[int, list[str]]


@dataclass
class Table:
    """Columns of stripped cells. Names are matched in any letter case."""

    path: Path
    header: list[str]
    columns: list[Sequence[str]]
    lines: list[int]
    header_line: int

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str) -> str | None:
        """Return the header's spelling of the first of `names` that it has."""
        known = {name.casefold(): name for name in self.header}
        return next((known[n.casefold()] for n in names if n.casefold() in known), None)

    def name(self, name: str) -> str:
        """Return the header's spelling of a column that must be there."""
        found = name if name in self.header else self.find(name)
        if found is None:
            raise UsageError(f"{self.path} has no column {name!r}. {suggest(name, self.header)}")
        return found

    def column(self, name: str) -> Sequence[str]:
        name = self.name(name)
        require(self.header.count(name) == 1, f"{self.path} has two columns named {name!r}.")
        return self.columns[self.header.index(name)]

    def error(self, row: int, message: str) -> UsageError:
        return UsageError(f"{self.path}, line {self.lines[row]}: {message}")

    def require_unique(self, cells: Sequence[str], name: str) -> None:
        seen: dict[str, int] = {}
        for row, cell in enumerate(cells):
            if not cell:
                raise self.error(row, f"the {name} is blank.")
            if seen.setdefault(cell, row) != row:
                raise self.error(row, f"{name} {cell!r} is also on line {self.lines[seen[cell]]}.")


def read_table(path: Path) -> Table:
    """Read a table with a header. Blank rows and columns, and titles above it, are left out."""
    path = path.expanduser()
    require(path.is_file(), f"There is no file {path}.")
    require(path.stat().st_size <= MAX_BYTES, f"{path} is over the limit of {MAX_BYTES >> 20} MB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    separator = max(_SEPARATORS, key=lambda separator: _regularity(text, separator))
    rows = list(_rows(text, separator, path))
    require(rows, f"{path} is empty.")
    start = _header_position([cells for _, cells in rows[:_SAMPLE_ROWS]])
    if start:
        log.info("%s: the header is taken to be line %d.", path, rows[start][0])
    (header_line, header), body = rows[start], rows[start + 1 :]
    if len(header) == 1 and body:  # there, an empty line is a blank cell, and keeps its place
        filled = dict(body)
        body = [(line, filled.get(line, [""])) for line in range(body[0][0], body[-1][0] + 1)]
    for line, cells in body:
        if len(cells) < _width(header) or any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: {len(cells)} cells, but the header on line {header_line} "
                f"has {len(header)}. Mend the row, or quote cells that hold a {separator!r}."
            )
        if cells == header:
            raise UsageError(f"{path}, line {line}: the header is repeated. Delete that line.")
        cells.extend([""] * (len(header) - len(cells)))
    columns = list(zip(*(cells for _, cells in body), strict=False)) or [()] * len(header)
    kept = [i for i, name in enumerate(header) if name or any(columns[i])]
    lines = [line for line, _ in body]
    return Table(path, [header[i] for i in kept], [columns[i] for i in kept], lines, header_line)


def _reader(text: str, separator: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    reader, line = _reader(text, separator, strict=True), 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}. Check that line's quotes.") from None


def _regularity(text: str, separator: str) -> int:
    """Count the opening rows that `separator` cuts into the same number of cells, two or more."""
    try:
        rows = islice(_reader(text, separator, strict=False), _SAMPLE_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    except csv.Error:
        return 0


def _width(cells: Iterable[str]) -> int:
    return max(position for position, cell in enumerate(cells, start=1) if cell)


def _header_position(rows: list[list[str]]) -> int:
    """Skip titles and comments: rows that fill one cell, or half of the usual row at most."""
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    if usual == 1:
        return 0
    return next(i for i, count in enumerate(filled) if count > max(1, usual / 2))
