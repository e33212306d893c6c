"""A search space, and the Optuna study that explores it.

A space maps a model's options to a list of choices or a range: `low`, `high`, `log`, `step`.
"""

import json
import math
from collections.abc import Container, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.errors import import_extra, require
from zoo.tasks.scores import LOWER_IS_BETTER

_JOURNAL = "study.log"
_FIRST_RUNG = 10
_RANDOM_TRIALS = 5


def checked(space: Mapping[str, Any], fractions: Container[str] = ()) -> dict[str, Any]:
    """Return the space with numbers for bounds, since YAML reads 1e-3 as text.

    The options in `fractions` take any number, even between whole bounds.
    """
    found: dict[str, Any] = {}
    for name, values in space.items():
        malformed = (
            f"The search space of {name} must be a list such as [32, 64], or a range such as "
            "{low: 0.001, high: 0.1, log: true}."
        )
        if isinstance(values, list | tuple):
            plain = (str, int, float, list, type(None))
            require(values and all(isinstance(value, plain) for value in values), malformed)
            found[name] = list(map(_number, values))
            continue
        require(isinstance(values, Mapping) and {"low", "high"} <= values.keys(), malformed)
        bounds = {key: _number(value) for key, value in values.items() if key != "log"}
        numbers = all(type(v) in (int, float) and math.isfinite(v) for v in bounds.values())
        require(numbers and bounds.keys() <= {"low", "high", "step"}, malformed)
        require(bounds["low"] <= bounds["high"], f"The search space of {name} has low above high.")
        require(bounds.get("step", 1) > 0, f"The search space of {name} needs a step above 0.")
        require(
            not values.get("log") or (bounds["low"] > 0 and "step" not in bounds),
            f"The search space of {name} has log, so it needs a low above 0 and no step.",
        )
        if name in fractions:
            bounds["low"] = float(bounds["low"])
        found[name] = bounds | {"log": bool(values.get("log"))}
    return found


def _number(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) and value[-1:].isdigit() else value
    except ValueError:
        return value


def is_fractional(values: Any) -> bool:
    return isinstance(values, dict) and any(isinstance(end, float) for end in values.values())


def holds(values: Any, value: Any) -> bool:
    if isinstance(values, list):
        return value in values
    return isinstance(value, int | float) and values["low"] <= value <= values["high"]


def draw(trial: Any, space: Mapping[str, Any]) -> dict[str, Any]:
    """Return a setting. A range is of whole numbers if both its ends are."""
    setting = {}
    for name, values in space.items():
        if isinstance(values, list):  # by place, since Optuna stores no lists as choices
            setting[name] = values[trial.suggest_categorical(name, range(len(values)))]
        elif not is_fractional(values):
            setting[name] = trial.suggest_int(name, **values)
        else:
            setting[name] = float(f"{trial.suggest_float(name, **values):.4g}")
    return setting


def open_study(folder: Path, metric: str, seed: int = 0) -> Any:
    """Return the folder's study. Any process may open it."""
    optuna = import_extra("optuna", "tune", "Tuning")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder.mkdir(parents=True, exist_ok=True)
    journal = optuna.storages.journal.JournalFileBackend(str(folder / _JOURNAL), _lock(folder))
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(journal),
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seed % 2**32, multivariate=False
        ),
        pruner=optuna.pruners.MedianPruner(_RANDOM_TRIALS, n_min_trials=3),
        study_name="tune",
        direction="minimize" if metric in LOWER_IS_BETTER else "maximize",
        load_if_exists=True,
    )


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "study.lock")  # Optuna's own is a file that outlives a killed process


def mend_journal(folder: Path) -> None:
    """Cut the journal off where a kill or a full disk tore a line. Its trial then runs again."""
    if not (path := folder / _JOURNAL).is_file():
        return
    with _lock(folder), path.open("r+b") as file:
        file.truncate(sum(map(len, takewhile(_is_whole, file))))


def _is_whole(line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and isinstance(json.loads(line), dict)
    except ValueError:
        return False


class Pruner(Callback):
    """After 10, 20, 40, … epochs, stops a trial whose best is behind the finished ones' median."""

    def __init__(self, trial: Any, metric: str) -> None:
        self.pruned = False
        self._trial, self._key, self._rung = trial, f"val/{metric}", _FIRST_RUNG
        self._better = min if metric in LOWER_IS_BETTER else max
        self._best: float | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = float(trainer.callback_metrics.get(self._key, math.nan))
        if not (math.isnan(score) or trainer.sanity_checking):
            self._best = score if self._best is None else self._better(self._best, score)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (epochs := trainer.current_epoch + 1) != self._rung:
            return
        self._rung *= 2
        warm = epochs > getattr(pl_module, "warmup_epochs", 0)
        if self._best is not None and warm and epochs != trainer.max_epochs:
            self._trial.report(self._best, epochs)
            if self._trial.should_prune():
                self.pruned = trainer.should_stop = True
