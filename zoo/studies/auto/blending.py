"""Choose an ensemble's weights from its members' validation outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize_scalar, nnls
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from zoo.ensemble.mixing import expected, is_linear, mixed
from zoo.tasks.task import Task

MOST_MEMBERS = 12
_DRAWS = 24
_PRIOR_LABELS = 50  # with so many, the fitted weights and the plain mean count alike
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True)
class Validation:
    """The validation items that all members are judged on.

    Attributes:
        y: [R] classes, or [R, C] labels or standardised values with NaN for gaps.
    """

    task: Task
    y: Tensor

    def errors(self, logits: Tensor) -> Tensor:
        """Return prediction − truth, and 0 for a gap. Shape: [..., R, C]."""
        truth = F.one_hot(self.y, logits.size(-1)) if self.y.dim() == 1 else self.y
        return (expected(self.task, logits) - truth).nan_to_num()

    def losses(self, logits: Tensor) -> Tensor:
        """Return each item's squared error, which for classes is Brier's score: [..., R]."""
        return self.errors(logits).square().sum(-1)

    def score(self, name: str, logits: Tensor) -> float:
        return float(self.task.scores[name](self.task.predict(logits), self.task.truth(self.y)))

    @property
    def worth(self) -> float:
        """How many labels it has in effect. Those of a class that dominates tell little."""
        if self.y.dim() == 1:
            return min(len(self.y), 2 * (len(self.y) - int(self.y.bincount().max())))
        if self.task.kind == "multilabel":
            return min(len(self.y), 2 * float(self.y.nansum()))
        return len(self.y)

    @property
    def trust(self) -> float:
        """The share that what is fitted to these items gets, beside what needs no fitting."""
        return self.worth / (self.worth + _PRIOR_LABELS)

    def calibration(self, logits: Tensor) -> tuple[float, float]:
        """Return the s that makes softmax(s · logits) likeliest, drawn towards 1, and an offset.

        Only links get an offset, since a recommender's scores are on no scale of probabilities.
        """
        if self.task.kind == "regression":
            return 1.0, 0.0
        if is_linear(self.task):
            scores = logits[:, 1:].numpy()
            scale = scores.std() or 1.0
            line = LogisticRegression().fit(scores / scale, self.y.numpy())
            return max(float(line.coef_[0, 0]), 1e-3) / float(scale), float(line.intercept_[0])

        def loss(log_s: float) -> float:
            return float(self.task.loss(logits * math.exp(log_s), self.y))

        best = minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 0.02})
        return math.exp(self.trust * best.x), 0.0


def clearly_above(losses: Tensor, others: Tensor) -> Tensor:
    """Whether `losses` [..., R] exceed `others` [R] by two standard errors, item by item."""
    gaps = losses - others
    return gaps.mean(-1) > 2 * gaps.std(-1, correction=0) / max(gaps.size(-1) - 1, 1e-9) ** 0.5


def choose_weights(validation: Validation, logits: Sequence[Tensor]) -> Tensor:
    """Return [M] weights that sum to 1, for the members' sharpened `logits`, each [R, C].

    w = t · w* + (1 − t) · u, with t the validation's `trust`. w* has the least squared error, as a
    mean over resamples of the items. u is the plain mean of the members that are not clearly worse
    than the best. At most `MOST_MEMBERS` keep a weight.
    """
    errors = validation.errors(torch.stack(list(logits)))
    losses = errors.square().sum(2)
    close = (~clearly_above(losses, losses[losses.mean(1).argmin()])).double()
    trust = validation.trust
    weights = trust * _least_error(errors.numpy()) + (1 - trust) * close / close.sum()
    least = min(_LEAST_WEIGHT, 0.5 / len(weights))
    weights[weights.argsort(descending=True, stable=True)[MOST_MEMBERS:]] = 0
    weights[weights < least] = 0
    return weights / weights.sum()


def blend(validation: Validation, logits: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Return the logits [R, C] of the ensemble of these sharpened members."""
    shares = weights / weights.sum()
    return mixed(validation.task, torch.stack(list(logits)), shares, torch.ones_like(shares))


def _least_error(errors: np.ndarray) -> Tensor:
    """Minimise ‖Σ w_m e_m‖² on the simplex, for errors [M, R, C], over Bayesian bootstraps.

    That w is proportional to the u ≥ 0 with the least ‖Σ u_m e_m‖² + (1 − Σ u_m)².
    """
    members, rows, _ = errors.shape
    random, total = np.random.default_rng(0), np.zeros(members)
    for _ in range(_DRAWS):
        drawn = (errors * np.sqrt(random.exponential(size=(rows, 1)))).reshape(members, -1)
        gram = drawn @ drawn.T
        # The ridge shares a weight evenly among members that are all but the same.
        root = cholesky(gram / max(gram.diagonal().min(), 1e-12) + 1 + 1e-3 * np.eye(members))
        found, _ = nnls(root, solve_triangular(root, np.ones(members), trans="T"))
        total += found / found.sum()
    return torch.from_numpy(total / _DRAWS)
