"""Read a table in any of the supported formats."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import require
from datamodules.files.tables import delimited, files, parquet, workbook
from datamodules.files.tables.cells import Table

__all__ = ["Table", "read_grid", "read_table"]


def read_table(path: Path, sheet: str | None = None, encoding: str | None = None) -> Table:
    """Read a table with a header. Blank rows and columns, and titles above it, are left out."""
    return read_grid(path, sheet, encoding=encoding).headed()


def read_grid(
    path: Path, sheet: str | None = None, names: Sequence[str] = (), encoding: str | None = None
) -> Table:
    """Read a table whose first row may or may not be a header; see `Table.headed`.

    Args:
        path: The file. Its suffix gives the format and the compression.
        sheet: The sheet to prefer in a workbook.
        names: A row with two of these is the header, whatever stands above it.
        encoding: That of a text file. Defaults to UTF-8.
    """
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
