"""Write typed columns as CSV, TSV, Parquet or XLSX, chosen by the file's suffix."""

import csv
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.atomic import atomic_path
from datamodules.errors import UsageError, import_extra, require

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_CELLS_AT_ONCE = 2**16
_PARQUET_CELLS_AT_ONCE = 2**20  # a row group
_FORMULA = re.compile(r"[=@]|[+-](?![\d.]+([eE][+-]?\d+)?$).", re.DOTALL)
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1
# XML has no control characters and reads a carriage return as a line feed; Excel decodes _x0041_.
_NOT_IN_EXCEL = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_x[0-9A-Fa-f]{4}_")


@dataclass(frozen=True)
class Column:
    """A column of numbers or of text.

    Attributes:
        values: [R] floats with NaN for gaps, or whole numbers with −1 for gaps.
        texts: If given, the column is text, and `values` are positions in these.
        style: How CSV rounds the floats. The other formats keep them whole.
    """

    name: str
    values: np.ndarray
    texts: Sequence[str] | None = None
    style: str = ""

    def cells(self, rows: slice) -> list[Any]:
        """Return strings or numbers, with None for gaps."""
        values = self.values[rows].tolist()
        if self.values.dtype.kind == "f":
            return [None if math.isnan(value) else value for value in values]
        texts = self.texts
        return [None if v < 0 else v if texts is None else texts[v] for v in values]


def check_format(path: Path) -> None:
    """Refuse a format whose extra is missing."""
    if path.suffix.lower() == ".xlsx":
        _openpyxl()


def check_contents(path: Path, rows: int, columns: int, texts: Iterable[str]) -> None:
    """Refuse a table that its format cannot hold."""
    if path.suffix.lower() != ".xlsx":
        return
    way_out = "Write a .parquet or .csv file instead."
    require(
        rows <= _EXCEL_ROWS,
        f"{path} would have up to {rows:,} rows, and Excel holds {_EXCEL_ROWS:,}. {way_out}",
    )
    require(
        columns <= _EXCEL_COLUMNS,
        f"{path} would have {columns:,} columns, and Excel holds {_EXCEL_COLUMNS:,}. {way_out}",
    )
    for text in texts:
        if found := _NOT_IN_EXCEL.search(text):
            problem = f"Excel cannot store the {found[0]!r} in it"
        elif len(text.encode("utf-16-le")) > 2 * _EXCEL_CHARACTERS:
            problem = f"an Excel cell holds {_EXCEL_CHARACTERS:,} characters"
        else:
            continue
        raise UsageError(f"{path} cannot hold {text[:40]!r}: {problem}. {way_out}")


def write_table(path: Path, columns: Sequence[Column]) -> None:
    check_contents(path, len(columns[0].values), len(columns), _texts(columns))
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


def _blocks(columns: Sequence[Column], cells: int) -> Iterator[slice]:
    step = max(1, cells // len(columns))
    return (slice(first, first + step) for first in range(0, len(columns[0].values), step))


def _write_text(path: Path, columns: Sequence[Column]) -> None:
    if risky := next(filter(_FORMULA.match, _texts(columns)), None):
        log.warning(
            "A spreadsheet would run %r in %s as a formula. An .xlsx file keeps it as text.",
            *(risky, path),
        )

    def rows() -> Iterator[Sequence[str]]:
        for block in _blocks(columns, _CELLS_AT_ONCE):
            cells = (
                ["" if v is None else format(v, c.style) for v in c.cells(block)] for c in columns
            )
            yield from zip(*cells, strict=True)

    write_csv(path, [column.name for column in columns], rows())


def _write_parquet(path: Path, columns: Sequence[Column]) -> None:
    import pyarrow.parquet as pq

    def array(column: Column, block: slice) -> Any:
        if column.texts is not None:
            return pa.array(column.cells(block), pa.string())
        values = column.values[block]
        return pa.array(values, mask=np.isnan(values) if values.dtype.kind == "f" else values < 0)

    schema = pa.schema([(column.name, array(column, slice(0)).type) for column in columns])
    with (
        atomic_path(path) as scratch,
        scratch.open("wb") as file,
        pq.ParquetWriter(file, schema) as writer,
    ):
        for block in _blocks(columns, _PARQUET_CELLS_AT_ONCE):
            writer.write_batch(pa.record_batch([array(c, block) for c in columns], schema=schema))


def _openpyxl() -> Any:
    return import_extra("openpyxl", "tables", "Writing XLSX")


def _write_xlsx(path: Path, columns: Sequence[Column]) -> None:
    openpyxl = _openpyxl()
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith(tuple("=+-@#"))):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        # Not a formula or an error code; the prefix keeps it so when the cell is edited.
        text.data_type, text.quotePrefix = "s", True
        return text

    sheet.append([cell(column.name) for column in columns])
    for block in _blocks(columns, _CELLS_AT_ONCE):
        for row in zip(*(column.cells(block) for column in columns), strict=True):
            sheet.append([cell(value) for value in row])
    with atomic_path(path) as scratch:
        book.save(scratch)
