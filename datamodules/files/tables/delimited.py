"""Read delimited text with Arrow: find the separator and the header, and keep each row's line."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import datamodules.limits as limits
from datamodules.errors import UsageError, require
from datamodules.files.tables import opening
from datamodules.files.tables.rows import COMMENT, MARKS, SAMPLE_ROWS, Row, first_row, grid
from datamodules.files.tables.table import TEXT, Cells, Table, any_match, mask, text_cells

_BLOCK, _HEAD = 2**21, 2**19  # bytes
# On a tie the first wins: a file with semicolons often has decimal commas too.
_SEPARATORS = "\t;|,"
_QUOTED = r'"(?:[^"]++|"")*+"'
_WORD = re.compile(rf"({_QUOTED})(?!\S)|\S+")
_NETWORKX = re.compile(rb"\S+ \S+ \{.*\}[^\S\n]*(\n|\Z)")


def read(path: Path, data: bytes, names: Sequence[str], encoding: str | None = None) -> Table:
    """Return a table that is yet to be `headed`. A row with two of `names` is its header."""
    if encoding or b"\0" in data or not _is_utf8(data):
        data = opening.decode(path, data, encoding).encode()  # Arrow parses UTF-8 alone
    data = data.removeprefix("\ufeff".encode())
    data = _unix(data) if re.search(rb"\r[^\n]", data[:_HEAD]) else data
    if _NETWORKX.match(data):
        return _read_networkx(path, data)
    separator = _separator(path, head := _unix(_head(data)))
    plain = separator == " " or _has_plain_quotes(data, separator)
    if not plain and (end := _sound(data := _tidy(_unix(data), separator), separator)) < len(data):
        line = data.count(b"\n", 0, end) + 1  # Arrow would take the rows below for that cell's text
        raise UsageError(
            f"{path}, line {line}: a quoted cell is not closed, or text follows it. Check that "
            "line's quotes."
        )
    sample = _sample(path, _tidy(head, separator), separator)
    from_r = separator == " " and data.startswith(b'"') and len(sample) > 1
    if from_r and len(sample[0][1]) + 1 == len(sample[1][1]):  # its row names' column has no name
        data, sample[0] = b'"" ' + data, (1, ["", *sample[0][1]])
    line, top = sample[start := first_row(sample, names, separator)]
    data = data.split(b"\n", line - 1)[-1]
    data = _tidy(data, separator) if separator == " " else data
    needed = max(place for place, cell in enumerate(top, start=1) if cell)
    columns, lines = _cells(path, data, separator, len(top), needed, line, plain)
    if (blank := _blank(columns, separator)).any():
        columns, lines = [c.filter(pa.array(~blank)) for c in columns], np.asarray(lines)[~blank]
    return replace(grid(path, columns, lines, bool(start), "line"), separator=separator)


def _is_utf8(data: bytes) -> bool:
    try:
        _as_cell(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _as_cell(data: bytes) -> pa.Array:
    """Return the file as one cell of text, without a copy. Arrow searches it faster than `re`."""
    bounds = pa.py_buffer(np.array([0, len(data)], dtype=np.int64))
    return pa.Array.from_buffers(TEXT, 1, [None, bounds, pa.py_buffer(data)])


def _unix(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _head(data: bytes) -> bytes:
    """Return the lines by which a table's form is judged. Of very long ones, a few will do."""
    lines = (re.compile(rb"(?:\s*+.++\n?){0,%d}" % count) for count in (5, 5 * SAMPLE_ROWS))
    few, many = (next(pattern.finditer(data)).end() for pattern in lines)
    return data[: max(few, many if many < _HEAD else data.rfind(b"\n", 0, _HEAD) + 1)]


def _separator(path: Path, head: bytes) -> str:
    """Choose what cuts most of the opening rows into the same number of cells, two or more."""

    def regular(separator: str) -> tuple[int, int]:
        rows = [row for row in _sizes(_tidy(head, separator), separator) if row[0]][:SAMPLE_ROWS]
        rows = [row for row in rows if not row[0].lstrip(' "').startswith(MARKS)] or rows
        return max(Counter(n for _, n in rows if n > 1).values(), default=0), len(rows)

    counts = {own: regular(own)[0] if own.encode() in head else 0 for own in _SEPARATORS}
    best, (spaced, rows) = max(counts, key=counts.__getitem__), regular(" ")
    # Cells hold spaces far more often than spaces part them, and more so in a .csv.
    from_r = re.match(rb'"[^"\n]*" "', head)  # whose header is one name short
    allowed = 0 if opening.suffix(path) in (".csv", ".tsv") and not from_r else max(1, rows // 5)
    return " " if spaced > counts[best] and rows - spaced <= allowed else best


def _sample(path: Path, head: bytes, separator: str) -> list[Row]:
    """Return the opening rows that are not blank, each with as many cells as it has."""
    head = head[: _sound(head, separator)]  # it may end within a cell
    sizes = [size for _, size in _sizes(head, separator)]
    limits.COLUMNS.check(max(sizes), f"{path}, line {np.argmax(sizes) + 1}")
    columns, lines = _cells(path, head, separator, max(sizes), 1, 1, plain=False)
    rows = zip(lines, sizes, zip(*(c.to_pylist() for c in columns), strict=True), strict=True)
    sample = [(int(line), [*cells[:size]]) for line, size, cells in rows if any(cells)]
    require(sample, f"{path} is empty.")
    return sample[:SAMPLE_ROWS]


def _tidy(data: bytes, separator: str) -> bytes:
    """Arrow takes a quote only at the very start of a cell, and one space between two words."""
    if separator != " ":
        return re.sub(rf"(?<![^{separator}\n]) *+({_QUOTED}?)".encode(), rb"\1", data)
    codes = np.frombuffer(data, np.uint8)
    space, blank = codes == ord(" "), codes <= ord(" ")
    padded = (space[1:] & blank[:-1]).any() or (space[:-1] & blank[1:]).any()
    padded = padded or b" " in (data[:1], data[-1:]) or not data.isascii()
    if not padded and not any(mark in data for mark in b'\t"#%'):
        return data
    return "\n".join(map(_spaced_once, data.decode().split("\n"))).encode()


def _spaced_once(line: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace('"', '""') + '"'

    words = line.split(maxsplit=limits.COLUMNS.most)
    if '"' in line and len(words) <= limits.COLUMNS.most:
        words = [word[1] or quoted(word[0]) for word in _WORD.finditer(line)]
    # A mark that stands alone opens a comment, which may still name the columns.
    if COMMENT.match(line.lstrip()):
        words[:2] = [quoted(" ".join(word.strip('"') for word in words[:2]))]
    return " ".join(words)


def _has_plain_quotes(data: bytes, separator: str) -> bool:
    """Whether quotes only enclose whole cells, each on one line."""
    cell = rf'("([^"\r\n]|"")*"|[^"{separator}\r\n]*)'
    whole = rf"^({cell}([{separator}]|\r?\n))*{cell}$"
    return b'"' not in data or any_match(_as_cell(data), whole)


def _sound(data: bytes, separator: str) -> int:
    """Return the place of the first quote that opens a cell and does not close it, or the end."""
    inside = rf"[^{separator}\n]"
    pattern = rf'(?:[^"]++|(?<={inside})"|{_QUOTED}(?!{inside}))*+'.encode()
    return next(re.finditer(pattern, data)).end()


def _parse(
    data: bytes, separator: str, width: int, plain: bool = False
) -> tuple[pa.Table, list[Any]]:
    """Return the rows that have `width` cells, and Arrow's description of each other row."""
    names, others = list(map(str, range(width))), list[Any]()

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    def parse(size: int, handler: Any) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=not handler, block_size=size),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=not plain,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        )

    try:
        return parse(_BLOCK, None), others
    except pa.ArrowInvalid:  # Arrow numbers the rows only on one thread, and a row must fit a block
        return parse(min(len(data) + 1, 2**30), set_aside), others


def _sizes(data: bytes, separator: str) -> list[tuple[str, int]]:
    """Return each row's text and its number of cells."""
    single, others = _parse(data, separator, 1)
    rows = [(text, 1) for text in single[0].to_pylist()]
    for row in others:
        rows.insert(row.number - 1, (row.text, row.actual_columns))
    return rows


def _cells(
    path: Path, data: bytes, separator: str, width: int, needed: int, first: int, plain: bool
) -> tuple[list[Cells], Any]:
    """Return `width` columns of stripped text, and the line on which each row starts.

    A row may end after `needed` cells, or go on with blank ones. Another that does not fit is a
    comment, which becomes a blank row, or else a mistake. The data starts on the line `first`,
    and if it is `plain`, no cell has several lines.
    """
    table, others = _parse(data, separator, width, plain)
    places = np.array([row.number - 1 for row in others], dtype=np.int64)
    texts = [_fitted(row.text, row.actual_columns, separator, width, needed) for row in others]
    if others:
        mended, _ = _parse("".join(f"{text or ''}\n" for text in texts).encode(), separator, width)
        new = np.arange(len(others))
        order = np.insert(np.arange(len(table)), places - new, len(table) + new)
        table = pa.concat_tables([table, mended]).take(order)
    columns, lines = table.columns, range(first, first + len(table))
    if not plain:
        breaks = np.sum([pc.count_substring(cells, "\n").to_numpy() for cells in columns], axis=0)
        breaks[places] = [row.text.count("\n") for row in others]
        lines = first + np.arange(len(table)) + breaks.cumsum() - breaks
    if None in texts:
        row = others[texts.index(None)]
        where = f"{path}, line {lines[row.number - 1]}"
        limits.COLUMNS.check(row.actual_columns, where)
        raise UsageError(
            f"{where}: {row.actual_columns} cells, but line {first} has {width}. Mend the row, or "
            f"quote cells that hold a {separator!r}."
        )
    marks = b'"' if separator == " " else b" " if separator == "\t" else b" \t"
    padded = not (plain and data.isascii()) or any(mark in data for mark in marks)
    return list(map(pc.utf8_trim_whitespace, columns)) if padded else columns, lines


def _fitted(text: str, size: int, separator: str, width: int, needed: int) -> str | None:
    """Return a row of `size` cells as one of `width`, a comment as blank, or None for a mistake."""
    if needed <= size < width:
        return text + separator * (width - size)
    # A quoted cell may be cut here, but none of its pieces is then blank.
    pieces = text.split(separator)
    filled = [piece.strip() not in ("", '""') for piece in pieces]
    if size > width and not any(filled[width - size :]):
        return separator.join(pieces[: width - size])
    first = pieces[0].strip().strip('"')
    loose = (separator == " " or size == 1) and first.startswith(MARKS)
    return "" if loose or COMMENT.match(first) or not any(filled) else None


def _blank(columns: list[Cells], separator: str) -> np.ndarray:
    """Return [R]: whether each row is no part of the table."""
    blank = np.ones(len(columns[0]), dtype=bool)
    for cells in columns:
        blank &= blank.any() and mask(pc.equal(cells, ""))
    if len(columns) == 1 and len(filled := np.flatnonzero(~blank)) > 1:
        blank[filled[1] : filled[-1]] = False  # among the rows, an empty line is a blank cell
    if separator == " ":  # a comment's number of words says nothing
        marked = np.flatnonzero(mask(pc.or_(*(pc.starts_with(columns[0], m) for m in MARKS))))
        for row in marked[marked > 0].tolist():
            blank[row] |= bool(COMMENT.match(columns[0][row].as_py()))
    return blank


def _read_networkx(path: Path, data: bytes) -> Table:
    """networkx ends each line of an edge list with the edge's attributes, as a dict."""
    edges: dict[int, dict[str, object]] = {}
    for line, text in enumerate(data.decode().split("\n"), start=1):
        if text.strip() and not text.startswith("# "):
            limits.EDGE_ATTRIBUTES.check(len(text), f"{path}, line {line}")
            try:
                source, target, rest = text.split(maxsplit=2)
                edges[line] = ast.literal_eval(rest) | {"source": source, "target": target}
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                depths = accumulate((char in "([{") - (char in ")]}") for char in text)
                limits.NESTING.check(max(depths), f"{path}, line {line}")
                raise UsageError(f"{path}, line {line}: this is not `u v {{...}}`.") from None
    names = list(dict.fromkeys(name for about in edges.values() for name in about))
    limits.COLUMNS.check(len(names), path)
    limits.CELLS.check(len(names) * len(edges), path)
    columns = [text_cells([str(about.get(n, "")) for about in edges.values()]) for n in names]
    return Table(path, list(map(str, names)), columns, np.array(list(edges))).checked()
