"""PyG `Data` objects as a datamodule."""

import logging
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.transforms import Compose

import datamodules.pyg as pyg
from datamodules.atomic import atomic_path
from datamodules.base import GraphDataModule
from datamodules.carried import carried_by
from datamodules.data_options import DataOptions
from datamodules.errors import require, some
from datamodules.files.columns import leaks, tensor_labels
from datamodules.files.columns.repeats import group_tensor
from datamodules.files.encoders import drift
from datamodules.files.tables import Frame, TableInput
from datamodules.graph import GraphData, NodeGraph, Split
from datamodules.options import REQUIRED, option
from datamodules.precompute.step import Step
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
    transform: Any = option(None, cli_type=type(None))
    """A PyG transform for each graph, after any that the dataset has. If either is random, every
    training epoch gets a new draw, while validation and test keep the first."""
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

    `edge_index`, `edge_weight`, `edge_attr` and a single graph's masks are used if present. All
    other fields, such as `pos` or `edge_type`, reach the batches for a method of your own. Among
    many graphs, `y` has a row per graph or per node. An unlabelled row of `y` is −1, or NaN in
    floats; but −1 and +1 alone are two classes. Without `x`, many graphs get a constant feature,
    and one graph its one-hot degrees.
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
        self._transforms = [self.options.transform] if self.options.transform else []
        if isinstance(data, Dataset) and data.transform is not None:
            self._transforms.insert(0, (data := copy(data)).transform)
            data.transform = None
        require(all(map(callable, self._transforms)), "transform must be a PyG transform.")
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
            stored |= {"transform": None}  # the file has its outputs
            stored |= {} if self._parts is None else {"split": None}  # the file's is the standard
            with atomic_path(path, mask=self.privacy_mask()) as scratch:
                pyg.save_graphs(scratch, self._first_draw, self._contents[1], self.redraws)
        return stored

    @cached_property
    def _contents(self) -> tuple[list[Data], pyg.Parts, bool]:
        """The graphs before any transform, their split, and whether they are a stored draw."""
        graphs, parts, drawn = pyg.load_graphs(self._file) if self._file else (self._given, None, 0)
        return graphs, parts if self._parts is None else self._parts, bool(drawn)

    def _transformed(self) -> list[Data]:
        graphs = self._contents[0]
        # A clone, since a transform may write into the tensors.
        return (
            [Compose(self._transforms)(g.clone()) for g in graphs] if self._transforms else graphs
        )

    @cached_property
    def _first_draw(self) -> list[Data]:
        with isolate_rng(include_cuda=False):
            _seed_all(self.split_seed)
            return self._transformed()

    @cached_property
    def redraws(self) -> bool:
        if not self._transforms:
            return False
        with isolate_rng(include_cuda=False):
            _seed_all(self.split_seed ^ 1)
            return not all(map(_same, self._first_draw, self._transformed()))

    def redraw(self) -> GraphData:
        return self._read(self._transformed(), self.spec)

    def prepare_fit(self, steps: Sequence[Step], validating: bool) -> None:
        if self._contents[2] and not self._transforms:
            log.warning(
                "These graphs are one draw of a random transform, which no file can hold. To draw "
                "again in each epoch, give the data from Python."
            )
        super().prepare_fit(steps, validating)

    def read(self, spec: Spec | None) -> GraphData:
        return self._read(self._first_draw, spec)

    def _read(self, graphs: list[Data], spec: Spec | None) -> GraphData:
        fitted = None if spec is None or "new_target" in spec else spec
        parts, options = self._contents[1], self.options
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
        _carry(graphs, graph)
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


def _seed_all(seed: int) -> None:
    for start in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        start(seed)


def _same(one: Data, other: Data) -> bool:
    tensors = ((value, other.get(name)) for name, value in one if torch.is_tensor(value))
    dense = ((a.to_dense().nan_to_num(), b.to_dense().nan_to_num()) for a, b in tensors)
    return one.to_dict().keys() == other.to_dict().keys() and all(a.equal(b) for a, b in dense)


def _carry(graphs: list[Data], graph: GraphData) -> None:
    masks = pyg.MASKS if isinstance(graph, NodeGraph) else ()
    graph.carried, left_out = carried_by(graphs, graph.edge_index, masks)
    if graph.carried:
        graph.notes.append(
            f"Passed on, and read by no built-in model: {some(graph.carried, 20)}. To learn from "
            "them, join them to x or edge_attr."
        )
    if left_out:
        log.warning(
            "These fields are left out, as not all graphs have them in one shape, or a batch uses "
            "their names: %s.",
            some(left_out, 20),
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
