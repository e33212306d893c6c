"""What guessing scores."""

from collections.abc import Iterable

import torch
from torch import Tensor

from datamodules import GraphDataModule, Spec
from zoo.tasks.task import Task


def guessing(
    task: Task, data: GraphDataModule, part: str, names: Iterable[str]
) -> dict[str, float]:
    """Score, on a part of the split, one answer for all: the training majority or mean."""
    graph = data.graph
    rows = graph.rows_of(getattr(data.split, part))
    y = graph.y[rows[graph.known[rows]]]
    if not len(y):
        return {}
    y = y.double() if y.is_floating_point() else y
    values = _guess(task.spec).expand(len(y), -1)
    return {f"{part}/{name}": float(task.scores[name](values, y)) for name in names}


def _guess(spec: Spec) -> Tensor:
    """Return [C]: each target's training mean, or each class's or label's training share."""
    if spec["target_kind"] == "regression":
        return torch.tensor(spec["target_mean"], dtype=torch.float64)
    counts = torch.tensor(spec["class_counts"], dtype=torch.float64)
    shares = counts / counts.sum(-1, keepdim=True).clamp_min(1)
    return shares[:, 1] if spec["target_kind"] == "multilabel" else shares
