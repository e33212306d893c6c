"""Refuse ids that are one id written in two ways, that have lost digits, or that are none."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.files.columns.numbers import GAPS
from datamodules.files.tables.matching import positions
from datamodules.files.tables.rows import is_number
from datamodules.files.tables.table import Cells, Table, mask, text_cells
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
    cells = cells.filter(pc.invert(pc.ascii_is_decimal(cells))) if pattern != _PADDED else cells
    return cells.filter(pc.match_substring_regex(cells, pattern))


def _plain(cell: str) -> str:
    """`10` for `10.0`, `1e+01` and `010`."""
    if not (re.match(_DRESSED, cell) or re.match(_PADDED, cell)):
        return cell
    number = Decimal(cell.replace(",", "."))
    return str(int(number)) if number == number.to_integral_value() else cell


def _first_row(table: Table, names: Sequence[str], cell: str) -> int:
    rows = (pc.index(table.cells(name), cell).as_py() for name in names)
    return min(row for row in rows if row >= 0)


def refuse_twins(table: Table, ends: Sequence[str], ids: Cells) -> None:
    """Check the distinct `ids` of an edge table that has no table of nodes to tell them apart."""
    _refuse_unicode_twins(table, ends, ids)
    dressed = _matching(ids, _DRESSED)
    if len(rounded := _matching(dressed, _ROUNDED)):
        cell = rounded[0].as_py()
        raise table.error(
            _first_row(table, ends, cell),
            f"the id {cell!r} was rounded, as by a spreadsheet, and may stand for several nodes. "
            "Export the ids again, as text.",
        )
    # A code such as 12E3 is no number, so an exponent counts only with its sign or a point.
    spelled = [cell for cell in dressed.to_pylist() if not cell.isalnum()]
    plain = text_cells(list(map(_plain, spelled)))
    twin, first = positions(plain, ids), positions(plain, plain)
    if len(found := np.flatnonzero((twin >= 0) | (first != np.arange(len(first))))):
        place = int(found[0])
        other = plain[place].as_py() if twin[place] >= 0 else spelled[first[place]]
        if other != spelled[place]:
            raise _twins(table, ends, spelled[place], other)
    padded = _matching(ids.filter(pc.starts_with(ids, "0")), _PADDED)
    bare = pc.utf8_ltrim(padded, "0")
    padded = padded.filter(pa.array(positions(bare, ids) >= 0))
    # 007 and 7 may be two nodes, but not if one end has lost all its zeros.
    has_none = (not pc.any(pc.is_in(table.cells(end), padded)).as_py() for end in ends)
    if len(padded) >= _FEWEST_PADDED and any(has_none):
        raise _twins(table, ends, padded[0].as_py(), _plain(padded[0].as_py()))


def _refuse_unicode_twins(table: Table, ends: Sequence[str], ids: Cells) -> None:
    """macOS writes é as e and an accent."""
    accented = ids.filter(pc.invert(pc.string_is_ascii(ids)))
    composed = text_cells([unicodedata.normalize("NFC", cell) for cell in accented.to_pylist()])
    first = positions(composed, composed)
    for place in np.flatnonzero(first != np.arange(len(first)))[:1].tolist():
        cell, other = accented[place].as_py(), accented[int(first[place])].as_py()
        raise table.error(
            _first_row(table, ends, cell),
            f"{cell!a} and {other!a} look the same, but would be two nodes. {_ALIKE}",
        )


def refuse_strays(table: Table, ends: Sequence[str], ids: Cells) -> None:
    """Among numbers, a gap such as NaN would become a hub, and a row of units or totals an edge."""
    words = ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    if len(words) <= max(2, len(ids) / 10):
        outer = {table.cell(end, row) for end in ends for row in (0, len(table) - 1)}
        for cell in words.slice(0, _LOOKED_AT).to_pylist() if len(ids) >= _FEWEST_NUMBERS else ():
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
    where = table.place(_first_row(table, ends, other))
    return table.error(
        _first_row(table, ends, cell),
        f"{cell!r} and {other!r} ({where}) would be two nodes. {_ALIKE}",
    )


def respelled(unknown: Cells, ids: Cells) -> str | None:
    """Return a sentence on the `unknown` ends, if they are the nodes' `ids` in another spelling."""
    cells = pc.unique(unknown.slice(0, 100 * _LOOKED_AT)).slice(0, _LOOKED_AT).to_pylist()
    forms = pc.replace_substring_regex(pc.utf8_lower(ids), r"^0*(\d+?)([.,]0*)?$", r"\1")
    found = positions(text_cells([_plain(cell).lower() for cell in cells]), forms)
    # One id with a zero more, or in capitals, may be another node. A decimal point never makes one.
    pairs = [(cells[row], ids[int(found[row])].as_py()) for row in np.flatnonzero(found >= 0)]
    pointed = [pair for pair in pairs if any(re.match(_DRESSED, cell) for cell in pair)]
    if not pointed and (len(pairs) < _FEWEST_PADDED or 2 * len(pairs) <= len(cells)):
        return None
    cell, known = (pointed or pairs)[0]
    return f"{cell!r} and the nodes' {known!r} differ. {_ALIKE}"


def require_exact(table: Table, name: str) -> None:
    """Refuse ids that are stored as floats too large to tell neighbours apart."""
    cells = table.stored(name)
    if not pa.types.is_floating(cells.type) or cells.null_count == len(cells):
        return
    largest = 2.0 ** {16: 11, 32: 24, 64: 53}[cells.type.bit_width]
    beyond = mask(pc.greater(pc.abs(cells.cast(pa.float64())), largest).fill_null(False))
    if beyond.any():
        raise table.error(
            int(beyond.argmax()),
            f"column {name!r} holds its ids as floats, which are not exact above {largest:,.0f}. "
            "Export the ids again, as text or whole numbers.",
        )
