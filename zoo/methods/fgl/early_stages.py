"""The two small models that come before the trees: from features and edges to Ĝ and α."""

import logging
import math
from collections.abc import Callable
from copy import deepcopy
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
from zoo.methods.fgl.least_squares import fit_least_squares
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
    """The logits P X W + b. Shapes: [N, F] -> [N, C].

    P is the mean of Â, Â², …, Â^hops on a homophilous graph, and else the identity.
    """

    homophilous: Tensor
    bias: Tensor | None

    def __init__(self, in_channels: int, out_channels: int, hops: int, bias: bool) -> None:
        super().__init__()
        self.hops = hops
        self.weight = nn.Parameter(torch.zeros(in_channels, out_channels), requires_grad=False)
        self.register_buffer("bias", torch.zeros(out_channels) if bias else None)
        self.register_buffer("homophilous", torch.tensor(False))

    def forward(self, x: Matrix, adjacency: Matrix) -> Tensor:
        logits = x @ self.weight
        logits = adjacency @ self._earlier_hops(logits, adjacency) if self.homophilous else logits
        return logits if self.bias is None else logits + self.bias

    def at(self, rows: Tensor, x: Matrix, adjacency: Matrix) -> Callable[[Tensor], Tensor]:
        """Return the map from W to those rows of P X W, which is cheap to call again."""
        near = adjacency[rows]
        if not self.homophilous:
            features = x[rows]
        elif isinstance(x, Tensor) and self.hops == 1:
            features = near @ x
        else:  # P X would be dearer than P (X W)
            return lambda weight: near @ self._earlier_hops(x @ weight, adjacency)
        return lambda weight: features @ weight

    def _earlier_hops(self, h: Tensor, adjacency: Matrix) -> Tensor:
        """(I + Â + … + Â^(hops − 1)) h / hops."""
        total = h
        for _ in range(self.hops - 1):
            total = h + adjacency @ total
        return total / self.hops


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
        self.labeller = PseudoLabeller(
            spec["num_features"],
            spec["num_outputs"],
            options.pseudo_label_hops,
            options.least_squares,
        )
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

    def fit(self, key: str, inputs: Inputs, train: Labels, val: Labels) -> Tensor:
        """Keep each stage's epoch of the lowest validation loss. Returns Ĝ's edges.

        Each finished stage is cached, so that a killed fit does not repeat it. `key` is a hash of
        the features and edges.
        """
        options, weight = self.options, self.estimator.weight
        settings = options.of_the_stages() | {"sample": MAX_FITTED_NODES, "kind": self.kind}
        settings |= {"loss": options.regression_loss, "by_batch": options.class_weights == "batch"}
        settings |= {"graph": key, "dtype": str(weight.dtype), "device": weight.device.type}

        def run(stage: nn.Module, train_it: Callable[[], None], start: Tensor | None) -> None:
            def build() -> dict[str, Tensor]:
                train_it()
                return {name: tensor.cpu() for name, tensor in stage.state_dict().items()}

            read = [train.nodes, train.y, val.nodes, val.y, train.task.weights, start]
            read = [None if t is None else t.cpu().double() for t in read]
            about = settings | {"outputs": weight.size(1)}
            name = type(stage).__name__
            stage.load_state_dict(
                Cache().fetch(name, build, version=1, parameters=about, contents=read)
            )

        run(self.labeller, lambda: self._fit_labeller(inputs, train, val), None)
        if not self.labeller.weight.any():
            log.warning(
                "FGL's pseudo-labels never beat a constant on validation, so it adds no nearest "
                "neighbours.%s",
                " Try a lower --model.pseudo_label_lr, or more --model.stage_epochs."
                * (not options.least_squares),
            )
        edges = self.augment(inputs)
        run(self.estimator, lambda: self._fit_estimator(inputs, edges, train, val), weight)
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

        def losses(predict: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
            logits = predict(labeller.weight)
            return train.loss(logits), val.loss(logits.detach())

        for kind in (False, True) if options.homophilous is None else (options.homophilous,):
            labeller.homophilous.fill_(kind)
            predict, zero = labeller.at(rows, inputs.x, inputs.adjacency), labeller.weight.zero_()
            if labeller.bias is None:
                rates = options.pseudo_label_lr, options.pseudo_label_decay
                loss = self._descend(labeller.weight, partial(losses, predict), *rates)
            else:
                found = fit_least_squares(predict, zero.clone(), train[1:], val[1:])
                loss = float(found.loss)
                labeller.weight.copy_(found.weight)
                labeller.bias.copy_(found.bias)
            fitted[kind] = loss, deepcopy(labeller.state_dict())
        chosen = min(fitted, key=lambda kind: fitted[kind][0])
        labeller.load_state_dict(fitted[chosen][1])
        if len(fitted) > 1 and labeller.weight.any():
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
