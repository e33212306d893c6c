"""Rank all candidates for a part of a table of events, under any link model."""

from collections.abc import Collection
from copy import copy
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules import GraphDataModule
from datamodules.events import EventGraph
from zoo.core.spreading import served_by
from zoo.tasks.ranking import RANKING_SCORES, hits

_UNASKED_PAIRS = 2**28  # the most that are ranked for a score that selects nothing


@torch.no_grad()
def ranked(
    model: Any, data: GraphDataModule, part: Literal["val", "test"], batch: Data, share: slice
) -> tuple[Tensor, Tensor]:
    """Return `hits` for a `share` of the part's sources. `batch` is any of the part's batches."""
    graph = data.graph
    assert isinstance(graph, EventGraph)
    nodes, batch = torch.arange(len(batch.x), device=batch.x.device), model.cast_batch(copy(batch))
    batch.target_index = nodes[:, None].expand(-1, 2)
    scorer = model.target_scorer(batch, model.node_embeddings(batch))
    return hits(scorer, graph.ranking(part, share))


def tally(model: Any, part: Literal["val", "test"], batch: Data) -> None:
    """Add this rank's share of the sources to the epoch's rankings, if those are to be scored."""
    data, trainer = served_by(model.trainer), model.trainer
    if data is None or not isinstance(graph := data.graph, EventGraph):
        return
    fitting, sources = model.trainer_stage == "fit", len(graph.x) - len(graph.candidates)
    small = (sources if graph.sides is not None else len(graph.x)) * len(
        graph.candidates
    ) <= _UNASKED_PAIRS
    if _any_ranking(model.watched_scores) or (small and not fitting):
        share = slice(trainer.global_rank, None, trainer.world_size)
        model.rankings.add(0, {}, ranked(model, data, part, batch, share))


def _any_ranking(names: Collection[str]) -> bool:
    return not RANKING_SCORES.keys().isdisjoint(names)
