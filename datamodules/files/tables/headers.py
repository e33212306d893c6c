"""Tell a table of nodes that starts with its header from one that starts with a node."""

import re
from dataclasses import replace

import pyarrow.compute as pc

from datamodules.files.tables.rows import is_number
from datamodules.files.tables.table import Table

_LOOKED_AT = 5000


def shape(cell: str) -> str:
    """`Aa9` for `Node17`."""
    for pattern, mark in ((r"[A-Z]+", "A"), (r"[^\W\dA-Z_]+", "a"), (r"\d+", "9")):
        cell = re.sub(pattern, mark, cell)
    return cell


def headed_nodes(table: Table, suffix: str) -> Table:
    """Return a table from `read_grid` with its columns' names, or refuse one that has none."""
    if table.header_line is not None or len(table) < 2:
        return table.headed()
    if suffix == ".content":  # as in Cora and CiteSeer: id, features, class
        header = ["id", *table.header[1:-1], "label"]
        if not {"id", "label"} & set(map(str.casefold, table.row(0))):
            return replace(table, header=header, header_line=0)
    if _starts_with_a_node(table):
        raise table.error(
            0,
            "this looks like a node, so the header is missing. Add a first line that names the "
            "columns, such as id,size,label.",
        )
    return table.headed()


def _starts_with_a_node(table: Table) -> bool:
    """Whether each cell of the first row is like those below it."""
    top = table.row(0)
    numbers = [cell for cell in top if is_number(cell)]
    # Names may be numbers, as pandas' 0, 1, 2 and years are, but then they count up or down.
    if not top[0] or (len(numbers) > 1 and _counts(numbers)):
        return False
    recurs = False
    for cell, cells in zip(top, table.columns, strict=True):
        below = cells.slice(1, _LOOKED_AT)
        if is_number(cell):
            alike = any(map(is_number, below.slice(0, 20).to_pylist()))
        elif pc.index(below, cell).as_py() >= 0:
            alike = recurs = True
        else:
            shapes = set(map(shape, below.slice(0, 99).to_pylist()))
            alike = not cell or ("9" in shape(cell) and shape(cell) in shapes)
            # Only an id can be words that no other row has.
            alike |= cells is table.columns[0] and _like_names(cell, shapes, top, numbers)
        if not alike:
            return False
    repeated = pc.index(table.columns[0].slice(1), top[0]).as_py() >= 0  # as in two files joined
    return bool(numbers) or (recurs and not repeated)


def _like_names(cell: str, shapes: set[str], top: list[str], numbers: list[str]) -> bool:
    usual = re.search(r"(?i)(\b|_)(id|node|name)s?\b", cell)
    return shape(cell) in shapes and not usual and len(top) > 2 and bool(numbers)


def _counts(numbers: list[str]) -> bool:
    values = [float(number.replace(",", ".")) for number in numbers]
    rising = sorted(set(values))
    whole = all(number.isdecimal() for number in numbers)
    stepped = whole and rising[-1] - rising[0] == len(values) - 1 and len(values) > 2
    in_order = values in (rising, rising[::-1])
    return in_order and (stepped or len(values) > 7 or (whole and rising[0] > 1800))
