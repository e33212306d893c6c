"""Read Parquet. Numbers stay numbers, and a column of vectors becomes a column per entry."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.memory import require_memory
from datamodules.table.cells import TEXT, Cells, Table, mask, text_cells
from datamodules.table.files import as_format


def read(path: Path, data: bytes) -> Table:
    import pyarrow.parquet

    with as_format(path, "Parquet"):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        cells = file.metadata.num_rows * file.metadata.num_columns
        require_memory(24 * cells, f"Reading {path}", "Use a part of it.")
        stored = file.read()
    named = list(zip(stored.column_names, stored.columns, strict=True))
    # pandas keeps its index last or, if it is a range, in the metadata alone.
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, str) and index in stored.column_names:
            name, values = named.pop([name for name, _ in named].index(index))
            named.insert(0, ("" if name == "__index_level_0__" else name, values))
        elif isinstance(index, dict) and index["name"]:
            numbers = np.arange(index["start"], index["stop"], index["step"])
            named.insert(0, (str(index["name"]), pa.array(numbers)))
    flat = [pair for name, values in named for pair in plain_columns(name.strip(), values)]
    header, columns = [name for name, _ in flat], [values for _, values in flat]
    return Table(path, header, columns, range(1, len(stored) + 1), unit="row")


def plain_columns(name: str, values: Cells) -> Iterator[tuple[str, Cells]]:
    """Yield a column of any Arrow type as columns of text or numbers."""
    kind = values.type
    if pa.types.is_floating(kind):
        yield name, pc.if_else(pc.is_nan(values), None, values)
    elif pa.types.is_integer(kind):
        yield name, values
    elif width := _vector_width(values):
        entries = pc.list_flatten(values).cast(pa.float64(), safe=False).to_numpy()
        if values.null_count:
            given, entries = entries, np.full((len(values), width), np.nan)
            entries[mask(values.is_valid())] = given.reshape(-1, width)
        entries = entries.reshape(-1, width)
        for place in range(width):
            yield from plain_columns(f"{name}[{place}]", pa.array(entries[:, place]))
    elif pa.types.is_nested(kind) or pa.types.is_binary(kind):
        yield name, text_cells(["" if v is None else str(v) for v in values.to_pylist()])
    else:
        yield name, pc.utf8_trim_whitespace(values.cast(TEXT).fill_null(""))


def _vector_width(values: Cells) -> int:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    if not isinstance(values.type, lists) or not any(k(values.type.value_type) for k in kinds):
        return 0
    widths = pc.unique(pc.list_value_length(values)).drop_null().to_pylist()
    return widths[0] if len(widths) == 1 else 0
