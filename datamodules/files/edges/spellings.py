"""Refuse ids that are one id written in two ways, that have lost digits, or that are none."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.files.columns.numbers import GAPS
from datamodules.files.tables.matching import positions
from datamodules.files.tables.rows import is_number
from datamodules.files.tables.table import Cells, Table, text_cells
from datamodules.files.tables.totals import TOTALS, about_totals

# Only a whole number has a second spelling: 1.1 and 1.10 may well be two sections or versions.
_DRESSED = r"^[+-]?\d+([.,]0*|(\.\d+)?[eE]\+?\d\d?)$"
_ROUNDED = r"^\d([.,]\d{1,5})?E\+[1-9]\d$"  # as a spreadsheet shows a long number
_PADDED = r"^0\d+$"
_NO_ID = re.compile(r"(?i)#[a-z/0]+[!?]|-?inf(inity)?|\\N|<na>|.*\s\d+|[^\D0-9]+")
_FEWEST_PADDED = 3
_FEWEST_NUMBERS = 10
_LOOKED_AT = 1000
_ALIKE = "Ids are text, so write each the same way everywhere."


def _matching(cells: Cells, pattern: str) -> Cells:
    return cells.filter(pc.match_substring_regex(cells, pattern))


def _plain(cell: str) -> str:
    """`10` for `10.0`, `1e+01` and `010`."""
    if not (re.match(_DRESSED, cell) or re.match(_PADDED, cell)):
        return cell
    number = Decimal(cell.replace(",", "."))
    return str(int(number)) if number == number.to_integral_value() else cell


def _first_row(table: Table, names: Sequence[str], cell: str) -> int:
    return min(row for name in names if (row := table.row_of(name, cell)) >= 0)


def refuse_twins(table: Table, ends: Sequence[str], ids: Cells) -> None:
    """Check the distinct `ids` of an edge table that has no table of nodes to tell them apart."""
    first: dict[str, str] = {}
    for cell in ids.filter(pc.invert(pc.string_is_ascii(ids))).to_pylist():
        # macOS writes é as e and an accent.
        if (other := first.setdefault(unicodedata.normalize("NFC", cell), cell)) != cell:
            fault = f"{cell!a} and {other!a} look the same, but would be two nodes. {_ALIKE}"
            raise table.error(_first_row(table, ends, cell), fault)
    dressed = _matching(ids.filter(pc.invert(pc.ascii_is_decimal(ids))), _DRESSED)
    if len(rounded := _matching(dressed, _ROUNDED)):
        cell = rounded[0].as_py()
        raise table.error(
            _first_row(table, ends, cell),
            f"the id {cell!r} was rounded, as by a spreadsheet, and may stand for several nodes. "
            "Export the ids again, as text.",
        )
    # A code such as 12E3 is no number, so an exponent counts only with its sign or a point.
    spelled = [cell for cell in dressed.to_pylist() if not cell.isalnum()]
    plain = list(map(_plain, spelled))
    first = {cell: cell for cell in compress(plain, positions(text_cells(plain), ids) >= 0)}
    for cell, own in zip(spelled, plain, strict=True):
        if (other := first.setdefault(own, cell)) != cell:
            raise _twins(table, ends, cell, other)
    padded = _matching(ids.filter(pc.starts_with(ids, "0")), _PADDED)
    padded = padded.filter(positions(pc.utf8_ltrim(padded, "0"), ids) >= 0)
    # 007 and 7 may be two nodes, but not if one end has lost all its zeros.
    has_none = (not pc.any(pc.is_in(table.cells(end), padded)).as_py() for end in ends)
    if len(padded) >= _FEWEST_PADDED and any(has_none):
        raise _twins(table, ends, padded[0].as_py(), _plain(padded[0].as_py()))


def refuse_strays(table: Table, ends: Sequence[str], ids: Cells) -> None:
    """Among numbers, a gap such as NaN would become a hub, and a row of units or totals an edge."""
    words = ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    if len(ids) >= _FEWEST_NUMBERS and len(words) <= max(2, len(ids) / 10):
        outer = {table.cell(end, row) for end in ends for row in (0, len(table) - 1)}
        for cell in words.slice(0, _LOOKED_AT).to_pylist():
            gap = cell.casefold() in GAPS or _NO_ID.fullmatch(cell)
            if gap or (cell in outer and not re.search(r"\d", cell) and len(words) <= 2):
                raise table.error(
                    _first_row(table, ends, cell),
                    f"{cell!r} stands among ids that are numbers. Correct or delete that row. If "
                    "it is a node, list it in --data.nodes.",
                )
    last = table.row(len(table) - 1)
    if TOTALS.fullmatch(last[0]) and is_number(table.cell(ends[1], len(table) - 1)):
        raise table.error(-1, about_totals(last[0]))


def _twins(table: Table, ends: Sequence[str], cell: str, other: str) -> UsageError:
    row, earlier = (_first_row(table, ends, own) for own in (cell, other))
    both = f"{cell!r} and {other!r} ({table.place(earlier)})"
    return table.error(row, f"{both} would be two nodes. {_ALIKE}")


def respelled(unknown: Cells, ids: Cells) -> str:
    """Return a sentence to add, if the `unknown` ends are the nodes' `ids` in another spelling."""
    cells = pc.unique(unknown.slice(0, 100 * _LOOKED_AT)).slice(0, _LOOKED_AT).to_pylist()
    forms = pc.replace_substring_regex(pc.utf8_lower(ids), r"^0*(\d+?)([.,]0*)?$", r"\1")
    found = positions(text_cells([_plain(cell).lower() for cell in cells]), forms)
    # One id with a zero more, or in capitals, may be another node. A decimal point never makes one.
    pairs = [(cells[row], ids[int(found[row])].as_py()) for row in np.flatnonzero(found >= 0)]
    pointed = [pair for pair in pairs if any(re.match(_DRESSED, cell) for cell in pair)]
    if not pointed and (len(pairs) < _FEWEST_PADDED or 2 * len(pairs) <= len(cells)):
        return ""
    cell, known = (pointed or pairs)[0]
    return f" {cell!r} and the nodes' {known!r} differ. {_ALIKE}"


def require_exact(table: Table, name: str) -> None:
    """Refuse ids that are stored as floats too large to tell neighbours apart."""
    cells = table.stored(name)
    if not pa.types.is_floating(cells.type):
        return
    largest = 2.0 ** {16: 11, 32: 24, 64: 53}[cells.type.bit_width]
    if (row := pc.index(pc.greater(pc.abs(cells.cast(pa.float64())), largest), True).as_py()) >= 0:
        raise table.error(
            row,
            f"column {name!r} holds its ids as floats, which are not exact above {largest:,.0f}. "
            "Export the ids again, as text or whole numbers.",
        )
