"""A table of edges between text ids."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some
from datamodules.graph import GraphData
from datamodules.sources.ids import chain, drop_comments, positions
from datamodules.sources.numbers import is_numeric, numbers
from datamodules.table import Table, read_grid
from datamodules.table.cells import Cells, key, text_cells
from datamodules.table.rows import is_number

log = logging.getLogger(__name__)

ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("source_id", "target_id"),
    ("from_id", "to_id"),
    ("node1", "node2"),
    ("node_1", "node_2"),
)
END_NAMES = [name for pair in ENDS for name in pair]
Ends = tuple[str | None, str | None]
_TIMESTAMPS = 1e8
_FEW = 10  # rows, too few to show a pattern
_MATRIX = 20_000
_TITLE = (
    "this is unlike the edges below, so it could be a title. Delete it, or add the header line "
    "source,target above the first edge."
)


def usual_ends(header: Sequence[str]) -> tuple[str, str] | None:
    return next((pair for pair in ENDS if set(pair) <= set(map(key, header))), None)


def _shape(cell: str) -> str:
    """`Aa9` for `Node17`."""
    for pattern, mark in ((r"[A-Z]+", "A"), (r"[^\W\dA-Z_]+", "a"), (r"\d+", "9")):
        cell = re.sub(pattern, mark, cell)
    return cell


def _counts_rows(table: Table, name: str) -> bool:
    """Whether a column is the edges' own number."""
    if len(table) < _FEW or not re.search(r"(?i)(^|[_ ])(id|index|no|row)$", name):
        return False
    opening = table.cells(name).slice(0, 99).to_pylist()
    return any(opening == [str(n + start) for n in range(len(opening))] for start in (0, 1))


class EdgeTable:
    """Two columns of ids, with or without a header.

    Args:
        source: A table from `read_grid`, or a file, whose columns beyond `also` draw a warning.
        also: Columns that are not the ends.
        ends: The user's names for the ends.
    """

    def __init__(
        self, source: Path | Table, also: Sequence[str] = (), ends: Ends = (None, None)
    ) -> None:
        self._alone = isinstance(source, Path)
        table = read_grid(source, "edges", END_NAMES) if isinstance(source, Path) else source
        self._also, self._named = set(map(key, also)), ends
        if table.header_line is None:
            top = table.row(0)
            known = (len(top) > 2 and self._also & set(map(key, top))) or usual_ends(top)
            if known or not all(top[:2]) or any(n and not table.find(n) for n in ends):
                table = table.headed()
        self.table, self._settled = table, False
        self._choose_ends()

    def _choose_ends(self) -> None:
        table = self.table
        given = [name and table.name(name) for name in self._named]
        usual = usual_ends(table.header)
        free = [n for n in table.header if n and key(n) not in self._also and n not in given]
        if len(free) > 2 and not self.headless and _counts_rows(table, free[0]):
            free = free[1:]
        found = [table.name(name) for name in usual] if usual else free
        self._by_position = usual is None and not all(given)
        others = iter([name for name in found if name not in given])
        self.ends = [name or next(others, "") for name in given]
        require(
            all(self.ends) and self.ends[0] != self.ends[1],
            f"{table.path} needs two columns, source and target, parted by commas, semicolons, "
            "tabs or spaces.",
        )

    @property
    def headless(self) -> bool:
        return self.table.header_line is None

    def sample(self, size: int = 5000) -> Cells:
        """Return the ends of the first edges, without a row that may be the header."""
        return chain(*(self.table.cells(end).slice(self.headless, size) for end in self.ends))

    def settle(self, ids: Cells | None) -> None:
        """Decide whether the first row is an edge, by the nodes' `ids` if there are any."""
        if self._settled:
            return
        self.table = drop_comments(self.table, ids, self.ends[1])
        self._settled, table = True, self.table
        if self.headless and not self._starts_with_an_edge(ids):
            self.table = table.headed()
            self._choose_ends()
        require(
            self.table.header[1:] != self.table.columns[0].slice(0, _MATRIX).to_pylist(),
            f"{table.path} looks like an adjacency matrix. List its edges as source,target rows, "
            "or save it as Matrix Market.",
        )
        if self.headless:
            log.info("%s has no header: %s is taken as an edge.", table.path, table.place(0))
        elif self._by_position:
            log.info("%s: edges run from column %r to column %r.", table.path, *self.ends)
        unused = [n for n in self.table.header if n and n not in self.ends]
        if self._alone and (unused := [name for name in unused if key(name) not in self._also]):
            log.warning("%s: these columns are not used: %s.", table.path, some(unused))

    def _starts_with_an_edge(self, ids: Cells | None) -> bool:
        table, top = self.table, self.table.row(0)
        ends = [table.cell(end, 0) for end in self.ends]
        known = chain(*(table.cells(end).slice(1) for end in self.ends)) if ids is None else ids
        if any(pc.index(known, end).as_py() >= 0 for end in ends):
            return True
        shapes = set(map(_shape, known.slice(0, 5000).to_pylist()))
        alike = len(table) < _FEW or set(map(_shape, ends)) <= shapes
        if all(map(is_number, ends)):  # pandas numbers the columns that have no names
            return alike or top != [str(place) for place in range(len(top))]
        if ids is not None or len(table) == 1:
            return ids is None
        if any(map(is_number, top)):
            if not alike:
                raise table.error(0, _TITLE)
            return True
        # Words above numbers, two words for the two ends of one thing, or the usual words.
        named = re.search(r"(?i)node|(\b|_)id\b|source|target|from|src", " ".join(ends))
        if named or any(map(is_number, table.row(1))) or self._unlike_the_ids(ends):
            return False
        raise table.error(
            0,
            f"{ends[0]!r} and {ends[1]!r} could be an edge or the header. Add the header line "
            "source,target, or name them with --data.source_column and --data.target_column.",
        )

    def _unlike_the_ids(self, ends: list[str]) -> bool:
        numbered = pc.all(pc.match_substring_regex(self.sample(), r"\d")).as_py()
        return numbered and not any(re.search(r"\d", end) for end in ends)

    @cached_property
    def cells(self) -> Cells:
        """All sources, then all targets."""
        assert self._settled
        return chain(*map(self.table.cells, self.ends))

    def index(self, ids: Sequence[str], nodes_file: str) -> Tensor:
        """Return edge_index [2, E] over the positions in `ids`."""
        known = text_cells(ids)
        self.settle(known)
        index = positions(self.cells, known).reshape(2, -1)
        if (index < 0).any():
            raise self.unknown(index, f"{nodes_file}.")
        return torch.from_numpy(index.astype(np.int64))

    def unknown(self, index: np.ndarray, where: str) -> UsageError:
        """Return the error for the first −1 in `index` [2, E]."""
        rows = np.flatnonzero((index < 0).any(0))
        cell = self.table.cell(self.ends[int(index[0, rows[0]] >= 0)], rows[0])
        more = f" {len(rows) - 1:,} more edges have an unknown end." * (len(rows) > 1)
        return self.table.error(rows[0], f"{cell!r} is not an id in {where}{more}")

    def find_weights(self) -> str | None:
        """Return the column named so or, without a header, a third one of positive numbers."""
        table = self.table
        if not self.headless:
            return table.find("weight")
        name = table.find("column 3")
        if name is None or name in self.ends or not is_numeric(table, name):
            return None
        return name if 0 < np.nanmin(numbers(table, name)) < _TIMESTAMPS else None


def read_weights(table: Table, name: str) -> Tensor:
    weight = torch.tensor(numbers(table, name), dtype=torch.float32)
    if len(bad := (~((weight > 0) & weight.isfinite())).nonzero()):
        row = int(bad[0])
        raise table.error(
            row,
            f"a weight must be above 0 and below 1e38, not {table.cell(name, row)!r}. Correct it, "
            f"or read the column as an edge feature with --data.numeric '{name}'.",
        )
    return weight


def read_pairs(path: Path, graph: GraphData) -> Tensor:
    """Return the [P, 2] pairs of a graph's nodes that a file lists."""
    return EdgeTable(path, also=("split", "label")).index(graph.ids, "the data").T
