"""Read a table in any of the supported formats."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from datamodules.errors import require
from datamodules.files.tables import delimited, files, parquet, workbook
from datamodules.files.tables.cells import Table, text_cells
from datamodules.files.tables.frames import Frame, TableInput, as_input

__all__ = ["Frame", "Table", "TableInput", "as_input", "read_grid", "read_table", "typed"]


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

    Args:
        path: A table in memory, or a file, whose suffix gives the format and the compression.
        sheet: The sheet to prefer in a workbook.
        names: A row with two of these is the header, whatever stands above it.
        encoding: That of a text file. Defaults to UTF-8.
    """
    if isinstance(path, Frame):
        return path.read()
    suffix = files.suffix(path)
    require(
        suffix not in (".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".pkl", ".pt"),
        f"{path}: {suffix} files are not read. Save the table as CSV, XLSX or Parquet.",
    )
    if suffix in files.PARQUET:
        return parquet.read(path, files.read_bytes(path))
    if suffix in files.WORKBOOKS:
        return workbook.read(path, files.read_bytes(path), sheet, names)
    return delimited.read(path, files.read_bytes(path, lines=True), names, encoding)


def typed(texts: Sequence[str | None], tables: Iterable[Any], column: str) -> pd.Series:
    """Return ids or classes in the type of the user's column, so that they join back onto it.

    The first DataFrame or Parquet file that has the column gives the type. Otherwise it is text.
    """
    cells = text_cells(texts)
    # A networkx graph is a pair of tables.
    for table in chain.from_iterable(own if isinstance(own, tuple) else [own] for own in tables):
        file = pa.BufferReader(table.data) if isinstance(table, Frame) else table
        if isinstance(table, Frame) or (table.suffix in files.PARQUET and table.is_file()):
            for field in pyarrow.parquet.read_schema(file):
                if field.name.strip() == column:
                    with suppress(pa.ArrowException):  # such as `user:7`, of two kinds of node
                        cells = cells.cast(field.type)
                    return cells.to_pandas()
    return cells.to_pandas()
