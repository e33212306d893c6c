"""Our first stage for classes: a linear model that is fitted in a few conjugate-gradient steps."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_STEPS = 16


class Fit(NamedTuple):
    loss: Tensor
    weight: Tensor  # [F, C]
    bias: Tensor  # [C]


def fit_least_squares(
    predict: Callable[[Tensor], Tensor],
    zero: Tensor,
    train: tuple[Tensor, Tensor],
    val: tuple[Tensor, Tensor],
) -> Fit:
    """Regress on the one-hot classes, and return the fit of the lowest validation cross-entropy.

    Stopping early is the only regulariser. Validation chooses the step, whether the classes weigh
    equally, and the scale that turns the scores into logits.

    Args:
        predict: A linear map from weights [F, C] to scores [R, C].
        zero: Such weights, all 0.
        train: The training nodes' rows among those R, and their classes.
        val: The same for validation.
    """
    (rows, y), scales = train, 2 ** torch.arange(-1, 10, 0.5).to(zero)
    counts = y.bincount(minlength=zero.size(1)).to(zero)[y, None]
    paths = (descend(predict, zero, rows, y, w / w.sum()) for w in (1 / counts, counts**0))
    best = Fit(zero.new_full((), torch.inf), zero, zero[0])
    for weight, bias, scores in chain(*(islice(path, _STEPS) for path in paths)):
        logits = (scores[val[0]] + bias)[..., None] * scales
        truth = val[1][:, None].expand(-1, len(scales))
        loss, at = F.cross_entropy(logits, truth, reduction="none").mean(0).min(0)
        found = Fit(loss, scales[at] * weight, scales[at] * bias)
        best = Fit(
            *(new.where(loss < best.loss, old) for new, old in zip(found, best, strict=True))
        )
    return best


def descend(
    predict: Callable[[Tensor], Tensor], zero: Tensor, rows: Tensor, y: Tensor, shares: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield W, b and predict(W) for each step on Σ_i share_i ‖predict(W)_i + b − onehot(y_i)‖².

    The first has W = 0. Shapes: `rows` and `y` [L], `shares` [L, 1], which add up to 1.
    """

    def centred(values: Tensor) -> Tensor:
        return values - (shares * values).sum(0)

    with torch.enable_grad():
        at_zero = predict(origin := zero.clone().requires_grad_())
    onehot = F.one_hot(y, zero.size(1)).to(zero)
    weight, direction, scores = zero, zero, torch.zeros_like(at_zero)
    before, tiny = zero.new_ones(()), torch.finfo(zero.dtype).tiny
    while True:
        residual = onehot - scores[rows]
        yield weight, (shares * residual).sum(0), scores
        pull = torch.zeros_like(scores).index_add_(0, rows, shares * centred(residual))
        (slope,) = torch.autograd.grad(at_zero, origin, pull, retain_graph=True)
        now = slope.square().sum()
        direction, before = slope + now / before.clamp_min(tiny) * direction, now
        change = predict(direction)
        step = now / (shares * centred(change[rows]).square()).sum().clamp_min(tiny)
        weight, scores = weight + step * direction, scores + step * change
