"""Read a column as numbers, and refuse what could be read in two ways."""

import logging
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.table import Table
from datamodules.table.cells import TEXT, Cells, as_text, mask, text_cells

log = logging.getLogger(__name__)

GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
TRUTH = dict.fromkeys(("0", "0.0", "0,0", "false", "no"), 0.0)
TRUTH |= dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), 1.0)
NUMBER = re.compile(r"(?i)[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)")
# A number with a currency, a percent sign or grouped digits: meant as one, but not readable as one.
DRESSED = re.compile(r"[(+−-]?[$€£¥]?\s?[+−-]?\d[\d.,'’\s]*(%|[$€£¥])?\)?-?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_UNIT = re.compile(r"[+-]?\d[\d.,]*\s?([^\d\s.,]{1,6})")
_SAMPLE = 2000
_RUN = 50


def sample(table: Table, name: str) -> list[str]:
    """Return cells that are not gaps, from all along a column."""
    cells = table.stored(name)
    for dense in (True, False):
        cells = cells if dense else cells.filter(pc.invert(_gaps(table.cells(name))))
        # Short runs, since `take` would first join a long column's chunks.
        starts = range(0, len(cells), max(_RUN, len(cells) * _RUN // _SAMPLE))
        picked = [c for start in starts for c in as_text(cells.slice(start, _RUN)).to_pylist()]
        found = [cell for cell in picked if cell.casefold() not in GAPS]
        if 10 * len(found) >= len(picked):
            break
    return found


def is_numeric(table: Table, name: str) -> bool:
    """Whether most of a column is numbers. The rest is then a mistake, not a set of categories."""
    if (cells := table.stored(name)).type != TEXT:
        return cells.null_count < len(cells)
    counts = Counter(sample(table, name))
    numeric = sum(n for c, n in counts.items() if NUMBER.fullmatch(c) or DRESSED.fullmatch(c))
    return 2 * numeric > counts.total()


def warn_of_units(table: Table, name: str) -> None:
    cells = set(sample(table, name))
    units = {found and found[1] for found in map(_WITH_UNIT.fullmatch, cells)}
    if len(cells) > 10 and len(units) == 1 and (unit := units.pop()):
        log.warning("Column %r is read as text. For numbers, take %r out of its cells.", name, unit)


def numbers(table: Table, name: str) -> np.ndarray:
    """Return a column as float64 [N], with NaN for gaps. The decimal mark may be a comma."""
    if name not in table.parsed:
        cells = table.stored(name)
        values = _parse(table, name) if cells.type == TEXT else cells.cast(pa.float64(), safe=False)
        table.parsed[name] = values.to_numpy(zero_copy_only=False)
        _refuse(table, name, np.isinf(table.parsed[name]))
    return table.parsed[name]


def _parse(table: Table, name: str) -> Cells:
    cells, mark = table.cells(name), "."
    try:
        cells.slice(0, _SAMPLE).cast(pa.float64())  # a cast that fails is slow to do so
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.if_else(_gaps(cells), None, cells)
        _refuse(table, name, ~mask(_matches(cells, NUMBER).fill_null(True)))
        comma, point = (pc.index(pc.match_substring(cells, m), True).as_py() for m in ",.")
        if comma >= 0 and point >= 0:
            raise table.error(
                comma,
                f"column {name!r} has both {table.cell(name, comma)!r} and "
                f"{table.cell(name, point)!r}. Use one decimal mark, and no thousands separator.",
            ) from None
        mark = "," if comma >= 0 else "."
        values = (pc.replace_substring(cells, ",", ".") if comma >= 0 else cells).cast(pa.float64())
    _require_one_reading(table, name, mark)
    return values


def _require_one_reading(table: Table, name: str, mark: str) -> None:
    """1,500 is a decimal only if other cells show that mark; 1.500 unless the file hints not."""
    cells = table.cells(name)
    if _shows(cells.slice(0, _SAMPLE), mark) or _shows(cells, mark):
        return
    row = pc.index(pc.match_substring(cells, mark), True).as_py()
    if row < 0:
        return
    texts = [column for column in table.columns if column.type == TEXT]
    commas = any(_shows(column, ",") for column in texts)
    if mark == ",":
        clear = commas
    else:
        clear = not commas and (table.separator != ";" or any(_shows(c, ".") for c in texts))
    if not clear:
        raise table.error(
            row,
            f"{table.cell(name, row)!r} in column {name!r} could be a decimal or a number of "
            "thousands. Use commas between cells, a decimal point and no thousands separator.",
        )


def _shows(cells: Cells, mark: str) -> bool:
    """Whether some cell can only be a number with this decimal mark."""
    cells = cells.filter(pc.match_substring(cells, mark))
    return bool(pc.any(pc.and_not(_matches(cells, NUMBER), _matches(cells, _GROUPED))).as_py())


def _matches(cells: Cells, pattern: re.Pattern[str]) -> Cells:
    return pc.match_substring_regex(cells, f"^({pattern.pattern})$")


def _gaps(cells: Cells) -> Cells:
    return pc.is_in(pc.ascii_lower(cells), text_cells(sorted(GAPS)))


def _refuse(table: Table, name: str, bad: np.ndarray) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise table.error(
            row,
            f"{table.cell(name, row)[:60]!r} in column {name!r} is not a plain, finite number. "
            "Write it without thousands separators, units or percent signs, or drop the column.",
        )
