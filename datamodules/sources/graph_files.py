"""A user's own tables and graph files."""

import logging
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

from datamodules.base import GraphDataModule
from datamodules.data_options import DataOptions
from datamodules.errors import require
from datamodules.files.formats.networks import Network, NetworkX, copy_graph
from datamodules.files.graphs.builder import GraphBuilder
from datamodules.files.graphs.input_tables import InputTables, open_tables
from datamodules.files.options import GraphOptions, Structure
from datamodules.files.tables import Frame, TableInput, as_input
from datamodules.files.tables.table import Cells
from datamodules.graph import GraphData
from datamodules.options import option
from datamodules.spec import Spec

log = logging.getLogger(__name__)

_INPUTS = ("nodes", "edges", "graphs", "path")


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

    def __post_init__(self) -> None:
        vars(self).update({name: _as_input(getattr(self, name), name) for name in _INPUTS})
        super().__post_init__()
        given = self.nodes or self.edges or self.path
        require(given, "Give --data.nodes, --data.edges or --data.path.")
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
        own = {name: getattr(self.options, name) for name in _INPUTS}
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
        builder = GraphBuilder(tables, options, spec, "link" if self.for_links else options.task)
        graph = builder.build(self.default_structure, not options.attacks, self.directed)
        graph.drift += self._drift
        return graph
