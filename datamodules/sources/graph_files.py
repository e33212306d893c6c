"""A user's own node and edge tables."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, require, some
from datamodules.graph import NodeGraph
from datamodules.sources import columns
from datamodules.sources.edge_table import EdgeTable
from datamodules.spec import Spec, TargetKind
from datamodules.splits import from_column, has_split_column
from datamodules.table import Table, read_table

log = logging.getLogger(__name__)

_IDS = ("id", "node_id", "node id", "nodeid", "node")
_TARGETS = ("label", "target", "class", "y")
_TOTALS = ("total", "totals", "grand total", "sum")
# An unnamed first column is the index that pandas and R write.
_ID_LIKE = re.compile(r"(^|(?i:[_ ]id|^name)|[a-z]I[dD])$")


class GraphFiles(GraphDataModule):
    """A table of nodes and, optionally, a table of edges. Without edges the graph is kNN.

    Args:
        nodes: A CSV with a header and one row per node. Every column other than the id, the
            target and a `split` is a feature.
        edges: A CSV with `source` and `target` ids, and optionally a `weight`.
        target: The column or columns to predict. Blank cells are unlabelled nodes. Defaults to
            a column named `label`, `target`, `class` or `y`.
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
        self._targets, self._drop = _as_list(target), _as_list(drop)
        self._id_column, self._target_kind = id_column, target_kind

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | {key: path.absolute() for key, path in self._files.items()}

    def read(self, spec: Spec | None) -> NodeGraph:
        table = read_table(self._files["nodes"])
        require(len(table), f"{table.path} has a header but no rows.")
        edges = EdgeTable(self._files["edges"]) if "edges" in self._files else None
        if spec is not None:
            self._check_options(spec)
        targets = self._find_targets(table) if spec is None else spec["targets"]
        id_column = self._find_id(table, edges, targets, spec)
        ids = [str(row) for row in range(len(table))]
        if id_column is not None:
            ids = list(table.column(id_column))
            table.require_unique(ids, "id")
        splits = [from_column(table, range(len(table)))] if has_split_column(table) else []
        if spec is None:
            kind, classes = columns.fit_target(table, targets, self._target_kind)
            taken = {id_column, "", *targets, *map(table.name, self._drop)}
            taken |= {table.name("split")} if splits else set()
            # Sorted, so that the order of the columns does not change the model.
            names = sorted(set(table.header) - taken, key=lambda name: (name.casefold(), name))
            features = columns.fit_features(table, names)
            log.info("Features: %s", some([column["name"] for column in features], 12))
        else:
            kind, classes = spec["target_kind"], spec["classes"]
            features = spec["encoding"]["columns"]
        try:
            y, label_error = columns.encode_target(table, targets, kind, classes), None
        except UsageError as error:  # predicting does not need the labels
            y, label_error = columns.no_target(len(table), targets, classes), str(error)
        graph = NodeGraph(
            x=columns.encode_features(table, features),
            y=y,
            label_error=label_error,
            target_kind=kind,
            classes=classes,
            targets=targets,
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
            if id_column is None:
                log.warning("%s has no id column, so edges name its rows, from 0.", table.path)
        return graph

    def _find_id(
        self, table: Table, edges: EdgeTable | None, targets: list[str], spec: Spec | None
    ) -> str | None:
        if self._id_column is not None:
            return table.name(self._id_column)
        fitted = None if spec is None else spec["encoding"]["id_column"]
        found = table.find(*([] if fitted is None else [fitted]), *_IDS)
        if found is not None:
            return found
        used = [] if spec is None else [column["name"] for column in spec["encoding"]["columns"]]
        taken, ends = _folded([*targets, *used]), set() if edges is None else edges.ids()
        for position, (name, cells) in enumerate(zip(table.header, table.columns, strict=True)):
            values = set(cells)
            if name.casefold() in taken or len(values) < len(cells):
                continue
            if (position == 0 and _ID_LIKE.search(name)) or (ends and ends <= values):
                log.info("%s: column %d (%r) holds the ids.", table.path, position + 1, name)
                return name
        return None

    def _find_targets(self, table: Table) -> list[str]:
        if self._targets:
            return list(dict.fromkeys(map(table.name, self._targets)))
        found = [name for name in table.header if name.casefold() in _TARGETS]
        require(
            len(found) == 1,
            f"Name the column to predict with --data.target. "
            f"{table.path} has: {some(table.header, 30)}.",
        )
        return found

    def _check_options(self, spec: Spec) -> None:
        """A fitted model's columns are fixed, so refuse options that ask for others."""
        require("columns" in spec["encoding"], "This model was not fitted on a table of nodes.")
        require(
            not self._targets or _folded(self._targets) == _folded(spec["targets"]),
            f"This model predicts {some(spec['targets'])}; target cannot change after fitting.",
        )
        used = _folded([column["name"] for column in spec["encoding"]["columns"]])
        dropped = sorted(used & _folded(self._drop))
        require(not dropped, f"This model was fitted on {some(dropped)}, so it cannot be dropped.")
        kinds = {self._target_kind or spec["target_kind"], spec["target_kind"]}
        require(
            len(kinds) == 1 or kinds == {"binary", "multiclass"},
            f"This model's target is {spec['target_kind']}, which cannot change after fitting.",
        )


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _folded(names: Sequence[str]) -> set[str]:
    return {name.casefold() for name in names}
