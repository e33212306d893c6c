"""Lay out what a model of an edge table predicts: each source's best new targets, or some pairs."""

import logging

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.errors import require
from datamodules.events import EventGraph
from datamodules.spec import Spec
from zoo.core.method import Method
from zoo.predict import outputs
from zoo.records.tables import Column
from zoo.tasks.events import one_score
from zoo.tasks.ranking import best_targets

log = logging.getLogger(__name__)

_BASES = ("model", "popular")


def require_one_score(spec: Spec) -> None:
    require(
        spec["num_outputs"] == 1 or spec["target_kind"] == "binary",
        "This model predicts several classes or values, so no link is the best. Give the pairs to "
        "predict for with --pairs.",
    )


@torch.no_grad()
def best(model: Method, graph: EventGraph, batch: Data, z: Tensor, top: int) -> list[Column]:
    """A row's `basis` is `popular` if its source has no history; `score` then counts links."""
    ranking = graph.ranking("predict")
    scores, places = best_targets(model.target_scorer(batch, z), ranking, top)
    rows, ranks = (scores > -torch.inf).nonzero().T
    pairs = torch.stack([ranking.sources[rows], ranking.targets[places[rows, ranks]]], 1)
    scores, cold, values = scores[rows, ranks], ranking.cold[rows], []
    if model.task.values:
        predicted, own = _values(model, model.score_pairs(batch, z, pairs)[None])
        scores, values = scores.where(cold, predicted), own
    if count := int(ranking.cold.sum()):
        log.info("%d source(s) have no history, and get the popular targets.", count)
    return [
        *outputs.ends(graph.names, pairs.T),
        Column("score", scores.numpy(), style=".9g"),
        Column("rank", (ranks + 1).numpy()),
        Column("basis", cold.long().numpy(), _BASES),
        *values,
    ]


def of_pairs(model: Method, graph: EventGraph, pairs: Tensor, members: Tensor) -> list[Column]:
    """`members` are each model's logits: [M, P], or [M, P, C] for values."""
    if model.task.values:
        return [*outputs.ends(graph.names, pairs.T), *_values(model, members)[1]]
    spread = [Column("spread", members.std(0).numpy(), style=".8g")] if len(members) > 1 else []
    score = Column("score", members.mean(0).numpy(), style=".9g")
    return [*outputs.ends(graph.names, pairs.T), score, *spread]


def _values(model: Method, members: Tensor) -> tuple[Tensor, list[Column]]:
    """Return a score for each pair, and the columns of the predictions."""
    each = torch.stack([model.task.predict(logits) for logits in members])
    mean, spec = each.mean(0), model.spec
    columns = outputs.predictions(Column("id", mean.numpy()), mean, spec)[1:]
    score = mean[:, 0] if spec["target_kind"] == "regression" else one_score(members.mean(0))
    return score, columns + (outputs.spread(each, spec) if len(each) > 1 else [])
