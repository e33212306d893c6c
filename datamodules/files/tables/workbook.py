"""Read a sheet of an XLSX workbook."""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

import datamodules.limits as limits
from datamodules.errors import UsageError, import_extra, require, some
from datamodules.files.tables.opening import as_format, check_zip, read_bytes, without_collection
from datamodules.files.tables.rows import SAMPLE_ROWS, Row, first_row, grid
from datamodules.files.tables.table import Table, text_cells

log = logging.getLogger(__name__)

_ANY_TABLE = "data"
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):\1(\d+)"')


def _open(path: Path, data: bytes, values: bool = True) -> Any:
    """Return openpyxl's reader, which has the workbook as `wb` and its zip file as `archive`."""
    excel = import_extra("openpyxl.reader.excel", "tables", "Reading XLSX")
    check_zip(path, data, limits.WORKBOOK)
    reader = excel.ExcelReader(io.BytesIO(data), read_only=True, data_only=values)
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        reader.read()
    return reader


def sheet_names(path: Path) -> list[str]:
    with as_format(path, "XLSX"):
        return [name.strip().casefold() for name in _open(path, read_bytes(path)).wb.sheetnames]


@without_collection()
def read(path: Path, data: bytes, wanted: str | None, names: Sequence[str]) -> Table:
    """Read the sheet named `wanted`, or else the first that is visible and holds anything."""
    with as_format(path, "XLSX"):
        reader = _open(path, data)
        sheets = reader.wb.worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers record wrong ones
        named = [s for s in sheets if s.title.strip().casefold() == (wanted or _ANY_TABLE)]
        visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
        sheets = named or [sheet for sheet in visible if any(_rows(path, sheet, set()))]
        require(sheets, f"{path} is empty.")
        sheet, blanks = sheets[0], set[str]()
        where, rows = f"{path} (sheet {sheet.title})", list(_rows(path, sheet, blanks))
        if len(sheets) > 1:
            _require_no_rival(path, sheets, rows, wanted)
        parts = {own.name: link.target for own, link in reader.parser.find_sheets()}
        _fill_merged(path, reader.archive.read(parts[sheet.title]), dict(rows))
        if blanks:
            _require_results(where, _open(path, data, values=False).wb[sheet.title], blanks)
    require(rows, f"{where} is empty.")
    limits.SHEET_CELLS.check((width := max(len(cells) for _, cells in rows)) * len(rows), where)
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    start = first_row(rows[:SAMPLE_ROWS], names, None)
    lines, texts = zip(*rows[start:], strict=True)
    columns = list(map(text_cells, zip(*texts, strict=True)))
    return grid(where, columns, np.array(lines), bool(start), "row")


def _require_no_rival(path: Path, sheets: list[Any], rows: list[Row], wanted: str | None) -> None:
    """Notes and look-up tables are shorter than the data, and have other columns."""
    both = " Sheets named nodes and edges are both read." if wanted is None else ""
    for other in sheets[1:]:
        own = list(islice(_rows(path, other, set()), len(rows) + 1))
        require(
            len(own) <= len(rows) and own[0][1] != rows[0][1],
            f"{path}: the sheets {sheets[0].title!r} and {other.title!r} could each hold the "
            f"table. Put all its rows on one sheet, and name that {wanted or _ANY_TABLE!r}.{both}",
        )
    others = some(repr(other.title) for other in sheets[1:])
    log.info("%s: reading sheet %r, and not %s.", path, sheets[0].title, others)


def _fill_merged(path: Path, xml: bytes, rows: dict[int, list[str]]) -> None:
    """A cell that is merged down a column is stored once, and holds for each of its rows."""
    from openpyxl.utils import column_index_from_string

    last, size = max(rows, default=0), 0
    for letters, top, bottom in _MERGED_DOWN.findall(xml):  # a streamed sheet lists none
        column = column_index_from_string(letters.decode())
        lines = range(int(top) + 1, min(int(bottom), last) + 1)
        limits.SHEET_CELLS.check(size := size + len(lines), path)
        if value := rows.get(int(top), [])[column - 1 : column]:
            for cells in filter(None, map(rows.get, lines)):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value[0]


def _rows(path: Path, sheet: Any, blanks: set[str]) -> Iterator[Row]:
    """Yield the rows that hold anything. Cells that exist without a value go into `blanks`."""
    from openpyxl.cell.read_only import EMPTY_CELL

    size = 0
    for line, row in enumerate(sheet.iter_rows(), start=1):
        limits.SHEET_ROWS.check(line, path)
        limits.SHEET_CELLS.check(size := size + len(row), path)
        stored = [cell for cell in row if cell is not EMPTY_CELL]
        blanks.update(c.coordinate for c in stored if c.value is None and c.data_type == "n")
        if filled := {cell.column: text for cell in stored if (text := _text(cell))}:
            yield line, [filled.get(column + 1, "") for column in range(max(filled))]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # 7 that is shown as 007
    return "" if value is None else str(value).strip()


def _require_results(where: str, sheet: Any, blanks: set[str]) -> None:
    sheet.reset_dimensions()
    for cell in chain.from_iterable(sheet.iter_rows()):
        if cell.data_type == "f" and cell.coordinate in blanks:
            raise UsageError(
                f"{where}, cell {cell.coordinate}: the formula {cell.value} has no stored "
                "result. Open the file in a spreadsheet and save it, or make the cell text."
            )
