"""Join the table of edges to that of the nodes: find the nodes' ids, and each edge's two rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some
from datamodules.files.columns.id_column import find_codes, find_ids, holders
from datamodules.files.edges import bipartite, implied_nodes, spellings
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.edges.ends import FEW_ROWS
from datamodules.files.graphs.input_tables import InputTables
from datamodules.files.options import DROPPED, GraphOptions
from datamodules.files.tables import Table, matching
from datamodules.files.tables.matching import positions, row_numbers
from datamodules.files.tables.table import Cells, as_text

log = logging.getLogger(__name__)

_IDS = ("id", "node_id", "node id", "nodeid", "node", "vertex_id", "vertex")
_GRAPH_IDS = ("graph_id", "graph id", "graphid", "graph")


class JoinedTables:
    """A table with a row for each node, and the edges between those rows.

    Args:
        fitted: The encoding of a fitted model, whose names are tried first.
        taken: Columns of the nodes that are not their ids.
        many: Whether the data is known to be many graphs, or known not to be.

    Attributes:
        ids: [N] the nodes' ids as written, or their row numbers.
        edge_index: [2, E] rows of `nodes`. Empty if there are no `edges`.
        node_graphs: For many graphs, [N] the id of each node's graph.
        has_node_table: Whether anything is known of the nodes but their ids.
    """

    def __init__(
        self,
        tables: InputTables,
        options: GraphOptions,
        fitted: dict[str, Any],
        taken: Sequence[str],
        many: bool | None,
    ) -> None:
        self._options, self._fitted, self._taken = options, fitted, taken
        self._side_of_table: tuple[int, int] | None = None  # its end, and its number of rows
        self.edges = edges = None if tables.edges is None else self._edge_table(tables.edges)
        self.edge_index = np.empty((2, 0), dtype=np.int64)
        self.id_column: str | None = None
        self.notes: list[str] = []
        self.many = self._has_many(tables) if many is None else many
        require(edges or not self.many, "Many graphs need their edges. Give --data.edges.")
        require(
            not options.bipartite or (edges and not self.many and edges.table.unit != "edge"),
            "bipartite needs one graph's table of edges, with a column for each kind of node.",
        )
        if tables.nodes is None:
            self.has_node_table = False
            self._nodes_from_edges()
            return
        self._given_nodes = tables.nodes
        self._find_ids(options.id_column, by_edges=tables.matrix_size is None)
        self.has_node_table = any(name != self.id_column for name in self.nodes.header)
        if edges is not None:
            edges.settle(self.ids)
            size = tables.matrix_size
            self.edge_index = self._join(edges) if size is None else self._join_matrix(edges, size)

    def _edge_table(self, table: Table) -> EdgeTable:
        options, fitted = self._options, self._fitted
        also = ["weight", *_GRAPH_IDS, *filter(None, [options.weight_column, options.graph_column])]
        others = [*options.named, *filter(None, [options.split_column, options.link_column])]
        ends = options.source_column, options.target_column
        return EdgeTable(table, also, ends, fitted.get("ends", []) if fitted else None, others)

    def graph_column(self, table: Table | None) -> str | None:
        """Return the column that says which graph a row is in, if the table has one."""
        given = self._options.graph_column
        usual = [given or self._fitted.get("graph_column"), *_GRAPH_IDS]
        usual = usual[:1] if given and not self._fitted else usual
        return None if table is None else table.find(*filter(None, usual))

    def _has_many(self, tables: InputTables) -> bool:
        """A graph column in the nodes alone may be a feature, so the user has to say."""
        in_edges = self.edges is not None and self.graph_column(self.edges.table) is not None
        asked = tables.graphs is not None or self._options.graph_column is not None
        name = self.graph_column(tables.nodes)
        if name and not (asked or in_edges):
            log.info("Column %r is a feature. --data.graph_column makes it part the graphs.", name)
        return asked or (in_edges and (tables.nodes is None or name is not None))

    def _graphs_of(self, table: Table) -> Cells:
        if (name := self.graph_column(table)) is None:
            raise no_graph_column(table)
        matching.require_filled(table, name, "graph")
        return table.cells(name)

    @property
    def _edge_graphs(self) -> Cells | None:
        name = self.many and self.edges and self.graph_column(self.edges.table)
        return self.edges.table.cells(name) if name and self.edges else None

    def _node_keys(self) -> Cells:
        """What the edges' ends are matched with. If they name their graph, ids may recur."""
        plain = self._edge_graphs is None
        return self.ids if plain else matching.within(self.node_graphs, self.ids)

    def _match(self, edges: EdgeTable) -> np.ndarray:
        ends, graphs = edges.cells, self._edge_graphs
        ends = ends if graphs is None else matching.within(matching.chain(graphs, graphs), ends)
        return positions(ends, self._node_keys()).reshape(2, -1)

    def _nodes_from_edges(self) -> None:
        if (edges := self.edges) is None:
            raise UsageError("Give --data.nodes, --data.edges or --data.path.")
        require(not self._options.id_column or self._fitted, "id_column needs a table of nodes.")
        edges.settle(None)
        table = edges.table
        table.require_rows()
        implied_nodes.require_ends(edges)
        if self.many:
            graphs = self._graphs_of(table)
            both = pa.table({"graph": matching.chain(graphs, graphs), "id": edges.cells})
            both = both.group_by(["graph", "id"], use_threads=False).aggregate([])
            self.ids, self.node_graphs = both["id"], both["graph"]
            spellings.refuse_twins(table, edges.ends, pc.unique(self.ids))
            self.edge_index = self._match(edges)
        else:
            self.ids, self.edge_index = implied_nodes.from_edges(edges, *self._kinds(edges))
        self.nodes = Table(table.path, [], [], range(len(self.ids)), unit="node")

    def _find_ids(self, given: str | None, by_edges: bool) -> None:
        nodes = self.nodes = self._given_nodes
        edges, taken, before = self.edges, self._taken, self._fitted.get("id_column")
        if self.many:
            self.node_graphs = self._graphs_of(nodes)
            taken = [*taken, str(self.graph_column(nodes))]
        if given == before and nodes.find(given or "") is None:  # a new file may lack it
            given = None
        holding = edges.sample() if edges and by_edges else None
        ends = edges.ends if edges and edges.two_kinds else []
        name = find_ids(nodes, given, [before, *_IDS, *ends], taken, holding)
        if name is None and not (edges and edges.table):
            features = [name for name, role in self._options.roles if role != DROPPED]
            if before is not None or not self._fitted:
                name = find_codes(nodes, [*taken, *features])
        elif name is None and edges and by_edges and _uses_index(edges, nodes):
            columns, name = [nodes.left_over, *nodes.columns], ""
            nodes = replace(nodes, header=[name, *nodes.header], columns=columns)
        self.id_column = name
        if name is None:
            if before:
                log.warning(
                    "The fitted ids were in column %r, which %s lacks, so its rows are numbered "
                    "from 0. --data.id_column names another.",
                    *(before, nodes.path),
                )
            require(
                self._edge_graphs is None,
                f"{nodes.path} needs a column of node ids. Name it with --data.id_column.",
            )
            self.ids = row_numbers(len(nodes))
            return
        if name == nodes.header[0] and not self.many:
            nodes = matching.drop_comments(nodes, holding)
        matching.require_filled(nodes, name, "id")
        spellings.require_exact(nodes, name)
        self.ids = nodes.cells(name)
        self.nodes = matching.merge_repeats(nodes, self._node_keys(), name)
        self.ids = self.nodes.cells(name)
        if self.many:
            self.node_graphs = self._graphs_of(self.nodes)

    def _join_matrix(self, edges: EdgeTable, size: int) -> np.ndarray:
        """Ids that count from 0 or from 1 are the matrix's rows. Others stand in their order."""
        require(
            len(self.nodes) == size,
            f"{self.nodes.path} has {len(self.nodes):,} rows, but the matrix of edges has "
            f"{size:,}.",
        )
        counted = (positions(row_numbers(size + n).slice(n), self.ids) for n in (0, 1))
        rows = next((rows for rows in counted if rows.min() >= 0), np.arange(size))
        numbers = np.stack([edges.table.stored(end).to_numpy() for end in edges.ends])
        inside = (numbers >= 0) & (numbers < size)
        if not inside.all():
            raise edges.unknown(inside - 1, f"the {size:,} rows of its nodes.")
        return rows[numbers]

    def _join(self, edges: EdgeTable) -> np.ndarray:
        self._add_other_side(edges)
        index = self._match(edges)
        if index.min(initial=0) < 0:
            index = self._with_unknown_nodes(edges, index)
        elif self.has_node_table and self.id_column is None:
            require(
                not index.size or not index.min() or self._fitted,
                f"{self.nodes.path} has no id column, and no edge names row 0, so the edges could "
                "count its rows from 0 or from 1. Add a column named id, or name one with "
                "--data.id_column.",
            )
            self.notes.append(f"{self.nodes.path} has no ids, so the edges name its rows, from 0")
        if self._kinds(edges)[0] is None and not (self.many or edges.headless):
            listed = (self.id_column or "id").casefold() in _IDS
            bipartite.require_one_kind(edges, self.ids, index, listed)
        return index

    def _with_unknown_nodes(self, edges: EdgeTable, index: np.ndarray) -> np.ndarray:
        name, options = self.id_column, self._options
        about = f"its ids are in column {name!r}" if name else "its ids are its index"
        if name is None:
            about = "it has no id column, so its ids are row numbers from 0; set id_column"
        where = f"{self.nodes.path} ({about})"
        better = [] if self._side_of_table else holders(self.nodes, self._taken, edges.sample())
        if better and name not in better:
            # An `id` that the edges hardly use is some other system's.
            unused = index.shape[1] >= FEW_ROWS and (index < 0).mean() > 0.9
            if unused and len(better) == 1 and options.id_column is None:
                self._find_ids(better[0], by_edges=True)
                index = self._match(edges)
                return index if index.min() >= 0 else self._with_unknown_nodes(edges, index)
            fits = f"Column {better[0]!r} fits the edges: try --data.id_column {quote(better[0])}."
            raise edges.unknown(index, f"{where}. {fits}")
        ids, index = implied_nodes.with_unknown_nodes(
            edges, self.ids, index, options.unknown_nodes, where, self.many
        )
        self._grow(ids)
        return index

    def _grow(self, ids: Cells) -> None:
        self.ids, self.nodes = ids, self.nodes.padded(len(ids))

    def _kinds(self, edges: EdgeTable) -> tuple[bool | None, Sequence[str]]:
        """Return whether the ends are known to be two kinds of node, and any fitted prefixes."""
        said, fitted = self._options.bipartite, self._fitted
        if said is False or not fitted or fitted.get("ends", edges.ends) != edges.ends:
            return said, ("", "")
        prefixes = fitted.get("id_prefixes", ("", ""))
        return bool(said or any(prefixes) or ("ends" in fitted and edges.two_kinds)), prefixes

    def _add_other_side(self, edges: EdgeTable) -> None:
        """Where the table holds one of two kinds of node, the edges give the other."""
        said, prefixes = self._kinds(edges)
        if self.many or not (edges.two_kinds if said is None else said):
            return
        if (side := bipartite.side_of_nodes(edges, self.id_column, self.ids)) is not None:
            new = implied_nodes.other_side(edges, side, self.ids, prefixes)
            self._side_of_table = side, len(self.ids)
            self.notes.append(f"{len(new):,} nodes are added from column {edges.ends[1 - side]}")
            self._grow(matching.chain(self.ids, new))

    def sides(self, edges: EdgeTable, linked: np.ndarray | None) -> Tensor | None:
        """Return `NodeGraph.sides`, going by all rows or else by those that are `linked`."""
        index, size, said = self.edge_index, len(self.ids), self._options.bipartite
        if said is False:
            return torch.zeros(size, dtype=torch.int8)
        said = said or any(edges.prefixes) or edges.two_kinds
        sides = bipartite.sides_of(index, size, said)
        if sides is None and linked is not None:
            sides = bipartite.sides_of(index[:, linked], size, said)
        if sides is not None and self._side_of_table is not None:
            end, rows = self._side_of_table
            sides[:rows] = -1 if end else 1
        return None if sides is None else torch.from_numpy(sides)


def _uses_index(edges: EdgeTable, nodes: Table) -> bool:
    """Edges name a filtered DataFrame's rows by its index, unless only their places fit."""
    if nodes.left_over is None:
        return False
    ends = matching.chain(*map(edges.table.cells, edges.ends))
    readings = as_text(nodes.left_over), row_numbers(len(nodes))
    by_index, by_place = (positions(ends, ids).min() >= 0 for ids in readings)
    return by_index or not by_place


def no_graph_column(table: Table) -> UsageError:
    return UsageError(
        f"Many graphs need a column that says which graph a row of {table.path} is in. "
        f"Name it with --data.graph_column. The table has: {some(table.header, 30)}."
    )
