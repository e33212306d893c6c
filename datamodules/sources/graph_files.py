"""A user's own tables and graph files."""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

from datamodules.base import GraphDataModule
from datamodules.data_options import DataOptions
from datamodules.errors import require
from datamodules.files.formats.networks import Network, NetworkX, copy_graph
from datamodules.files.graphs.builder import GraphBuilder
from datamodules.files.graphs.event_tables import SIDES, EventReader, names_edge_column
from datamodules.files.graphs.input_tables import InputTables, open_tables
from datamodules.files.graphs.snapshots import SnapshotBuilder
from datamodules.files.options import GraphOptions, Structure
from datamodules.files.tables import Frame, TableInput, as_input, read_table
from datamodules.files.tables.table import Cells
from datamodules.graph import GraphData
from datamodules.options import option
from datamodules.spec import Spec

log = logging.getLogger(__name__)

_INPUTS = ("nodes", "edges", "graphs", "path")
_TABLES = (*_INPUTS, *SIDES)


class GraphFilesOptions(GraphOptions, DataOptions):
    positional = (*_INPUTS, "target")

    nodes: TableInput | Frame | None = option(None, cli_type=str | Path | None)
    """A table with one row per node. Its columns without another role are features."""
    edges: TableInput | Frame | None = option(None, cli_type=str | Path | None)
    """A table of edges, or a file with an adjacency matrix. Without it, each node is linked to its
    nearest rows."""
    graphs: TableInput | Frame | None = option(None, cli_type=str | Path | None)
    """For many graphs, a table with one row per graph."""
    path: TableInput | Frame | NetworkX | Network | None = option(None, cli_type=str | Path | None)
    """The whole graph: a GraphML, GML, GEXF, Pajek, Matrix Market or NPZ file, a networkx graph, or
    a folder or a workbook whose files or sheets are named `nodes`, `edges` and `graphs`. Those
    three options replace its parts."""
    source_nodes: TableInput | Frame | None = option(None, cli_type=str | Path | None)
    """For links between two kinds of node, a table of the sources' features, such as users'."""
    target_nodes: TableInput | Frame | None = option(None, cli_type=str | Path | None)
    """The same for the targets, such as products. One that has no link yet is a candidate too."""

    def __post_init__(self) -> None:
        vars(self).update({name: _as_input(getattr(self, name), name) for name in _TABLES})
        super().__post_init__()
        given = self.nodes or self.edges or self.path
        require(given, "Give --data.nodes, --data.edges or --data.path.")
        sided = self.source_nodes or self.target_nodes
        require(
            not sided or (self.bipartite is not False and self.task in (None, "link")),
            "source_nodes and target_nodes are for links between two kinds of node.",
        )
        require(not (sided and self.nodes), "Give --data.nodes or each kind's table, but not both.")
        split = "0" if self.split is None else str(self.split)
        if self.split_column and split.lower() not in ("0", "public"):
            log.warning("The split is %s, and not by column %r.", split, self.split_column)


def _as_input(given: Any, name: str) -> Path | Frame | Network | None:
    if name == "path" and isinstance(given, NetworkX | Network):
        return given if isinstance(given, Network) else copy_graph(given)
    absent = given is None or (isinstance(given, str) and not given)
    return None if absent else as_input(given, "table" if name == "path" else name)


class GraphFiles(GraphDataModule):
    """Your own graph or graphs: tables of nodes, edges and graphs, a graph file or networkx.

    A table is a CSV, Parquet or XLSX file, or a pandas DataFrame. What is in memory is copied at
    once, so it is never changed, and later changes to it have no effect.

    Examples:
        ```python
        data = GraphFiles(nodes="nodes.csv", edges=edges_df, target="label")
        data = GraphFiles(path=networkx.karate_club_graph(), target="club")
        ```
    """

    options: GraphFilesOptions
    reads_alike = True
    default_structure: Structure = "positions"
    """The `structure` of one graph whose nodes have no features."""
    known_ids: Cells | None = None
    """If new nodes have been joined to a fitted graph, the ids of all the others."""
    _opened: InputTables | None = None
    _drift: Sequence[str] = ()

    @property
    def tables(self) -> dict[str, Any]:
        own = {name: getattr(self.options, name) for name in _TABLES}
        return super().tables | {name: table for name, table in own.items() if table is not None}

    def portable_arguments(self) -> dict[str, Any]:
        model = self.options.text_model_name
        return super().portable_arguments() | ({"text_model": model} if model else {})

    def store_inputs(self, folder: Path) -> dict[str, Any]:
        stored = super().store_inputs(folder)
        if isinstance(graph := self.options.path, Network) and "path" in self.given_arguments:
            stored["path"] = self.store_table(graph._asdict(), folder / "graph")
        return stored

    def reading(
        self, tables: InputTables, known_ids: Cells | None = None, drift: Sequence[str] = ()
    ) -> Self:
        """Return a datamodule for the same model that takes these `tables` in place of its files.

        `drift` is what has been found wrong with them already.
        """
        other = copy(self)
        other.history, other.trainer, other._stage = copy(self.history), None, None
        other._opened, other.known_ids, other._drift = tables, known_ids, drift
        other._forget()
        return other

    def read(self, spec: Spec | None) -> GraphData:
        fitted = spec is None or "columns" in spec["encoding"]
        require(fitted, "This model was not fitted on GraphFiles.")
        options = self.options
        tables = self._opened or open_tables(self.tables, options.text_encoding)
        rule, task = self.split_rule, "link" if self.for_links else options.task
        graph: GraphData
        if self._holds_events(tables, spec):
            given = {name: table for name, table in self.tables.items() if name in SIDES}
            sides = {n: read_table(table, n, options.text_encoding) for n, table in given.items()}
            graph = EventReader(tables, sides, options, spec, rule.by_time).read(self.directed)
        else:
            builder: Callable[..., GraphBuilder] = GraphBuilder
            if rule.by_time and task != "link" and not self.predicting:
                builder = partial(SnapshotBuilder, ends=rule.time_shares)
            form = self.default_structure, not options.attacks, self.directed
            graph = builder(tables, options, spec, task).build(*form)
        graph.drift += self._drift
        return graph

    def _holds_events(self, tables: InputTables, spec: Spec | None) -> bool:
        """Whether links are predicted with more than an undirected graph's random split."""
        options = self.options
        sided = options.source_nodes or options.target_nodes
        if spec is not None and ("events" in spec["encoding"] or "new_target" not in spec):
            return "events" in spec["encoding"]
        values = options.task in (None, "link") and names_edge_column(tables, options)
        asked = options.bipartite or self.directed or self.split_rule.by_time
        asked = asked or (options.metric or "").startswith(("ndcg@", "recall@", "mrr@"))
        labelled = bool(options.targets or tables.graphs or options.graph_column)
        labelled = labelled or (tables.nodes is not None and len(tables.nodes.header) > 1)
        found = sided or values or (asked and (self.for_links or not (labelled or options.task)))
        require(
            not (found and spec),
            "This encoder was not fitted on links with two kinds of node, a time, a direction or "
            "values, so it cannot start such a fit.",
        )
        return bool(found)
