"""Match the edges' ends with the nodes, and deal with ends that are in no row."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import require
from datamodules.files.edges import id_spaces, spellings
from datamodules.files.edges import ids as matching
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.tables import Table
from datamodules.files.tables.cells import Cells

log = logging.getLogger(__name__)

UnknownNodes = Literal["refuse", "drop", "add"]


class Joined(NamedTuple):
    """The nodes' `ids` [N], and the edges as places among them, `edge_index` [2, E]."""

    ids: Cells
    edge_index: np.ndarray


def require_ends(edges: EdgeTable) -> None:
    for end in edges.ends:
        matching.require_filled(edges.table, end, "end of an edge")


def from_edges(edges: EdgeTable, bipartite: bool | None, prefixes: Sequence[str]) -> Joined:
    """Make a node of each id. A fitted model's `prefixes` keep its two kinds of node apart."""
    ids = matching.in_natural_order(pc.unique(edges.cells))
    spellings.refuse_strays(edges.table, edges.ends, ids)
    spellings.refuse_twins(edges.table, edges.ends, ids)
    index = matching.positions(edges.cells, ids).reshape(2, -1)
    if not any(prefixes) and not id_spaces.must_part(edges, ids, index, bipartite):
        return Joined(ids, index)
    edges.keep_apart(prefixes if any(prefixes) else id_spaces.prefixes(edges))
    used = [np.bincount(end, minlength=len(ids)) > 0 for end in index]
    places = np.concatenate(used).cumsum().reshape(2, -1) - 1
    sides = (ids.filter(pa.array(own)) for own in used)
    ids = matching.chain(*map(matching.prefixed, edges.prefixes, sides))
    return Joined(ids, np.take_along_axis(places, index, axis=1))


def other_side(edges: EdgeTable, side: int, ids: Cells, prefixes: Sequence[str]) -> Cells:
    """Return the nodes to add to a table that holds only the `ids` of one end."""
    require_ends(edges)
    others = matching.in_natural_order(pc.unique(edges.table.cells(edges.ends[1 - side])))
    spellings.refuse_twins(edges.table, [edges.ends[1 - side]], others)
    if any(prefixes) or (matching.positions(others, ids) >= 0).any():
        own = prefixes[1 - side] or id_spaces.prefixes(edges)[1 - side]
        edges.keep_apart([own, ""] if side else ["", own])
    return matching.prefixed(edges.prefixes[1 - side], others)


def with_unknown_nodes(
    edges: EdgeTable, known: Joined, choice: UnknownNodes, where: str, many: bool
) -> Joined:
    """Refuse the ends that are −1, or drop those edges, or add their nodes after the others."""
    ids, index = known
    unknown = index < 0
    cells = edges.cells.filter(pa.array(unknown.ravel()))
    if hint := spellings.respelled(cells, ids):
        raise edges.unknown(index, f"{where}. {hint}")
    if choice == "refuse" or unknown.all():
        way_out = "" if unknown.all() else " --data.unknown_nodes drop or add would go on."
        raise edges.unknown(index, f"{where}.{way_out}")
    first = str(edges.unknown(index, f"{where}."))
    if choice == "drop":
        log.warning("%s Those edges are dropped.", first)
        kept = np.flatnonzero(~unknown.any(0))
        edges.keep(kept)
        return Joined(ids, index[:, kept])
    require(not many, f"{first} Among many graphs, unknown nodes cannot be added.")
    require_ends(edges)
    new = matching.in_natural_order(pc.unique(cells))
    if not any(edges.prefixes):
        spellings.refuse_twins(edges.table, edges.ends, new)
    log.warning("%s Added %d node(s), without features or labels.", first, len(new))
    ids = matching.chain(ids, new)
    return Joined(ids, matching.positions(edges.cells, ids).reshape(2, -1))


def with_blank_rows(table: Table, count: int) -> Table:
    rows = np.pad(np.arange(len(table)), (0, count), constant_values=-1)
    return table.take(rows) if count else table
