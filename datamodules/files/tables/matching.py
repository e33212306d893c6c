"""Match text ids between tables."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.files.tables.rows import MARKS
from datamodules.files.tables.table import TEXT, Cells, Table, any_match, as_text, in_threads, mask

log = logging.getLogger(__name__)

_MANY = 4_000_000  # from here, compiling the faster look-up pays


def row_numbers(size: int) -> Cells:
    return as_text(pa.array(np.arange(size)))


def chain(*arrays: Cells) -> Cells:
    return pa.chunked_array([c for a in arrays for c in getattr(a, "chunks", [a])], TEXT)


def within(graphs: Cells, ids: Cells, joint: str = "\x1f") -> Cells:
    """Return ids that differ between graphs."""
    return pc.binary_join_element_wise(graphs, ids, pa.scalar(joint, TEXT))


def prefixed(prefix: str, ids: Cells) -> Cells:
    return within(pa.scalar(prefix, TEXT), ids, "") if prefix else ids


def positions(cells: Cells, ids: Cells) -> np.ndarray:
    """Return the first position of each cell among `ids`, or −1. Both are compared as text."""
    cells, ids = chain(cells), chain(ids).combine_chunks()
    if (found := _by_value(cells, ids)) is not None:
        return found
    if len(cells) >= _MANY:
        from datamodules.files.tables.hashed_ids import look_up

        if (found := look_up(cells, ids)) is not None:
            return found
    return pc.index_in(cells, ids).fill_null(-1).to_numpy()


def _by_value(cells: Cells, ids: Cells) -> np.ndarray | None:
    """Whole numbers that lie close together index an array, ten times faster than a hash table."""
    own = _plain_integers(ids)
    if own is None or own.max() > 16 * len(own) + 2**20:
        return None
    place = np.full(own.max() + 2, -1, dtype=np.int32)
    place[own[::-1]] = np.arange(len(own), dtype=np.int32)[::-1]

    def find(chunk: Cells) -> np.ndarray | None:
        wanted = _plain_integers(chunk)
        return None if wanted is None else place.take(wanted, mode="clip")

    parts = in_threads(find, filter(len, cells.chunks))
    return None if any(part is None for part in parts) else np.concatenate([place[:0], *parts])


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


def drop_comments(table: Table, ids: Cells | None = None, other_end: str | None = None) -> Table:
    """Drop comments that have as many cells as a row, from a table whose first column is ids.

    A mark and a space make one. Among edges, so does a rare mark that no other id has.
    """
    first = table.columns[0]
    if first.type != TEXT or table.unit != "line":
        return table
    marked = pc.or_(*(pc.starts_with(first, mark) for mark in MARKS))
    rows = np.flatnonzero(mask(marked))
    rare = len(rows) <= len(table) / 10
    if not len(rows) or (other_end is None and not rare):  # then that is how the nodes are named
        return table
    cells = first.take(rows)
    found = mask(pc.match_substring_regex(cells, r"^[#%]+\s"))
    if rare and other_end is not None and not any_match(others := table.cells(other_end), "^[#%]"):
        known = chain(*(end.filter(pc.invert(marked)) for end in (first, others)))
        leads = positions(others.take(rows), known) >= 0  # to a known id, as a hashtag does
        found = found | ~leads | (positions(pc.utf8_ltrim(cells, "#%"), known) >= 0)
    rows = rows[found if ids is None else found & (positions(cells, ids) < 0)]
    if table.header_line is None and len(rows) and not rows[0]:  # perhaps the commented header
        rows = rows[int(table.row(0)[0].lstrip("#%")[:1].isspace()) :]
    if not len(rows):
        return table
    log.warning("%s: skipped %d comment(s), from %s.", table.path, len(rows), table.place(rows[0]))
    return table.take(np.delete(np.arange(len(table)), rows))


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
