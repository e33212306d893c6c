"""The head, the loss, the predictions and the scores for each level and kind of target."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Descriptors, GraphDataModule
from datamodules.errors import require, require_choice, some
from datamodules.spec import Spec, events_of
from zoo.layers.precision import precise
from zoo.tasks.events import RankingHead, ValueHead
from zoo.tasks.extras import Extras
from zoo.tasks.heads import Head, HeadKind, Pooling, read_out
from zoo.tasks.links import LinkHead, LinkHeadKind
from zoo.tasks.ranking import RANKING_SCORES
from zoo.tasks.scores import HITS, LINK_SCORES, NEED_VARIETY, SCORES, normalised_mae

log = logging.getLogger(__name__)

ClassWeights = Literal["balanced", "batch"] | list[float] | None
RegressionLoss = Literal["mse", "mae"]


class Task(nn.Module):
    """Cross-entropy for classes, binary cross-entropy for labels, and an error for values.

    Attributes:
        links: Whether the targets are pairs of nodes.
        values: Whether those are links whose labels are predicted, and not their existence.
        ranks: Whether all candidates can be ranked. Those `scores` take what `ranking.hits` gives.
        extra_widths: The columns of each tensor of a batch that belongs beside the read-out: the
            data's `graph_attr`, and the `descriptors` if those are asked for.
    """

    weights: Tensor | None

    def __init__(
        self,
        spec: Spec,
        class_weights: ClassWeights = None,
        pooling: Pooling | None = None,
        regression_loss: RegressionLoss | None = None,
        link_head: LinkHeadKind | None = None,
        descriptors: bool = False,
        link_paths: bool = False,
    ) -> None:
        super().__init__()
        self.spec, self.kind = spec, spec["target_kind"]
        self.links, of_graphs = spec["level"] == "link", spec["level"] == "graph"
        regression, self._by_batch = self.kind == "regression", class_weights == "batch"
        self.values = events_of(spec).get("values", False)
        self.ranks = bool(events_of(spec)) and not self.values
        self._exists = self.links and not self.values
        require(not (self.values and link_head), "link_head has no effect on the values of links.")
        if self._exists:
            require(not regression_loss, "regression_loss needs an edge column as --data.target.")
            idle = f"class_weights {class_weights} has no effect on links"
            require(not isinstance(class_weights, str), f"{idle}, whose batches are balanced.")
        require(self.links or link_head is None, "link_head needs --data.task link.")
        require(self.links or not link_paths, "link_paths needs --data.task link.")
        if not regression:
            require(not regression_loss, f"regression_loss does not apply to a {self.kind} target.")
        require(of_graphs or pooling is None, "pooling applies to graph tasks only.")
        self.scores = dict(LINK_SCORES if self._exists else SCORES[self.kind])
        self.scores |= RANKING_SCORES if self.ranks else {}
        if regression:
            self.scores["normalised_mae"] = partial(normalised_mae, spec["target_spread"])
        self.pooling = (pooling or "mean") if of_graphs else None
        widths = {"graph_attr": spec.get("num_graph_features", 0)}
        widths["descriptors"] = len(Descriptors.names) * descriptors
        self.extra_widths = {name: width for name, width in widths.items() if width}
        self._link_head: LinkHeadKind = link_head or ("dot" if self.ranks else "mlp")
        self.link_paths = link_paths
        self._absolute = regression_loss == "mae"
        self.register_buffer("weights", _weights(spec, class_weights), persistent=False)
        self._warned: set[str] = set()

    def head(
        self, in_channels: int, kind: HeadKind = "linear", layers: int = 3, dropout: float = 0.0
    ) -> Head | LinkHead:
        """Return a new head, to be called as `head(embeddings, batch)` on node embeddings.

        For links, the method's `link_head` takes the place of `kind`, `layers` and `dropout`.
        """
        require_choice("head", kind, get_args(HeadKind))
        if self.values:
            return ValueHead(in_channels, self.link_paths, self.spec)
        if self.ranks:
            return RankingHead(in_channels, self._link_head, self.link_paths, self.spec)
        if self.links:
            return LinkHead(in_channels, self._link_head, self.link_paths)
        form = self.pooling, kind, layers, dropout, self.extras(in_channels)
        return Head(in_channels, self.spec["num_outputs"], *form)

    def extras(self, in_channels: int) -> Extras | None:
        """Return what adds the extra columns and the descriptors to logits, if there are any.

        `head` includes it. A method with a last layer of its own adds `extras(read_out, batch)`.
        """
        if not self.extra_widths:
            return None
        return Extras(in_channels, self.spec["num_outputs"], self.extra_widths)

    @torch.no_grad()
    def start_at_guess(self, last: nn.Linear) -> None:
        """Have a network's `last` layer begin near the classes' shares, or the targets' means.

        Otherwise the first steps bend every weight towards that constant, if a class is rare.
        """
        last.weight.mul_(0.1)
        last.bias.zero_()
        if self.kind != "regression":
            counts = last.bias.new_tensor(self.spec["class_counts"]).clamp_min(1)
            odds = counts[:, 1] / counts[:, 0] if self.kind == "multilabel" else counts
            odds = (odds if self.weights is None else odds * self.weights).log()
            last.bias.copy_(odds if self.kind == "multilabel" else odds - odds.mean())

    def selecting_score(self, named: str | None) -> str:
        """Return the score that selects a checkpoint: the `named` one, or else the data's."""
        require(
            self.spec["metric"] != "loss",
            "--data.metric names a score. To select the checkpoint on the loss, give "
            "--model.metric loss.",
        )
        require_choice("--data.metric", self.spec["metric"], self.scores)
        require_choice("metric", score := named or self.spec["metric"], ["loss", *self.scores])
        return score

    def read_out(self, embeddings: Tensor, batch: Data) -> Tensor:
        """Shapes: [N, H] for all nodes -> [R, H] for the batch's target nodes or graphs."""
        return read_out(embeddings, batch, self.pooling)

    def weights_for(self, y: Tensor) -> Tensor | None:
        """Return [C], the weight of each class or of each label's positives in a batch, if any."""
        return _batch_weights(y, self.spec["num_outputs"]) if self._by_batch else self.weights

    def loss(self, logits: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the mean over rows, so that the losses of parts of a split can be averaged.

        Shapes: logits [R, C], y [R] or [R, C] with NaN for gaps -> scalar.
        """
        logits = precise(logits)
        if y.dim() == 1:
            weights = self.weights_for(y)
            weights = None if weights is None else weights.to(logits.dtype)
            total = F.cross_entropy(logits, y, weights, reduction="sum", label_smoothing=smoothing)
            return total / max(len(y), 1)
        known, y = ~y.isnan(), y.nan_to_num().to(logits.dtype)
        if self.kind == "regression":
            each = (F.l1_loss if self._absolute else F.mse_loss)(logits, y, reduction="none")
        else:
            each = F.binary_cross_entropy_with_logits(
                logits, y, pos_weight=self.weights, reduction="none"
            )
        return (each * known).sum() / max(each.numel(), 1)

    def score(self, names: Iterable[str], part: str, values: Tensor, y: Tensor) -> dict[str, float]:
        """Score a whole part of the split, and name once what a score has to leave out."""
        if self._exists:
            names = [name for name in names if name not in RANKING_SCORES]
            names = [name for name in names if HITS.get(name, 0) <= (y == 0).sum()]
        scores = {name: float(self.scores[name](values, y)) for name in names}
        if part not in self._warned and (affected := sorted(NEED_VARIETY & scores.keys())):
            self._warned.add(part)
            columns = self.spec["classes"] or self.spec["targets"]
            left_out = [repr(columns[i]) for i in _uniform_columns(y, len(columns))]
            if len(self.spec["classes"]) == 2 and left_out:
                left_out = [repr(self.spec["targets"][0])]
            if left_out:
                why = f"for having only one value in the {part} split"
                log.warning(f"Left out of {' and '.join(affected)}, {why}: {some(left_out, 20)}.")
        return scores

    def require_enough_negatives(self, data: GraphDataModule, part: str, name: str | None) -> None:
        if name in HITS and len(items := getattr(data.split, part)):
            negatives = int((data.graph.y[items] == 0).sum())
            require(
                negatives >= HITS[name],
                f"{name} needs {HITS[name]} pairs that are not links, and the {part} split has "
                f"{negatives}. Name another metric, such as mrr, or hold out more edges with "
                "--data.split.",
            )

    def predict(self, logits: Tensor) -> Tensor:
        """Return probabilities, or values in the target's own units: float64 [R, C] on the CPU.

        Links keep their logits, since they are ranked and probabilities would saturate.
        """
        logits = logits.cpu().double()
        if self._exists:
            return logits
        if self.kind == "regression":
            return self.truth(logits)
        return logits.sigmoid() if self.kind == "multilabel" else logits.softmax(1)

    def in_units(self, logits: Tensor) -> Tensor:
        """`predict` on the logits' own device, with gradients. A link gets its probability, [R]."""
        logits = precise(logits)
        if self.kind == "regression":
            scale, shift = (logits.new_tensor(self.spec[k]) for k in ("target_std", "target_mean"))
            return logits * scale + shift
        shares = logits.sigmoid() if self.kind == "multilabel" else logits.softmax(1)
        return shares[:, 1] if self._exists else shares

    def truth(self, y: Tensor) -> Tensor:
        """Return a batch's targets in their own units, on the CPU."""
        y = y.cpu()
        if self.kind != "regression":
            return y
        y = y.double()
        return y * y.new_tensor(self.spec["target_std"]) + y.new_tensor(self.spec["target_mean"])


def _uniform_columns(y: Tensor, width: int) -> list[int]:
    """List the classes or targets that take under two values, and so have no ranking or R²."""
    y = F.one_hot(y, width) if y.dim() == 1 else y
    return [i for i, column in enumerate(y.T) if len(column[~column.isnan()].unique()) < 2]


def _weights(spec: Spec, given: ClassWeights) -> Tensor | None:
    require(given != "batch" or spec["classes"], "class_weights 'batch' needs one class per item.")
    if given is None or given == "batch":
        return None
    require(spec["target_kind"] != "regression", "class_weights does not apply to regression.")
    counts = torch.tensor(spec["class_counts"], dtype=torch.float).clamp_min(1)
    multilabel = spec["target_kind"] == "multilabel"
    if given == "balanced":
        weights = counts[:, 0] / counts[:, 1] if multilabel else 1 / counts
    else:
        require(
            not isinstance(given, str) and len(given) == len(counts) and min(given) > 0,
            f"class_weights must be 'balanced', 'batch' or {len(counts)} positive numbers, "
            f"one for each of {spec['classes'] or spec['targets']}.",
        )
        weights = torch.tensor(given, dtype=torch.float)
    # Scaled to a mean of 1 over the training rows, so regularisers keep their strength.
    return weights if multilabel else weights * counts.sum() / (weights @ counts)


def _batch_weights(y: Tensor, classes: int) -> Tensor:
    """1 − each class's share of the batch, scaled to a mean of 1 over the batch."""
    share = y.bincount(minlength=classes) / max(len(y), 1)
    mean = share @ (1 - share)
    return torch.where(mean > 0, (1 - share) / mean, 1.0)
