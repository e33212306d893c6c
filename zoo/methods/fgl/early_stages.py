"""The two small models that come before the trees: from features and edges to Ĝ and α."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import softmax

from datamodules import Cache, Spec
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.edgewise import edge_dots, edge_sums
from zoo.layers.precision import precise
from zoo.layers.sparse import Matrix, Pattern, SparseMatrix, compress
from zoo.methods.fgl.augmentation import Augmentation
from zoo.methods.fgl.options import FGLOptions
from zoo.methods.fgl.structure import pattern_of
from zoo.tasks.task import Task

log = logging.getLogger(__name__)

MAX_FITTED_NODES = 25_000
Losses = Callable[[], tuple[Tensor, Tensor]]  # of training and of validation


class Labels(NamedTuple):
    task: Task
    nodes: Tensor
    y: Tensor

    def among(self, rows: Tensor) -> "Labels":
        """Number the nodes by their places in `rows`, which ascend."""
        return self._replace(nodes=torch.searchsorted(rows, self.nodes.contiguous()))

    def loss(self, logits: Tensor) -> Tensor:
        return self.task.loss(logits.index_select(0, self.nodes), self.y)


class Inputs(NamedTuple):
    """X, the input graph's edges and its Â."""

    x: Matrix
    edge_index: Tensor
    adjacency: Matrix

    @classmethod
    def of(cls, x: Tensor, edge_index: Tensor, weight: Tensor | None, unit_rows: bool) -> "Inputs":
        adjacency = symmetric_adjacency(edge_index, weight, len(x), x.dtype)
        return cls(compress(F.normalize(x, dim=1) if unit_rows else x), edge_index, adjacency)


class PseudoLabeller(nn.Module):
    """The logits Â X W on a homophilous graph, and X W on any other. Shapes: [N, F] -> [N, C]."""

    homophilous: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(in_channels, out_channels), requires_grad=False)
        self.register_buffer("homophilous", torch.tensor(False))

    def forward(self, x: Matrix, adjacency: Matrix) -> Tensor:
        logits = x @ self.weight
        return adjacency @ logits if self.homophilous else logits

    def at(self, rows: Tensor, x: Matrix, adjacency: Matrix) -> Callable[[], Tensor]:
        """Return a function for those rows of the logits, which is cheap to call again."""
        near = adjacency[rows]
        if not self.homophilous:
            features = x[rows]
        elif isinstance(x, Tensor):
            features = near @ x
        else:  # Â X would be much denser than X
            return lambda: near @ (x @ self.weight)
        return lambda: features @ self.weight


class Estimator(nn.Module):
    """α(i→j) = softmax over i's neighbours of Q_i·K_j / √C, and the logits Σ_j α(i→j) V_j."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        weight = torch.randn(in_channels, 3 * out_channels) / math.sqrt(in_channels)
        self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, x: Matrix, graph: Pattern, rows: Tensor | None = None) -> tuple[Tensor, ...]:
        """Shapes: [N, F] -> logits [N, C], and α [E] in the order of the graph's entries.

        With `rows` [R], the graph holds only those nodes' rows, and the logits are [R, C].
        """
        if rows is None:
            query, key, value = (x @ self.weight).chunk(3, dim=1)
        else:
            parts = zip((x[rows], x, x), self.weight.chunk(3, dim=1), strict=True)
            query, key, value = (features @ weight for features, weight in parts)
        scores = edge_dots(graph, query / math.sqrt(query.size(1)), key)
        attention = softmax(scores, graph.row, num_nodes=len(query))
        return edge_sums(graph, attention, value), attention


class EarlyStages(nn.Module):
    """The pseudo-label model and the homophily estimator. Only `fit` trains them."""

    def __init__(self, spec: Spec, options: FGLOptions) -> None:
        super().__init__()
        self.labeller = PseudoLabeller(spec["num_features"], spec["num_outputs"])
        self.estimator = Estimator(spec["num_features"], spec["num_outputs"])
        self.kind, self.options = spec["target_kind"], options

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
        neighbours = self.options.neighbours if self.labeller.weight.any() else 0
        edges = Augmentation(neighbours).run(graph, Cache())["edge_index"]
        return edges.to(inputs.edge_index.device)

    def fit(self, inputs: Inputs, train: Labels, val: Labels) -> Tensor:
        """Keep each stage's epoch of the lowest validation loss. Returns Ĝ's edges."""
        self._fit_labeller(inputs, train, val)
        edges = self.augment(inputs)
        self._fit_estimator(inputs, edges, train, val)
        return edges

    def _fit_estimator(self, inputs: Inputs, edges: Tensor, train: Labels, val: Labels) -> None:
        size, options, rows = inputs.x.shape[0], self.options, None
        graph = pattern_of(edges, size)
        target = self.pseudo_labels(inputs).to(self.estimator.weight.dtype)
        if size > MAX_FITTED_NODES:  # one small matrix is learned, and a sample settles it
            drawn = torch.randperm(size, generator=torch.Generator().manual_seed(0))
            taught = train.nodes if options.from_labels else drawn[:MAX_FITTED_NODES].to(edges)
            rows = torch.cat([taught, val.nodes]).unique()
            graph, target = SparseMatrix(graph, graph.col)[rows].pattern, target[rows]
            train, val = train.among(rows), val.among(rows)

        def losses() -> tuple[Tensor, Tensor]:
            logits, _ = self.estimator(inputs.x, graph, rows)
            soft = train.task.loss if self.kind in ("regression", "multilabel") else F.cross_entropy
            loss = train.loss(logits) if options.from_labels else soft(logits, target)
            return loss, val.loss(logits.detach())

        self._descend(self.estimator.weight, losses, options.estimator_lr, options.estimator_decay)

    def _fit_labeller(self, inputs: Inputs, train: Labels, val: Labels) -> None:
        labeller, options, fitted = self.labeller, self.options, {}
        rows = torch.cat([train.nodes, val.nodes]).unique()
        train, val = train.among(rows), val.among(rows)

        def losses(predict: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
            logits = predict()
            return train.loss(logits), val.loss(logits.detach())

        for kind in (False, True) if options.homophilous is None else (options.homophilous,):
            labeller.homophilous.fill_(kind)
            labeller.weight.zero_()
            rates = options.pseudo_label_lr, options.pseudo_label_decay
            known = partial(losses, labeller.at(rows, inputs.x, inputs.adjacency))
            fitted[kind] = self._descend(labeller.weight, known, *rates), labeller.weight.clone()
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

    def _descend(self, weight: Tensor, losses: Losses, lr: float, decay: float) -> float:
        """Run Adam, and keep the weight of the lowest validation loss. Returns that loss."""
        optimizer = torch.optim.Adam([weight], lr=lr, weight_decay=decay, fused=True)
        lowest, best = precise(weight).new_full((), math.inf), weight.detach().clone()
        with torch.enable_grad():
            weight.requires_grad_()
            for _ in range(self.options.stage_epochs):
                loss, held_out = losses()
                better = held_out < lowest  # no `if`, which would wait for a GPU
                lowest, best = held_out.where(better, lowest), weight.detach().where(better, best)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        weight.requires_grad_(False).copy_(best)
        return float(lowest)
