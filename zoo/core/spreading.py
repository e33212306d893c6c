"""Spread a graph's training labels into a fitted model's predictions, whoever runs the model."""

import logging
from typing import Any, TypedDict

import torch
from pytorch_lightning.utilities import CombinedLoader, rank_zero_only
from torch import Tensor

from datamodules import GraphDataModule
from datamodules.fitted.identity import label_sketch
from zoo.tasks.spreading import Correction, Sources

log = logging.getLogger(__name__)

_ENOUGH = 0.9  # of the training labels; the weights were chosen for all of them
_SLACK = 1.75  # four standard errors of a sketch's count of the nodes that have come or gone


class Choice(TypedDict):
    """What validation chose, as a checkpoint stores it.

    Attributes:
        weights: [3, 3, T], for `Sources.correction`.
        labels: The number of training labels.
        nodes: The number of nodes that have them.
        sketch: Their `label_sketch`, by which other labels for the same nodes are told.
        edges: The number of edges that they were spread along.
        errors: The validation errors of the corrected predictions, for coverage.
    """

    weights: Tensor
    labels: int
    nodes: int
    sketch: Tensor
    edges: int
    errors: Tensor


class Spreader:
    """Holds a model's `choice`, if it has one, and the correction for the current stage's data."""

    def __init__(self) -> None:
        self.choice: Choice | None = None
        self._correction: list[Correction | None] = []  # empty until a stage's first batch

    def start(self, stage: str) -> None:
        """A fit changes the weights that the choice was made for."""
        self.choice, self._correction = None if stage == "fit" else self.choice, []

    def labelled_nodes(self, data: GraphDataModule, scoring: bool) -> Tensor | None:
        """Return the nodes whose labels are spread in this data, or None if none are."""
        if self.choice is None:
            return None
        usable = data.trained_on & data.graph.known
        if scoring:
            usable[data.split.val] = usable[data.split.test] = False
        nodes = usable.nonzero()[:, 0]
        if count_labels(data, nodes) < _ENOUGH * self.choice["labels"]:
            return None
        # Other labels for the same nodes may be placeholders, or the answers of a later date.
        gaps = label_sketch(data.graph, nodes) - self.choice["sketch"].cpu()
        unshared = gaps.double().square().mean(1).min()
        return nodes if unshared <= _SLACK * abs(len(nodes) - self.choice["nodes"]) else None

    def correct(self, model: Any, values: Tensor, nodes: Tensor) -> Tensor:
        """Correct the `values` [R, C] of a batch's `nodes` [R]. No rank waits for another."""
        assert self.choice is not None
        if not self._correction:
            data = served_by(trainer := model.trainer)
            labelled = None if data is None else self.labelled_nodes(data, not trainer.predicting)
            if data is None or labelled is None:
                rank_zero_only(log.info)(
                    "The fit spread its training labels along the edges. This data lacks them or "
                    "has changed some, so these are the model's own predictions."
                )
                self._correction = [None]
            else:
                found = sources(model, data, labelled)
                self._correction = [found.correction(self.choice["weights"].cpu())]
        correction = self._correction[0]
        return values if correction is None else correction.apply(model.task, values, nodes.cpu())


def count_labels(data: GraphDataModule, nodes: Tensor) -> int:
    return int((~data.graph.y[nodes].isnan()).sum())


def predictions(model: Any, data: GraphDataModule, nodes: Tensor) -> Tensor:
    """Return the model's own predictions [R, C] for the ascending `nodes` [R]."""
    batches = (data.transfer_batch_to_device(b, model.device, 0) for b in data.nodes_loader(nodes))
    parts = [(batch.row_index.cpu(), model.own_predictions(batch)) for batch in batches]
    rows, values = map(torch.cat, zip(*parts, strict=True))
    return values[rows.argsort()]


def sources(model: Any, data: GraphDataModule, nodes: Tensor) -> Sources:
    """Gather what is spread from the ascending `nodes`. No other node's label is read."""
    graph, values = data.graph, predictions(model, data, nodes)
    assert graph.edge_index is not None
    edges = graph.edge_index, graph.edge_weight
    return Sources(model.task, *edges, len(graph.x), nodes, graph.y[nodes], values)


def served_by(trainer: Any) -> GraphDataModule | None:
    """Find the datamodule behind the running stage, also if the trainer has only its loader."""
    stage = "predict" if trainer.predicting else "test" if trainer.testing else "val"
    first = CombinedLoader(getattr(trainer, f"{stage}_dataloaders")).flattened[0]
    data, _ = getattr(first, "origin", None) or (trainer.datamodule, None)
    return data if isinstance(data, GraphDataModule) else None
