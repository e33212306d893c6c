"""A PyG `Data` object as a datamodule."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from datamodules.base import GraphDataModule
from datamodules.errors import require
from datamodules.graph import NodeGraph, Split, kind_of_classes
from datamodules.spec import Spec, TargetKind
from datamodules.splits import from_masks

log = logging.getLogger(__name__)

_MASKS = ("train_mask", "val_mask", "test_mask")


class InMemory(GraphDataModule):
    """One graph that is already in memory.

    Args:
        data: A `Data`, or a dataset of one, with `x` and `y`. `edge_index`, `edge_weight` and the
            three masks are used if present. Unlabelled nodes have a `y` of −1, or NaN in floats.
        target_kind: By default one column of integers is classes, several columns of 0 and 1 are
            multi-label, and anything else is regression.
        classes: A name for each class number.
        **options: The options of `GraphDataModule`.
    """

    def __init__(
        self,
        data: Data | Dataset,
        *,
        target_kind: TargetKind | None = None,
        classes: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(data, Data):
            require(len(data) == 1, f"InMemory takes one graph; this dataset has {len(data)}.")
            data = data[0]
        self._given, self._target_kind, self._classes = data, target_kind, classes

    def read(self, spec: Spec | None) -> NodeGraph:
        data, kind, classes = self._given, self._target_kind, self._classes
        if spec is not None:
            kind, classes = kind or spec["target_kind"], classes or spec["classes"]
            if data.y is None and data.x is not None:
                width = 1 if classes else spec["num_outputs"]
                data = Data(**data.to_dict(), y=torch.full((len(data.x), width), torch.nan))
        return from_data(data, kind, classes)


def from_data(
    data: Data, kind: TargetKind | None = None, classes: Sequence[str] | None = None
) -> NodeGraph:
    """Check a PyG graph and describe it. `data` is left as it is."""
    require(data.x is not None and data.x.dim() == 2, "The graph needs features x of shape [N, D].")
    x = data.x.detach().to_dense().float().cpu()
    require(x.numel(), f"The features x are empty: their shape is {list(x.shape)}.")
    # A sum is far cheaper than a mask of a large matrix.
    require(x.sum(1).isfinite().all(), "The features x hold NaN or infinity.")
    require(data.y is not None and len(data.y) == len(x), "The graph needs one row of y per node.")
    y = data.y.detach().cpu().reshape(len(x), -1)
    kind = kind or _infer_kind(y)
    if kind in ("binary", "multiclass"):
        y = y.double().nan_to_num(-1)
        require(y.size(1) == 1 and (y == y.round()).all(), "Classes need one whole number a node.")
        y, targets = y[:, 0].long().clamp_min(-1), ["y"]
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
    edge_index, edge_weight = _edges(data, len(x))
    return NodeGraph(
        x=x,
        y=y,
        target_kind=kind,
        edge_index=edge_index,
        edge_weight=edge_weight,
        classes=classes or (),
        targets=targets,
        splits=_splits(data, len(x)),
    )


def _is_binary(y: Tensor) -> bool:
    return bool(((y == 0) | (y == 1) | y.isnan()).all())


def _infer_kind(y: Tensor) -> TargetKind:
    if y.size(1) == 1:
        return "regression" if y.is_floating_point() else "multiclass"
    return "multilabel" if _is_binary(y) else "regression"


def _edges(data: Data, size: int) -> tuple[Tensor | None, Tensor | None]:
    if data.edge_index is None:
        require("adj_t" not in data, "Give the edges as edge_index, not as adj_t.")
        return None, None
    index, weight = data.edge_index.long().cpu(), data.edge_weight
    require(index.dim() == 2 and len(index) == 2, "edge_index must have shape [2, E].")
    outside = index[(index < 0) | (index >= size)].tolist()
    require(not outside, f"edge_index names node {outside[:1]}, but x has only {size} rows.")
    if weight is None and data.edge_attr is not None:
        log.warning("edge_attr is not used. Give weights as edge_weight.")
    if weight is not None:
        weight = weight.detach().float().cpu()
        require(
            weight.shape == index[0].shape and (weight.isfinite() & (weight > 0)).all(),
            "edge_weight must hold one finite, positive number per edge.",
        )
    return index, weight


def _splits(data: Data, size: int) -> list[Split]:
    present = [name for name in _MASKS if name in data]
    if not present:
        return []
    require(len(present) == 3, f"The graph has only {' and '.join(present)}; give all three masks.")
    for name in _MASKS:
        require(len(data[name]) == size, f"{name} must have one row per node.")
    return from_masks(*(data[name].cpu() for name in _MASKS))
