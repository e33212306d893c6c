"""Read delimited text: row by row if need be, and with Arrow when every line is a whole row."""

import ast
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from datamodules import limits
from datamodules.errors import UsageError
from datamodules.files.tables import files
from datamodules.files.tables.cells import TEXT, Table, mask
from datamodules.files.tables.rows import MARKS, SAMPLE_ROWS, Row, first_row, from_rows, grid

_SAMPLE_CELLS = 2**18
_BLOCK = 2**21
# On a tie the first wins: a file with semicolons often has decimal commas too.
_SEPARATORS = "\t;|,"
_WORD = re.compile(r'"((?:[^"]++|"")*+)"(?!\S)|(\S+)')
_NETWORKX = re.compile(r"(\S+) (\S+) (\{.*\})")


def read(path: Path, data: bytes, names: Sequence[str], encoding: str | None = None) -> Table:
    if encoding or b"\0" in data or not _is_utf8(data):
        data = files.decode(path, data, encoding).encode()  # Arrow parses UTF-8 alone
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL.most))
    if _is_networkx(_lines(data).readline()):
        return from_rows(path, _networkx_rows(path, data), (), None, "line")
    separator = _separator(path, data)
    table = by_arrow(path, data, separator, names)
    return by_rows(path, data, separator, names) if table is None else table


def _is_utf8(data: bytes) -> bool:
    try:
        _as_cell(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _as_cell(data: bytes) -> pa.Array:
    """Return the file as one cell of text, without a copy."""
    bounds = pa.py_buffer(np.array([0, len(data)], dtype=np.int64))
    return pa.Array.from_buffers(TEXT, 1, [None, bounds, pa.py_buffer(data)])


def _is_networkx(line: str) -> bool:
    return bool(_NETWORKX.fullmatch(line.rstrip()))


def _opening(rows: Iterator[Row]) -> list[Row]:
    """Return the rows by which a table's form is judged. Of very wide ones, a few will do."""
    sample, size = [], 0
    for line, cells in islice(rows, SAMPLE_ROWS):
        sample.append((line, cells[: limits.COLUMNS.most + 1]))
        size += len(cells)
        if size > _SAMPLE_CELLS and (len(sample) >= 5 or len(cells) > limits.COLUMNS.most):
            break
    return sample


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")


def _separator(path: Path, data: bytes) -> str:
    """Choose what cuts most of the opening rows into the same number of cells, two or more."""

    def regular(separator: str) -> tuple[int, int]:
        try:
            rows = [cells for _, cells in _opening(_split(data, separator, False))]
        except csv.Error:
            return 0, 0
        rows = [cells for cells in rows if cells and not cells[0].startswith(MARKS)] or rows
        sizes = Counter(len(cells) for cells in rows if len(cells) > 1)
        return max(sizes.values(), default=0), len(rows)

    counts = {separator: regular(separator)[0] for separator in _SEPARATORS}
    best, (spaced, rows) = max(counts, key=counts.__getitem__), regular(" ")
    # Cells hold spaces far more often than spaces part them, and more so in a .csv.
    from_r = re.match(rb'"[^"\n]*" "', data)  # whose header is one name short
    allowed = 0 if files.suffix(path) in (".csv", ".tsv") and not from_r else max(1, rows // 5)
    return " " if spaced > counts[best] and rows - spaced <= allowed else best


def _split(data: bytes, separator: str, strict: bool) -> Iterator[Row]:
    """Yield each row's cells, and the line on which it ends."""
    if separator != " ":
        reader = csv.reader(_lines(data), delimiter=separator, skipinitialspace=True, strict=strict)
        yield from ((reader.line_num, cells) for cells in reader)
        return
    for line, text in enumerate(_lines(data), start=1):
        cells = text.split(maxsplit=limits.COLUMNS.most)
        if '"' in text:
            words = islice(_WORD.finditer(text), limits.COLUMNS.most + 1)
            cells = [word[2] or word[1].replace('""', '"') for word in words]
        # A mark that stands alone opens a comment, which may still name the columns.
        if cells and not cells[0].strip("#%") and text.lstrip().startswith(MARKS):
            cells[:2] = [" ".join(cells[:2])]
        yield line, cells


def _rows(path: Path, data: bytes, separator: str) -> Iterator[Row]:
    line = 1
    try:
        for end, cells in _split(data, separator, strict=True):
            if len(cells) > limits.COLUMNS.most:
                raise limits.COLUMNS.error(f"{path}, line {line}")
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = end + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.CELL.error(f"{path}, line {line}") from None
        raise UsageError(f"{path}, line {line}: {error}. Check that line's quotes.") from None


def by_rows(path: Path, data: bytes, separator: str, names: Sequence[str]) -> Table:
    rows = _rows(path, data, separator)
    if separator == " ":
        rows = _spaced_rows(list(islice(rows, 2)), rows, data.startswith(b'"'))
    return from_rows(path, rows, names, separator, "line")


def _spaced_rows(opening: list[Row], rest: Iterator[Row], quoted: bool) -> Iterator[Row]:
    if quoted and len(opening) == 2 and len(opening[0][1]) + 1 == len(opening[1][1]):
        opening[0][1].insert(0, "")  # R gives the column of row names no name
    yield from opening
    yield from rest


def by_arrow(path: Path, data: bytes, separator: str, names: Sequence[str]) -> Table | None:
    """Return what `by_rows` does, or None if some line is not simply one row of the table."""
    sample = _opening(_rows(path, data, separator))
    if not sample or _has_odd_quotes(data, separator):
        return None
    start = first_row(sample, names, separator)
    line, top = sample[start]
    if len(top) == 1 or (separator == " " and top[0].startswith(MARKS)):
        return None
    numbered = [str(place) for place in range(len(top))]
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=numbered, skip_rows=line - 1, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, TEXT)),
        ).columns
    except pa.ArrowInvalid:
        return None
    lines: range | np.ndarray = range(line, line + len(columns[0]))
    if b'"' in data and lines[-1] != data.count(b"\n") + (not data.endswith(b"\n")):
        return None  # a quoted cell runs over several lines
    padded = not data.isascii() or any(s != separator and s.encode() in data for s in " \t")
    if separator == " " and (padded or _has_gaps_or_comments(columns)):
        return None
    columns = list(map(pc.utf8_trim_whitespace, columns)) if padded else columns
    blank = np.ones(len(lines), dtype=bool)
    for cells in columns:
        if blank.any():
            blank &= mask(pc.equal(cells, ""))
    if blank.any():
        columns = [c.filter(pa.array(~blank)) for c in columns]
        lines = line + np.flatnonzero(~blank)
    return grid(path, columns, lines, bool(start), separator, "line")


def _has_odd_quotes(data: bytes, separator: str) -> bool:
    """Whether a quote does anything but open or close a whole cell. There, parsers disagree."""
    if b'"' not in data:
        return False
    s = re.escape(separator)
    cell = rf'("([^"]|"")*"|[^"{s}\n]*)'
    whole = rf"^\x{{feff}}?({cell}({s}|\r?\n))*{cell}$"
    return separator == " " or not pc.match_substring_regex(_as_cell(data), whole)[0].as_py()


def _has_gaps_or_comments(columns: list[pa.ChunkedArray]) -> bool:
    flags = [pc.equal(cells, "") for cells in columns]
    flags += [pc.starts_with(columns[0], mark) for mark in MARKS]
    return any(pc.any(found).as_py() for found in flags)


def _depth(text: str) -> int:
    return max(accumulate((char in "([{") - (char in ")]}") for char in text))


def _networkx_rows(path: Path, data: bytes) -> Iterator[Row]:
    """networkx ends each line of an edge list with the edge's attributes, as a dict."""
    edges: dict[int, dict[str, object]] = {}
    for line, text in enumerate(_lines(data), start=1):
        if text.strip() and not text.startswith("# "):
            limits.EDGE_ATTRIBUTES.check(len(text), f"{path}, line {line}")
            try:
                source, target, rest = text.split(maxsplit=2)
                edges[line] = ast.literal_eval(rest) | {"source": source, "target": target}
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if _depth(text) > limits.NESTING.most:
                    raise limits.NESTING.error(f"{path}, line {line}") from None
                raise UsageError(f"{path}, line {line}: this is not `u v {{...}}`.") from None
    names = list(dict.fromkeys(name for about in edges.values() for name in about))
    limits.COLUMNS.check(len(names), path)
    limits.CELLS.check(len(names) * len(edges), path)
    yield 0, list(map(str, names))
    for line, about in edges.items():
        yield line, [str(about.get(name, "")) for name in names]
