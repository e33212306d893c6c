"""A user's own node and edge tables."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, require, some
from datamodules.graph import NodeGraph
from datamodules.sources import columns
from datamodules.spec import Spec, TargetKind
from datamodules.table import Table, read_table

log = logging.getLogger(__name__)

_IDS = ("id", "node_id", "node id", "nodeid", "node")
_TARGETS = ("label", "target", "class", "y")
_TOTALS = ("total", "totals", "grand total", "sum")
_ENDS = (("source", "target"), ("from", "to"), ("src", "dst"))


class GraphFiles(GraphDataModule):
    """A table of nodes and, optionally, a table of edges. Without edges the graph is kNN.

    Args:
        nodes: A CSV with a header and one row per node. Every column other than the id and the
            target is a feature.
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
        id_column = self._find_id(table, spec)
        ids = [str(row) for row in range(len(table))]
        if id_column is not None:
            ids = list(table.column(id_column))
            table.require_unique(ids, "id")
        if spec is None:
            targets = self._find_targets(table)
            kind, classes = columns.fit_target(table, targets, self._target_kind)
            # An unnamed column is the row index that pandas and R write.
            taken = {id_column, "", *targets, *map(table.name, self._drop)}
            # Sorted, so that the order of the columns does not change the model.
            names = sorted(set(table.header) - taken, key=lambda name: (name.casefold(), name))
            features = columns.fit_features(table, names)
        else:
            self._check_options(spec)
            targets, kind, classes = spec["targets"], spec["target_kind"], spec["classes"]
            features = spec["encoding"]["columns"]
        graph = NodeGraph(
            x=columns.encode_features(table, features),
            y=columns.encode_target(table, targets, kind, classes),
            target_kind=kind,
            classes=classes,
            targets=targets,
            ids=ids,
            encoding={"columns": features, "id_column": id_column},
        )
        if ids[-1].casefold() in _TOTALS and (not graph.has_classes or not graph.labelled[-1]):
            raise table.error(-1, f"{ids[-1]!r} looks like a row of totals. Delete or rename it.")
        if "edges" in self._files:
            hint = f"its ids are in column {id_column!r}"
            if id_column is None:
                hint = "it has no id column, so its ids are row numbers from 0; set id_column"
            graph.edge_index, graph.edge_weight = _read_edges(
                read_table(self._files["edges"]), ids, f"{table.path} ({hint})"
            )
        return graph

    def _find_id(self, table: Table, spec: Spec | None) -> str | None:
        if self._id_column is not None:
            return table.name(self._id_column)
        fitted = None if spec is None else spec["encoding"].get("id_column")
        found = table.find(*([fitted] if fitted else []), *_IDS)
        if found is None and spec is None:
            name, cells = table.header[0], table.columns[0]
            named = re.search(r"((?i:[_ ]id|^name)|[a-z]I[dD])$", name)
            if named and len(set(cells)) == len(cells):
                log.info("%s: column %r holds the ids.", table.path, name)
                return name
        return found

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


def _read_edges(table: Table, ids: list[str], nodes_file: str) -> tuple[Tensor, Tensor | None]:
    """Return edge_index [2, E] and, if there is a `weight` column, the weights [E]."""
    row_of = {node: row for row, node in enumerate(ids)}
    require(
        len(table.header) >= 2,
        f"{table.path} needs two columns, source and target, parted by commas, semicolons or tabs.",
    )
    ends = next((pair for pair in _ENDS if all(map(table.find, pair))), None)
    if ends is None:
        first, second, *_ = (name for name in (*table.header, None) if name != "")
        require(second, f"{table.path} needs two named columns, source and target.")
        ends = (str(first), str(second))
        if any(name in row_of for name in ends):
            raise UsageError(
                f"{table.path}, line {table.header_line}: this looks like an edge, not a header. "
                "Add the header line source,target."
            )
    index = torch.tensor(
        [[row_of.get(cell, -1) for cell in table.column(name)] for name in ends], dtype=torch.long
    )
    if len(unknown := (index < 0).T.nonzero()):
        row, end = unknown[0].tolist()
        others = len(unknown[:, 0].unique()) - 1
        raise table.error(
            row,
            f"{table.column(ends[end])[row]!r} is not an id in {nodes_file}."
            + (f" {others:,} more edges have an unknown end." if others else ""),
        )
    if unused := [
        name for name in table.header if name.casefold() not in _folded([*ends, "weight", ""])
    ]:
        log.warning("%s: these columns are not used: %s.", table.path, some(unused))
    if table.find("weight") is None:
        return index, None
    weight = torch.from_numpy(columns.numbers(table, "weight")).float()
    if len(bad := (~((weight > 0) & weight.isfinite())).nonzero()):
        row = int(bad[0])
        raise table.error(row, f"a weight must be above 0, not {table.column('weight')[row]!r}.")
    return index, weight
