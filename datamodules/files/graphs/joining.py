"""Join the table of edges to that of the nodes: find the nodes' ids, and each edge's two rows."""

import logging
from collections.abc import Mapping, Sequence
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
from datamodules.files.columns.targets import fixing_target
from datamodules.files.edges import bipartite, spellings
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.edges.ends import FEW_ROWS
from datamodules.files.graphs.input_tables import InputTables
from datamodules.files.options import DROPPED, GraphOptions
from datamodules.files.tables import Table, matching
from datamodules.files.tables.matching import chain, in_natural_order, positions, row_numbers
from datamodules.files.tables.table import Cells, as_text
from datamodules.spec import Level, Spec

log = logging.getLogger(__name__)

IDS = ("id", "node_id", "node id", "nodeid", "node", "vertex_id", "vertex")
GRAPH_IDS = ("graph_id", "graph id", "graphid", "graph")


class JoinedTables:
    """A table with a row for each node, and the edges between those rows.

    The names in a fitted model's `spec` are tried first.

    Attributes:
        ids: [N] the nodes' ids as written, or their row numbers.
        edge_index: [2, E] rows of `nodes`. Empty if there are no `edges`.
        node_graphs: For many graphs, [N] the id of each node's graph.
        has_node_table: Whether anything is known of the nodes but their ids.
    """

    def __init__(
        self, tables: InputTables, options: GraphOptions, spec: Spec | None, task: Level | None
    ) -> None:
        self._options, self._fitted = options, {} if spec is None else spec["encoding"]
        fixed = fixing_target(spec)
        # The nodes' columns that are not their ids.
        self._taken = [*options.targets, *(fixed["targets"] if fixed else ())]
        self._taken += [column["name"] for column in self._fitted.get("columns", ())]
        self._side_of_table: tuple[int, int] | None = None  # its end, and its number of rows
        edges = None if tables.edges is None else edge_table(tables.edges, options, self._fitted)
        self.edges = edges
        self.edge_index = np.empty((2, 0), dtype=np.int64)
        self.id_column: str | None = None
        self.notes: list[str] = []
        many = True if task == "graph" else fixed.get("collection", False) if fixed else None
        self.many = self._has_many(tables) if many is None else many
        require(edges or not self.many, "Many graphs need their edges. Give --data.edges.")
        require(
            not options.bipartite or (edges and not self.many and edges.table.unit != "edge"),
            "bipartite needs one graph's table of edges, with a column for each kind of node.",
        )
        self.has_node_table = False
        if tables.nodes is not None:
            self._given_nodes, size = tables.nodes, tables.matrix_size
            self._find_ids(options.id_column, by_edges=size is None)
            self.has_node_table = any(name != self.id_column for name in self.nodes.header)
        if edges is not None and tables.nodes is None:
            self._nodes_from_edges(edges)
        elif edges is not None:
            edges.settle(self.ids)
            self.edge_index = self._join(edges) if size is None else self._join_matrix(edges, size)

    def graph_column(self, table: Table | None) -> str | None:
        """Return the column that says which graph a row is in, if the table has one."""
        given = self._options.graph_column
        usual = () if given and not self._fitted else GRAPH_IDS
        given = given or self._fitted.get("graph_column")
        return None if table is None else table.find(given, *usual)

    def _has_many(self, tables: InputTables) -> bool:
        """A graph column in the nodes alone may be a feature, so the user has to say."""
        in_edges = self.edges is not None and self.graph_column(self.edges.table) is not None
        asked = tables.graphs is not None or self._options.graph_column is not None
        name = self.graph_column(tables.nodes)
        if name and not (asked or in_edges):
            log.info("Column %r is a feature. --data.graph_column makes it part the graphs.", name)
        return asked or (in_edges and (tables.nodes is None or name is not None))

    def graphs_of(self, table: Table, fallback: str | None = None) -> str:
        """Return a `graph_column` that must be there, and filled."""
        if (name := self.graph_column(table) or fallback) is None:
            raise UsageError(
                f"Many graphs need a column that says which graph a row of {table.path} is in. "
                f"Name it with --data.graph_column. The table has: {some(table.header, 30)}."
            )
        table.require_filled(name, "graph")
        return name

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
        ends = ends if graphs is None else matching.within(chain(graphs, graphs), ends)
        return positions(ends, self._node_keys()).reshape(2, -1)

    def _nodes_from_edges(self, edges: EdgeTable) -> None:
        require(not self._options.id_column or self._fitted, "id_column needs a table of nodes.")
        edges.settle(None)
        table = edges.table
        table.require_rows()
        edges.require_ends()
        if self.many:
            graphs = table.cells(self.graphs_of(table))
            both = pa.table({"graph": chain(graphs, graphs), "id": edges.cells})
            both = both.group_by(["graph", "id"], use_threads=False).aggregate([])
            self.ids, self.node_graphs = both["id"], both["graph"]
            spellings.refuse_twins(table, edges.ends, pc.unique(self.ids))
        else:
            self.ids = in_natural_order(pc.unique(edges.cells))
            spellings.refuse_strays(table, edges.ends, self.ids)
            for end in edges.ends if self._options.bipartite else ():  # user 1 is not film 001
                spellings.refuse_twins(table, [end], in_natural_order(pc.unique(table.cells(end))))
            if not self._options.bipartite:
                spellings.refuse_twins(table, edges.ends, self.ids)
        self.edge_index = index = self._match(edges)
        said, prefixes = self._kinds(edges)
        if not self.many and (any(prefixes) or bipartite.must_part(edges, self.ids, index, said)):
            edges.keep_apart(prefixes if any(prefixes) else bipartite.prefixes(edges))
            used = [np.bincount(end, minlength=len(self.ids)) > 0 for end in index]
            places = np.concatenate(used).cumsum().reshape(2, -1) - 1
            self.ids = chain(*map(matching.prefixed, edges.prefixes, map(self.ids.filter, used)))
            self.edge_index = np.take_along_axis(places, index, axis=1)
        self.nodes = Table(table.path, [], [], range(len(self.ids)), unit="node")

    def _find_ids(self, given: str | None, by_edges: bool) -> None:
        nodes, edges, before = self._given_nodes, self.edges, self._fitted.get("id_column")
        taken = [*self._taken, self.graphs_of(nodes)] if self.many else self._taken
        if given == before and nodes.find(given or "") is None:  # a new file may lack it
            given = None
        holding = edges.sample() if edges and by_edges else None
        ends = edges.ends if edges and edges.two_kinds else []
        name = find_ids(nodes, given, [before, *IDS, *ends], taken, holding)
        if name is None and not (edges and edges.table):
            features = [name for name, role in self._options.roles if role != DROPPED]
            if before is not None or not self._fitted:
                name = find_codes(nodes, [*taken, *features])
        elif name is None and edges and by_edges and _uses_index(edges, nodes):
            columns, name = [nodes.left_over, *nodes.columns], ""
            nodes = replace(nodes, header=[name, *nodes.header], columns=columns)
        if name is None and before:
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
            self._take_nodes(nodes, None)
            return
        if name == nodes.header[0] and not self.many:
            nodes = matching.drop_comments(nodes, holding)
        nodes.require_filled(name, "id")
        spellings.require_exact(nodes, name)
        self._take_nodes(nodes, name)
        self._take_nodes(matching.merge_repeats(nodes, self._node_keys(), name), name)

    def _take_nodes(self, nodes: Table, id_column: str | None) -> None:
        self.nodes, self.id_column = nodes, id_column
        self.ids = row_numbers(len(nodes)) if id_column is None else nodes.cells(id_column)
        self.node_graphs = nodes.cells(self.graphs_of(nodes)) if self.many else None

    def _join_matrix(self, edges: EdgeTable, size: int) -> np.ndarray:
        """Ids that count from 0 or from 1 are the matrix's rows. Others stand in their order."""
        sizes = f"{len(self.nodes):,} rows, but the matrix of edges has {size:,}"
        require(len(self.nodes) == size, f"{self.nodes.path} has {sizes}.")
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
            listed = (self.id_column or "id").casefold() in IDS
            bipartite.require_one_kind(edges, self.ids, index, listed)
        return index

    def _with_unknown_nodes(self, edges: EdgeTable, index: np.ndarray) -> np.ndarray:
        """Refuse the ends that are −1, or drop those edges, or add their nodes after the others."""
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
        unknown = index < 0
        cells = edges.cells.filter(unknown.ravel())
        if (hint := spellings.respelled(cells, self.ids)) or unknown.all():
            raise edges.unknown(index, f"{where}.{hint}")
        if options.unknown_nodes == "refuse":
            raise edges.unknown(index, f"{where}. --data.unknown_nodes drop or add would go on.")
        first = str(edges.unknown(index, f"{where}."))
        if options.unknown_nodes == "drop":
            log.warning("%s Those edges are dropped.", first)
            edges.keep(kept := np.flatnonzero(~unknown.any(0)))
            return index[:, kept]
        require(not self.many, f"{first} Among many graphs, unknown nodes cannot be added.")
        edges.require_ends()
        new = in_natural_order(pc.unique(cells))
        if not any(edges.prefixes):
            spellings.refuse_twins(edges.table, edges.ends, new)
        log.warning("%s Added %d node(s), without features or labels.", first, len(new))
        self._add_nodes(new)
        return self._match(edges)

    def _add_nodes(self, ids: Cells) -> None:
        self.ids = chain(self.ids, ids)
        self.nodes = self.nodes.padded(len(self.ids))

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
        if (side := bipartite.side_of_nodes(edges, self.id_column, self.ids)) is None:
            return
        edges.require_ends()
        end = edges.ends[other := 1 - side]
        new = in_natural_order(pc.unique(edges.table.cells(end)))
        spellings.refuse_twins(edges.table, [end], new)
        if any(prefixes) or (positions(new, self.ids) >= 0).any():
            own = prefixes[other] or bipartite.prefixes(edges)[other]
            edges.keep_apart([own, ""] if side else ["", own])
        self._side_of_table = side, len(self.ids)
        self.notes.append(f"{len(new):,} nodes are added from column {end}")
        self._add_nodes(matching.prefixed(edges.prefixes[other], new))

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


def edge_table(table: Table, options: GraphOptions, fitted: Mapping[str, Any]) -> EdgeTable:
    """Open a table of edges. `fitted` is a fitted model's encoding, or empty."""
    also = ["weight", *GRAPH_IDS, *filter(None, [options.weight_column, options.graph_column])]
    others = [
        *options.named,
        *filter(None, [options.split_column, options.link_column, options.time_column]),
    ]
    ends = options.source_column, options.target_column
    return EdgeTable(table, also, ends, fitted.get("ends", []) if fitted else None, others)


def _uses_index(edges: EdgeTable, nodes: Table) -> bool:
    """Edges name a filtered DataFrame's rows by its index, unless only their places fit."""
    if nodes.left_over is None:
        return False
    ends = chain(*map(edges.table.cells, edges.ends))
    readings = as_text(nodes.left_over), row_numbers(len(nodes))
    by_index, by_place = (positions(ends, ids).min() >= 0 for ids in readings)
    return by_index or not by_place
