"""Read a column of vectors that are written as text, such as `[0.1, 0.2]`, as Parquet's lists are.

Each entry becomes a column, named `embedding[0]`, `embedding[1]` and so on.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import datamodules.limits as limits
from datamodules.errors import require
from datamodules.files.columns.numbers import GAPS, is_numeric
from datamodules.files.tables.table import TEXT, Cells, Table, key, mask, text_cells

_ENTRY = r"(?i:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan))"
_APART = r"\s*[,;|]\s*|\s+"
# What Python, NumPy, torch, R and PostgreSQL write around the numbers.
_AROUND = r"^(array|tensor|c)?[\[({\s]+|(, dtype=[\w.]+)?[\])}\s]+$|np\.\w+\(|[)\]]"
_NUMBERS = re.compile(rf"{_ENTRY}(({_APART})({_ENTRY}|\.\.\.))*")
_PLACE = re.compile(r"\[(\d{1,5})\]$")
_PROBED = 20
_PROBED_LENGTH = 4000
_LONGEST_CODE = 4


def whole_name(name: str) -> str:
    """Return the name of the vector that a column is an entry of, or else the column's own."""
    return _PLACE.sub("", name)


def holds_vectors(table: Table, name: str) -> bool:
    """Lists of whole numbers that differ in length are no vectors, and nor is a phone number."""
    if (cells := table.stored(name)).type != TEXT:
        return False
    opening = [c for c in cells.slice(0, _PROBED).to_pylist() if c.casefold() not in GAPS]
    opening = opening or cells.filter(_filled(cells)).slice(0, _PROBED).to_pylist()
    rows = []
    for cell in opening:
        bare = re.sub(_AROUND, "", cell[:_PROBED_LENGTH])
        bare = bare if len(cell) <= _PROBED_LENGTH else bare.rstrip("+-eE.,;| \n")
        entries = re.split(_APART, bare)
        if _NUMBERS.fullmatch(bare) and (len(entries) > 1 or cell.startswith("[")):
            rows.append((cell, entries))
    if 2 * len(rows) <= len(opening):
        return False
    enclosed = all(cell.endswith(("]", ")", "}")) for cell, _ in rows)
    if not enclosed and is_numeric(table, name):
        return False
    if any(not entry.lstrip("+-").isdecimal() for _, entries in rows for entry in entries):
        return True
    width, usual = Counter(len(entries) for _, entries in rows).most_common(1)[0]
    if len(rows[0][0]) <= _PROBED_LENGTH and usual < 0.9 * len(rows):
        return False
    return enclosed or width > _LONGEST_CODE or all(re.search("[,;|]", cell) for cell, _ in rows)


def _filled(cells: Cells) -> Cells:
    gaps = text_cells(sorted({*GAPS, "[]"}))
    return pc.invert(pc.is_in(pc.ascii_lower(pc.utf8_slice_codeunits(cells, 0, 9)), gaps))


def read(table: Table, name: str, width: int = 0) -> np.ndarray:
    """Return [W, R], with NaN for a row that has no vector. If none has, W is `width`."""
    cells = table.cells(name)
    filled = mask(_filled(cells))
    rows, cells = np.flatnonzero(filled), cells.filter(filled)
    if not len(rows):
        return np.full((width, len(table)), np.nan)
    bare = pc.ascii_trim(cells, "[](){} ")
    if any(pc.any(pc.match_substring(bare, mark)).as_py() for mark in "(]"):
        bare = pc.replace_substring_regex(cells, _AROUND, "")
    for mark in ",;|":
        bare = pc.replace_substring(bare, mark, " ")
    longest = pc.index(sizes := pc.binary_length(bare), pc.max(sizes)).as_py()
    most = len(bare[longest].as_py().split(maxsplit=limits.VECTOR_WIDTH.most))
    limits.VECTOR_WIDTH.check(most, f"{table.where(rows[longest])}: column {name!r}")
    lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(bare))
    widths, entries = pc.list_value_length(lists).to_numpy(), pc.list_flatten(lists)
    try:
        values = entries.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        place = pc.index(pc.match_substring_regex(entries, f"^{_ENTRY}$"), False).as_py()
        entry = entries[place].as_py()[:60]
        cut = " It was shortened when it was printed; save it whole." * (entry == "...")
        raise table.error(
            rows[np.searchsorted(widths.cumsum(), place, side="right")],
            f"the vector in column {name!r} holds {entry!r}, which is not a number.{cut}",
        ) from None
    width = int(np.bincount(widths).argmax())
    if (odd := widths != width).any():
        fault = f"has {widths[odd.argmax()]:,} numbers, but most have {width:,}"
        raise table.error(rows[odd.argmax()], f"the vector in column {name!r} {fault}.")
    vectors = np.full((width, len(table)), np.nan)
    vectors[:, rows] = values.reshape(-1, width).T
    return vectors


def with_entries(table: Table, vectors: dict[str, np.ndarray]) -> Table:
    """Return the table with a column for each entry of these columns' vectors, in their place."""
    if not vectors:
        return table
    named = [own for own in zip(table.header, table.columns, strict=True) if own[0] not in vectors]
    for name, entries in vectors.items():
        named += [(f"{name}[{i}]", pa.array(v, from_pandas=True)) for i, v in enumerate(entries)]
    limits.COLUMNS.check(len(named), table.path)
    wide = replace(table, header=[name for name, _ in named], columns=[cells for _, cells in named])
    wide.parsed |= table.parsed
    return wide


def as_fitted(table: Table, columns: Iterable[str]) -> Table:
    """Spread the vectors that are among a fitted model's `columns`, and check their widths."""
    fitted = _widths(columns)
    given = [name for name in map(table.find, fitted) if name and not table.find(f"{name}[0]")]
    table = with_entries(table, {name: read(table, name, fitted[key(name)]) for name in given})
    for name, width in _widths(table.header).items():
        require(
            fitted.get(name, width) == width,
            f"{table.path}: the vectors in column {name!r} have {width:,} numbers, but the model "
            f"was fitted on {fitted.get(name)}.",
        )
    return table


def _widths(columns: Iterable[str]) -> dict[str, int]:
    widths: dict[str, int] = {}
    for name in columns:
        if place := _PLACE.search(name):
            whole = key(whole_name(name))
            widths[whole] = max(widths.get(whole, 0), int(place[1]) + 1)
    return widths
