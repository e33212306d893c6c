"""One table's rows below another's, with each row still knowing its own file and line."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from datamodules.files.tables.table import TEXT, Cells, Table, as_text


@dataclass(kw_only=True)
class Stacked(Table):
    """Its `lines` count the rows of `upper` and then those of `lower`, from 1."""

    upper: Table
    lower: Table

    def _origin(self, row: int) -> tuple[Table, int]:
        place = max(int(self.lines[row]) - 1, 0)
        return (
            (self.upper, place)
            if place < len(self.upper)
            else (self.lower, place - len(self.upper))
        )

    def place(self, row: int) -> str:
        table, own = self._origin(row)
        return f"{table.place(own)} of {table.path}"

    def where(self, row: int) -> str:
        table, own = self._origin(row)
        return table.where(own)


def stack(upper: Table, lower: Table, cells: Mapping[str, Cells]) -> Stacked:
    """Return `upper`'s columns, each continued by its `cells` for the rows of `lower`, or blank."""
    columns = []
    for name, above in zip(upper.header, upper.columns, strict=True):
        blank = pa.nulls(len(lower), above.type)
        below = cells.get(name, blank.fill_null("") if above.type == TEXT else blank)
        parts = (above, below) if above.type == below.type else (as_text(above), as_text(below))
        columns.append(pa.chunked_array([c for p in parts for c in getattr(p, "chunks", [p])]))
    return Stacked(
        f"{upper.path} with {lower.path}",
        upper.header,
        columns,
        np.arange(1, len(upper) + len(lower) + 1),
        upper.header_line,
        upper.unit,
        upper.separator,
        indexed=upper.indexed,
        undirected=upper.undirected,
        upper=upper,
        lower=lower,
    )
