"""What a source hands over: one graph with labelled nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from datamodules.spec import TargetKind


class Split(NamedTuple):
    """The node numbers of each part."""

    train: Tensor
    val: Tensor
    test: Tensor


@dataclass(kw_only=True)
class NodeGraph:
    """One graph, before it is split.

    Attributes:
        x: [N, D] features.
        y: [N] class numbers with −1 for unlabelled nodes, or [N, T] floats with NaN for gaps.
        target_kind: What `y` holds.
        edge_index: [2, E] sources and targets, or None if the data has no graph.
        edge_weight: [E] positive weights.
        classes: A name for each class number.
        targets: A name for each column of `y`.
        ids: A name for each node. Defaults to the row numbers, from 0.
        splits: The standard splits, if there are any.
        default_split: What to use when no split is asked for and there is no standard one.
        metric: The headline score. Defaults to the usual one for the kind of target.
        encoding: Plain values that the source needs to encode new data in the same way.
        label_error: Why the labels could not be read; raised only when they are needed.
    """

    x: Tensor
    y: Tensor
    target_kind: TargetKind
    edge_index: Tensor | None = None
    edge_weight: Tensor | None = None
    classes: Sequence[str] = ()
    targets: Sequence[str] = ("y",)
    ids: Sequence[str] = ()
    splits: Sequence[Split] = ()
    default_split: str = "random"
    metric: str | None = None
    encoding: dict[str, Any] = field(default_factory=dict)
    label_error: str | None = None

    def __post_init__(self) -> None:
        self.ids = self.ids or [str(row) for row in range(len(self.x))]

    @property
    def has_classes(self) -> bool:
        return self.target_kind in ("binary", "multiclass")

    @cached_property
    def labelled(self) -> Tensor:
        """[N] mask of the nodes with at least one target."""
        return self.y >= 0 if self.has_classes else ~torch.isnan(self.y).all(1)


def kind_of_classes(count: int) -> TargetKind:
    return "binary" if count == 2 else "multiclass"
