"""Search a space with Optuna, for `tune` and for `compare` with trials."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.errors import require
from zoo.records.ranking import Spread
from zoo.records.tables import write_csv
from zoo.runs.config import RunConfig
from zoo.runs.process import silence
from zoo.studies.fits import Fit, Runner
from zoo.studies.space import Space, draw
from zoo.studies.workers import Failure
from zoo.tasks.scores import LOWER_IS_BETTER

_FIRST_RUNG = 10
_RANDOM_TRIALS = 5


@dataclass(frozen=True)
class Trial(Fit):
    """Trial 0 starts from the settings as given, so that a search does not end below them."""

    number: int
    space: Space

    def work(self) -> str:
        from optuna.trial import TrialState

        # Seeded by the trial, so that a search that is interrupted draws as one that is not.
        metric, seed = self.study.metric, self.config.seed * 7919 + self.number
        journal = _open_journal(self.folder.path.parent, metric, seed)
        trial = journal.ask()
        trial.set_user_attr("number", self.number)
        kept = {} if self.number else self.space.start
        setting = draw(trial, {k: v for k, v in self.space.values.items() if k not in kept})
        trial.set_user_attr("setting", setting)
        pruner = _Pruner(trial, metric)
        val = self.train(_with_setting(self.config, setting), pruner)["val"]
        require(val is not None, "its validation score is undefined")
        self.folder.last.unlink(missing_ok=True)
        trial.set_user_attr("val", val)
        journal.tell(trial, *((None, TrialState.PRUNED) if pruner.pruned else (val,)))
        return f"val {metric} {Spread(val)}{', pruned' * pruner.pruned}"


class Found(NamedTuple):
    """The best `trial`, its `setting` and its `config`; how many `failed`; and `trials.csv`."""

    trial: Trial
    setting: dict[str, Any]
    config: RunConfig
    failed: int
    table: list[Sequence[Any]]


def search(base: Fit, space: Space, trials: int, runner: Runner) -> Found | Failure:
    """Run those trials of `base` that have not ended, in its folder. One cut off starts again."""
    folder, config = base.folder.path, base.config
    if config.data.options.get("seed") is None:
        # Another seed's random split would test on items whose labels chose the setting.
        config = config.with_options({"data.seed": config.seed})

    def trial(number: int) -> Trial:
        name = Path(base.name, f"trial{number}").as_posix()
        return Trial(base.study, base.entrant, config, name, number, space)

    mend_journal(folder)
    journal = _open_journal(folder, base.study.metric)
    _fail(journal, journal.trials)
    waiting = sorted(set(range(trials)) - _ended(journal).keys())
    runner.advance(trials - len(waiting))
    for job, error in runner.run(list(map(trial, waiting))):
        if error:
            mend_journal(folder)  # the worker may have died while it wrote
            _fail(journal, (t for t in journal.trials if t.user_attrs.get("number") == job.number))
            journal.set_user_attr(f"error {job.number}", error)
    ended, table = _ended(journal), _table(journal, space)
    write_csv(folder / "trials.csv", table[0], table[1:])
    scores = {number: val for number, state, val, *_ in table[1:] if state == "complete"}
    if not scores:
        return Failure(f"every trial failed; the first: {journal.user_attrs.get('error 0')}")
    best = (min if base.study.metric in LOWER_IS_BETTER else max)(scores, key=scores.__getitem__)
    setting, failed = ended[best].user_attrs["setting"], sum(row[1] == "failed" for row in table)
    return Found(trial(best), setting, _with_setting(config, setting), failed, table)


def _with_setting(config: RunConfig, setting: dict[str, Any]) -> RunConfig:
    return config.with_options({f"model.{name}": value for name, value in setting.items()})


def _table(journal: Any, space: Space) -> list[Sequence[Any]]:
    rows: list[Sequence[Any]] = [["trial", "state", "val", *space.values, "error"]]
    for number, trial in sorted(_ended(journal).items()):
        about = trial.user_attrs if trial else {}
        setting = ({} if number else space.start) | about.get("setting", {})
        failed = trial is None or trial.state.name == "FAIL"
        error = journal.user_attrs.get(f"error {number}") if failed else None
        state = "failed" if failed else trial.state.name.lower()
        rows.append([number, state, about.get("val"), *map(setting.get, space.values), error])
    return rows


def _fail(journal: Any, trials: Iterable[Any]) -> None:
    """Close those of `trials` that a worker left running."""
    from optuna.trial import TrialState

    for trial in trials:
        if not trial.state.is_finished():
            journal.tell(trial.number, state=TrialState.FAIL)


def _ended(journal: Any) -> dict[int, Any]:
    """A trial that failed uses up its share of the budget. It may have no record."""
    ended = dict.fromkeys(int(key.removeprefix("error ")) for key in journal.user_attrs)
    for trial in journal.trials:
        number = trial.user_attrs.get("number")
        if number in ended or trial.state.name in ("COMPLETE", "PRUNED"):
            ended[number] = trial
    return ended


def _open_journal(folder: Path, metric: str, seed: int = 0) -> Any:
    """Return the folder's Optuna study. Any process may open it."""
    import optuna

    folder.mkdir(parents=True, exist_ok=True)
    file = optuna.storages.journal.JournalFileBackend(str(folder / "study.log"), _lock(folder))
    silence(True)  # Optuna announces each opening
    journal = optuna.create_study(
        storage=optuna.storages.JournalStorage(file),
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seed % 2**32, multivariate=False
        ),
        pruner=optuna.pruners.MedianPruner(_RANDOM_TRIALS, n_min_trials=3),
        study_name="tune",
        direction="minimize" if metric in LOWER_IS_BETTER else "maximize",
        load_if_exists=True,
    )
    silence(False)
    return journal


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "study.lock")  # Optuna's own is a file that outlives a killed process


def mend_journal(folder: Path) -> None:
    """Cut the journal off where a kill or a full disk tore a line. Its trial then runs again."""
    if not (path := folder / "study.log").is_file():
        return
    with _lock(folder), path.open("r+b") as file:
        file.truncate(sum(map(len, takewhile(_is_whole, file))))


def _is_whole(line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and isinstance(json.loads(line), dict)
    except ValueError:
        return False


class _Pruner(Callback):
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
