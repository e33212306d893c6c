"""List each source's best targets among all candidates, and score those lists."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from datamodules.events import Ranking
from datamodules.progress import progress
from zoo.tasks.history import block_size

Scorer = Callable[[Tensor], Tensor]
"""Maps sources [R] to their scores for all candidates, [R, T]."""
LENGTHS = (10, 20)


def best_targets(score: Scorer | None, ranking: Ranking, top: int) -> tuple[Tensor, Tensor]:
    """Return the scores and the places among the candidates of each source's best, both [S, K].

    A source without history, and every source without a `score`, gets the popular candidates. Where
    too few are left, the score is −∞.
    """
    sources, width = ranking.sources, len(ranking.targets)
    top, step = min(top, width), block_size(width + len(sources))
    values, places = (torch.empty(len(sources), top, dtype=t) for t in (torch.float64, torch.long))
    with progress("Ranking", len(sources)) as advance:
        for first in range(0, len(sources), step):
            rows = slice(first, first + step)
            warm = ~ranking.cold[rows]
            scores = ranking.popularity.repeat(len(warm), 1)
            if score is not None and warm.any():
                own = score(sources[rows][warm])
                scores = scores.to(own.device, torch.promote_types(own.dtype, scores.dtype))
                scores[warm] = own.to(scores.dtype)
            known = (torch.from_numpy(each).long() for each in ranking.known[rows].nonzero())
            scores[tuple(known)] = -torch.inf
            values[rows], places[rows] = scores.topk(top)
            advance(len(scores))
    return values, places


def hits(score: Scorer | None, ranking: Ranking) -> tuple[Tensor, Tensor]:
    """Return which of each source's best 20 are held-out links [S, 20], and how many it has [S]."""
    values, places = best_targets(score, ranking, LENGTHS[-1])
    found = torch.zeros(len(places), LENGTHS[-1], dtype=torch.bool)
    if places.numel():
        rows = np.arange(len(places)).repeat(places.size(1))
        wanted = torch.from_numpy(ranking.wanted[rows, places.numpy().flatten()])
        found[:, : places.size(1)] = wanted.view_as(places) & (values > -torch.inf)
    return found, ranking.counts


def _ndcg(k: int, found: Tensor, counts: Tensor) -> Tensor:
    """Σ hit_r / log₂(1 + r), over the same for a list that starts with all the links."""
    gains = 1 / torch.arange(2, k + 2, dtype=torch.float64, device=found.device).log2()
    return (found[:, :k].double() @ gains / gains.cumsum(0)[counts.clamp_max(k) - 1]).mean()


def _recall(k: int, found: Tensor, counts: Tensor) -> Tensor:
    return (found[:, :k].double().sum(1) / counts).mean()


def _reciprocal_rank(k: int, found: Tensor, counts: Tensor) -> Tensor:
    """1 / the rank of the first hit, or 0 without one."""
    ranks = torch.arange(1, k + 1, device=found.device)
    return (found[:, :k].double() / ranks).amax(1).mean()


RANKING_SCORES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    f"{name}@{k}": partial(score, k)
    for name, score in {"ndcg": _ndcg, "recall": _recall, "mrr": _reciprocal_rank}.items()
    for k in LENGTHS
}
"""Each takes what `hits` returns, and is a mean over the sources."""
