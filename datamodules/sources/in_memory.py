"""PyG `Data` objects as a datamodule."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset, HeteroData
from torch_geometric.data.data import BaseData

from datamodules import limits
from datamodules.base import GraphDataModule
from datamodules.edges import degree_features
from datamodules.errors import UsageError, require, some
from datamodules.files.columns import drift, leaks, tensor_labels
from datamodules.files.columns.repeats import group_tensor
from datamodules.files.columns.split_columns import PART
from datamodules.graph import (
    GraphCollection,
    GraphData,
    NodeGraph,
    Split,
    kind_of_classes,
    no_labels,
    offsets,
)
from datamodules.spec import Level, Spec, TargetKind
from datamodules.splitting.splits import from_masks

log = logging.getLogger(__name__)

_MASKS = ("train_mask", "val_mask", "test_mask")
_JOINED = ("x", "y", "edge_attr", "edge_weight")
_COLUMNS_CHECKED, _TARGETS_CHECKED = 256, 8


class InMemory(GraphDataModule):
    """One graph or many, already in memory.

    Args:
        data: A `Data` with `x` and `y`, or a list or dataset of them. `edge_index`, `edge_weight`,
            `edge_attr` and a single graph's masks are used if present, and other tensors are named
            as left out. Among many graphs, `y` has a row per graph or per node. An unlabelled row
            of `y` is −1, or NaN in floats; but −1 and +1 alone are two classes.
            Without `x`, many graphs get a constant feature, and one graph its one-hot degrees.
        target_kind: By default, the kind that a file of the same values gets.
        classes: A name for each class number.
        keep: The numbers of columns of `x` to use although they repeat `y`.
        **options: The options of `GraphDataModule`. `split` may also be a `Split`, or a dict with
            the numbers or the masks of `train`, `val` and `test`.
    """

    def __init__(
        self,
        data: Data | Dataset | Sequence[Data],
        *,
        target_kind: TargetKind | None = None,
        classes: Sequence[str] | None = None,
        keep: Sequence[int] = (),
        **options: Any,
    ) -> None:
        split = options.get("split")
        split = split._asdict() if isinstance(split, Split) else split
        self._parts = split if isinstance(split, Mapping) else None
        if self._parts is not None:
            options["split"] = None
        super().__init__(**options)
        self._given: list[Any] = [data] if isinstance(data, BaseData | Mapping) else list(data)
        require(self._given, "InMemory needs at least one graph.")
        for graph in self._given:
            require(
                not isinstance(graph, HeteroData),
                "HeteroData has several types of node or edge, and the methods take one. Convert "
                "it with to_homogeneous(), or pick one type of node and its edges.",
            )
            require(isinstance(graph, Data), f"InMemory takes Data, not {type(graph).__name__}.")
        self._target_kind, self._classes, self._keep = target_kind, classes, keep

    def read(self, spec: Spec | None) -> GraphData:
        fitted = None if spec is None or "new_target" in spec else spec
        if self._for_links:
            require(len(self._given) == 1, "Link prediction needs a single graph with edges.")
            require(
                not (self._target_kind or self._classes),
                "target_kind and classes do not apply to links.",
            )
            require(self._parts is None, "For links, split takes shares or a file of pairs.")
            graph: GraphData = from_data(self._given[0], labelled=False)
        else:
            graph = self._read_labelled(fitted)
        if self._parts is not None:
            graph.splits = _from_parts(self._parts, graph)
        if spec is not None and graph.num_features == spec["num_features"]:
            graph.drift = drift.check_tensor(graph.x, spec["encoding"].get("features", []))
        if fitted is None:
            graph.encoding["features"] = drift.record_tensor(graph.x)
        else:
            graph.encoding = {
                k: v for k, v in fitted["encoding"].items() if k in ("features", "labels")
            }
        if isinstance(graph, NodeGraph) and graph.edge_index is None:
            graph.groups = group_tensor(graph.x)
        if isinstance(graph, NodeGraph) and fitted is None and not self._for_links:
            _refuse_copies(graph, self._keep)
        self._name_unused(graph)
        return graph

    def _read_labelled(self, spec: Spec | None) -> GraphData:
        graphs, kind, classes, level = self._given, self._target_kind, self._classes, self._task
        if spec is not None:
            kind, classes = kind or spec["target_kind"], classes or spec["classes"]
            level, width = spec["level"], 1 if classes else spec["num_outputs"]
            graphs = [copy(graph) for graph in graphs]
            for graph in graphs:
                if graph.y is None:
                    rows = 1 if level == "graph" else graph.num_nodes
                    graph.y = torch.full((rows, width), torch.nan)
        single = len(graphs) == 1 and level != "graph"
        data = copy(graphs[0]) if single else join(graphs, level)
        require(data.y is not None, "The graph needs one row of y per node.")
        y = torch.atleast_1d(torch.as_tensor(data.y))
        if spec is None or kind is None:
            kind, classes, coding = tensor_labels.fit(y, kind, classes)
        else:
            coding = spec["encoding"].get("labels", {})
        data.y = tensor_labels.encode(y, kind, coding)
        if single:
            read: GraphData = from_data(data, kind, classes)
        else:
            data.x = _features(torch.ones(int(data.ptr[-1]), 1) if data.x is None else data.x, "x")
            read = from_union(data, kind, classes)
        read.encoding["labels"] = coding
        return read

    def _name_unused(self, graph: GraphData) -> None:
        used = {*_JOINED, "edge_index", *(_MASKS if isinstance(graph, NodeGraph) else ())}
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


def _from_parts(parts: Mapping[str, Any], graph: GraphData) -> list[Split]:
    """Read a split that is given as a dict, as OGB's `get_idx_split` returns one."""
    size, masks = graph.num_items, torch.zeros(3, graph.num_items, dtype=torch.bool)
    for name, given in parts.items():
        part = PART.get(str(name).casefold().removesuffix("_mask").removesuffix("_idx"))
        require(part is not None, f"split has the key {name!r}; its keys are train, val and test.")
        items = torch.as_tensor(given).cpu().flatten()
        if items.dtype == torch.bool:
            require(len(items) == size, f"The mask split[{name!r}] needs {size:,} rows.")
            items = items.nonzero()[:, 0]
        inside = ((items >= 0) & (items < size) & (items % 1 == 0)).all()
        require(inside, f"split[{name!r}] must number {graph.item_name}, from 0 to {size - 1:,}.")
        repeats = len(items.unique()) < len(items)
        require(not repeats, f"split[{name!r}] has a number twice. A mask must be of type bool.")
        masks[part, items.long()] = True
    require(
        masks.sum(0).max() <= 1, f"The parts of split overlap: some {graph.item_name} are in two."
    )
    return from_masks(*masks)


def join(graphs: Sequence[Data], level: Level | None = None) -> Data:
    """Return the disjoint union, with `ptr`. Its `y` has a row per graph or a row per node."""
    sizes = torch.tensor([graph.num_nodes or 0 for graph in graphs])
    require(sizes.all(), f"Graph {int(sizes.argmin())} has no nodes.")
    union = Data(ptr=offsets(sizes))
    parts = {name: [graph.get(name) for graph in graphs] for name in _JOINED}
    if all(y is not None for y in parts["y"]):
        labels = [torch.atleast_1d(torch.as_tensor(y)) for y in parts["y"]]
        by_node = [len(y) for y in labels] == sizes.tolist() and (level or sizes.max() > 1)
        require(by_node or level != "node", "A node task needs one row of y per node.")
        parts["y"] = [y.reshape(len(y) if by_node and level != "graph" else 1, -1) for y in labels]
    require(any(y is not None for y in parts["y"]), "The graphs need labels y.")
    edges = []
    for number, graph in enumerate(graphs):
        try:
            index = _edges(graph, int(sizes[number]))["edge_index"]
        except UsageError as error:
            raise UsageError(f"Graph {number}: {error}") from None
        edges.append(sizes.new_empty(2, 0) if index is None else index + union.ptr[number])
    union.edge_index = torch.cat(edges, dim=1)
    for name, tensors in parts.items():
        if name.startswith("edge"):  # a graph without edges need not say what they would carry
            used = [t for t, index in zip(tensors, edges, strict=True) if index.numel()]
            tensors = used or [t for t in tensors if t is not None and t.dim() == 2][:1]
        shapes = {None if tensor is None else tuple(tensor.shape[1:]) for tensor in tensors}
        require(len(shapes) <= 1, f"The graphs must all have {name}, of one width, or all lack it.")
        if shapes - {None}:
            union[name] = torch.cat([tensor.detach().to_dense().cpu() for tensor in tensors])
    return union


def from_union(
    union: Data,
    kind: TargetKind,
    classes: Sequence[str] | None = None,
    node_categories: Sequence[int] = (),
    edge_categories: Sequence[int] = (),
) -> GraphCollection:
    """Describe what `join` returns. Features with categories stay codes."""
    edge_attr = union.edge_attr
    if edge_attr is not None and not edge_categories:
        edge_attr = _features(edge_attr, "edge_attr")
    return GraphCollection(
        x=union.x,
        ptr=union.ptr,
        edge_index=union.edge_index,
        edge_weight=None if union.edge_weight is None else union.edge_weight.float(),
        edge_attr=edge_attr,
        level="graph" if len(union.y) == len(union.ptr) - 1 else "node",
        node_categories=node_categories,
        edge_categories=edge_categories,
        **_labels(union.y, kind, classes),
    )


def from_data(
    data: Data,
    kind: TargetKind = "multiclass",
    classes: Sequence[str] | None = None,
    labelled: bool = True,
) -> NodeGraph:
    """Check a PyG graph and describe it. `data` is left as it is."""
    if data.x is None and data.edge_index is not None and data.y is not None:
        data, size = copy(data), len(data.y)
        data.x = degree_features(_edges(data, size)["edge_index"], size)
    require(data.x is not None and data.x.dim() == 2, "The graph needs features x of shape [N, D].")
    require(data.x.numel(), f"The features x are empty: their shape is {list(data.x.shape)}.")
    x = _features(data.x, "x")
    fitting = data.y is not None and len(data.y) == len(x)
    require(fitting or not labelled, "The graph needs one row of y per node.")
    edge_attr = None if data.edge_attr is None else _features(data.edge_attr, "edge_attr")
    return NodeGraph(
        x=x,
        edge_attr=edge_attr,
        splits=_splits(data, len(x)),
        **_edges(data, len(x)),
        **(_labels(data.y, kind, classes) if labelled else no_labels(len(x))),
    )


def _features(values: Tensor, name: str) -> Tensor:
    values = values.detach().to_dense().float().cpu()
    values = values[:, None] if values.dim() == 1 else values.flatten(1)
    # A sum is far cheaper than a mask of a large matrix.
    require(values.sum(1).isfinite().all(), f"The features {name} hold NaN or infinity.")
    return values


def _labels(y: Tensor, kind: TargetKind, classes: Sequence[str] | None) -> dict[str, Any]:
    y = y.detach().cpu().reshape(len(y), -1)
    if kind in ("binary", "multiclass"):
        y = y.double().nan_to_num(-1)
        require(y.size(1) == 1 and (y == y.round()).all(), "Classes need one whole number a row.")
        y, targets = y[:, 0].long().clamp_min(-1), ["y"]
        limits.CLASSES.check(len(classes or ()) or int(y.max()) + 1, "y")
        classes = [str(name) for name in classes or range(int(y.max()) + 1)]
        require(len(classes) >= 2, "There is only one class, so there is nothing to learn.")
        require(
            y.max() < len(classes), f"y has class {int(y.max())}; there are {len(classes)} names."
        )
        require(kind != "binary" or len(classes) == 2, f"{len(classes)} classes are not binary.")
        kind = kind_of_classes(len(classes))
    else:
        require(not classes, f"classes does not apply to a {kind} target.")
        y, targets = y.double(), [f"y{i}" for i in range(y.size(1))]
        require(not y.isinf().any(), "The targets y hold infinity.")
        require(kind == "regression" or _is_binary(y), "Multi-label targets must be 0, 1 or NaN.")
    return {"y": y, "target_kind": kind, "classes": classes or (), "targets": targets}


def _is_binary(y: Tensor) -> bool:
    return bool(((y == 0) | (y == 1) | y.isnan()).all())


def _edges(data: Data, size: int) -> dict[str, Any]:
    if data.edge_index is None:
        require("adj_t" not in data, "Give the edges as edge_index, not as adj_t.")
        require(data.edge_attr is None, "edge_attr needs an edge_index.")
        return {"edge_index": None}
    index, weight = data.edge_index.long().cpu(), data.edge_weight
    require(index.dim() == 2 and len(index) == 2, "edge_index must have shape [2, E].")
    outside = index[(index < 0) | (index >= size)].tolist()
    require(not outside, f"edge_index names node {outside[:1]}, but x has only {size} rows.")
    require(
        data.edge_attr is None or len(data.edge_attr) == index.size(1),
        "edge_attr must have one row per edge.",
    )
    if weight is not None:
        weight = weight.detach().float().cpu()
        require(
            weight.shape == index[0].shape and (weight.isfinite() & (weight > 0)).all(),
            "edge_weight must hold one finite, positive number per edge.",
        )
    return {"edge_index": index, "edge_weight": weight}


def _splits(data: Data, size: int) -> list[Split]:
    present = [name for name in _MASKS if name in data]
    if not present:
        return []
    for name in present:
        require(len(data[name]) == size, f"{name} must have one row per node.")
    masks = {name: data[name].cpu().bool().view(size, -1) for name in present}
    # The nodes in no mask are for training if that has no mask, and else for testing.
    rest = ~torch.stack(torch.broadcast_tensors(*masks.values())).any(0)
    masks.setdefault("test_mask" if "train_mask" in masks else "train_mask", rest)
    return from_masks(*(masks.get(name, torch.zeros_like(rest)) for name in _MASKS))
