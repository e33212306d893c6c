"""Read Parquet. Numbers stay numbers, and a column of vectors becomes a column per entry."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile, write_table

import datamodules.limits as limits
from datamodules.files.tables.opening import as_format, check_unpacked
from datamodules.files.tables.table import TEXT, Cells, Table, mask, text_cells
from datamodules.memory import require_memory

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_NUMBERS = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
LEFT_OVER = "__index__"
"""The column that holds `Table.left_over`."""
_FLAGS = ("indexed", "undirected")  # of `Table`, in the metadata of a file that `write` made
Named = Sequence[tuple[str, Cells]]


def write(columns: Named, **flags: bool) -> bytes:
    """Return the file of these named columns."""
    about = {f"zoo.{flag}": "" for flag in _FLAGS if flags.get(flag)}
    table = pa.table([cells for _, cells in columns], [name for name, _ in columns], metadata=about)
    write_table(table, file := pa.BufferOutputStream(), use_dictionary=False)
    return file.getvalue().to_pybytes()


def read(path: Path | str, data: bytes) -> Table:
    with as_format(path, "Parquet"):
        file = ParquetFile(pa.BufferReader(data))
        _check_size(path, data, file.metadata)
        stored = file.read()
        named = list(zip(stored.column_names, stored.columns, strict=True))
        left_over = named.pop()[1] if stored.column_names[-1:] == [LEFT_OVER] else None
        # pandas keeps its index last or, if it is a range, in the metadata alone.
        for index in (stored.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, str) and index in stored.column_names:
                name, values = named.pop([name for name, _ in named].index(index))
                named.insert(0, ("" if name == "__index_level_0__" else name, values))
            elif isinstance(index, dict) and index["name"]:
                numbers = range(index["start"], index["stop"], index["step"])
                if len(numbers) == len(stored):  # or rows were cut after pandas described them
                    named.insert(0, (str(index["name"]), pa.array(numbers)))
    flags = {flag: f"zoo.{flag}".encode() in (stored.schema.metadata or {}) for flag in _FLAGS}
    lines = range(1, len(stored) + 1)
    return as_table(path, named, lines, unit="row", left_over=left_over, **flags)


def as_table(path: Path | str, named: Named, lines: range, **about: Any) -> Table:
    """Return columns of any Arrow types as a table of text and numbers."""
    header, columns = [], []
    for name, values in named:
        with as_format(path, f"a table, because of column {name!r}"):
            for title, cells in _plain_columns(name.strip(), values):
                header.append(title)
                columns.append(cells)
        limits.COLUMNS.check(len(columns), path)
    return Table(path, header, columns, lines, **about).checked()


def _check_size(path: Path | str, data: bytes, about: Any) -> None:
    """Refuse by what the file says of itself, before its columns are unpacked."""
    limits.COLUMNS.check(about.num_columns, path)
    limits.ROWS.check(about.num_rows, path)
    cells, size, repeating = 0, 0, []
    for number in range(about.num_row_groups):
        for chunk in map(about.row_group(number).column, range(about.num_columns)):
            cells, size = cells + chunk.num_values, size + chunk.total_uncompressed_size
            if chunk.physical_type == "BYTE_ARRAY" and chunk.num_values:
                fewest = chunk.total_uncompressed_size / chunk.num_values / 4  # characters a cell
                limits.CELL.check(fewest, f"{path}, column {chunk.path_in_schema!r},")
                repeating += [(number, chunk)] * chunk.has_dictionary_page
    limits.CELLS.check(cells, path)
    check_unpacked(path, size, limits.FILE)
    if repeating:
        names = list({chunk.path_in_schema for _, chunk in repeating})
        coded = ParquetFile(pa.BufferReader(data), metadata=about, read_dictionary=names)
        for number, chunk in repeating:
            limits.FILE.check(size := size + _text_size(coded, number, chunk), path)
    require_memory(24 * cells + size, f"Reading {path}", "Use a part of it.")


def _text_size(coded: Any, group: int, chunk: Any) -> int:
    """Return about the bytes of a column whose file stores each text once, however often used."""

    def texts(cells: Cells) -> Iterator[Cells]:
        if pa.types.is_dictionary(cells.type):
            yield cells
        elif pa.types.is_struct(cells.type):
            yield from (found for field in cells.flatten() for found in texts(field))
        elif pa.types.is_nested(cells.type):
            yield from texts(cells.values)

    def batches(rows: int) -> Iterator[tuple[Cells, Cells]]:
        for batch in coded.iter_batches(rows, [group], [chunk.path_in_schema]):
            for cells in texts(batch[0]):
                yield pc.binary_length(cells.dictionary), cells.indices

    # The first row brings the dictionary with it. Only long texts are worth counting.
    first = next(batches(1), None)
    if first is None or (pc.max(first[0]).as_py() or 0) <= 64:
        return 0
    return sum(pc.sum(lengths.take(codes)).as_py() or 0 for lengths, codes in batches(2**20))


def _plain_columns(name: str, values: Cells) -> Iterator[tuple[str, Cells]]:
    kind = values.type
    if pa.types.is_floating(kind):
        values = values.cast(pa.float32()) if pa.types.is_float16(kind) else values
        yield name, pc.if_else(pc.is_nan(values), None, values)
    elif pa.types.is_integer(kind):
        yield name, values
    elif pa.types.is_boolean(kind):  # as in a CSV or a workbook
        yield name, pc.utf8_capitalize(values.cast(TEXT).fill_null(""))
    elif pa.types.is_dictionary(kind):
        yield from _plain_columns(name, values.cast(kind.value_type))
    elif isinstance(kind, pa.UuidType):
        yield name, _spelled(values, str)
    elif isinstance(kind, pa.BaseExtensionType):  # a tensor, or one of pandas' own
        yield from _plain_columns(name, values.cast(kind.storage_type))
    elif (entries := _vectors(values)) is not None:
        limits.COLUMNS.check(entries.shape[1], f"Column {name!r}")
        for place in range(entries.shape[1]):
            yield from _plain_columns(f"{name}[{place}]", pa.array(entries[:, place]))
    elif pa.types.is_struct(kind) and kind.names == ["left", "right"]:  # pandas' interval
        yield name, _spelled(values, lambda ends: f"{ends['left']} to {ends['right']}")
    elif pa.types.is_nested(kind):
        yield name, _spelled(values, str)
    elif "binary" in str(kind):  # Arrow has four such types
        yield name, _spelled(values, _as_text_or_hex)
    else:
        yield name, pc.utf8_trim_whitespace(values.cast(TEXT).fill_null(""))


def _spelled(values: Cells, spell: Any) -> Cells:
    return text_cells(["" if value is None else spell(value) for value in values.to_pylist()])


def _as_text_or_hex(value: bytes) -> str:
    """Some databases store their text as bytes. Other bytes can still serve as ids."""
    with suppress(UnicodeDecodeError):
        if "".join((text := value.decode()).split()).isprintable():
            return text.strip()
    return value.hex()


def _vectors(values: Cells) -> np.ndarray | None:
    """Return [N, D] if each row is as many numbers, in lists of any depth, or is missing."""
    entries, width = values, 1
    while isinstance(entries.type, _LISTS):
        widths = pc.unique(pc.list_value_length(entries)).drop_null().to_pylist()
        if len(widths) != 1 or not widths[0] or (entries is not values and entries.null_count):
            return None
        entries, width = pc.list_flatten(entries), width * widths[0]
    if entries is values or not any(is_kind(entries.type) for is_kind in _NUMBERS):
        return None
    given = entries.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, width)
    if not values.null_count:
        return given
    limits.CELLS.check(len(values) * width, "A column of vectors")
    filled = np.full((len(values), width), np.nan)
    filled[mask(values.is_valid())] = given
    return filled
