"""Run a search's trials, for `tune` and for `compare --trials`."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from datamodules.errors import UsageError, import_extra, require, suggest
from zoo.records.ranking import Spread
from zoo.records.tables import write_csv
from zoo.studies import search
from zoo.studies.jobs import Fit, Plan, warnings_kept
from zoo.studies.study_folder import Teller
from zoo.studies.workers import Failure, Workers


def read_space(given: str | None) -> dict[str, Any]:
    """Read `--search_space`: a YAML file, or YAML itself."""
    if given is None:
        return {}
    inline = given.lstrip().startswith("{")
    try:
        space = yaml.safe_load(given if inline else Path(given).expanduser().read_bytes())
    except yaml.YAMLError as error:
        raise UsageError(f"--search_space is not YAML: {error}") from None
    require(isinstance(space, dict), "--search_space must map a model's options to their values.")
    return {str(name): values for name, values in space.items()}


class Space(NamedTuple):
    """Each option's `values`, and its value at the `start`, unless the user has ruled that out."""

    values: dict[str, Any]
    start: dict[str, Any]


def space_for(plan: Plan, changes: dict[str, Any]) -> Space:
    """Return the method's own space, less what flags fix, with the user's `changes`."""
    import_extra("optuna", "tune", "Tuning")
    model, given = plan.model, plan.config.model.init_args
    options = [name for name in given.as_dict() if name != "spec"]
    flags = [flag.replace("--optimizer.", "--model.") for flag in plan.flags]
    fixed = {flag.removeprefix("--model.") for flag in flags if flag.startswith("--model.")}
    changes = {name.removeprefix("model."): values for name, values in changes.items()}
    for name, values in changes.items():
        require(
            name in options,
            f"{type(model).__name__} has no option {name!r} to search. {suggest(name, options)}",
        )
        if values is not None:
            require(name not in fixed, f"--model.{name} fixes what --search_space varies.")
            require(
                name not in model.idle_options,
                f"{name} has no effect {model.idle_options.get(name)}.",
            )
    closed = fixed | model.idle_options.keys()
    own = {k: v for k, v in model.search_space.items() if k in options and k not in closed}
    chosen = {name: values for name, values in (own | changes).items() if values is not None}
    declared = search.checked(model.search_space)
    fractions = {
        n for n in chosen if isinstance(given[n], float) or search.is_fractional(declared.get(n))
    }
    space = search.checked(chosen, fractions)
    require(space, f"Nothing of {type(model).__name__} is left to search. Give --search_space.")
    kept = (name for name in space if name not in changes or search.holds(space[name], given[name]))
    return Space(space, {name: given[name] for name in kept})


def as_flags(setting: dict[str, Any]) -> tuple[str, ...]:
    spelt = {k: v if isinstance(v, str) else json.dumps(v) for k, v in setting.items()}
    return tuple(f"--model.{name}={value}" for name, value in spelt.items())


@dataclass(frozen=True)
class _Trial:
    """Trial 0 starts from the settings as given, so that a search does not end below them."""

    fit: Fit
    study: Path
    number: int
    space: Space

    @property
    def kind(self) -> tuple[str, ...]:
        return self.fit.kind

    def __call__(self) -> list[str]:
        from optuna.trial import TrialState

        # Seeded by the trial, so that a search that is interrupted draws as one that is not.
        study = search.open_study(self.study, self.fit.metric, self.fit.seed * 7919 + self.number)
        trial = study.ask()
        trial.set_user_attr("number", self.number)
        kept = {} if self.number else self.space.start
        setting = search.draw(trial, {k: v for k, v in self.space.values.items() if k not in kept})
        trial.set_user_attr("setting", setting)
        pruner = search.Pruner(trial, self.fit.metric)
        with warnings_kept() as warnings:
            val = self.fit.run(as_flags(setting), pruner)["val"]
        require(val is not None and not math.isnan(val), "its validation score is undefined")
        self.fit.folder.last.unlink(missing_ok=True)
        trial.set_user_attr("val", val)
        if pruner.pruned:
            study.tell(trial, state=TrialState.PRUNED)
        else:
            study.tell(trial, val)
        return warnings


@dataclass(frozen=True)
class Best:
    number: int
    setting: dict[str, Any]
    fit: Fit
    failed: int


class Study:
    """A search in the folder of `fit`, whose arguments, seed and split every trial has."""

    def __init__(self, fit: Fit, space: Space, trials: int) -> None:
        self._fit, self._space, self._metric, self._trials = fit, space, fit.metric, trials
        self.folder = fit.folder.path

    def run(self, workers: Workers, teller: Teller) -> Best | Failure:
        """Run the trials that have not ended. One that was cut off starts again."""
        search.mend_journal(self.folder)
        study = search.open_study(self.folder, self._metric)
        _fail(study, study.trials)
        ended = _ended(study)
        jobs = [self._job(number) for number in range(self._trials) if number not in ended]
        for job, outcome in workers.run(jobs):
            if isinstance(outcome, Failure):
                search.mend_journal(self.folder)  # the worker may have died while it wrote
                _fail(study, (t for t in study.trials if t.user_attrs.get("number") == job.number))
                study.set_user_attr(f"error {job.number}", outcome.reason)
                teller.failed(job.fit, outcome)
            else:
                trial = _ended(study)[job.number]
                pruned = ", pruned" if trial.state.name == "PRUNED" else ""
                score = Spread(trial.user_attrs["val"], None)
                teller.done(job.fit, f"val {self._metric} {score}{pruned}", outcome)
        header, *rows = self.table()
        write_csv(self.folder / "trials.csv", header, rows)
        return self._best(study)

    def table(self) -> list[Sequence[Any]]:
        study = search.open_study(self.folder, self._metric)
        rows: list[Sequence[Any]] = [["trial", "state", "val", *self._space.values, "error"]]
        for number, trial in sorted(_ended(study).items()):
            about = trial.user_attrs if trial else {}
            drawn = about.get("setting", {})
            setting = map((drawn if number else self._space.start | drawn).get, self._space.values)
            failed = trial is None or trial.state.name == "FAIL"
            error = study.user_attrs.get(f"error {number}") if failed else None
            state = "failed" if failed else trial.state.name.lower()
            rows.append([number, state, about.get("val"), *setting, error])
        return rows

    def _job(self, number: int) -> _Trial:
        name = (Path(self._fit.name) / f"trial{number}").as_posix()
        return _Trial(replace(self._fit, name=name), self.folder, number, self._space)

    def _best(self, study: Any) -> Best | Failure:
        ended = sorted(_ended(study).items())
        complete = {n: trial for n, trial in ended if trial and trial.state.name == "COMPLETE"}
        if not complete:
            return Failure(f"every trial failed; the first: {study.user_attrs.get('error 0')}")
        best = min if study.direction.name == "MINIMIZE" else max
        number = best(complete, key=lambda number: complete[number].value)
        failed = sum(not trial or trial.state.name == "FAIL" for _, trial in ended)
        return Best(number, complete[number].user_attrs["setting"], self._job(number).fit, failed)


def _fail(study: Any, trials: Iterable[Any]) -> None:
    """Close those of `trials` that a worker left running."""
    from optuna.trial import TrialState

    for trial in trials:
        if not trial.state.is_finished():
            study.tell(trial.number, state=TrialState.FAIL)


def _ended(study: Any) -> dict[int, Any]:
    """A trial that failed uses up its share of the budget. It may have no record."""
    ended = dict.fromkeys(int(key.removeprefix("error ")) for key in study.user_attrs)
    for trial in study.trials:
        number = trial.user_attrs.get("number")
        if number in ended or trial.state.name in ("COMPLETE", "PRUNED"):
            ended[number] = trial
    return ended
