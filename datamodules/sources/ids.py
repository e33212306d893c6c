"""Match text ids between tables."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.table import Table
from datamodules.table.cells import TEXT, Cells, as_text, mask

log = logging.getLogger(__name__)

_JOINT = "\x1f"


def row_numbers(size: int) -> Cells:
    return as_text(pa.array(np.arange(size)))


def chain(*arrays: Cells) -> Cells:
    return pa.chunked_array([c for a in arrays for c in getattr(a, "chunks", [a])], TEXT)


def within(graphs: Cells, ids: Cells, joint: str = _JOINT) -> Cells:
    """Return ids that differ between graphs."""
    return pc.binary_join_element_wise(graphs, ids, pa.scalar(joint, TEXT))


def positions(cells: Cells, ids: Cells) -> np.ndarray:
    """Return the first position of each cell among `ids`, or −1. Both are compared as text."""
    own = _plain_integers(ids)
    dense = own is not None and own.max() < 16 * len(own) + 2**20
    # A table look-up is ten times faster than hashing text.
    if own is not None and dense and (wanted := _plain_integers(cells)) is not None:
        place = np.full(own.max() + 2, -1, dtype=np.int32)
        place[own[::-1]] = np.arange(len(own), dtype=np.int32)[::-1]
        return place.take(wanted, mode="clip")
    return pc.index_in(cells, chain(ids).combine_chunks()).fill_null(-1).to_numpy()


def _plain_integers(cells: Cells) -> np.ndarray | None:
    """Return the cells' values if each is the one plain spelling of its number, as 007 is not."""
    if not all(pc.all(pc.ascii_is_decimal(part)).as_py() for part in (cells.slice(0, 99), cells)):
        return None
    try:
        values = cells.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    zeros = cells.filter(pc.starts_with(cells, "0"))
    return None if pc.any(pc.not_equal(zeros, "0")).as_py() else values


def in_natural_order(ids: Cells) -> Cells:
    """Sort whole numbers by their value, and other ids as text after them."""
    ids = chain(ids).combine_chunks()
    length = pc.if_else(pc.ascii_is_decimal(ids), pc.binary_length(ids), 2**40)
    keys = [("length", "ascending"), ("id", "ascending")]
    return ids.take(pc.sort_indices(pa.table({"length": length, "id": ids}), keys))


def require_filled(table: Table, name: str, what: str) -> None:
    if (row := pc.index(table.cells(name), "").as_py()) >= 0:
        raise table.error(row, f"the {what} is blank.")


def merge_repeats(table: Table, keys: Cells, name: str) -> Table:
    """Keep the first of rows that are the same. Rows that share an id but differ are refused."""
    first = positions(keys, keys)
    repeats = np.flatnonzero(first != np.arange(len(first)))
    if not len(repeats):
        return table
    pairs = zip(*(table.take(rows).columns for rows in (repeats, first[repeats])), strict=True)
    for column, (later, earlier) in zip(table.header, pairs, strict=True):
        differ = mask(pc.not_equal(as_text(later), as_text(earlier)))
        if column and differ.any():  # an unnamed column only counts the rows
            row = int(repeats[differ.argmax()])
            raise table.error(
                row,
                f"id {table.cell(name, row)!r} is also on {table.place(first[row])}, with another "
                f"{column!r}. Keep one of the two.",
            )
    log.warning(
        "%s: merged %d row(s) that repeat an earlier one, the first on %s.",
        *(table.path, len(repeats), table.place(repeats[0])),
    )
    return table.take(np.flatnonzero(first == np.arange(len(first))))
