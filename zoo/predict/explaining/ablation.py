"""Measure what each of some parts adds to a prediction, by Captum's feature ablation."""

from collections.abc import Callable

import torch
from torch import Tensor

Game = Callable[[Tensor], Tensor]
"""Maps the numbers [h] of the parts that are hidden to the prediction's scores [T]."""

MOST_PARTS = 32
_GROUPS, _KEPT = 16, 4


def effects(game: Game, count: int, most: int = MOST_PARTS) -> tuple[Tensor, Tensor]:
    """Return the numbers [P] of the parts that were measured, and their effects [P, T].

    With f(S) the score when the parts S out of all A are shown, part i has the effect

        (f(A) − f(A ∖ {i}) + f({i}) − f(∅)) / 2.

    These are the first and the last term of its Shapley value. The first alone would miss a cause
    that another repeats, and the second one that needs another. Of over `most` parts, groups are
    measured first and the strongest are split again, so the cost grows as log `count`.
    """
    parts = torch.arange(count)
    while len(parts) > most:
        # Dealt in turn, since columns that stand together are often alike, and would add up.
        groups = [parts[first::_GROUPS] for first in range(_GROUPS)]
        strength = _measure(game, groups, count).abs().amax(1)
        parts = torch.cat([groups[place] for place in strength.topk(_KEPT).indices]).sort().values
    return parts, _measure(game, list(parts.split(1)), count)


def _measure(game: Game, groups: list[Tensor], count: int) -> Tensor:
    """Return [G, T]. The parts in no group belong to A, and are hidden along with ∅."""
    from captum.attr import FeatureAblation

    def scores(shown: Tensor, rest: bool) -> Tensor:
        visible = torch.full((count,), rest)
        for group, own in zip(groups, shown[0].bool(), strict=True):
            visible[group] = own
        return game((~visible).nonzero()[:, 0]).float()[None]

    ablation, everything = FeatureAblation(scores), torch.ones(1, len(groups))
    left_out = ablation.attribute(everything, 0, additional_forward_args=True)
    added = ablation.attribute(0 * everything, 1, additional_forward_args=False)
    return ((left_out - added) / 2).T.double()
