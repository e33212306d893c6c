"""Keep two kinds of node apart when both are numbered from 1, as users and items often are."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.files.edges import end_names as named
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.edges.ends import FEW_ROWS
from datamodules.files.tables.matching import positions
from datamodules.files.tables.table import Cells, any_match

_BY_CHANCE = 5  # so many expected pairs of equal ids are all absent once in 150 tables


def prefixes(edges: EdgeTable) -> list[str]:
    """Return what to put before the ids of each end."""
    kinds = [named.kind_of(end) for end in edges.ends]
    fit = not edges.headless and all(kinds) and kinds[0] != kinds[1]
    return [f"{kind}:" for kind in (kinds if fit else ("source", "target"))]


def must_part(edges: EdgeTable, ids: Cells, index: np.ndarray, asked: bool | None) -> bool:
    """Whether an id stands at both ends, and is two nodes. `index` [2, E] numbers the `ids`."""
    if asked is None:
        require_one_kind(edges, ids, index)
    said = edges.two_kinds if asked is None else asked
    if not said or sides_of(index, len(ids), said) is not None:
        return False
    if asked is None and not all(map(named.has_own_ids, edges.ends)):
        # Two counts meet by chance, but an investor with a company's name may be that company.
        both = np.logical_and(*(np.bincount(end, minlength=len(ids)) for end in index))
        if not any_match(shared := ids.filter(both), r"\d"):
            raise _one_or_two(edges, shared[0].as_py())
    return True


def require_one_kind(edges: EdgeTable, ids: Cells, index: np.ndarray, listed: bool = False) -> None:
    """Refuse ends whose names do not say, if their numbers may be those of two kinds of node.

    They are `listed` if a table has the `ids` under a name that is of neither end.
    """
    if edges.two_kinds is not None or index.shape[1] < FEW_ROWS:
        return
    if not pc.all(pc.ascii_is_decimal(ids)).as_py():
        return  # names and codes do not recur by chance
    counts = [np.bincount(end, minlength=len(ids)) for end in index]
    shared = np.flatnonzero((counts[0] > 0) & (counts[1] > 0))
    loops = np.count_nonzero(index[0] == index[1])
    if not len(shared) or (not loops and counts[0] @ counts[1] / index.shape[1] >= _BY_CHANCE):
        return  # user 3 would have met item 3
    values = ids.cast(pa.float64()).to_numpy()
    shorter, longer = sorted((values[count > 0] for count in counts), key=np.max)
    uneven = shorter.max() < 0.9 * longer.max()
    if edges.headless:
        # Most lists without a header are plain graphs. Users count up to their own end, and
        # ratings have a third column.
        counted = 0.9 * shorter.max() <= len(shorter)
        suspect = uneven and counted and (loops or len(edges.table.header) > 2)
    else:
        suspect = uneven or (loops and not listed)
    # A list of undirected edges often puts the lesser id first.
    if suspect and 0 < (values[index[0]] < values[index[1]]).sum() < index.shape[1] - loops:
        raise _one_or_two(edges, ids[int(shared[0])].as_py())


def _one_or_two(edges: EdgeTable, shared: str) -> UsageError:
    source, target = edges.ends
    return UsageError(
        f"{edges.table.path}: the id {shared!r} is in both {source!r} and {target!r}. If those are "
        "two kinds of node, such as users and items, give --data.bipartite true. If it is one "
        "node, give --data.bipartite false."
    )


def side_of_nodes(edges: EdgeTable, id_column: str | None, ids: Cells) -> int | None:
    """Return the end whose kind of node a table holds, or None if it holds both, or neither."""
    ends = [pc.unique(edges.table.cells(end)) for end in edges.ends]
    held = [float((positions(end, ids) >= 0).mean()) if len(end) else 0.0 for end in ends]
    if not pc.any(pc.is_in(*ends)).as_py():
        return held.index(max(held)) if min(held) == 0 < max(held) else None
    kinds, kind = [named.kind_of(end) for end in edges.ends], named.kind_of(id_column or "")
    if kind in kinds and kinds[0] != kinds[1]:
        return kinds.index(kind)
    if min(held) < 0.9 and max(held) == 1:
        return held.index(1)
    source, target = edges.ends
    raise UsageError(
        f"{edges.table.path}: {source!r} and {target!r} are two kinds of node that share ids, and "
        "it is not clear which kind the table of nodes holds. Name its id column like one of the "
        "two, or give each kind its own ids. If they are one kind, give --data.bipartite false."
    )


def sides_of(index: np.ndarray, size: int, said: bool | None) -> np.ndarray | None:
    """Return [N]: 1 for sources, −1 for targets and 0 for the rest, if no node is both.

    In a handful of edges, or in a star, that may be chance, unless it is `said` to be so.
    """
    starts, ends = np.zeros((2, size), dtype=np.int8)
    starts[index[0]], ends[index[1]] = 1, 1
    recurring = index.size - starts.sum() - ends.sum()
    shown = recurring >= FEW_ROWS and min(starts.sum(), ends.sum()) > 1
    return None if (starts & ends).any() or not (said or shown) else starts - ends
