"""PyG `Data` objects as a datamodule."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.data.data import BaseData

import datamodules.pyg as pyg
from datamodules.atomic import atomic_path
from datamodules.base import GraphDataModule
from datamodules.data_options import DataOptions
from datamodules.errors import require, some
from datamodules.files.columns import leaks, tensor_labels
from datamodules.files.columns.repeats import group_tensor
from datamodules.files.encoders import drift
from datamodules.files.tables import Frame, TableInput
from datamodules.graph import GraphData, NodeGraph, Split
from datamodules.options import REQUIRED, option
from datamodules.spec import Spec, TargetKind
from datamodules.splitting.listed import from_dict

log = logging.getLogger(__name__)

_COLUMNS_CHECKED, _TARGETS_CHECKED = 256, 8


class InMemoryOptions(DataOptions):
    """The options of `InMemory`."""

    positional = ("data",)

    data: str | Path | BaseData | Dataset | Iterable[Data] = option(REQUIRED, cli_type=str | Path)
    """A PyG `Data` with `x` and `y`, a list or a dataset of them, or the file in which a run has
    stored them."""
    target_kind: TargetKind | None = None
    """What `y` holds. Defaults to the kind that a file of the same values gets."""
    classes: Sequence[str | int | float] | None = None
    """A name for each class number."""
    keep: Sequence[int] = ()
    """The numbers of the columns of `x` to use although they repeat `y`."""
    split: int | TableInput | Frame | Split | Mapping[str, Any] | None = option(
        None, cli_type=int | str | None
    )
    """As for any source; or a `Split`, or a dict with the numbers or the masks of `train`, `val`
    and `test`."""


class InMemory(GraphDataModule):
    """One PyG graph or many.

    `edge_index`, `edge_weight`, `edge_attr` and a single graph's masks are used if present, and
    other tensors are named as left out. Among many graphs, `y` has a row per graph or per node. An
    unlabelled row of `y` is −1, or NaN in floats; but −1 and +1 alone are two classes. Without `x`,
    many graphs get a constant feature, and one graph its one-hot degrees.
    """

    options: InMemoryOptions

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        data, split = self.options.data, self.options.split
        self._file = Path(data).expanduser() if isinstance(data, str | Path) else None
        self._given: list[Any] = []
        require(not isinstance(data, pd.DataFrame), "Give a DataFrame as GraphFiles(nodes=table).")
        if isinstance(data, Batch) and (data.get("y") is None or len(data.y) != data.num_nodes):
            data = data.to_data_list()
        if self._file is None:
            self._given = [data] if isinstance(data, BaseData | Mapping) else list(data)  # type: ignore[arg-type]
            require(self._given, "InMemory needs at least one graph.")
        for graph in self._given:
            kind = type(graph).__name__
            hint = " Convert it with to_homogeneous()." * isinstance(graph, HeteroData)
            require(isinstance(graph, Data), f"InMemory takes Data, not {kind}.{hint}")
        split = split._asdict() if isinstance(split, Split) else split
        self._parts = split if isinstance(split, Mapping) else None

    @property
    def given_arguments(self) -> dict[str, Any]:
        given = super().given_arguments  # in which a generator is used up
        return given | {"data": self._given} if isinstance(given.get("data"), Iterator) else given

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | ({"data": self._file.absolute()} if self._file else {})

    def store_inputs(self, folder: Path) -> dict[str, Any]:
        stored = super().store_inputs(folder)
        if "data" in self.given_arguments and (self._given or self._parts is not None):
            stored["data"] = str(path := folder.absolute() / "data.pt")
            stored |= {} if self._parts is None else {"split": None}  # the file's is the standard
            with atomic_path(path, mask=self.privacy_mask()) as scratch:
                pyg.save_graphs(scratch, *self._contents)
        return stored

    @cached_property
    def _contents(self) -> tuple[list[Data], pyg.Parts]:
        graphs, parts = (self._given, None) if self._file is None else pyg.load_graphs(self._file)
        return graphs, parts if self._parts is None else self._parts

    def read(self, spec: Spec | None) -> GraphData:
        fitted = None if spec is None or "new_target" in spec else spec
        (graphs, parts), options = self._contents, self.options
        if self.for_links:
            require(len(graphs) == 1, "Link prediction needs a single graph with edges.")
            labels = options.target_kind or options.classes
            require(not labels, "target_kind and classes do not apply to links.")
            require(parts is None, "For links, split takes shares or a file of pairs.")
            graph: GraphData = pyg.from_data(graphs[0], kind=None)
        else:
            graph = self._read_labelled(graphs, fitted)
        if parts is not None:
            graph.splits = from_dict(parts, graph)
        if spec is not None and graph.num_features == spec["num_features"]:
            graph.drift = drift.check_tensor(graph.x, spec["encoding"].get("features", []))
        if fitted is None:
            graph.encoding["features"] = drift.record_tensor(graph.x)
        else:
            kept = ("features", "labels")
            graph.encoding = {k: v for k, v in fitted["encoding"].items() if k in kept}
        if isinstance(graph, NodeGraph) and graph.edge_index is None:
            graph.groups = group_tensor(graph.x)
        if isinstance(graph, NodeGraph) and fitted is None and not self.for_links:
            _refuse_copies(graph, options.keep)
        self._name_unused(graph)
        return graph

    def _read_labelled(self, graphs: list[Data], spec: Spec | None) -> GraphData:
        kind, level = self.options.target_kind, self.options.task
        classes: Sequence[str] | None = [str(name) for name in self.options.classes or ()] or None
        if spec is not None:
            kind, classes = kind or spec["target_kind"], classes or spec["classes"]
            level, width = spec["level"], 1 if classes else spec["num_outputs"]
            graphs = [copy(graph) for graph in graphs]
            for graph in graphs:
                if graph.y is None:
                    rows = 1 if level == "graph" else graph.num_nodes
                    graph.y = torch.full((rows, width), torch.nan)
        single = len(graphs) == 1 and level != "graph"
        data = copy(graphs[0]) if single else pyg.join(graphs, level)
        require(data.y is not None, "The graph needs one row of y per node.")
        y = torch.atleast_1d(torch.as_tensor(data.y))
        if spec is None or kind is None:
            kind, classes, coding = tensor_labels.fit(y, kind, classes)
        else:
            coding = spec["encoding"].get("labels", {})
        data.y = tensor_labels.encode(y, kind, coding)
        if single:
            read: GraphData = pyg.from_data(data, kind, classes)
        else:
            x = torch.ones(int(data.ptr[-1]), 1) if data.x is None else data.x
            data.x = pyg.as_features(x, "x")
            read = pyg.from_union(data, kind, classes)
        read.encoding["labels"] = coding
        return read

    def _name_unused(self, graph: GraphData) -> None:
        used = {*pyg.JOINED, "edge_index", *(pyg.MASKS if isinstance(graph, NodeGraph) else ())}
        names = {name for own in self._given for name, v in own.items() if torch.is_tensor(v)}
        if unused := some(sorted(names - used), 20):
            graph.notes.append(f"Left out: {unused}")
            log.warning(
                "These tensors are left out: %s. To learn from them, join them to x or edge_attr.",
                unused,
            )


def _refuse_copies(graph: NodeGraph, keep: Sequence[int]) -> None:
    x = graph.x.numpy()[:, :_COLUMNS_CHECKED]
    columns = {str(i): column.__getitem__ for i, column in enumerate(x.T) if i not in keep}
    for target in leaks.sample_targets(vars(graph))[:_TARGETS_CHECKED]:
        copies, _ = leaks.find_copies(columns, set(columns), target)
        require(
            not copies,
            f"Column {some(copies)} of x repeats y, so any score would be nearly perfect. Take it "
            f"out. If it will be known when you predict, give keep={[*keep, *map(int, copies)]}.",
        )
