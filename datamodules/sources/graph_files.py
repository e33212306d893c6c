"""A user's own node and edge tables."""

import logging
from pathlib import Path
from typing import Any

import torch

from datamodules.base import GraphDataModule
from datamodules.edges import degree_features
from datamodules.errors import require, some
from datamodules.graph import NodeGraph, no_labels
from datamodules.sources import columns, roles
from datamodules.sources.edge_table import EdgeTable
from datamodules.spec import Spec, TargetKind
from datamodules.splits import from_column, has_split_column
from datamodules.table import read_table

log = logging.getLogger(__name__)

_IDS = ("id", "node_id", "node id", "nodeid", "node")
_TOTALS = ("total", "totals", "grand total", "sum")


class GraphFiles(GraphDataModule):
    """A table of nodes and, optionally, a table of edges. Without edges the graph is kNN.

    Args:
        nodes: A CSV with a header and one row per node. Every column other than the id, the
            target and a `split` is a feature. With none, the one-hot degrees are.
        edges: A CSV with `source` and `target` ids, and optionally a `weight`.
        target: The column or columns to predict. Blank cells are unlabelled nodes. Defaults to
            a column named `label`, `target`, `class` or `y`. For links, it is only left out.
        id_column: The column of node ids. Defaults to `id`; without one, ids are row numbers.
        drop: Columns to leave out of the features.
        target_kind: Overrides what the target's values suggest.
        **options: The options of `GraphDataModule`.
    """

    def __init__(
        self,
        nodes: str | Path,
        edges: str | Path | None = None,
        *,
        target: str | list[str] | None = None,
        id_column: str | None = None,
        drop: str | list[str] | None = None,
        target_kind: TargetKind | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        given = {"nodes": nodes, "edges": edges}
        self._files = {key: Path(path).expanduser() for key, path in given.items() if path}
        self._targets, self._drop = roles.as_list(target), roles.as_list(drop)
        self._id_column, self._target_kind = id_column, target_kind

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | {key: path.absolute() for key, path in self._files.items()}

    def read(self, spec: Spec | None) -> NodeGraph:
        table = read_table(self._files["nodes"])
        require(len(table), f"{table.path} has a header but no rows.")
        edges = EdgeTable(self._files["edges"]) if "edges" in self._files else None
        if spec is not None:
            self._check_options(spec)
        labels: dict[str, Any]
        if self._for_links:
            require(self._target_kind is None, "target_kind does not apply to link prediction.")
            left_out = list(map(table.name, self._targets)) if spec is None else []
            labels = {**no_labels(len(table)), "targets": left_out}
        else:
            labels = roles.read_labels(table, self._targets, self._target_kind, spec)
        targets, features = labels["targets"], [] if spec is None else spec["encoding"]["columns"]
        id_column, ids = roles.read_ids(
            table,
            self._id_column,
            usual=_IDS if spec is None else [spec["encoding"]["id_column"], *_IDS],
            taken=[*targets, *(column["name"] for column in features)],
            holding=set() if edges is None else edges.ids(),
        )
        splits = [from_column(table, range(len(table)))] if has_split_column(table) else []
        if spec is None:
            taken = {id_column, "", *targets, *map(table.name, self._drop)}
            taken |= {table.name("split")} if splits else set()
            # Sorted, so that the order of the columns does not change the model.
            names = sorted(set(table.header) - taken, key=lambda name: (name.casefold(), name))
            features = columns.fit_features(table, names, needed=edges is None)
            listed = some([column["name"] for column in features], 12)
            log.info("Features: %s", listed or "none in the table, so the nodes' degrees")
        require(features or edges is not None, "This model's features are degrees; give edges.")
        graph = NodeGraph(
            x=columns.encode_features(table, features) if features else torch.empty(len(table), 0),
            **labels,
            ids=ids,
            splits=splits,
            encoding={"columns": features, "id_column": id_column},
        )
        if ids[-1].casefold() in _TOTALS and (not graph.has_classes or not graph.labelled[-1]):
            raise table.error(-1, f"{ids[-1]!r} looks like a row of totals. Delete or rename it.")
        if edges is not None:
            hint = f"its ids are in column {id_column!r}"
            if id_column is None:
                hint = "it has no id column, so its ids are row numbers from 0; set id_column"
            graph.edge_index = edges.index(ids, f"{table.path} ({hint})")
            graph.edge_weight = edges.weights()
            graph.x = graph.x if features else degree_features(graph.edge_index, len(table))
            if id_column is None:
                log.warning("%s has no id column, so edges name its rows, from 0.", table.path)
        return graph

    def _check_options(self, spec: Spec) -> None:
        """A fitted model's columns are fixed, so refuse options that ask for others."""
        require("columns" in spec["encoding"], "This model was not fitted on a table of nodes.")
        used = roles.folded([column["name"] for column in spec["encoding"]["columns"]])
        dropped = sorted(used & roles.folded(self._drop + self._targets * self._for_links))
        require(not dropped, f"This model was fitted on {some(dropped)}, so it cannot be dropped.")
