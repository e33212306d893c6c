"""A table of edges between text ids."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from shlex import quote

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some
from datamodules.files.columns.numbers import is_numeric, numbers
from datamodules.files.edges import spellings
from datamodules.files.edges.end_names import HEADER_WORDS, named_pairs, two_kinds, usual_ends
from datamodules.files.edges.ends import FEW_ROWS, find_ends
from datamodules.files.tables import Frame, Table, read_grid
from datamodules.files.tables.matching import chain, drop_comments, positions, prefixed
from datamodules.files.tables.rows import is_number, shape
from datamodules.files.tables.table import Cells, as_text, key, keys, text_cells
from datamodules.graph import GraphData

log = logging.getLogger(__name__)

_TIMESTAMPS = 1e8
_FLAGS = "--data.source_column {} --data.target_column {}"


class EdgeTable:
    """Two columns of ids in a table from `read_grid`, with or without a header.

    Args:
        also: Names that only a header holds. These columns are not the ends.
        ends: The user's names for the ends.
        fitted: The ends that a fitted model read, which serve again if they are there. Empty if
            it did not record them; it was then fitted on the likeliest.
        others: Columns that the user has given another role, here or in another table.

    Attributes:
        prefixes: What is put before the ids of each end, to keep two kinds of node apart.
    """

    def __init__(
        self,
        table: Table,
        also: Sequence[str] = (),
        ends: tuple[str | None, str | None] = (None, None),
        fitted: list[str] | None = None,
        others: Sequence[str] = (),
    ) -> None:
        self._named, self._fitted = ends, fitted
        self._others = keys([*also, *(others if len(table.header) > 2 else ())])
        if table.header_line is None:
            top = table.row(0)
            known = (len(top) > 2 and keys(also) & keys(top)) or usual_ends(top)
            if known or not all(top[:2]) or any(n and not table.find(n) for n in ends):
                table = table.headed()
        self.table, self.prefixes = table, ["", ""]
        self._choose_ends(None)

    @classmethod
    def of_pairs(cls, path: Path | Frame, text_encoding: str | None) -> "EdgeTable":
        """Open a file that lists pairs of some graph's nodes."""
        return cls(read_grid(path, "edges", HEADER_WORDS, text_encoding), also=("split", "label"))

    def _choose_ends(self, ids: Cells | None) -> list[tuple[str, str]]:
        """Take the likeliest ends, and return every reading."""
        table = self.table
        given = [name and table.name(name) for name in self._named]
        free = [n for n in table.header if n and (n in given or key(n) not in self._others)]
        before = [table.find(name) for name in self._fitted or ()] or [None, None]
        require(
            len(set(free)) > 1 and (given[0] is None or given[0] != given[1]),
            f"{table.path} needs two columns, source and target"
            + (", parted by commas, semicolons, tabs or spaces." if table.unit == "line" else "."),
        )
        known = [(source, target) for source, target in (given, before) if source and target]
        readings = known[:1] or find_ends(table, free, ids)
        require(
            readings,
            f"{table.path} has no two columns of ids, only {some(table.header)}. Name an edge's "
            "ends with --data.source_column and --data.target_column.",
        )
        if one := given[0] or given[1]:
            other = next(n for n in min(readings, key=lambda ends: one not in ends) if n != one)
            readings = [(given[0] or other, given[1] or other)]
        self.ends = list(readings[0])
        return readings

    @property
    def headless(self) -> bool:
        return self.table.header_line is None

    @property
    def two_kinds(self) -> bool | None:
        """Whether the ends are two kinds of node, or None if their names do not say."""
        return None if self.headless else two_kinds(*self.ends)

    def sample(self) -> Cells:
        """Return the ends of the first edges, without a row that may be the header."""
        return chain(*(as_text(self.table.stored(e).slice(self.headless, 5000)) for e in self.ends))

    def require_ends(self) -> None:
        for end in self.ends:
            self.table.require_filled(end, "end of an edge")

    def settle(self, ids: Cells | None) -> None:
        """Decide on the ends and whether the first row is an edge, by the nodes' `ids` if given."""
        self.table = table = drop_comments(self.table, ids, self.ends[1])
        readings = self._choose_ends(ids)
        if self.headless and not self._starts_with_an_edge(ids):
            self.table = table.headed()
            readings = self._choose_ends(ids)
        require(
            not _is_matrix(self.table),
            f"{table.path} looks like an adjacency matrix. List its edges as source,target rows, "
            "or save it as Matrix Market.",
        )
        flags = (_FLAGS.format(*map(quote, reading)) for reading in readings[:4])
        require(
            len(readings) == 1 or self._fitted == [],
            f"{table.path}: which two columns are an edge's ends? Give {', or '.join(flags)}.",
        )
        for end in self.ends:
            spellings.require_exact(self.table, end)
        if self.headless:
            log.info("%s has no header: %s is taken as an edge.", table.path, table.place(0))

    def _starts_with_an_edge(self, ids: Cells | None) -> bool:
        table, top = self.table, self.table.row(0)
        ends = [table.cell(end, 0) for end in self.ends]
        known = chain(*(table.cells(end).slice(1) for end in self.ends)) if ids is None else ids
        if any(pc.index(known, end).as_py() >= 0 for end in ends):
            return True
        shapes = set(map(shape, known.slice(0, 5000).to_pylist()))
        alike = len(table) < FEW_ROWS or set(map(shape, ends)) <= shapes
        if all(map(is_number, ends)):  # pandas numbers the columns that have no names
            return alike or top != [str(place) for place in range(len(top))]
        numbered_ids = all("9" in shape(end) and shape(end) in shapes for end in ends)
        paired = any(pair.likely for pair in named_pairs(ends)) or two_kinds(*ends)
        paired = paired and not numbered_ids  # user1 and user2 may be two users
        if ids is not None or len(table) == 1:
            return ids is None and not paired
        if any(map(is_number, top)):
            require(
                alike,
                f"{table.where(0)}: this is unlike the edges below, so it could be a title. Delete "
                "it, or add the header line source,target above the first edge.",
            )
            return True
        # Words above numbers, two words for the two ends of one thing, or the usual words.
        usual = re.search(r"(?i)node|(\b|_)id\b|source|target|from|src", " ".join(ends))
        if usual or paired or any(map(is_number, table.row(1))) or self._unlike_the_rest(ends):
            return False
        raise table.error(
            0,
            f"{ends[0]!r} and {ends[1]!r} could be an edge or the header. Add the header line "
            "source,target, or name them with --data.source_column and --data.target_column.",
        )

    def _unlike_the_rest(self, ends: list[str]) -> bool:
        """Whether these are words above codes, or in lower case above names such as Ann."""
        table, sample, own = self.table, self.sample(), " ".join(ends)
        for mark in (r"\d", r"[A-Z]") if len(table) > FEW_ROWS else (r"\d",):
            if pc.all(pc.match_substring_regex(sample, mark)).as_py() and not re.search(mark, own):
                return True
        # So is a row that opens a column of a few words, which keep recurring, with another.
        for cells in table.columns if len(table.header) > 2 and not re.search(r"\d", own) else ():
            top, *below = cells.slice(0, 5000).to_pylist()
            if FEW_ROWS * len(set(below)) <= len(below) and top not in below:
                return True
        return False

    @cached_property
    def cells(self) -> Cells:
        """All sources, then all targets, once they are settled."""
        return chain(*map(prefixed, self.prefixes, map(self.table.cells, self.ends)))

    def keep(self, rows: np.ndarray) -> None:
        self.table = self.table.take(rows)
        vars(self).pop("cells", None)

    def keep_apart(self, prefixes: Sequence[str]) -> None:
        self.prefixes = list(prefixes)
        vars(self).pop("cells", None)

    def pairs_in(self, graph: GraphData) -> Tensor:
        """Return [P, 2] of a graph's nodes, whose ids may be written without their prefixes."""
        known = text_cells(graph.ids)
        prefixes = graph.encoding.get("id_prefixes") or ["", ""]
        bare = pc.replace_substring_regex(known, f"^({'|'.join(map(re.escape, prefixes))})", "")
        if (ends := graph.encoding.get("ends")) and not ends[0].startswith("column "):
            self._fitted = ends
        self.settle(chain(known, bare) if any(prefixes) else known)
        index = positions(self.cells, known).reshape(2, -1)
        if any(prefixes) and (index < 0).any():
            self.keep_apart(prefixes)
            index = positions(self.cells, known).reshape(2, -1)
        if (index < 0).any():
            hint = spellings.respelled(self.cells.filter(index.ravel() < 0), known)
            raise self.unknown(index, f"the data.{hint}")
        return torch.from_numpy(index.T.astype(np.int64))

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


def _is_matrix(table: Table) -> bool:
    """Whether the columns are named as the rows are, or form a square with an even diagonal."""
    numbered = table.header == [str(place) for place in range(len(table.header))]
    if table.header_line is not None and not numbered:
        return table.header[1:] == as_text(table.columns[0].slice(0, 20_000)).to_pylist()
    if not 3 < len(table) == len(table.header):
        return False
    diagonal = {table.cell(name, row) for row, name in enumerate(table.header)}
    return len(diagonal) == 1 and is_number(diagonal.pop())


def read_weights(table: Table, name: str) -> Tensor:
    weight = torch.tensor(numbers(table, name), dtype=torch.float32)
    if len(bad := (~((weight > 0) & weight.isfinite())).nonzero()):
        row = int(bad[0])
        absent = f" If the rows with 0 are no links, give --data.link_column {quote(name)}."
        absent *= weight.unique().tolist() == [0, 1]
        raise table.error(
            row,
            f"a weight must be above 0 and below 1e38, not {table.cell(name, row)!r}. Correct it, "
            f"or read the column as an edge feature with --data.numeric '{name}'.{absent}",
        )
    return weight


def read_pairs(path: Path | Frame, graph: GraphData, text_encoding: str | None = None) -> Tensor:
    """Return the [P, 2] pairs of a graph's nodes that a file lists."""
    return EdgeTable.of_pairs(path, text_encoding).pairs_in(graph)
