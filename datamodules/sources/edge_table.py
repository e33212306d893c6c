"""A table of edges between text ids."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from datamodules.errors import require, some
from datamodules.sources import columns
from datamodules.table import read_table

log = logging.getLogger(__name__)

_ENDS = (("source", "target"), ("from", "to"), ("src", "dst"))


class EdgeTable:
    """Two columns of ids. Columns besides them and those in `also` draw a warning."""

    def __init__(self, path: Path, also: Sequence[str] = ("weight",)) -> None:
        table = self.table = read_table(path)
        named = [name for name in table.header if name]
        others = [name for name in named if name.casefold() not in also]
        require(
            len(others) >= 2,
            f"{path} needs two columns, source and target, parted by commas, semicolons or tabs.",
        )
        usual = next((pair for pair in _ENDS if all(map(table.find, pair))), None)
        self._by_position = usual is None
        self._ends = [table.name(name) for name in usual or others[:2]]
        if unused := [n for n in named if n not in self._ends and n.casefold() not in also]:
            log.warning("%s: these columns are not used: %s.", path, some(unused))

    def ids(self) -> set[str]:
        return {cell for name in self._ends for cell in self.table.column(name)}

    def index(self, ids: Sequence[str], nodes_file: str) -> Tensor:
        """Return edge_index [2, E] over the positions in `ids`."""
        table, row_of = self.table, {node: row for row, node in enumerate(ids)}
        if self._by_position:
            require(
                not any(name in row_of for name in self._ends),
                f"{table.path}, line {table.header_line}: this looks like an edge, not a header. "
                "Add the header line source,target.",
            )
            log.info("%s: edges run from column %r to column %r.", table.path, *self._ends)
        rows = [[row_of.get(cell, -1) for cell in table.column(name)] for name in self._ends]
        index = torch.tensor(rows, dtype=torch.long)
        if len(unknown := (index < 0).T.nonzero()):
            row, end = unknown[0].tolist()
            others = len(unknown[:, 0].unique()) - 1
            raise table.error(
                row,
                f"{table.column(self._ends[end])[row]!r} is not an id in {nodes_file}."
                + (f" {others:,} more edges have an unknown end." if others else ""),
            )
        return index

    def weights(self) -> Tensor | None:
        """Return the weights [E], if there are any."""
        table = self.table
        if table.find("weight") is None:
            return None
        weight = torch.from_numpy(columns.numbers(table, "weight")).float()
        if len(bad := (~((weight > 0) & weight.isfinite())).nonzero()):
            row = int(bad[0])
            raise table.error(
                row, f"a weight must be above 0, not {table.column('weight')[row]!r}."
            )
        return weight
