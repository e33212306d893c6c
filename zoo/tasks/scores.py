"""The scores for each kind of target, computed over a whole split."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torchmetrics import functional as tm
from torchmetrics.functional import classification as tc

# (probabilities or values, targets) -> a scalar
Score = Callable[[Tensor, Tensor], Tensor]
LOWER_IS_BETTER = {"loss", "mae", "rmse", "normalised_mae"}
NEED_VARIETY = {"roc_auc", "ap", "r2"}
HITS = {f"hits@{k}": k for k in (10, 20, 50, 100)}
"""The negatives that each needs. Among fewer, every link would be a hit."""


def _accuracy(probs: Tensor, y: Tensor) -> Tensor:
    return (probs.argmax(1) == y).double().mean()


def _class_counts(probs: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """Count each class's right predictions, items and predictions.

    In deterministic mode, torchmetrics' counting takes memory of rows × classes².
    """
    chosen = probs.argmax(1)
    return tuple(v.bincount(minlength=probs.size(1)).double() for v in (y[chosen == y], y, chosen))


def _macro_f1(probs: Tensor, y: Tensor) -> Tensor:
    """The mean over the classes that occur or are predicted."""
    right, true, chosen = _class_counts(probs, y)
    return (2 * right / (true + chosen)).nanmean()


def _balanced_accuracy(probs: Tensor, y: Tensor) -> Tensor:
    """The mean recall of the classes that occur."""
    right, true, _ = _class_counts(probs, y)
    return (right / true).nanmean()


def _r2(values: Tensor, y: Tensor) -> Tensor:
    """torchmetrics takes a small variance for none, and loses one beside a large mean."""
    return 1 - (y - values).square().sum() / (y - y.mean()).square().sum()


def _per_column(score: Score, values: Tensor, y: Tensor, needs_variety: bool = False) -> Tensor:
    """Average `score` over the columns on which it is defined, leaving out missing targets."""
    results = []
    for column in range(y.size(1)):
        known = ~y[:, column].isnan()
        truth = y[known, column]
        if len(truth.unique()) > needs_variety:
            results.append(score(values[known, column], truth))
    return torch.stack(results).mean() if results else values.new_tensor(torch.nan)


def _ranking(score: Score, probs: Tensor, y: Tensor) -> Tensor:
    """Score one class against the rest: the second of two classes, or each of several."""
    if y.dim() == 1:
        y = torch.nn.functional.one_hot(y, probs.size(1)).to(probs.dtype)
        if probs.size(1) == 2:
            probs, y = probs[:, 1:], y[:, 1:]
    return _per_column(lambda p, t: score(p, t.long()), probs, y, needs_variety=True)


def _over_labels(score: Score, probs: Tensor, y: Tensor) -> Tensor:
    known = ~y.isnan()
    return score(probs[known], y[known].long())


_RANKINGS: dict[str, Score] = {
    "roc_auc": partial(_ranking, tc.binary_auroc),
    "ap": partial(_ranking, tc.binary_average_precision),
}
_CLASSES: dict[str, Score] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "macro_f1": _macro_f1,
}

SCORES: dict[str, dict[str, Score]] = {
    "binary": _CLASSES | _RANKINGS,
    "multiclass": _CLASSES | _RANKINGS,
    "multilabel": {
        "accuracy": partial(_over_labels, tc.binary_accuracy),
        "micro_f1": partial(_over_labels, tc.binary_f1_score),
        **_RANKINGS,
    },
    "regression": {
        "mae": partial(_per_column, tm.mean_absolute_error),
        "rmse": partial(_per_column, partial(tm.mean_squared_error, squared=False)),
        "r2": partial(_per_column, _r2, needs_variety=True),
    },
}


def _ranks(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For each link, count the negatives that score higher, and those that score no lower."""
    links, negatives = logits[y == 1, 1], logits[y == 0, 1].sort().values
    above, level = (torch.searchsorted(negatives, links, right=right) for right in (True, False))
    return len(negatives) - above, len(negatives) - level


def _hits(k: int, logits: Tensor, y: Tensor) -> Tensor:
    """The share of links that score above the k-th best negative."""
    if (y == 0).sum() < k:
        return logits.new_tensor(torch.nan)
    return (_ranks(logits, y)[1] < k).double().mean()


def _reciprocal_rank(logits: Tensor, y: Tensor) -> Tensor:
    """A tie counts half. Both rules are the Open Graph Benchmark's."""
    above, level = _ranks(logits, y)
    return (1 / (1 + (above + level).double() / 2)).mean()


def _by_rank(score: Score, logits: Tensor, y: Tensor) -> Tensor:
    """torchmetrics would pass logits through a sigmoid, in which large ones tie."""
    rank = logits[:, 1].unique(return_inverse=True)[1].double() / len(y)
    return score(torch.stack([1 - rank, rank], dim=1), y)


LINK_SCORES: dict[str, Score] = {
    **{name: partial(_by_rank, score) for name, score in _RANKINGS.items()},
    **{name: partial(_hits, k) for name, k in HITS.items()},
    "mrr": _reciprocal_rank,
}


def normalised_mae(spread: Sequence[float], values: Tensor, y: Tensor) -> Tensor:
    """The mean absolute error in units of each target's `spread`."""
    unit = y.new_tensor(spread)
    return SCORES["regression"]["mae"](values / unit, y / unit)
