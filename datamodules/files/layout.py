"""Join a user's tables: which row is which node, edge and graph."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some
from datamodules.files import many_graphs
from datamodules.files.columns import roles
from datamodules.files.edges import id_spaces, joining, listed_pairs, spellings
from datamodules.files.edges import ids as matching
from datamodules.files.edges.edge_table import EdgeTable, Ends
from datamodules.files.edges.ends import FEW_ROWS
from datamodules.files.edges.joining import Joined, UnknownNodes, with_blank_rows
from datamodules.files.formats.opening import Parts, matrix_ids
from datamodules.files.tables import Table
from datamodules.files.tables.cells import Cells
from datamodules.graph import ListedPairs

log = logging.getLogger(__name__)

IDS = ("id", "node_id", "node id", "nodeid", "node", "vertex_id", "vertex")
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
        has_node_table: Whether anything is known of the nodes but their ids.
        edge_roles: The edges' columns that are no features, with what they are instead.
        listed, sides: Those of a `NodeGraph`, for a link task.
        encoding: What a fitted model needs to read new edges in the same way.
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
        self.listed: ListedPairs | None = None
        self.sides: Tensor | None = None
        self._side_of_table: tuple[int, int] | None = None  # its end, and its number of rows
        if parts.edges is not None:
            also = ["weight", *GRAPH_IDS, *filter(None, [names.weight_column, names.graph_column])]
            others = [*names.features, *names.drop, names.split_column, names.link_column]
            before = fitted.get("ends", []) if fitted else None
            self.edges = EdgeTable(parts.edges, also, names.ends, before, [*filter(None, others)])
        self.many = self._has_many(parts.nodes) if many is None else many
        require(self.edges or not self.many, "Many graphs need their edges. Give --data.edges.")
        require(
            not names.bipartite or (parts.edges and not self.many and parts.edges.unit != "edge"),
            "bipartite needs one graph's table of edges, with a column for each kind of node.",
        )
        if parts.nodes is None:
            self._nodes_from_edges()
        else:
            self.nodes = self._given_nodes = parts.nodes
            self._find_ids(names.id_column, taken, by_edges=parts.matrix_size is None)
        self.has_node_table = any(name != self.id_column for name in self.nodes.header)
        if self.edges is not None and self.edge_index is None:
            self._join_edges(self.edges, taken, parts.matrix_size)
        if self.many:
            self._join_graphs()

    def read_pairs(self, for_links: bool, fitted: dict[str, Any]) -> None:
        """Read what the edges' table says of each pair. `fitted` is a model's spec, or empty."""
        edges, index, names = self.edges, self.edge_index, self._names
        require(
            names.link_column is None or (edges and not self.many),
            "link_column needs one graph's table of edges.",
        )
        if edges is None or index is None:
            return
        self.edge_roles |= dict(zip(edges.ends, ("from", "to"), strict=True))
        self.encoding |= {"ends": edges.ends}
        if any(edges.prefixes):
            self.encoding["id_prefixes"] = edges.prefixes
            marked = " and ".join(f"{prefix}1" for prefix in edges.prefixes if prefix)
            self.notes.append(f"Two kinds of node share ids, so they are told apart as in {marked}")
        if self.many:
            return
        taken = [*edges.ends, *names.features, *names.drop, names.weight_column or "weight"]
        split_column = names.split_column if for_links else None
        said = listed_pairs.read_columns(
            edges.table, taken, names.link_column, split_column, for_links, fitted.get("encoding")
        )
        self.edge_roles |= said.roles
        self.encoding |= said.encoding
        if for_links:
            self.listed = said.pairs(index)
            self.sides = self._sides(edges, index, said.linked)
        if said.linked is not None:
            self.notes.append(f"{np.count_nonzero(~said.linked):,} listed pairs are no links")
            edges.keep(np.flatnonzero(said.linked))
            self.edge_index = index[:, said.linked]

    def _sides(
        self, edges: EdgeTable, index: np.ndarray, linked: np.ndarray | None
    ) -> Tensor | None:
        size, said = len(self.ids), self._names.bipartite
        if said is False:
            return torch.zeros(size, dtype=torch.int8)
        said = said or any(edges.prefixes) or id_spaces.two_kinds(edges)
        sides = id_spaces.sides_of(index, size, said)
        if sides is None and linked is not None:
            sides = id_spaces.sides_of(index[:, linked], size, said)
        if sides is not None and self._side_of_table is not None:
            end, rows = self._side_of_table
            sides[:rows] = -1 if end else 1
        return None if sides is None else torch.from_numpy(sides)

    def _kinds(self, edges: EdgeTable) -> tuple[bool | None, Sequence[str]]:
        """Return whether the ends are known to be two kinds of node, and any fitted prefixes."""
        said, fitted = self._names.bipartite, self._fitted
        if said is False or not fitted or fitted.get("ends", edges.ends) != edges.ends:
            return said, ("", "")
        prefixes = fitted.get("id_prefixes", ("", ""))
        by_name = "ends" in fitted and id_spaces.two_kinds(edges)
        return bool(said or any(prefixes) or by_name), prefixes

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
        joining.require_ends(edges)
        if self.many:
            graphs = self._require_graph_column(table)
            both = pa.table({"graph": matching.chain(graphs, graphs), "id": edges.cells})
            both = both.group_by(["graph", "id"], use_threads=False).aggregate([])
            self.ids, self._node_graphs = both["id"], both["graph"]
            spellings.refuse_twins(table, edges.ends, pc.unique(self.ids))
        else:
            self.ids, self.edge_index = joining.from_edges(edges, *self._kinds(edges))
        self.nodes = Table(table.path, [], [], range(len(self.ids)), unit="node")

    def _find_ids(self, given: str | None, taken: Sequence[str], by_edges: bool) -> None:
        nodes = self.nodes = self._given_nodes
        if self.many:
            self._node_graphs = self._require_graph_column(nodes)
            taken = [*taken, str(self.graph_column(nodes))]
        before = self._fitted.get("id_column")
        given = (
            None if given == before and not nodes.find(given or "") else given
        )  # a new file may lack it
        holding = self.edges.sample() if self.edges and by_edges else None
        ends = self.edges.ends if self.edges and id_spaces.two_kinds(self.edges) else []
        name = roles.find_ids(nodes, given, [before, *IDS, *ends], taken, holding)
        unlinked = not (self.edges and len(self.edges.table))
        if name is None and unlinked and (before is not None or not self._fitted):
            name = roles.find_codes(nodes, [*taken, *self._names.features])
        if name is None and holding is not None and self._edges_use_index():
            name = ""
        self.id_column = name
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
            self.ids = matching.row_numbers(len(nodes))
            return
        if name == nodes.header[0] and not self.many:
            nodes = matching.drop_comments(nodes, holding)
        matching.require_filled(nodes, name, "id")
        spellings.require_exact(nodes, name)
        self.ids = nodes.cells(name)
        self.nodes = matching.merge_repeats(nodes, self._keys(), name)
        self.ids = self.nodes.cells(name)
        if self.many:
            self._node_graphs = self._require_graph_column(self.nodes)

    def _edges_use_index(self) -> bool:
        """Edges may name rows that a filter took from a DataFrame, or else count those left."""
        if self.edges is None or self.nodes.header[-1:] != [""]:
            return False
        ends = matching.chain(*map(self.edges.table.cells, self.edges.ends))
        return bool((matching.positions(ends, matching.row_numbers(len(self.nodes))) < 0).any())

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
        self._add_other_side(edges)
        index = self._index(edges)
        if index.min(initial=0) < 0:
            index = self._with_unknown_nodes(edges, index, taken)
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
            id_spaces.require_one_kind(edges, self.ids, index, listed)
        self.edge_index = index

    def _index(self, edges: EdgeTable) -> np.ndarray:
        return matching.positions(self._edge_keys(edges), self._keys()).reshape(2, -1)

    def _add_other_side(self, edges: EdgeTable) -> None:
        """Where the table holds one of two kinds of node, the edges give the other."""
        said, prefixes = self._kinds(edges)
        if self.many or not (id_spaces.two_kinds(edges) if said is None else said):
            return
        if (side := id_spaces.side_of_nodes(edges, self.id_column, self.ids)) is not None:
            new = joining.other_side(edges, side, self.ids, prefixes)
            self._side_of_table = side, len(self.ids)
            self.notes.append(f"{len(new):,} nodes are added from column {edges.ends[1 - side]}")
            self._grow(matching.chain(self.ids, new))

    def _grow(self, ids: Cells) -> None:
        self.ids, self.nodes = ids, with_blank_rows(self.nodes, len(ids) - len(self.ids))

    def _with_unknown_nodes(
        self, edges: EdgeTable, index: np.ndarray, taken: Sequence[str]
    ) -> np.ndarray:
        where = f"{self.nodes.path} (its ids are in column {self.id_column!r})"
        if self.id_column == "":
            where = f"{self.nodes.path} (its ids are its index)"
        if self.id_column is None:
            where = f"{self.nodes.path} (it has no id column, so its ids are row numbers from 0; "
            where += "set id_column)"
        better = [] if self._side_of_table else roles.holders(self.nodes, taken, edges.sample())
        if better and self.id_column not in better:
            # An `id` that the edges hardly use is some other system's.
            unused = index.shape[1] >= FEW_ROWS and (index < 0).mean() > 0.9
            if unused and len(better) == 1 and self._names.id_column is None:
                self._find_ids(better[0], taken, by_edges=True)
                index = self._index(edges)
                return index if index.min() >= 0 else self._with_unknown_nodes(edges, index, taken)
            way_out = f"Column {better[0]!r} fits the edges: try --data.id_column {better[0]}."
            raise edges.unknown(index, f"{where}. {way_out}")
        known = Joined(self.ids, index)
        ids, index = joining.with_unknown_nodes(edges, known, self._unknown_nodes, where, self.many)
        self._grow(ids)
        return index

    def _join_graphs(self) -> None:
        self.graph_ids = used = pc.unique(self._node_graphs)
        if (graphs := self.graphs) is not None:
            if (name := self.graph_key()) is None:
                raise _no_graph_column(graphs)
            self.graphs, self.graph_ids = many_graphs.join_graphs(graphs, name, used, self.nodes)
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
        return many_graphs.per_graph(table, names, owner, len(self.graph_ids))


def _no_graph_column(table: Table) -> UsageError:
    return UsageError(
        f"Many graphs need a column that says which graph a row of {table.path} is in. "
        f"Name it with --data.graph_column. The table has: {some(table.header, 30)}."
    )
