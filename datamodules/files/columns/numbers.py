"""Read a column as numbers, however they are dressed, and refuse what could be read in two ways."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.files.columns.names import as_flag
from datamodules.files.tables.table import TEXT, Cells, Table, any_match, mask, sampled, text_cells

GAPS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "none", "unknown", "missing"}
GAPS |= {"?", ".", "-", "--", "–", "—"}
TRUTH = dict.fromkeys(("0", "0.0", "0,0", "false", "no"), 0.0)
TRUTH |= dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), 1.0)
NUMBER = re.compile(r"(?i)[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)")

# These patterns mean the same to Python and to Arrow.
_SPACE = "[ \u00a0\u202f\u2009]"
_APART = "[ \u00a0\u202f\u2009'’]"
_MINUS = "[−–-]"
_CURRENCY = (
    "[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|"
    "BRL|MXN|ZAR|KRW|RUB|(?:Rs|Rp|kr)[.]?"
)
_LETTERS = "A-Za-zА-яµμΩÅłč"
_UNIT = (
    "(?:sq|cu|fl)[.]? [a-z]{1,4}[.]?|(?:[a-z]{1,2}/)?[ck]?m[23]|[万만]?[円元원]|[℃℉㎡岁歳세米克]|"
    f"[%‰°$€£¥₹₩₽₺₪฿{_LETTERS}][{_LETTERS}/²³%]{{0,9}}[.]?"
)
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>\+|{_MINUS})?(?P<before>{_CURRENCY})?{_SPACE}?(?P<inner>{_MINUS}|\()?"
    rf"(?P<digits>[.,]?[0-9](?:(?:[0-9.,]|{_APART})*[0-9])?(?:[eE](?:\+|{_MINUS})?[0-9]+)?)"
    rf"(?P<space>{_SPACE})?(?P<unit>{_UNIT})?(?P<close>\)|-)?"
)


def _digits(mark: str, group: str) -> re.Pattern[str]:
    """Digits in groups of three, or of two and then three as in India, and then the decimals."""
    grouped = rf"[1-9][0-9]{{0,2}}(({group}[0-9]{{3}})+|({group}[0-9]{{2}})+{group}[0-9]{{3}})"
    whole = rf"{grouped}|[0-9]{{1,3}}({_APART}[0-9]{{3}})+|[0-9]*"
    return re.compile(rf"({whole})({mark}[0-9]*)?([eE](\+|{_MINUS})?[0-9]+)?")


_DIGITS = {".": _digits(r"\.", ","), ",": _digits(",", r"\.")}
_WIDE = "０１２３４５６７８９．，－％"
_NARROW = str.maketrans(_WIDE, "0123456789.,-%")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SAMPLE, _RUNS = 2000, 40
_FEW_VALUES = 10
_FEW_UNITS = 4


def sample(table: Table, name: str, gaps: Collection[str] = ()) -> list[str]:
    """Return cells that are not gaps, from all along a column."""
    picked, gaps = sampled(table.stored(name), _RUNS), {*GAPS, *gaps}
    found = [cell for cell in picked if cell.casefold() not in gaps]
    if 10 * len(found) >= len(picked):
        return found
    return sampled(table.cells(name).filter(pc.invert(_gaps(table.cells(name), gaps))), _RUNS)


def _undress(cell: str) -> re.Match[str] | None:
    found = _DRESSED.fullmatch(cell.translate(_NARROW)) if len(cell) < 100 else None
    return found if found and any(d.fullmatch(found["digits"]) for d in _DIGITS.values()) else None


def _unit(written: str) -> str:
    """One day and two days have one unit."""
    written = written.removesuffix(".")
    return written.removesuffix("s") if len(written) > 2 else written


def is_numeric(table: Table, name: str, gaps: Collection[str] = ()) -> bool:
    """Whether a column is meant as numbers. Its words are then gaps or mistakes, not categories."""
    if (cells := table.stored(name)).type != TEXT:
        return cells.null_count < len(cells)
    counts = Counter(sample(table, name, gaps))
    numeric = {cell for cell in counts if NUMBER.fullmatch(cell)}
    dressed = {cell: found for cell in counts.keys() - numeric if (found := _undress(cell))}
    worded = {c: m for c, m in dressed.items() if re.sub("[23. ]", "", m["unit"] or "").isalpha()}
    numeric |= dressed.keys() if _are_measured(worded.values()) else dressed.keys() - worded
    if 2 * sum(counts[cell] for cell in numeric) > counts.total():
        return True
    # One word for "not known" may fill most of the rows.
    fractions = sum("." in cell or "," in cell for cell in numeric)
    return len(numeric) + fractions > 5 * max(1, len(counts) - len(numeric))


def _are_measured(cells: Collection[re.Match[str]]) -> bool:
    """Tell 70.9 kg and 12k from codes such as 4G, 12C and 3rd."""
    units = {_unit(found["unit"]) for found in cells}
    fractions = any(not found["digits"].isdecimal() for found in cells)
    if len(units) > _FEW_UNITS or units & {"st", "nd", "rd", "th"}:
        return False
    if len({found["digits"] for found in cells}) <= _FEW_VALUES:
        return fractions and any(found["space"] for found in cells)
    return len(units) == 1 or fractions or all(found["space"] for found in cells)


def unit_of(table: Table, name: str) -> str:
    """Return the unit or the currency that a column of numbers is written with, if any."""
    if table.stored(name).type != TEXT:
        return ""
    opening = [c for c in table.cells(name).slice(0, 5).to_pylist() if c.casefold() not in GAPS]
    for cell in opening or sample(table, name)[:50]:
        if not NUMBER.fullmatch(cell) and (found := _undress(cell)):
            return _unit((found["before"] or "") + (found["unit"] or ""))
    return ""


def numbers(table: Table, name: str, gaps: Collection[str] = ()) -> np.ndarray:
    """Return a column as float64 [N], with NaN for `GAPS` and for the lower-case words `gaps`."""
    if name not in table.parsed:
        if (cells := table.stored(name)).type == TEXT:
            values = _parse(table, name, {*GAPS, *gaps})
        else:
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if (infinite := np.isinf(values)).any():
            raise _not_a_number(table, name, int(infinite.argmax()))
        table.parsed[name] = values
    return table.parsed[name]


def _parse(table: Table, name: str, gaps: set[str]) -> np.ndarray:
    cells = table.cells(name)
    if (values := _read_plain(table, name, cells)) is None:
        filled = ~mask(_gaps(cells, gaps))
        cells, values = cells.filter(filled), np.full(len(cells), np.nan)
        plain = _read_plain(table, name, cells)
        values[filled] = _read_dressed(table, name, cells, filled) if plain is None else plain
    return values


def _read_plain(table: Table, name: str, cells: Cells) -> np.ndarray | None:
    try:
        cells.slice(0, _SAMPLE).cast(pa.float64())  # a cast that fails is slow to do so
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    _require_one_reading(table, name, cells, ".")
    return values


def _read_dressed(table: Table, name: str, cells: Cells, filled: np.ndarray) -> np.ndarray:
    """Read the `cells` of the rows that are `filled`."""
    rows, digits, units = np.flatnonzero(filled), cells, None
    negative = np.zeros(len(rows), dtype=bool)
    if not pc.all(_matches(cells, NUMBER)).as_py():
        if any_match(cells, f"[{_WIDE}]"):
            cells = text_cells([cell.translate(_NARROW) for cell in cells.to_pylist()])
        found = pc.extract_regex(cells, f"^{_DRESSED.pattern}$")
        part = {group: pc.struct_field(found, group).fill_null("") for group in _DRESSED.groupindex}
        opened = pc.or_(pc.equal(part["open"], "("), pc.equal(part["inner"], "("))
        bad = pc.or_(found.is_null(), pc.xor(opened, pc.equal(part["close"], ")")))
        if (first := pc.index(bad, True).as_py()) >= 0:
            raise _not_a_number(table, name, rows[first])
        digits, nothing = part["digits"], pa.scalar("", TEXT)
        signs = pc.binary_join_element_wise(part["sign"], part["inner"], part["close"], nothing)
        negative = mask(pc.match_substring_regex(signs, rf"{_MINUS}|\)"))
        units = pc.binary_join_element_wise(part["before"], part["unit"], nothing)
    unsigned = pc.utf8_ltrim(digits, "+-")
    in_dollars = units is not None and pc.any(pc.is_in(units, text_cells(list("$£¥₹")))).as_py()
    mark = _decimal_mark(table, name, unsigned, rows, in_dollars)
    digits = pc.replace_substring_regex(digits, _APART + ("|," if mark == "." else "|[.]"), "")
    digits = pc.replace_substring_regex(pc.replace_substring(digits, ",", "."), "[−–]", "-")
    values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if units is not None:
        _require_one_unit(table, name, units, rows, values)
    return np.where(negative, -values, values)


def _decimal_mark(table: Table, name: str, digits: Cells, rows: np.ndarray, dollars: bool) -> str:
    fits = {mark: mask(_matches(digits, pattern)) for mark, pattern in _DIGITS.items()}
    if not (either := fits["."] | fits[","]).all():
        raise _not_a_number(table, name, rows[either.argmin()])
    comma, point = (pc.index(pc.match_substring(digits, m), True).as_py() for m in ",.")
    # A cell with two marks shows that digits are grouped. Without one, 2,500 may be a slip for 2.5.
    grouped = dollars or any_match(digits, "[.,].*[.,]")
    possible = [mark for mark in fits if fits[mark].all()]
    if not possible or (comma >= 0 and point >= 0 and not grouped):
        comma, point = (comma, point) if possible else (fits[m].argmin() for m in ".,")
        remedy = "Use one decimal mark, and no thousands separator."
        raise _mixed(table, name, rows[comma], (rows[comma], rows[point]), remedy)
    if len(possible) == 1 or (dollars and comma >= 0):
        return possible[0]
    # 1,500 is thousands if all long numbers have commas, and other columns' decimals have points.
    if comma >= 0 and not any_match(digits, "[0-9]{4}"):
        texts = [column.slice(0, _SAMPLE) for column in table.columns if column.type == TEXT]
        if any(_shows(c, ".") for c in texts) and not any(_shows(c, ",") for c in texts):
            return "."
    mark = "," if comma >= 0 else "."
    _require_one_reading(table, name, digits, mark)
    return mark


def _mixed(table: Table, name: str, row: int, rows: Iterable[int], remedy: str) -> UsageError:
    both = " and ".join(repr(table.cell(name, own)) for own in rows)
    return table.error(row, f"column {name!r} has both {both}. {remedy}")


def _require_one_unit(
    table: Table, name: str, units: Cells, rows: np.ndarray, values: np.ndarray
) -> None:
    """Zero needs no unit, and an amount of money may lack its sign; 5 beside 5% or 5k may not."""
    written = pc.unique(units.filter(values != 0)).slice(0, _SAMPLE).to_pylist()
    if any(re.fullmatch(_CURRENCY, unit) for unit in written):
        written = [unit for unit in written if unit]
    for unit in written[1:]:
        if _unit(unit) != _unit(written[0]):
            both = [rows[mask(pc.equal(units, u)) & (values != 0)][0] for u in (written[0], unit)]
            raise _mixed(table, name, both[1], both, "Write all its numbers in one unit.")


def _require_one_reading(table: Table, name: str, cells: Cells, mark: str) -> None:
    """1,500 is a decimal only if other cells show that mark; 1.500 unless the file hints not."""
    shown = _shows(cells.slice(0, _SAMPLE), mark) or _shows(cells, mark)
    if shown or not pc.any(pc.match_substring(cells, mark)).as_py():
        return
    texts = [column for column in table.columns if column.type == TEXT]
    commas = any(_shows(column, ",") for column in texts)
    points = not commas and (table.separator != ";" or any(_shows(c, ".") for c in texts))
    if not (commas if mark == "," else points):
        row = pc.index(pc.match_substring_regex(table.cells(name), r"\pN[.,．，]"), True).as_py()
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


def _gaps(cells: Cells, gaps: set[str]) -> Cells:
    lower = pc.ascii_lower if all(map(str.isascii, gaps - GAPS)) else pc.utf8_lower
    return pc.is_in(lower(cells), text_cells(sorted(gaps)))


def _not_a_number(table: Table, name: str, row: int) -> UsageError:
    cell = table.cell(name, row)
    remedy = "Correct it."
    if len(cell) <= 60 and not re.search(r"\d", cell) and not NUMBER.fullmatch(cell):
        remedy = f"Correct it or, if it stands for a gap, give --data.missing {as_flag([cell])}."
    return table.error(row, f"{cell[:60]!r} in column {name!r} is not a finite number. {remedy}")
