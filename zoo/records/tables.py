"""Write typed columns as CSV, TSV, Parquet or XLSX, chosen by the file's suffix."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.atomic import atomic_path
from datamodules.errors import UsageError, require

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_CELLS_AT_ONCE = 2**16
_PARQUET_CELLS_AT_ONCE = 2**20  # a row group
_FORMULA = re.compile(r"[=@]|[+-](?![\d.]+([eE][+-]?\d+)?$).", re.DOTALL)
_WAY_OUT = "Write a .parquet or .csv file instead."
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1
# XML has no control characters and reads a carriage return as a line feed; Excel decodes _x0041_.
_NOT_IN_EXCEL = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_x[0-9A-Fa-f]{4}_")


@dataclass(frozen=True)
class Column:
    """A column of numbers or of text. It is spelt out only when read, a block of rows at a time.

    Attributes:
        values: [R] floats with NaN for gaps, or whole numbers with −1 for gaps.
        texts: If given, the column is text, and `values` are positions in these.
        style: How CSV rounds the floats. The other formats keep them whole.
    """

    name: str
    values: np.ndarray
    texts: Sequence[str] | None = None
    style: str = ""

    @cached_property
    def _text_array(self) -> pa.Array:
        return pa.array(self.texts, pa.string())

    def array(self, rows: slice) -> pa.Array:
        """Return the cells of `rows`, with nulls for gaps."""
        values = self.values[rows]
        gaps = np.isnan(values) if values.dtype.kind == "f" else values < 0
        numbers = pa.array(values, mask=gaps)
        return numbers if self.texts is None else self._text_array.take(numbers)


def write_table(path: Path, columns: Sequence[Column]) -> None:
    write = {".parquet": _write_parquet, ".xlsx": _write_xlsx}.get(path.suffix.lower(), _write_text)
    write(path, columns)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        # The plain writer leaves a lone carriage return bare, where a reader would end the row.
        quoting = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in chain([header], rows):
            has_return = any(isinstance(cell, str) and "\r" in cell for cell in row)
            (quoting if has_return else writer).writerow(row)


def _texts(columns: Sequence[Column]) -> Iterator[str]:
    """Every text that is written."""
    for column in columns:
        yield column.name
        if column.texts is not None:
            yield from (column.texts[at] for at in np.unique(column.values).tolist() if at >= 0)


def _blocks(columns: Sequence[Column], cells: int) -> Iterator[pa.Table]:
    """At least one, so that a table without rows has its header."""
    step, names = max(1, cells // len(columns)), [column.name for column in columns]
    for first in range(0, len(columns[0].values) or 1, step):
        yield pa.table([column.array(slice(first, first + step)) for column in columns], names)


def _rows(columns: Sequence[Column], rounded: bool) -> Iterator[Sequence[Any]]:
    for block in _blocks(columns, _CELLS_AT_ONCE):
        cells = [array.to_pylist() for array in block.columns]
        for place, column in enumerate(columns):
            if rounded and column.style:
                cells[place] = [v if v is None else format(v, column.style) for v in cells[place]]
        yield from zip(*cells, strict=True)


def _write_text(path: Path, columns: Sequence[Column]) -> None:
    if risky := next(filter(_FORMULA.match, _texts(columns)), None):
        log.warning(
            "A spreadsheet would run %r in %s as a formula. An .xlsx file keeps it as text.",
            *(risky, path),
        )
    write_csv(path, [column.name for column in columns], _rows(columns, rounded=True))


def _write_parquet(path: Path, columns: Sequence[Column]) -> None:
    schema = pa.schema([(column.name, column.array(slice(0)).type) for column in columns])
    with (
        atomic_path(path) as scratch,
        scratch.open("wb") as file,
        pq.ParquetWriter(file, schema) as writer,
    ):
        for block in _blocks(columns, _PARQUET_CELLS_AT_ONCE):
            writer.write_table(block)


def require_room(path: Path, rows: int, columns: int = 0) -> None:
    """Refuse a table that is too large for a workbook, if that is what `path` names."""
    for count, most, unit in ((rows, _EXCEL_ROWS, "rows"), (columns, _EXCEL_COLUMNS, "columns")):
        require(
            count <= most or path.suffix.lower() != ".xlsx",
            f"{path} would have up to {count:,} {unit}, and Excel holds {most:,}. {_WAY_OUT}",
        )


def _require_fit_for_excel(path: Path, columns: Sequence[Column]) -> None:
    require_room(path, len(columns[0].values), len(columns))
    for text in _texts(columns):
        if _NOT_IN_EXCEL.search(text) or len(text.encode("utf-16-le")) > 2 * _EXCEL_CHARACTERS:
            raise UsageError(
                f"{path} cannot hold {text[:40]!r}: an Excel cell takes {_EXCEL_CHARACTERS:,} "
                f"characters, and no control character or code such as _x0041_. {_WAY_OUT}"
            )


def _write_xlsx(path: Path, columns: Sequence[Column]) -> None:
    import openpyxl

    _require_fit_for_excel(path, columns)
    book = openpyxl.Workbook(write_only=True)  # pandas' writer holds 250 bytes for every cell
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith(tuple("=+-@#"))):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        # Not a formula or an error code; the prefix keeps it so when the cell is edited.
        text.data_type, text.quotePrefix = "s", True
        return text

    for row in chain([[column.name for column in columns]], _rows(columns, rounded=False)):
        sheet.append([cell(value) for value in row])
    with atomic_path(path) as scratch:
        book.save(scratch)
