"""Grow a forest by a few rounds, on any of the tasks' losses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax
from torch import Tensor

from zoo.methods.trees.forest import Forest, constant_tree, lightgbm, threads, trees_in
from zoo.methods.trees.options import TreesOptions
from zoo.tasks.task import Task

BINS = 63
_FEWEST_COLUMNS, _LEAST_GAIN = 10, 0.01
_SEEDS = ("bagging_seed", "feature_fraction_seed", "extra_seed")
_FIXED = {"objective": "none", "verbosity": -1, "deterministic": True, "force_col_wise": True}


@dataclass(frozen=True)
class Loss:
    """A task's loss on fixed labels.

    Attributes:
        kind: Squared or absolute error, or cross-entropy after a `sigmoid` or a `softmax`.
        y: [R, K] values, or labels of 0 and 1.
        weight: [R, K] or [R, 1]. A gap has a weight of 0.
    """

    kind: str
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, task: Task, y: Tensor, absolute: bool) -> "Loss":
        """Two classes have one output, the second's logit."""
        given, labels = task.weights_for(y), y.cpu().numpy()
        weights = None if given is None else given.cpu().double().numpy()
        if labels.ndim == 1:
            hot = labels[:, None] == np.arange(task.spec["num_outputs"])
            weight = np.ones((len(hot), 1)) if weights is None else weights[labels, None]
            if hot.shape[1] == 2:
                return cls("sigmoid", hot[:, 1:].astype(float), weight)
            return cls("softmax", hot.astype(float), weight)
        known, values = ~np.isnan(labels), np.nan_to_num(labels).astype(float)
        if task.kind == "regression":
            return cls("absolute" if absolute else "squared", values, known.astype(float))
        return cls(
            "sigmoid", values, known * np.where(values, 1 if weights is None else weights, 1)
        )

    def best_constant(self) -> np.ndarray:
        """Return [K]. Half a row of each class keeps the logit of an absent one finite."""
        if self.kind == "absolute":
            return np.nanmedian(np.where(self.weight > 0, self.y, np.nan), axis=0)
        total, count = (self.weight * self.y).sum(0), self.weight.sum(0)
        if self.kind == "squared":
            return total / count
        return (logit if self.kind == "sigmoid" else np.log)((total + 0.5) / (count + 1))

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the curvature of each entry of `scores` [R, K].

        The squared error is halved. The absolute one has no curvature, and takes the same of 1.
        """
        if self.kind in ("squared", "absolute"):
            error = scores - self.y
            return self.weight * (error if self.kind == "squared" else np.sign(error)), self.weight
        p = expit(scores) if self.kind == "sigmoid" else softmax(scores, axis=1)
        return self.weight * (p - self.y), self.weight * p * (1 - p)


class Table:
    """The rows [R, F] of some `targets`, and their scores under a forest that grows."""

    def __init__(self, rows: np.ndarray, targets: Tensor) -> None:
        self.rows, self.targets = rows, targets
        self._known: tuple[Forest, np.ndarray] | None = None

    def scores(self, forest: Forest) -> np.ndarray:
        """Return [R, K]. Only the rounds that are new since the last call are run."""
        if self._known and (done := forest.rounds_shared_with(self._known[0])):
            self._known = forest, self._known[1] + forest.between(done).predict(self.rows)
        else:
            self._known = forest, forest.predict(self.rows)
        return self._known[1]

    @cached_property
    def _binned(self) -> Any:
        binning = {"max_bin": BINS, "min_data_in_bin": 1, "feature_pre_filter": False}
        settings = _FIXED | binning | {"num_threads": threads(self.rows.size)}
        return lightgbm().Dataset(self.rows, np.zeros(len(self.rows)), params=settings).construct()

    def boost(
        self, forest: Forest, loss: Loss, options: TreesOptions, seed: int, epoch: int
    ) -> Forest:
        """Return the forest with an epoch's rounds more.

        Each epoch has a new booster, which sees the earlier ones only in the gradients. So a
        resumed fit needs no state but the trees.
        """
        if forest.rounds <= 1:  # the first round is the best constant
            forest = Forest(forest.width, forest.outputs)
            forest = forest.plus([*map(constant_tree, loss.best_constant().tolist())])
        before = self.scores(forest)
        if not any(self._binned.feature_num_bin(j) > 1 for j in range(forest.width)):
            return forest

        def derivatives(added: np.ndarray, _: object) -> tuple[np.ndarray, ...]:
            found = loss.derivatives(before + added.reshape(before.shape))
            return tuple(each.reshape(added.shape) for each in found)

        booster = lightgbm().Booster(self._settings(forest, options, seed, epoch), self._binned)
        for _ in range(options.rounds_per_epoch):
            booster.update(fobj=derivatives)
        grown = forest.plus(trees_in(booster.model_to_string()))

        def keep(added: np.ndarray, _: object) -> list[Any]:
            self._known = grown, before + added.reshape(before.shape)
            return []

        booster.eval_train(keep)  # it has these rows' scores, which saves running the trees again
        return grown

    def _settings(
        self, forest: Forest, options: TreesOptions, seed: int, epoch: int
    ) -> dict[str, Any]:
        size = len(self.rows)
        seeds = np.random.RandomState([seed, epoch]).randint(2**30, size=len(_SEEDS))
        fewest, even = _FEWEST_COLUMNS / forest.width, epoch % 2 == 0
        leaf, share = (5, 0.1) if options.fingerprints else (20, 0.2)  # many columns, mostly 0
        return {
            **_FIXED,
            **dict(zip(_SEEDS, seeds.tolist(), strict=True)),
            "num_threads": threads(self.rows.size),
            "num_class": forest.outputs,
            "learning_rate": options.lr,
            "num_leaves": options.num_leaves or min(max(int(size**0.5 / 6), 12), 64),
            "min_data_in_leaf": options.min_data_in_leaf or min(max(size // 50, 1), leaf),
            # Or the loss on separable data would fall for ever, and renew the patience.
            "min_gain_to_split": _LEAST_GAIN,
            "lambda_l2": options.lambda_l2,
            "extra_trees": options.thresholds == "random"
            or (options.thresholds == "both" and even),
            "feature_fraction": min(max(options.feature_fraction or share, fewest), 1),
            "bagging_fraction": min(max(options.bagging_fraction, 2 / size), 1),
            "bagging_freq": 1,
        }
