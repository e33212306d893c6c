"""Check PyG's `Data`, turn it into a `NodeGraph` or a `GraphCollection`, and keep it in a file."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

import datamodules.limits as limits
from datamodules.edges import degree_features
from datamodules.errors import UsageError, require
from datamodules.graph import GraphCollection, NodeGraph, Split, kind_of_classes, no_labels
from datamodules.memory import is_out_of_memory
from datamodules.segments import offsets
from datamodules.spec import Level, TargetKind
from datamodules.splitting.listed import from_masks

MASKS = ("train_mask", "val_mask", "test_mask")
JOINED = ("x", "y", "edge_attr", "edge_weight")
Classes = Sequence[str] | None
Parts = Mapping[str, Any] | None
"""A split that is given as a dict of numbers or masks."""


def join(graphs: Sequence[Data], level: Level | None = None) -> Data:
    """Return the disjoint union, with `ptr`. Its `y` has a row per graph or a row per node."""
    sizes = torch.tensor([graph.num_nodes or 0 for graph in graphs])
    require(sizes.all(), f"Graph {int(sizes.argmin())} has no nodes.")
    union = Data(ptr=offsets(sizes))
    parts = {name: [graph.get(name) for graph in graphs] for name in JOINED}
    if all(y is not None for y in parts["y"]):
        labels = [torch.atleast_1d(torch.as_tensor(y)) for y in parts["y"]]
        by_node = [len(y) for y in labels] == sizes.tolist() and (level or sizes.max() > 1)
        require(by_node or level != "node", "A node task needs one row of y per node.")
        parts["y"] = [y.reshape(len(y) if by_node and level != "graph" else 1, -1) for y in labels]
    require(any(y is not None for y in parts["y"]), "The graphs need labels y.")
    edges = []
    for number, graph in enumerate(graphs):
        try:
            index = checked_edges(graph, int(sizes[number]))["edge_index"]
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
            union[name] = torch.cat([_dense(tensor) for tensor in tensors])
    return union


def from_union(union: Data, kind: TargetKind, classes: Classes, **fields: Any) -> GraphCollection:
    """Describe what `join` returns. Features with categories among the `fields` stay codes."""
    edge_attr = union.edge_attr
    if edge_attr is not None and not fields.get("edge_categories"):
        edge_attr = as_features(edge_attr, "edge_attr")
    return GraphCollection(
        x=union.x,
        ptr=union.ptr,
        edge_index=union.edge_index,
        edge_weight=None if union.edge_weight is None else union.edge_weight.float(),
        edge_attr=edge_attr,
        level="graph" if len(union.y) == len(union.ptr) - 1 else "node",
        **fields,
        **_labels(union.y, kind, classes),
    )


def from_data(data: Data, kind: TargetKind | None, classes: Classes = None) -> NodeGraph:
    """Check a PyG graph and describe it; without a `kind`, as unlabelled. `data` is not changed."""
    if data.x is None and data.edge_index is not None and data.y is not None:
        data, size = copy(data), len(data.y)
        data.x = degree_features(checked_edges(data, size)["edge_index"], size)
    require(data.x is not None and data.x.dim() == 2, "The graph needs features x of shape [N, D].")
    require(data.x.numel(), f"The features x are empty: their shape is {list(data.x.shape)}.")
    x = as_features(data.x, "x")
    fitting = data.y is not None and len(data.y) == len(x)
    require(fitting or not kind, "The graph needs one row of y per node.")
    edge_attr = None if data.edge_attr is None else as_features(data.edge_attr, "edge_attr")
    return NodeGraph(
        x=x,
        edge_attr=edge_attr,
        splits=_splits(data, len(x)),
        **checked_edges(data, len(x)),
        **(_labels(data.y, kind, classes) if kind else no_labels(len(x))),
    )


def as_features(values: Tensor, name: str) -> Tensor:
    values = _dense(values).float()
    values = values[:, None] if values.dim() == 1 else values.flatten(1)
    # A sum is far cheaper than a mask of a large matrix.
    require(values.sum(1).isfinite().all(), f"The features {name} hold NaN or infinity.")
    return values


def _labels(y: Tensor, kind: TargetKind, classes: Classes) -> dict[str, Any]:
    y = y.detach().cpu().reshape(len(y), -1)
    if kind in ("binary", "multiclass"):
        y = y.double().nan_to_num(-1)
        require(y.size(1) == 1 and (y == y.round()).all(), "Classes need one whole number a row.")
        y, targets = y[:, 0].long().clamp_min(-1), ["y"]
        last = int(y.max())
        limits.CLASSES.check(len(classes or ()) or last + 1, "y")
        classes = [str(name) for name in classes or range(last + 1)]
        require(len(classes) >= 2, "There is only one class, so there is nothing to learn.")
        require(last < len(classes), f"y has class {last}; there are {len(classes)} names.")
        require(kind != "binary" or len(classes) == 2, f"{len(classes)} classes are not binary.")
        kind = kind_of_classes(len(classes))
    else:
        require(not classes, f"classes does not apply to a {kind} target.")
        y, targets = y.double(), [f"y{i}" for i in range(y.size(1))]
        require(not y.isinf().any(), "The targets y hold infinity.")
        valid = kind == "regression" or ((y == 0) | (y == 1) | y.isnan()).all()
        require(valid, "Multi-label targets must be 0, 1 or NaN.")
    return {"y": y, "target_kind": kind, "classes": classes or (), "targets": targets}


def checked_edges(data: Data, size: int) -> dict[str, Any]:
    """Return the `edge_index` of a graph of `size` nodes, or None, and its `edge_weight`."""
    if data.edge_index is None:
        require("adj_t" not in data, "Give the edges as edge_index, not as adj_t.")
        require(data.edge_attr is None, "edge_attr needs an edge_index.")
        return {"edge_index": None}
    index, weight = data.edge_index.long().cpu(), data.edge_weight
    require(index.dim() == 2 and len(index) == 2, "edge_index must have shape [2, E].")
    outside = index[(index < 0) | (index >= size)].tolist()
    require(not outside, f"edge_index names node {outside[:1]}, but x has only {size} rows.")
    fitting = data.edge_attr is None or len(data.edge_attr) == index.size(1)
    require(fitting, "edge_attr must have one row per edge.")
    if weight is not None:
        weight = weight.detach().float().cpu()
        valid = weight.shape == index[0].shape and (weight.isfinite() & (weight > 0)).all()
        require(valid, "edge_weight must hold one finite, positive number per edge.")
    return {"edge_index": index, "edge_weight": weight}


def _splits(data: Data, size: int) -> list[Split]:
    present = [name for name in MASKS if name in data]
    if not present:
        return []
    for name in present:
        require(len(data[name]) == size, f"{name} must have one row per node.")
    masks = {name: data[name].cpu().bool().view(size, -1) for name in present}
    # The nodes in no mask are for training if that has no mask, and else for testing.
    rest = ~torch.stack(torch.broadcast_tensors(*masks.values())).any(0)
    masks.setdefault("test_mask" if "train_mask" in masks else "train_mask", rest)
    return from_masks(*(masks.get(name, torch.zeros_like(rest)) for name in MASKS))


def save_graphs(path: Path, graphs: Sequence[Data], parts: Parts, redrawn: bool = False) -> None:
    """Write each field as one flat tensor or a list of texts, and no pickled class.

    `redrawn` notes that the graphs are one draw of a random transform.
    """
    fields, texts = {}, {}
    for name in sorted({name for graph in graphs for name in graph.to_dict()} - {"num_nodes"}):
        given = [graph.get(name) for graph in graphs]
        if all(type(own) is str for own in given):
            texts[name] = given
        if name not in JOINED and not all(map(_is_numeric, given)):
            continue
        values = [None if own is None else _dense(own) for own in given]
        if flat := [own.flatten() for own in values if own is not None]:
            shapes = [None if own is None else list(own.shape) for own in values]
            fields[name] = torch.cat(flat), shapes
    sizes = [None if (size := graph.num_nodes) is None else int(size) for graph in graphs]
    # A view would bring its whole storage along.
    split = parts and {str(name): _dense(items).clone() for name, items in parts.items()}
    with path.open("wb") as file:
        beside = {"sizes": sizes, "split": split, "texts": texts, "redrawn": redrawn}
        torch.save({"fields": fields, **beside}, file)


def load_graphs(path: Path) -> tuple[list[Data], Parts, bool]:
    """Return what `save_graphs` was given."""
    require(path.is_file(), f"There is no file {path}.")
    try:
        stored = torch.load(path, weights_only=True)
        graphs = [Data(num_nodes=size) for size in stored["sizes"]]
        for name, (flat, shapes) in stored["fields"].items():
            pieces = flat.split([0 if shape is None else math.prod(shape) for shape in shapes])
            for graph, piece, shape in zip(graphs, pieces, shapes, strict=True):
                graph[name] = None if shape is None else piece.view(shape)
        for name, texts in stored["texts"].items():
            for graph, text in zip(graphs, texts, strict=True):
                graph[name] = text
        return graphs, stored["split"], stored["redrawn"]
    except Exception as error:  # another file fails in many ways
        if is_out_of_memory(error):
            raise
        raise UsageError(
            f"{path} is not a file of graphs that a run has stored. To use PyG data of your own, "
            "load it in Python, and give it as InMemory(data)."
        ) from error


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return is_array or isinstance(value, Tensor | int | float | None)


def _dense(values: Any) -> Tensor:
    return torch.as_tensor(values).detach().to_dense().cpu()
