"""A table whose cells remember where in their file they stand."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import datamodules.limits as limits
from datamodules.errors import UsageError, require, suggest

Cells: TypeAlias = Any
"""An Arrow array or chunked array; of `TEXT` without nulls, unless said otherwise."""
TEXT = pa.large_string()
# Neo4j and Neptune put a column's type after a colon, as in `age:int`.
TYPED = re.compile(
    r"(?i)(?<=.):(string|char|bool(ean)?|byte|short|int(eger)?|long|float|double|date|"
    r"(local)?datetime)(\[\])?(\(\w+\))?(\[\])?$"
)
_RUN = 50


def text_cells(values: Any) -> Cells:
    return pa.array(values, TEXT)


def as_text(cells: Cells) -> Cells:
    if cells.type == TEXT:
        return cells
    text = cells.cast(TEXT).fill_null("")
    if not pa.types.is_floating(cells.type) or not pc.any(pc.match_substring(text, "e+")).as_py():
        return text
    # Arrow writes 12345678901.0 with an exponent, which as an id would match nothing.
    values = cells.to_numpy(zero_copy_only=False)
    whole = (np.abs(values) <= 2**53) & (values == np.floor(values))
    digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
    return pc.if_else(pa.array(whole), digits, text)


def sampled(cells: Cells, runs: int) -> list[str]:
    """Return short runs from all along a column. `take` would first join a long one's chunks."""
    starts = range(0, len(cells), max(_RUN, len(cells) // runs))
    return [cell for start in starts for cell in as_text(cells.slice(start, _RUN)).to_pylist()]


def any_match(cells: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def mask(flags: Cells) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def coded(cells: Cells) -> tuple[np.ndarray, list[str]]:
    """Return each cell's number among the distinct values, and those in order of appearance."""
    values = pc.unique(cells)
    return pc.index_in(cells, values).to_numpy(), values.to_pylist()


def in_threads(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Map on as many threads as Arrow has. It and NumPy let go of the interpreter's lock."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))


def key(name: str) -> str:
    """What is compared of a column's name.

    NumPy and SNAP write their header as a comment, and graph databases add the column's type.
    """
    return TYPED.sub("", name.casefold().lstrip("#% ")) or name


def keys(names: Iterable[str]) -> set[str]:
    return set(map(key, names))


@dataclass
class Table:
    """Named columns of stripped text. Names are matched in any letter case.

    Attributes:
        path: What messages call the table.
        columns: A format that knows its numbers may leave them so, with nulls for gaps.
        lines: Where each row stands in the file, counted in `unit`s.
        header_line: None while the first row has not been taken as the header.
        separator: What parted the cells, if they came from text.
        labels: What messages call the rows, in place of their `lines`, which then count from 1.
        indexed: The first column was a DataFrame's index.
        left_over: A DataFrame's index of whole numbers, which is no column.
        undirected: The rows are edges that go both ways, each listed once.
        parsed: Columns that have been read as numbers.
    """

    path: Path | str
    header: list[str]
    columns: list[Cells]
    lines: Any
    header_line: int | None = 0
    unit: str = "line"
    separator: str | None = None
    labels: pd.Index | None = None
    indexed: bool = False
    left_over: Cells | None = None
    undirected: bool = False
    parsed: dict[str, np.ndarray] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            self._places.setdefault(key(name), []).append(place)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str | None) -> str | None:
        """Return the header's spelling of the first of `names` that it has."""
        for name in (name for name in names if name is not None):
            if found := [self.header[place] for place in self._places.get(key(name), ())]:
                return name if name in found else found[-1]
        return None

    def name(self, name: str) -> str:
        """Return the header's spelling of a column that must be there."""
        if (found := self.find(name)) is None:
            raise UsageError(f"{self.path} has no column {name!r}. {suggest(name, self.header)}")
        return found

    def others(self, taken: Iterable[str]) -> list[str]:
        """Return the columns that are not `taken`, and whose name no other has."""
        known, counts = keys(taken), Counter(self.header)
        return [name for name in self.header if counts[name] == 1 and key(name) not in known]

    def stored(self, name: str) -> Cells:
        """Return a column as text or, if the file says that it is, as numbers."""
        name = self.name(name)
        places = [place for place in self._places[key(name)] if self.header[place] == name]
        require(len(places) == 1, f"{self.path} has two columns named {name!r}.")
        return self.columns[places[0]]

    def cells(self, name: str) -> Cells:
        return as_text(self.stored(name))

    def column(self, name: str) -> list[str]:
        return self.cells(name).to_pylist()

    def cell(self, name: str, row: int) -> str:
        return as_text(self.stored(name).slice(row, 1))[0].as_py()

    def row(self, row: int) -> list[str]:
        return [as_text(cells.slice(row, 1))[0].as_py() for cells in self.columns]

    def row_of(self, name: str, cell: str) -> int:
        """Return the first row that has this cell, or −1."""
        return pc.index(self.cells(name), cell).as_py()

    def counts(self, name: str, fold: Callable[[str], str] = str) -> Counter[str]:
        """Count the rows of each cell that is not blank. Cells that `fold` alike count as one."""
        counts, found = Counter[str](), pc.value_counts(self.cells(name)).flatten()
        for cell, count in zip(*(own.to_pylist() for own in found), strict=True):
            counts[fold(cell)] += count
        del counts[""]
        return counts

    def decode(self, name: str, read: Callable[[str], Any], fault: Callable[[str], str]) -> Any:
        """Return [R]: `read` of each cell. One that gives None is refused with its `fault`."""
        values, found = pc.unique(cells := self.cells(name)), []
        for cell in (value.as_py() for value in values):
            found.append(read(cell))
            if found[-1] is None:
                raise self.error(self.row_of(name, cell), fault(cell))
        return np.array(found)[pc.index_in(cells, values).to_numpy()]

    def place(self, row: int) -> str:
        line = self.lines[row]
        if self.labels is not None and line:
            line = repr(self.labels[line - 1 : line].tolist()[0])
        return f"{self.unit} {line}"

    def where(self, row: int) -> str:
        return f"{self.path}, {self.place(row)}"

    def error(self, row: int, message: str) -> UsageError:
        return UsageError(f"{self.where(row)}: {message}")

    def require_rows(self) -> None:
        require(len(self), f"{self.path} has a header but no rows.")

    def require_filled(self, name: str, what: str) -> None:
        if (row := self.row_of(name, "")) >= 0:
            raise self.error(row, f"the {what} is blank.")

    def checked(self) -> "Table":
        """Return the table, unless a cell of it is too long."""
        for cells in (cells for cells in self.columns if cells.type == TEXT):
            if any(part.nbytes > limits.CELL.most for part in getattr(cells, "chunks", [cells])):
                lengths = pc.utf8_length(cells).to_numpy()
                limits.CELL.check(lengths.max(), self.where(int(lengths.argmax())))
        return self

    def take(self, rows: np.ndarray) -> "Table":
        """Return the table of these rows. A row of −1 is blank."""
        chosen = pa.array(rows, mask=rows < 0)
        columns = [cells.take(chosen) for cells in self.columns]
        columns = [cells.fill_null("") if cells.type == TEXT else cells for cells in columns]
        return replace(self, columns=columns, lines=np.append(self.lines, 0)[rows])

    def padded(self, size: int) -> "Table":
        """Return the table with blank rows at its end, up to `size` rows in all."""
        rows = np.pad(np.arange(len(self)), (0, size - len(self)), constant_values=-1)
        return self.take(rows) if size > len(self) else self

    def headed(self) -> "Table":
        """Take the first row as the header, unless the format has names of its own."""
        if self.header_line is not None:
            return self
        header, columns = self.row(0), [cells.slice(1) for cells in self.columns]
        first, lines = self.lines[0], self.lines[1:]
        table = replace(self, header=header, columns=columns, lines=lines, header_line=first)
        probe = max(range(len(header)), key=lambda place: len(header[place]))
        for row in np.flatnonzero(mask(pc.equal(columns[probe], header[probe]))).tolist():
            if list(map(key, table.row(row))) == list(map(key, header)):
                raise table.error(row, "the header is repeated. Delete that line.")
        return table
