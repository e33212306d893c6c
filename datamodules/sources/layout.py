"""Join a user's tables: which row is which node, edge and graph."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError, require, some
from datamodules.sources import ids as matching
from datamodules.sources import roles
from datamodules.sources.edge_table import EdgeTable, Ends
from datamodules.sources.parts import Parts, matrix_ids
from datamodules.table import Table
from datamodules.table.cells import Cells, as_text, mask

log = logging.getLogger(__name__)

UnknownNodes = Literal["refuse", "drop", "add"]
IDS = ("id", "node_id", "node id", "nodeid", "node")
GRAPH_IDS = ("graph_id", "graph id", "graphid", "graph")


@dataclass(frozen=True)
class Names:
    """The columns that the user has named."""

    id_column: str | None = None
    graph_column: str | None = None
    ends: Ends = (None, None)
    weight_column: str | None = None
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    split_column: str | None = None
    link_column: str | None = None
    bipartite: bool | None = None


class Layout:
    """The tables, with a row for each node, each edge and each graph.

    Args:
        parts: The tables as they were read.
        names: The user's names for columns.
        fitted: The encoding of a fitted model, whose names are tried first.
        taken: Columns of the nodes that are not their ids.
        many: Whether the data is known to be many graphs, or known not to be.
        unknown_nodes: What becomes of an edge whose end is in no row.

    Attributes:
        ids: [N] the nodes' ids as written, or their row numbers.
        edge_index: [2, E] rows of `nodes`.
        owner: For many graphs, [N] each node's row of `graphs`.
        graph_ids: For many graphs, [G].
    """

    def __init__(
        self,
        parts: Parts,
        names: Names,
        fitted: dict[str, Any],
        taken: Sequence[str],
        many: bool | None,
        unknown_nodes: UnknownNodes,
    ) -> None:
        self._names, self._fitted, self._unknown_nodes = names, fitted, unknown_nodes
        self.graphs = parts.graphs
        self.edges: EdgeTable | None = None
        self.id_column: str | None = None
        self.edge_index: np.ndarray | None = None
        self.owner: np.ndarray | None = None
        self.edge_roles: dict[str, str] = {}
        self.encoding: dict[str, Any] = {}
        self.notes: list[str] = []
        self.listed: Any = None
        self.sides: Any = None
        if parts.edges is not None:
            also = ["weight", *GRAPH_IDS, *filter(None, [names.weight_column, names.graph_column])]
            self.edges = EdgeTable(parts.edges, also, names.ends)
        self.many = self._has_many(parts.nodes) if many is None else many
        require(self.edges or not self.many, "Many graphs need their edges. Give --data.edges.")
        self.has_node_table = parts.nodes is not None and bool(parts.nodes.header)
        if parts.nodes is None:
            self._nodes_from_edges()
        else:
            self.nodes = parts.nodes
            self._find_ids(taken, by_edges=parts.matrix_size is None)
        if self.edges is not None:
            self._join_edges(self.edges, taken, parts.matrix_size)
        if self.many:
            self._join_graphs()

    def read_pairs(self, for_links: bool, fitted: dict[str, Any]) -> None:
        """Read what the edges' table says of each pair, once the task is known."""
        if self.edges is not None:
            self.edge_roles |= dict(zip(self.edges.ends, ("from", "to"), strict=True))

    def graph_column(self, table: Table | None) -> str | None:
        usual = [self._names.graph_column or self._fitted.get("graph_column"), *GRAPH_IDS]
        usual = usual[:1] if self._names.graph_column and not self._fitted else usual
        return None if table is None else table.find(*filter(None, usual))

    def graph_key(self) -> str | None:
        """The column of `graphs` that holds their ids."""
        return self.graph_column(self.graphs) or (self.graphs and self.graphs.find("id")) or None

    @property
    def _edge_graphs(self) -> Cells | None:
        name = self.many and self.edges and self.graph_column(self.edges.table)
        return self.edges.table.cells(name) if name and self.edges else None

    def _has_many(self, nodes: Table | None) -> bool:
        """A graph column in the nodes alone may be a feature, so the user has to say."""
        in_edges = self.edges is not None and self.graph_column(self.edges.table) is not None
        asked = self.graphs is not None or self._names.graph_column is not None
        if not (asked or in_edges) and (name := self.graph_column(nodes)):
            log.info("Column %r is a feature. --data.graph_column makes it part the graphs.", name)
        return asked or (in_edges and (nodes is None or self.graph_column(nodes) is not None))

    def _require_graph_column(self, table: Table) -> Cells:
        if (name := self.graph_column(table)) is None:
            raise _no_graph_column(table)
        matching.require_filled(table, name, "graph")
        return table.cells(name)

    def _keys(self) -> Cells:
        """What the edges' ends are matched with."""
        if self._edge_graphs is None:
            return self.ids
        return matching.within(self._node_graphs, self.ids)

    def _edge_keys(self, edges: EdgeTable) -> Cells:
        if (graphs := self._edge_graphs) is None:
            return edges.cells
        return matching.within(matching.chain(graphs, graphs), edges.cells)

    def _nodes_from_edges(self) -> None:
        if (edges := self.edges) is None:
            raise UsageError("Give --data.nodes, --data.edges or --data.path.")
        require(self._names.id_column is None or self._fitted, "id_column needs a table of nodes.")
        edges.settle(None)
        table = edges.table
        table.require_rows()
        _require_ends(edges)
        if self.many:
            graphs = self._require_graph_column(table)
            both = pa.table({"graph": matching.chain(graphs, graphs), "id": edges.cells})
            both = both.group_by(["graph", "id"], use_threads=False).aggregate([])
            self.ids, self._node_graphs = both["id"], both["graph"]
        else:
            self.ids = matching.in_natural_order(pc.unique(edges.cells))
            matching.warn_of_twins(table.path, self.ids)
        self.nodes = Table(table.path, [], [], range(len(self.ids)), unit="node")

    def _find_ids(self, taken: Sequence[str], by_edges: bool) -> None:
        nodes, given = self.nodes, self._names.id_column
        if self.many:
            self._node_graphs = self._require_graph_column(nodes)
            taken = [*taken, str(self.graph_column(nodes))]
        before = self._fitted.get("id_column")
        given = None if given == before else given  # a new file may lack what the fit named
        holding = self.edges.sample() if self.edges and by_edges else None
        name = roles.find_ids(nodes, given, [before, *IDS], taken, holding)
        unlinked = not (self.edges and len(self.edges.table))
        if name is None and unlinked and (before is not None or not self._fitted):
            name = roles.find_codes(nodes, [*taken, *self._names.features])
        self.id_column = name
        if name is None and before is not None:
            log.warning(
                "The fitted ids were in column %r, which %s lacks, so its rows are numbered from "
                "0. --data.id_column names another.",
                *(before, nodes.path),
            )
        if name is None:
            require(
                self._edge_graphs is None,
                f"{nodes.path} needs a column of node ids. Name it with --data.id_column.",
            )
            self.ids = matching.row_numbers(len(nodes))
            return
        if name == nodes.header[0] and not self.many:
            nodes = matching.drop_comments(nodes, holding)
        matching.require_filled(nodes, name, "id")
        self.ids = nodes.cells(name)
        self.nodes = matching.merge_repeats(nodes, self._keys(), name)
        self.ids = self.nodes.cells(name)
        if self.many:
            self._node_graphs = self._require_graph_column(self.nodes)

    def _join_edges(self, edges: EdgeTable, taken: Sequence[str], matrix_size: int | None) -> None:
        edges.settle(self.ids)
        if matrix_size is not None:
            rows = matching.positions(matrix_ids(self.nodes, self.ids, matrix_size), self.ids)
            numbers = np.stack([edges.table.stored(end).to_numpy() for end in edges.ends])
            inside = (numbers >= 0) & (numbers < matrix_size)
            if not inside.all():
                raise edges.unknown(inside - 1, f"the {matrix_size:,} rows of its nodes.")
            self.edge_index = rows[numbers]
            return
        index = matching.positions(self._edge_keys(edges), self._keys()).reshape(2, -1)
        if index.min(initial=0) < 0:
            index = self._with_unknown_nodes(edges, index, taken)
        elif self.has_node_table and self.id_column is None:
            log.warning("%s has no id column, so edges name its rows, from 0.", self.nodes.path)
        self.edge_index = index

    def _with_unknown_nodes(
        self, edges: EdgeTable, index: np.ndarray, taken: Sequence[str]
    ) -> np.ndarray:
        where = f"its ids are in column {self.id_column!r}"
        if self.id_column is None:
            where = "it has no id column, so its ids are row numbers from 0; set id_column"
        better = roles.holders(self.nodes, taken, edges.sample())
        if better and self.id_column not in better:
            way_out = f"Column {better[0]!r} fits the edges: try --data.id_column {better[0]}."
            raise edges.unknown(index, f"{self.nodes.path} ({where}). {way_out}")
        unknown = index < 0
        if self._unknown_nodes == "refuse" or unknown.all():
            way_out = "" if unknown.all() else " --data.unknown_nodes drop or add would go on."
            raise edges.unknown(index, f"{self.nodes.path} ({where}).{way_out}")
        first = str(edges.unknown(index, f"{self.nodes.path}."))
        if self._unknown_nodes == "drop":
            log.warning("%s Those edges are dropped.", first)
            kept = np.flatnonzero(~unknown.any(0))
            edges.table = edges.table.take(kept)
            return index[:, kept]
        require(not self.many, f"{first} Among many graphs, unknown nodes cannot be added.")
        _require_ends(edges)
        new = matching.in_natural_order(pc.unique(edges.cells.filter(pa.array(unknown.ravel()))))
        log.warning("%s Added %d node(s), without features or labels.", first, len(new))
        self.ids = matching.chain(self.ids, new)
        self.nodes = _with_blank_rows(self.nodes, len(new))
        return matching.positions(edges.cells, self.ids).reshape(2, -1)

    def _join_graphs(self) -> None:
        self.graph_ids = used = pc.unique(self._node_graphs)
        if (graphs := self.graphs) is not None:
            if (name := self.graph_key()) is None:
                raise _no_graph_column(graphs)
            matching.require_filled(graphs, name, "graph")
            graphs = matching.merge_repeats(graphs, graphs.cells(name), name)
            listed = graphs.cells(name)
            new = used.filter(pa.array(matching.positions(used, listed) < 0))
            require(len(new) < len(used), f"No graph of {self.nodes.path} is in {graphs.path}.")
            empty = listed.filter(pa.array(matching.positions(listed, used) < 0))
            for ids, what in ((new, "are not in it, and so unlabelled"), (empty, "have no nodes")):
                if len(ids):
                    log.warning(
                        "%s: these graphs %s: %s.", graphs.path, what, some(ids.to_pylist())
                    )
            self.graph_ids = matching.chain(listed, new)
            self.graphs = _with_blank_rows(graphs, len(new))
        self.owner = matching.positions(self._node_graphs, self.graph_ids)
        assert self.edges is not None and self.edge_index is not None
        ends = self.owner[self.edge_index]
        if len(across := np.flatnonzero(ends[0] != ends[1])):
            first, second = (self.graph_ids[int(end)].as_py() for end in ends[:, across[0]])
            raise self.edges.table.error(
                across[0], f"this joins the graphs {first!r} and {second!r}."
            )

    def node_names(self) -> list[str]:
        """Name the nodes of many graphs: as written or, if ids recur, as `graph:id`."""
        distinct = pc.count_distinct(self.ids).as_py() == len(self.ids)
        return (
            self.ids if distinct else matching.within(self._node_graphs, self.ids, ":")
        ).to_pylist()

    def per_graph(self, table: Table, names: Sequence[str]) -> Table:
        """Return a row per graph of columns that the nodes or the edges repeat within it."""
        assert self.owner is not None and self.edge_index is not None
        owner = self.owner if table is self.nodes else self.owner[self.edge_index[0]]
        columns, first = [], np.full(len(self.graph_ids), -1)
        for name in names:
            cells = table.cells(name)
            filled = np.flatnonzero(mask(pc.not_equal(cells, "")))
            rows = np.full(len(self.graph_ids), -1)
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


def _no_graph_column(table: Table) -> UsageError:
    return UsageError(
        f"Many graphs need a column that says which graph a row of {table.path} is in. "
        f"Name it with --data.graph_column. The table has: {some(table.header, 30)}."
    )


def _require_ends(edges: EdgeTable) -> None:
    for end in edges.ends:
        matching.require_filled(edges.table, end, "end of an edge")


def _with_blank_rows(table: Table, count: int) -> Table:
    return table.take(np.pad(np.arange(len(table)), (0, count), constant_values=-1))
