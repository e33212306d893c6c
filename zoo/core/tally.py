"""Collect an epoch's results from every batch and every rank."""

from collections import defaultdict

import torch
from torch import Tensor

from zoo.core.ranks import from_all_ranks

_ROUNDING = 1e-6


class Tally:
    """Loss terms, weighted by the number of items scored, and optionally the predictions."""

    def __init__(self) -> None:
        self._steps: list[tuple[int, dict[str, float], tuple[Tensor, Tensor] | None]] = []

    def add(
        self, count: int, terms: dict[str, float], scored: tuple[Tensor, Tensor] | None = None
    ) -> None:
        self._steps.append((count, terms, scored))

    def __len__(self) -> int:
        return len(self._steps)

    def settle(self, loss: float) -> None:
        """Add to the last step, as the term `other`, what its terms lack to come to `loss`."""
        terms = self._steps[-1][1]
        total, scale = sum(terms.values()), sum(map(abs, terms.values()))
        if abs(loss - total) > _ROUNDING * scale:
            terms["other"] = terms.get("other", 0.0) + loss - total

    @property
    def latest(self) -> tuple[Tensor, Tensor] | None:
        """The last step's predictions and targets, on this rank."""
        return self._steps[-1][2] if self._steps else None

    def finish(self) -> tuple[dict[str, float], list[Tensor]]:
        """Return the mean of each term, and all predictions and targets. Every rank must call."""
        steps, self._steps = from_all_ranks(self._steps), []
        means: dict[str, float] = defaultdict(float)
        total = max(1, sum(count for count, _, _ in steps))
        for count, terms, _ in steps:
            for name, value in terms.items():
                means[name] += value * count / total
        pairs = [scored for _, _, scored in steps if scored is not None]
        return dict(means), [torch.cat(parts) for parts in zip(*pairs, strict=True)]
