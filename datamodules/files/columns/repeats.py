"""Find the items that repeat each other, so that a split keeps them in one part."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.files.columns.leaks import is_counter
from datamodules.files.columns.names import words
from datamodules.files.tables.table import Cells, Table

_COUNTERS = ("index", "idx", "row", "no", "nr", "unnamed 0")
_FEWEST_GROUPS = 10
_USUAL_REPEATS = 5
_CROWDED = 20


def group_keys(keys: Sequence[Hashable]) -> Tensor | None:
    """Return `GraphData.groups`. An empty key, which is an unread item's, repeats no other."""
    first: dict[Hashable, int] = {}
    groups = [first.setdefault(own, row) if own else row for row, own in enumerate(keys)]
    return None if len(set(groups)) == len(groups) else torch.tensor(groups)


def group_table(table: Table, taken: Iterable[str]) -> Tensor | None:
    """Group the rows that differ in nothing but their number and the columns that are `taken`.

    A name or a date shows two rows to differ, though it is no feature.
    """

    def columns() -> Iterator[Cells]:
        for name in sorted(filter(None, table.others(taken)), key=lambda n: n not in table.parsed):
            if name not in table.parsed and words(name) not in _COUNTERS:
                yield table.cells(name)
            elif name in table.parsed and not is_counter(name, table.parsed[name]):
                yield pa.array(table.parsed[name], from_pandas=True)

    return _group_rows(columns(), len(table))


def group_tensor(x: Tensor) -> Tensor | None:
    """Group the equal rows of `x` [N, D]."""
    return _group_rows((pa.array(column + 0.0) for column in x.numpy().T), len(x))


def _group_rows(columns: Iterable[Cells], size: int) -> Tensor | None:
    """Return a number for each row that equal rows share, or None if no row is a duplicate.

    Where the columns can take only a few values, most rows are equal to others by chance.
    """
    rows, groups, combinations = np.arange(size), np.zeros(size, dtype=np.int64), 0.0
    for cells in columns:
        codes, count = _codes(cells if len(rows) == size else cells.take(rows))
        combinations += math.log(max(count, 1))
        groups, _ = _codes(pa.array(groups * count + codes))
        # Rows that are already alone need no further look, and one column often leaves none.
        shared = np.bincount(groups)[groups] > 1
        rows, groups = rows[shared], groups[shared]
        if not len(rows):
            return None
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    distinct = size - len(rows) + len(first)
    by_chance = size > _USUAL_REPEATS * distinct and combinations < math.log(_CROWDED * distinct)
    if by_chance or distinct < _FEWEST_GROUPS:
        return None
    numbers = np.arange(size)
    numbers[rows] = rows[first][groups]
    return torch.from_numpy(numbers)


def _codes(cells: Cells) -> tuple[np.ndarray, int]:
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    found = pc.dictionary_encode(whole, null_encoding="encode")
    return found.indices.to_numpy().astype(np.int64), len(found.dictionary)
