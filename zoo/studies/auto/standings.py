"""What the finished attempts have shown, and the ensemble that they make."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zoo.records.folder import RunFolder
from zoo.studies.auto.attempts import OUTPUTS, Attempt
from zoo.studies.auto.blending import Validation, blend, choose_weights, clearly_above
from zoo.studies.fits import read_result
from zoo.tasks.ranking import RANKING_SCORES
from zoo.tasks.scores import LOWER_IS_BETTER
from zoo.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Finished:
    """An attempt with a result.

    Attributes:
        logits: [R, C] for the validation items, times `sharpness`, and with a link's `offset`.
        loss: Their mean squared error.
        scoring: The seconds that they took.
    """

    attempt: Attempt
    folder: RunFolder
    result: dict[str, Any]
    logits: Tensor
    sharpness: float
    offset: float
    loss: float
    scoring: float
    cut_short: bool
    reads_graph: bool


class Standings:
    """The `finished` attempts, by their folders. No test score enters a choice."""

    validation: Validation

    def __init__(self, folder: Path, task: Task, metric: str) -> None:
        self.finished: dict[str, Finished] = {}
        self._folder, self._task, self._metric = folder, task, metric
        self._sign = -1 if metric in LOWER_IS_BETTER else 1

    def add(self, attempt: Attempt) -> bool:
        """Take in an attempt, and say whether it has finished."""
        folder = RunFolder(self._folder / attempt.folder)
        result, file = read_result(folder, self._metric), folder.path / OUTPUTS
        if not (result and file.is_file() and folder.best.is_file()):
            return False
        stored = torch.load(file, weights_only=True)
        self.validation = validation = Validation(self._task, stored["y"])
        sharpness, offset = validation.calibration(stored["logits"])
        logits = stored["logits"] * sharpness
        logits[:, -1] += offset
        figures = (
            logits,
            sharpness,
            offset,
            float(validation.losses(logits).mean()),
            stored["seconds"],
        )
        flags = stored["cut_short"], stored["reads_graph"]
        self.finished[attempt.folder] = Finished(attempt, folder, result, *figures, *flags)
        vars(self).pop("weights", None)
        return True

    @property
    def best(self) -> Finished:
        """The single model with the best validation score."""

        def rank(one: Finished) -> tuple[bool, float, float]:
            val = one.result["val"]
            return val is not None, self._sign * (val or 0), -one.loss

        return max(self.finished.values(), key=rank)

    def error(self, one: Finished) -> float:
        """What orders the attempts of one model, the best first."""
        return -(one.result["val"] or 0) if self._metric in RANKING_SCORES else one.loss

    @cached_property
    def weights(self) -> dict[Finished, float]:
        """The ensemble's members, the heaviest first."""
        return self._weights_among(list(self.finished.values()))

    def _weights_among(self, members: list[Finished]) -> dict[Finished, float]:
        if not members:
            return {}
        if self._metric in RANKING_SCORES:  # a blend that suits random pairs may well rank worse
            return {min(members, key=self.error): 1.0}
        found = choose_weights(self.validation, [one.logits for one in members]).tolist()
        pairs = sorted(zip(members, found, strict=True), key=lambda pair: -pair[1])
        return {one: weight for one, weight in pairs if weight}

    def _blend(self, weights: dict[Finished, float]) -> Tensor:
        shares = torch.tensor(list(weights.values()), dtype=torch.float64)
        return blend(self.validation, [one.logits for one in weights], shares)

    def _score(self, weights: dict[Finished, float]) -> float:
        if self._metric in RANKING_SCORES:
            return next(iter(weights)).result["val"] or 0.0
        return self.validation.score(self._metric, self._blend(weights))

    def adds(self, weights: dict[Finished, float], member: Finished) -> float | None:
        """Return how much worse the ensemble's validation score is without one member."""
        others = {one: weight for one, weight in weights.items() if one is not member}
        if not others or member not in weights:
            return 0.0 if others else None
        return self._sign * (self._score(weights) - self._score(others))

    def about_the_graph(self, weights: dict[Finished, float]) -> dict[str, Any] | None:
        """Set the ensemble against one of the models that see no edges, if any has finished."""
        if self._metric in RANKING_SCORES:  # which has no error for each item
            return None
        blind = self._weights_among([one for one in self.finished.values() if not one.reads_graph])
        if not blind or not any(one.reads_graph for one in self.finished.values()):
            return None
        without, with_it = (self.validation.losses(self._blend(w)) for w in (blind, weights))
        scores = {"val_with": self._score(weights), "val_without": self._score(blind)}
        return {"helped": bool(clearly_above(without, with_it)), **scores}
