"""Read a table in any of the supported formats."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from datamodules.errors import require
from datamodules.files.tables import delimited, opening, parquet, workbook
from datamodules.files.tables.frames import Frame
from datamodules.files.tables.table import Table, text_cells
from datamodules.folders import role_of


def read_table(path: Path | Frame, sheet: str | None = None, encoding: str | None = None) -> Table:
    """Read a table with a header. Blank rows and columns, and titles above it, are left out."""
    return read_grid(path, sheet, encoding=encoding).headed()


def read_grid(
    path: Path | Frame,
    sheet: str | None = None,
    names: Sequence[str] = (),
    encoding: str | None = None,
) -> Table:
    """Read a table whose first row may or may not be a header; see `Table.headed`.

    A file's suffix gives its format and its compression. In a workbook, the `sheet` is preferred.
    A row with two of the `names` is the header, whatever stands above it.
    """
    if isinstance(path, Frame):
        return path.read()
    suffix = opening.suffix(path)
    require(
        suffix not in (".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".pkl", ".pt"),
        f"{path}: {suffix} files are not read. Save the table as CSV, XLSX or Parquet.",
    )
    if suffix in opening.PARQUET:
        return parquet.read(path, opening.read_bytes(path))
    if suffix in opening.WORKBOOKS:
        return workbook.read(path, opening.read_bytes(path), sheet, names)
    with opening.as_format(path, "a table"):
        return delimited.read(path, opening.read_bytes(path, lines=True), names, encoding)


def typed(texts: Sequence[str | None], tables: Iterable[Any], column: str | None) -> pd.Series:
    """Return ids or classes in the type of the user's column, so that they join back onto it.

    The first DataFrame or Parquet file that has the column gives the type. Without one, whole
    numbers that are all plainly written are integers, and anything else stays text.
    """
    cells = text_cells(texts)
    fields = (field for table in tables for file in _parquet(table) for field in file.schema_arrow)
    kind = next((field.type for field in fields if field.name.strip() == column), None)
    with suppress(pa.ArrowException):  # such as `user:7`, of two kinds of node
        if kind is not None or cells.cast(pa.int64()).cast(cells.type) == cells:
            cells = cells.cast(kind or pa.int64())
    return cells.to_pandas()


def index_of(table: Any) -> pd.Index | None:
    """Return a DataFrame's index or, of a stored one, what was kept of it."""
    if isinstance(table, Frame):
        return table.index
    for file in _parquet(table) if isinstance(table, Path) and table.is_file() else ():
        if parquet.LEFT_OVER in (names := file.schema_arrow.names):
            return pd.Index(file.read([parquet.LEFT_OVER])[0].to_pandas().rename(None))
        if b"zoo.indexed" in (file.schema_arrow.metadata or {}):
            return pd.Index(file.read(names[:1])[0].to_pandas().rename(names[0] or None))
    return None


def _parquet(table: Any) -> list[Any]:
    """Open the Parquet in one of a source's `tables`. A graph or a folder holds several."""
    if isinstance(table, Frame):
        return [ParquetFile(pa.BufferReader(table.data))]
    if isinstance(table, tuple) or table.is_dir():
        parts = table if isinstance(table, tuple) else filter(role_of, table.iterdir())
        return [file for part in parts for file in _parquet(part)]
    return [ParquetFile(table)] if table.suffix in opening.PARQUET and table.is_file() else []
