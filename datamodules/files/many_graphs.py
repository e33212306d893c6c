"""Say which of many graphs each node is in, and gather what their rows repeat."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import require, some
from datamodules.files.edges import ids as matching
from datamodules.files.edges.joining import with_blank_rows
from datamodules.files.tables import Table
from datamodules.files.tables.cells import Cells, as_text, mask

log = logging.getLogger(__name__)


def join_graphs(graphs: Table, name: str, used: Cells, nodes: Table) -> tuple[Table, Cells]:
    """Return the graphs and their ids from column `name`, with any others that are `used`."""
    matching.require_filled(graphs, name, "graph")
    graphs = matching.merge_repeats(graphs, graphs.cells(name), name)
    listed = graphs.cells(name)
    new = used.filter(pa.array(matching.positions(used, listed) < 0))
    require(len(new) < len(used), f"No graph of {nodes.path} is in {graphs.path}.")
    empty = listed.filter(pa.array(matching.positions(listed, used) < 0))
    for ids, what in ((new, "are not in it, and so unlabelled"), (empty, "have no nodes")):
        if len(ids):
            log.warning("%s: these graphs %s: %s.", graphs.path, what, some(ids.to_pylist()))
    return with_blank_rows(graphs, len(new)), matching.chain(listed, new)


def per_graph(table: Table, names: Sequence[str], owner: np.ndarray, count: int) -> Table:
    """Return a row for each of `count` graphs. `owner` [R] gives the graph of each row."""
    columns, first = [], np.full(count, -1)
    for name in names:
        cells = table.cells(name)
        filled = np.flatnonzero(mask(pc.not_equal(cells, "")))
        rows = np.full(count, -1)
        rows[owner[filled[::-1]]] = filled[::-1]
        differ = mask(pc.not_equal(cells.take(filled), cells.take(rows[owner[filled]])))
        if differ.any():
            row = filled[differ.argmax()]
            raise table.error(
                row,
                f"{name!r} differs from {table.place(rows[owner[row]])}, in the same graph.",
            )
        columns.append(as_text(cells.take(pa.array(rows, mask=rows < 0))).fill_null(""))
        first = np.where(first < 0, rows, first)
    lines = np.append(table.lines, 0)[first]
    return replace(table, header=list(names), columns=columns, lines=lines)
