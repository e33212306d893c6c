"""Find the column that holds a table's ids."""

import logging
import re
import shlex
from collections.abc import Sequence

import pyarrow.compute as pc

from datamodules.errors import require, some
from datamodules.files.columns.names import words
from datamodules.files.tables.matching import positions, row_numbers
from datamodules.files.tables.table import Cells, Table, as_text, key, keys

log = logging.getLogger(__name__)

_CODE = re.compile(r"0\d+|[^\W\d][\w-]*\d[\w-]*")
_FEWEST_CODES = 10  # fewer values are often distinct by chance
# An unnamed first column is the index that pandas and R write.
_ID_LIKE = re.compile(r"(^|(?i:[_ ]id|^name)|[a-z]I[dD])$")


def find_ids(
    table: Table,
    given: str | None,
    usual: Sequence[str | None],
    taken: Sequence[str],
    holding: Cells | None = None,
) -> str | None:
    """Return the user's `given` column of ids, or one of the `usual` names, or the likeliest.

    A column of distinct values that is `holding` the edges' ids is likely, unless it is `taken`.
    """
    if given is not None:
        return table.name(given)
    # A name as it is written comes before its marked forms, such as `~id` and `nodeId`.
    others = keys(taken)
    marked = {words(n): n for n in reversed(table.header) if words(n) and key(n) not in others}
    for name in (table.find(*usual), *(marked.get(words(own)) for own in usual if own)):
        if name is not None:
            return name
    found = [] if holding is None else holders(table, taken, holding)
    for first in table.header[:1]:
        named = (table.indexed or _ID_LIKE.search(first)) and key(first) not in others
        if not found and named and pc.count_distinct(table.cells(first)).as_py() == len(table):
            found = [first]
    if not found:
        return None
    first, cells = found[0], table.cells(found[0])
    if rivals := [n for n in found[1:] if not pc.all(pc.equal(table.cells(n), cells)).as_py()]:
        found = [name for name in found if name and _ID_LIKE.search(name)] or found
        require(
            len(found) == 1,
            f"{table.path}: the edges' ids are in {some(map(repr, [first, *rivals]))} alike, but "
            f"on different rows. Choose one, as with --data.id_column {shlex.quote(found[0])}.",
        )
    log.info("%s: column %r holds the ids.", table.path, found[0])
    return found[0]


def find_codes(table: Table, taken: Sequence[str]) -> str | None:
    """Return a column of distinct codes, as A17 and 0042 are. Plain numbers may be a feature."""
    for name in table.others(taken):
        opening = as_text(table.stored(name).slice(0, _FEWEST_CODES)).to_pylist()
        found = len(set(opening)) == _FEWEST_CODES and all(map(_CODE.fullmatch, opening))
        if found and len(set(table.column(name)) - {""}) == len(table):
            log.info("%s: column %r holds the ids.", table.path, name)
            return name
    return None


def holders(table: Table, taken: Sequence[str], ids: Cells) -> list[str]:
    """Return the columns that hold most of `ids`, if that is no fewer than row numbers explain."""
    ids, free = pc.unique(ids), table.others(taken)
    held = {name: int((positions(ids, table.cells(name)) >= 0).sum()) for name in free}
    least = max(len(ids) / 2, 1, (positions(ids, row_numbers(len(table))) >= 0).sum())
    found = [name for name in free if held[name] >= least]
    found = [n for n in found if pc.count_distinct(table.cells(n)).as_py() > 0.9 * len(table)]
    return [name for name in found if held[name] == max(map(held.__getitem__, found))]
