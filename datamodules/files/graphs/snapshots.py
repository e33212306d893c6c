"""Split one graph's nodes by time, and build the graph as it stood at each cut."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from datamodules.edges import clean_graph
from datamodules.errors import require
from datamodules.files.columns import times
from datamodules.files.encoders import structure
from datamodules.files.graphs.builder import GraphBuilder
from datamodules.files.graphs.input_tables import InputTables
from datamodules.files.options import GraphOptions, Structure
from datamodules.graph import GraphData, NodeGraph, Snapshot, Split
from datamodules.spec import Level, Spec


def parts_by_time(moments: np.ndarray, ends: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return 0, 1 or 2 for each row. Training and validation end at the fractions `ends`.

    Each of the `groups` is cut alone. Rows of one time go where the first of them goes, so a
    group's first row always trains.
    """
    groups = np.zeros(len(moments), np.int64) if groups is None else groups
    order, places = np.lexsort((moments, groups)), np.arange(len(moments))
    group, moment = groups[order], moments[order]
    opens = np.append(True, group[1:] != group[:-1])
    later = opens | np.append(True, moment[1:] != moment[:-1])
    before = np.maximum.accumulate(places * later) - np.maximum.accumulate(places * opens)
    bounds = np.rint(np.bincount(group)[group, None] * ends).clip(min=1)
    parts = np.empty(len(order), np.int8)
    parts[order] = (before[:, None] >= bounds).sum(1)
    require(
        parts.any() or ends[0] == 1,
        "The times are too few or too alike to split by: every row would train. Name another "
        "column with --data.time_column, or give --data.split random.",
    )
    return parts


class SnapshotBuilder(GraphBuilder):
    """Builds a graph whose encoders know only the rows up to the end of training.

    `ends` are the fractions of the labelled nodes at which training and validation end.
    """

    def __init__(
        self,
        inputs: InputTables,
        options: GraphOptions,
        spec: Spec | None,
        task: Level | None,
        ends: np.ndarray,
    ) -> None:
        super().__init__(inputs, options, spec, task)
        require(
            self._many is None, "A split by time needs one graph. For many, give a split column."
        )
        self._ends = ends

    def build(self, default_structure: Structure, edge_features: bool, directed: bool) -> GraphData:
        graph = super().build(default_structure, edge_features, directed)
        assert isinstance(graph, NodeGraph)
        graph.splits, graph.groups = [self._split], None
        graph.snapshots = {
            part: self._snapshot(graph, *rows, directed) for part, rows in self._stood.items()
        }
        return graph

    def _labels(self) -> tuple[Level, dict[str, Any]]:
        level, labels = super()._labels()
        require("label_error" not in labels, labels.get("label_error", ""))
        y = labels["y"].numpy()
        labelled = y >= 0 if y.ndim == 1 else ~np.isnan(y).all(1)
        of_nodes, of_edges = self._times()
        if (blank := labelled & np.isnan(of_nodes)).any():
            raise self._tables["nodes"].error(int(blank.argmax()), "this node has no time.")
        parts = np.full(len(y), -1, np.int8)
        parts[labelled] = parts_by_time(of_nodes[labelled], self._ends, None)
        self._split, self._stood, index = Split.of(parts), {}, self._joined.edge_index
        for number, part in enumerate(("train", "val")):
            end = of_nodes[labelled & (parts <= number)].max()
            edges = (of_edges <= end) & ~(of_nodes > end)[index].any(0)
            nodes = of_nodes <= end
            nodes[index[:, edges]] = True  # one without a time comes with its first edge
            self._stood[part] = np.flatnonzero(nodes), np.flatnonzero(edges)
        self._fitted_rows = dict(zip(("nodes", "edges"), self._stood["train"], strict=True))
        return level, labels

    def _times(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes' times, with NaN for gaps, and the edges'. One table may lack them."""
        options, index, found = self._options, self._joined.edge_index, {}
        named = any(table.find(options.time_column) for table in self._tables.values())
        require(
            named or not options.time_column,
            times.no_times(self._tables["nodes"], options.time_column),
        )
        for role, table in self._tables.items():
            taken = {*self._roles[role], *map(table.find, options.named)}
            if name := table.find(options.time_column) or times.find_times(table, None, taken):
                self._roles[role][name] = "time"
                found[role] = times.read_times(table, name, options.day_first)
                if role == "edges":
                    table.require_filled(name, "time")
        require(found, times.no_times(self._tables["nodes"], None))
        self._encoding["timed"] = True
        of_edges = found.get("edges", np.full(index.shape[1], -np.inf))
        if (of_nodes := found.get("nodes")) is None:
            of_nodes = np.full(len(self._joined.ids), np.nan)
            np.fmin.at(of_nodes, index.ravel(), np.tile(of_edges, 2))
        elif "edges" in found and len(of_edges):
            require(
                of_edges.min() <= np.nanmax(of_nodes) and of_edges.max() >= np.nanmin(of_nodes),
                "The times of the nodes and of the edges do not overlap. Write both in one unit, "
                "or leave one column out with --data.drop.",
            )
        return of_nodes, of_edges

    def _snapshot(
        self, graph: NodeGraph, nodes: np.ndarray, edges: np.ndarray, directed: bool
    ) -> Snapshot:
        fields: dict[str, Any] = {"ids": [graph.ids[node] for node in nodes], "y": graph.y[nodes]}
        x = graph.x[nodes, : graph.num_features - structure.width_in(graph.encoding)]
        if graph.edge_index is not None:
            listed = self._joined.edge_index.shape[1]
            edges = np.append(edges, edges + listed) if graph.num_edges > listed else edges
            index = torch.from_numpy(np.searchsorted(nodes, graph.edge_index[:, edges].numpy()))
            given = {"edge_weight": graph.edge_weight, "edge_attr": graph.edge_attr}
            fields |= {name: own[edges] for name, own in given.items() if own is not None}
            fields["edge_index"] = index
            if (kind := graph.encoding["structure"]) != "none":
                x = torch.cat([x, structure.structure_features(kind, index, fields["ids"])], 1)
        earlier = replace(graph, x=x, splits=(), **fields)
        if earlier.edge_index is not None:
            clean_graph(earlier, directed)
        return Snapshot(torch.from_numpy(nodes), earlier)
