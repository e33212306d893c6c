"""A user's own tables and graph files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from datamodules.base import GraphDataModule
from datamodules.errors import require, some
from datamodules.files.assembly import Assembly, Options
from datamodules.files.columns import roles
from datamodules.files.columns.choices import Choices
from datamodules.files.edges.joining import UnknownNodes
from datamodules.files.encoders.structure import Structure, with_structure
from datamodules.files.encoders.text_features import model_name
from datamodules.files.formats.networks import Network, NetworkX, copy_graph
from datamodules.files.formats.opening import open_parts
from datamodules.files.layout import Layout, Names
from datamodules.files.tables import as_input
from datamodules.graph import GraphData, LinkGraph
from datamodules.spec import Level, Spec, TargetKind

log = logging.getLogger(__name__)


class GraphFiles(GraphDataModule):
    """Your own graph or graphs: tables of nodes, edges and graphs, or a graph file.

    Args:
        nodes: A table with one row per node. Columns without another role are features.
        edges: A table of edges, or an adjacency matrix. Without it the graph is kNN.
        graphs: For many graphs, a table with one row per graph.
        path: A GraphML, GML, GEXF, Matrix Market or NPZ file; or a folder or a workbook with
            files or sheets named nodes, edges and graphs. The three above replace its parts.
        target: The column or columns to predict. Blank cells are unlabelled. Defaults to a column
            named `label`, `target`, `class` or `y`. For links, it is only left out.
        id_column: The nodes' ids. Defaults to `id`, or to the column that holds the edges' ids.
        graph_column: For many graphs, the column that says which one a row belongs to.
        source_column: Where an edge starts. Defaults to `source`, `from`, `src` or the first.
        target_column: Where an edge ends. Defaults to `target`, `to`, `dst` or the second.
        weight_column: The edges' weights. Defaults to `weight`.
        link_column: A column of the edges that is 1 for a link and 0 for a pair that is none.
        bipartite: Whether an edge's ends are two kinds of node, such as users and items, each with
            its own ids. By default the columns' names and contents decide.
        split_column: A column of train, val, test or blank, or one of the parts' masks. Defaults
            to the column that holds those words, or to masks named like `train_mask`.
        drop: Columns to leave out.
        numeric: Columns to read as numbers, even if they seem to be ids or a copy of the target.
        categorical: Columns to read as categories, even if they are numbers.
        text: Columns to read as free text.
        text_model: A sentence-transformers model or its folder, to embed text in place of TF-IDF.
        structure: Features from the edges. By default, nodes without features get `positions` in
            one graph and `degrees` in many.
        unknown_nodes: If an edge's end is not in `nodes`: refuse, drop the edge, or add the node.
        missing: Cells that mark a target or a number as not known, such as `[NA]`. With `[]`, such
            a word in the target is a class.
        target_kind: Overrides what the target's values suggest.
        **options: The options of `GraphDataModule`.
    """

    _structure: Structure = "positions"  # for one graph whose nodes have no features
    _reads_alike = True

    def __init__(
        self,
        nodes: str | Path | None = None,
        edges: str | Path | None = None,
        graphs: str | Path | None = None,
        path: str | Path | None = None,
        target: str | list[str] | None = None,
        *,
        id_column: str | None = None,
        graph_column: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        weight_column: str | None = None,
        link_column: str | None = None,
        bipartite: bool | None = None,
        split_column: str | None = None,
        drop: str | list[str] | None = None,
        numeric: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        text: str | list[str] | None = None,
        text_model: str | None = None,
        structure: Structure | None = None,
        unknown_nodes: UnknownNodes = "refuse",
        missing: roles.Gaps = None,
        target_kind: TargetKind | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        given = {"nodes": nodes, "edges": edges, "graphs": graphs, "path": path}
        self.tables: dict[str, Any] = {}
        for key, table in given.items():
            if key == "path" and isinstance(table, NetworkX):
                self.tables[key] = copy_graph(table)
            elif isinstance(table, Network):
                self.tables[key] = table
            elif table is not None and not (isinstance(table, str) and not table):
                self.tables[key] = as_input(table, "table" if key == "path" else key)
        require(self.tables.keys() - {"graphs"}, "Give --data.nodes, --data.edges or --data.path.")
        _require_choice("structure", structure or "none", get_args(Structure))
        _require_choice("unknown_nodes", unknown_nodes, get_args(UnknownNodes))
        drop, numeric, categorical, text = map(roles.as_list, (drop, numeric, categorical, text))
        model = text_model and model_name(text_model)
        choices = Choices(drop, numeric, categorical, text, model, roles.as_missing(missing))
        ends, features = (source_column, target_column), [*numeric, *categorical, *text]
        self._names = Names(
            id_column,
            graph_column,
            ends,
            weight_column,
            features,
            drop=drop,
            split_column=split_column,
            link_column=link_column,
            bipartite=bipartite,
        )
        self._unknown_nodes = unknown_nodes
        self._options = Options(
            roles.as_list(target), target_kind, split_column, structure, self._structure, choices
        )
        self._found_no_labels = False
        if split_column and str(self._split_option).lower() not in ("none", "0", "public"):
            log.warning("The split is %s, and not by column %r.", self._split_option, split_column)

    def input_files(self) -> dict[str, Path]:
        files = {
            key: path.absolute() for key, path in self.tables.items() if isinstance(path, Path)
        }
        return super().input_files() | files

    def _stored_arguments(self) -> dict[str, Any]:
        model = self._options.choices.text_model
        return super()._stored_arguments() | ({"text_model": model} if model else {})

    @property
    def _for_links(self) -> bool:
        return super()._for_links or self._found_no_labels

    def read(self, spec: Spec | None) -> GraphData:
        fitted = {} if spec is None else spec["encoding"]
        require(spec is None or "columns" in fitted, "This model was not fitted on GraphFiles.")
        fixed = spec if spec is not None and "new_target" not in spec else {}
        options, parts = self._options, open_parts(self.tables, self._text_encoding)
        taken = [*options.targets, *fixed.get("targets", ())]
        taken += [column["name"] for column in fitted.get("columns", ())]
        many = True if self._task == "graph" else fixed.get("collection", False if fixed else None)
        layout = Layout(parts, self._names, fitted, taken, many, self._unknown_nodes)
        # Edges alone have nothing else to predict.
        bare = not (layout.has_node_table or layout.many or options.targets)
        self._found_no_labels = bare and not fixed and self._task is None
        task: Level | None = "link" if self._for_links else fixed.get("level", self._task)
        layout.read_pairs(task == "link", fixed)
        assembly = Assembly(layout, options, self._names.weight_column, spec, task)
        return assembly.build(
            edge_features=not any(self._attack),
            both_ways=bool(parts.edges and parts.edges.undirected) and self._directed,
        )

    def _hold_out(self, graph: GraphData) -> LinkGraph:
        links = super()._hold_out(graph)
        links.x = with_structure(links)  # only now, or they would give the held-out edges away
        return links


def _require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    require(value in choices, f"{name} must be one of {some(choices)}, not {value!r}.")
