"""Make nodes of the ids that only the edges name, or refuse or drop those edges."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import require
from datamodules.files.edges import bipartite, spellings
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.options import UnknownNodes
from datamodules.files.tables import matching
from datamodules.files.tables.table import Cells

log = logging.getLogger(__name__)

Joined = tuple[Cells, np.ndarray]
"""The nodes' ids [N], and the edges as places among them, [2, E]."""


def require_ends(edges: EdgeTable) -> None:
    for end in edges.ends:
        matching.require_filled(edges.table, end, "end of an edge")


def from_edges(edges: EdgeTable, two_kinds: bool | None, prefixes: Sequence[str]) -> Joined:
    """Make a node of each id. A fitted model's `prefixes` keep its two kinds of node apart."""
    ids = matching.in_natural_order(pc.unique(edges.cells))
    spellings.refuse_strays(edges.table, edges.ends, ids)
    spellings.refuse_twins(edges.table, edges.ends, ids)
    index = matching.positions(edges.cells, ids).reshape(2, -1)
    if not any(prefixes) and not bipartite.must_part(edges, ids, index, two_kinds):
        return ids, index
    edges.keep_apart(prefixes if any(prefixes) else bipartite.prefixes(edges))
    used = [np.bincount(end, minlength=len(ids)) > 0 for end in index]
    places = np.concatenate(used).cumsum().reshape(2, -1) - 1
    sides = (ids.filter(pa.array(own)) for own in used)
    ids = matching.chain(*map(matching.prefixed, edges.prefixes, sides))
    return ids, np.take_along_axis(places, index, axis=1)


def other_side(edges: EdgeTable, side: int, ids: Cells, prefixes: Sequence[str]) -> Cells:
    """Return the nodes to add to a table that holds only the `ids` of one end."""
    require_ends(edges)
    others = matching.in_natural_order(pc.unique(edges.table.cells(edges.ends[1 - side])))
    spellings.refuse_twins(edges.table, [edges.ends[1 - side]], others)
    if any(prefixes) or (matching.positions(others, ids) >= 0).any():
        own = prefixes[1 - side] or bipartite.prefixes(edges)[1 - side]
        edges.keep_apart([own, ""] if side else ["", own])
    return matching.prefixed(edges.prefixes[1 - side], others)


def with_unknown_nodes(
    edges: EdgeTable, ids: Cells, index: np.ndarray, choice: UnknownNodes, where: str, many: bool
) -> Joined:
    """Refuse the ends that are −1, or drop those edges, or add their nodes after the others."""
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
        return ids, index[:, kept]
    require(not many, f"{first} Among many graphs, unknown nodes cannot be added.")
    require_ends(edges)
    new = matching.in_natural_order(pc.unique(cells))
    if not any(edges.prefixes):
        spellings.refuse_twins(edges.table, edges.ends, new)
    log.warning("%s Added %d node(s), without features or labels.", first, len(new))
    ids = matching.chain(ids, new)
    return ids, matching.positions(edges.cells, ids).reshape(2, -1)
