"""The early stages together: from a graph's features and edges to Ĝ and α."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Cache
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.sparse import Matrix, SparseMatrix, compress
from zoo.methods.fgl.augmentation import Augmentation
from zoo.methods.fgl.settings import StageSettings
from zoo.methods.fgl.stages import Estimator, PseudoLabeller, descend
from zoo.methods.fgl.structure import pattern_of
from zoo.tasks.task import Task

log = logging.getLogger(__name__)

MAX_FITTED_NODES = 25_000


class Labels(NamedTuple):
    nodes: Tensor
    y: Tensor

    def among(self, rows: Tensor) -> "Labels":
        """Number the nodes by their places in `rows`, which ascend."""
        return Labels(torch.searchsorted(rows, self.nodes.contiguous()), self.y)


class Inputs(NamedTuple):
    """X, the input graph's edges and its Â."""

    x: Matrix
    edge_index: Tensor
    adjacency: Matrix

    @classmethod
    def of(cls, x: Tensor, edge_index: Tensor, weight: Tensor | None, unit_rows: bool) -> "Inputs":
        adjacency = symmetric_adjacency(edge_index, weight, len(x), x.dtype)
        return cls(compress(F.normalize(x, dim=1) if unit_rows else x), edge_index, adjacency)


class Guide(nn.Module):
    """The pseudo-label model and the homophily estimator. Only `fit` trains them."""

    def __init__(self, in_channels: int, outputs: int, kind: str, settings: StageSettings) -> None:
        super().__init__()
        self.labeller = PseudoLabeller(in_channels, outputs)
        self.estimator = Estimator(in_channels, outputs)
        self.kind, self.settings = kind, settings

    def pseudo_labels(self, inputs: Inputs) -> Tensor:
        """Return Y′ [N, C], in float64 so that confident rows stay distinct."""
        logits = self.labeller(inputs.x, inputs.adjacency).double()
        if self.kind == "regression":
            return logits
        return logits.sigmoid() if self.kind == "multilabel" else logits.softmax(1)

    def augment(self, inputs: Inputs) -> Tensor:
        """Return Ĝ's edges, through the cache."""
        graph = Data(self.pseudo_labels(inputs).cpu(), inputs.edge_index.cpu())
        # Among constant pseudo-labels, the nearest nodes would be random ones.
        neighbours = self.settings.neighbours if self.labeller.weight.any() else 0
        edges = Augmentation(neighbours).run(graph, Cache())["edge_index"]
        return edges.to(inputs.edge_index.device)

    def fit(self, inputs: Inputs, task: Task, train: Labels, val: Labels) -> Tensor:
        """Keep each stage's epoch of the lowest validation loss. Returns Ĝ's edges."""
        self._fit_labeller(inputs, task, train, val)
        edges = self.augment(inputs)
        self._fit_estimator(inputs, edges, task, train, val)
        return edges

    def _fit_estimator(
        self, inputs: Inputs, edges: Tensor, task: Task, train: Labels, val: Labels
    ) -> None:
        size, settings, rows = inputs.x.shape[0], self.settings, None
        graph = pattern_of(edges, size)
        target = self.pseudo_labels(inputs).to(self.estimator.weight.dtype)
        if size > MAX_FITTED_NODES:  # one small matrix is learned, and a sample settles it
            drawn = torch.randperm(size, generator=torch.Generator().manual_seed(0))
            taught = train.nodes if settings.from_labels else drawn[:MAX_FITTED_NODES].to(edges)
            rows = torch.cat([taught, val.nodes]).unique()
            graph, target = SparseMatrix(graph, graph.col)[rows].pattern, target[rows]
            train, val = train.among(rows), val.among(rows)

        def losses() -> tuple[Tensor, Tensor]:
            logits, _ = self.estimator(inputs.x, graph, rows)
            if settings.from_labels:
                loss = _loss(task, logits, train)
            elif self.kind in ("regression", "multilabel"):
                loss = task.loss(logits, target)
            else:
                loss = F.cross_entropy(logits, target)
            return loss, _loss(task, logits.detach(), val)

        rates = settings.estimator_lr, settings.estimator_decay
        descend(self.estimator.weight, losses, settings.stage_epochs, *rates)

    def _fit_labeller(self, inputs: Inputs, task: Task, train: Labels, val: Labels) -> None:
        labeller, settings, fitted = self.labeller, self.settings, {}
        rows = torch.cat([train.nodes, val.nodes]).unique()
        train, val = train.among(rows), val.among(rows)

        def losses(predict: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
            logits = predict()
            return _loss(task, logits, train), _loss(task, logits.detach(), val)

        for kind in (False, True) if settings.homophilous is None else (settings.homophilous,):
            labeller.homophilous.fill_(kind)
            labeller.weight.zero_()
            rates = settings.pseudo_label_lr, settings.pseudo_label_decay
            known = partial(losses, labeller.at(rows, inputs.x, inputs.adjacency))
            loss = descend(labeller.weight, known, settings.stage_epochs, *rates)
            fitted[kind] = loss, labeller.weight.clone()
        chosen = min(fitted, key=lambda kind: fitted[kind][0])
        labeller.homophilous.fill_(chosen)
        labeller.weight.copy_(fitted[chosen][1])
        if not labeller.weight.any():
            log.warning(
                "FGL's pseudo-labels never beat a constant on validation, so it adds no nearest "
                "neighbours. Try a lower --model.pseudo_label_lr, or more --model.stage_epochs."
            )
        elif len(fitted) > 1:
            log.info(
                "FGL takes the graph as %s: the pseudo-labels' validation loss is %.3g with its "
                "edges and %.3g without.",
                *("homophilous" if chosen else "heterophilous", fitted[True][0], fitted[False][0]),
            )


def _loss(task: Task, logits: Tensor, labels: Labels) -> Tensor:
    return task.loss(logits.index_select(0, labels.nodes), labels.y)
