"""Take a pandas DataFrame wherever a table's path goes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from torch_geometric.data import Dataset
from torch_geometric.data.data import BaseData

import datamodules.limits as limits
from datamodules.errors import require
from datamodules.files.tables import parquet
from datamodules.files.tables.table import Cells, Table, key, text_cells

TableInput: TypeAlias = str | Path | pd.DataFrame | pd.Series
"""A table as a user gives it."""

# What a Series without a name holds, by what it is given as. Otherwise it holds labels.
_SERIES = {"edges": "weight", "molecules": "smiles", "documents": "text", "split": "split"}

Columns = list[tuple[str, pd.Index]]


@dataclass(frozen=True, eq=False)
class Frame:
    """A copy of a table in memory. It is held as Parquet, so a run stores just what it has read.

    Messages call it by its `name`, and each row, which is a `unit`, by the `index`.
    """

    name: str
    data: bytes = field(repr=False)
    index: pd.Index = field(repr=False)
    unit: str = "row"

    def __str__(self) -> str:
        return self.name

    def read(self) -> Table:
        labels = self.index if self.index.is_unique else pd.RangeIndex(len(self.index))
        return replace(parquet.read(self.name, self.data), labels=labels, unit=self.unit)

    def save(self, path: Path) -> None:
        path.write_bytes(self.data)


def as_input(given: TableInput | Frame, name: str) -> Path | Frame:
    """Return a file's path, or a copy of a DataFrame. `name` is what the table is given as."""
    if isinstance(given, Frame):
        return given
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    first = given[0] if isinstance(given, list | tuple) and given else given
    require(
        not isinstance(first, BaseData | Dataset),
        "This is PyG data, and no table. Give it as datamodules.InMemory(data).",
    )
    require(
        not hasattr(first, "is_multigraph"),
        "Give one networkx graph as GraphFiles(path=graph), or many as tables with a graph column.",
    )
    require(
        isinstance(given, pd.DataFrame | pd.Series),
        f"The {name} must be a file's path or a pandas DataFrame, not {type(given).__name__}.",
    )
    if isinstance(given, pd.Series):
        unnamed = given.name is None or name == "split"
        given = given.to_frame(_SERIES.get(name, "label") if unnamed else given.name)
    title = f"DataFrame {name!r}"
    limits.COLUMNS.check(given.shape[1], title)
    own = [(_column_name(label), values) for label, values in given.items()]
    before, after = _from_index(given.index, [header for header, _ in own], name)
    require(before or own, f"{title} is empty.")
    columns = [(header, to_arrow(values)) for header, values in (*before, *own, *after)]
    return Frame(title, parquet.write(columns, indexed=len(before) == 1), given.index.copy())


def _column_name(label: Any) -> str:
    """`age_mean` for the label `("age", "mean")`."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _from_index(index: pd.Index, header: Sequence[str], name: str) -> tuple[Columns, Columns]:
    """Return the columns that an index adds before the others, and after them.

    Whole numbers without a name are left over from filtering or sorting. They, and those that
    repeat a column, are never a feature, and are the ids only if edges use them.
    """
    taken, left_over = set(map(key, header)), index.names == [None] and index.dtype.kind in "iu"
    keyed = name in ("split", "graphs") and "id" not in taken and index.nlevels == 1
    if keyed and (len(header) == 1 or not left_over):
        return [("id", index)], []
    repeated = index.dtype.kind in "iu" and key(_column_name(index.name)) in taken
    if left_over or repeated:
        plain = index.equals(pd.RangeIndex(len(index)))
        return [], [] if plain else [(parquet.LEFT_OVER, index)]
    if name in ("edges", "pairs") and index.names == [None, None] and len(header) < 2:
        index = index.set_names(["source", "target"])  # as from an adjacency matrix's `stack`
    levels = [(label, index.get_level_values(n)) for n, label in enumerate(index.names)]
    named = [(_column_name(label), values) for label, values in levels if label is not None]
    if not named:
        return [("", index.to_flat_index())], []
    return [(label, values) for label, values in named if key(label) not in taken], []


def to_arrow(values: pd.Series | pd.Index) -> Cells:
    """Return a column in the Arrow type that suits it, or else as the text that a CSV would get."""
    kind = values.dtype
    if isinstance(kind, pd.CategoricalDtype):
        codes = values.array.codes
        return to_arrow(kind.categories).take(pa.array(codes, mask=codes < 0))
    if isinstance(kind, pd.SparseDtype):
        return to_arrow(pd.Series(np.asarray(values)))
    mixed = ("mixed", "mixed-integer", "period", "unknown-array")
    if isinstance(kind, pd.ArrowDtype) or pd.api.types.infer_dtype(values) not in mixed:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    cells = [
        None if gap else cell.tolist() if hasattr(cell, "tolist") else cell
        for cell, gap in zip(values, values.isna(), strict=True)
    ]
    # A tuple may be an id. As text, it is still read as a vector where it is a feature.
    if all(isinstance(cell, list | None) for cell in cells):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells, from_pandas=True)
    return text_cells([None if cell is None else str(cell) for cell in cells])
