"""Keep the workers busy until the time is up, and then write the run."""

import logging
import math
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from datamodules.errors import UsageError, require, suggest
from zoo import plugins
from zoo.core.method import Method
from zoo.records.folder import RunFolder, copy
from zoo.report.pages import write_fit
from zoo.runs.building import Built
from zoo.runs.process import raised_level
from zoo.runs.settings import Settings
from zoo.runs.summary import describe_data
from zoo.runs.tracking import log_summary
from zoo.studies import entrants, fits, identity
from zoo.studies.auto import combining
from zoo.studies.auto.attempts import Attempt, Member, read_tried, write_tried
from zoo.studies.auto.portfolio import Portfolio
from zoo.studies.auto.standings import Standings
from zoo.studies.fits import Runner, Study
from zoo.studies.folder import claimed
from zoo.studies.options import AutoOptions, CompareOptions
from zoo.studies.workers import Failure

log = logging.getLogger(__name__)

_GRACE = 1.08  # of the limit: combining may run a little over, rather than drop members
_CELLS_A_SECOND = 1e6  # that a cheap model gets through in a whole fit, on one core
_GOES_ON = "The same command with more --minutes goes on from here."


class _TimeIsUp(Exception):
    pass


# The user has chosen no model, and so need not hear what each one makes of the data.
@raised_level("zoo.methods", logging.ERROR)
@raised_level(Method.__module__, logging.ERROR)
def run_auto(
    options: AutoOptions, settings: Settings, started: float, command: str = ""
) -> tuple[dict[str, Any], Study]:
    """Fit what the time allows, combine it, and return the ensemble's result.

    Args:
        started: When the user's clock began, as `time.time` gives it.
        command: The command line, for the report. Without one, a single bar shows the progress.
    """
    shelf = fits.Shelf()
    plans, left_out = _plans(options, settings, shelf)
    first = next(iter(plans.values()))
    log.info("%s", "\n".join(data := describe_data(first.data)))
    parts = {name: identity.of(plan) for name, plan in plans.items()}
    parts["the task"] = {"labels": identity.labels(first), "split": identity.items(first)}
    jobs = options.jobs or fits.room_for(plans.values())
    with claimed("auto", plans, parts, shelf, jobs, not command) as study:
        earlier, spent = read_tried(study.folder)
        search = _Search(study, plans, options, earlier, started - spent, time.time() - started)
        try:
            search.run()
        except KeyboardInterrupt as interrupt:
            if search.standings.finished:
                log.info("Combining the models that have finished. Another Ctrl-C skips that.")
                interrupt.add_note(f"The best so far is {RunFolder(study.folder).best}.")
                interrupt.add_note("The same command goes on from here.")
                search.finish(left_out, data, command)
            raise
        return search.finish(left_out, data, command), study


def _plans(
    options: AutoOptions, settings: Settings, shelf: fits.Shelf
) -> tuple[dict[str, Built], dict[str, str]]:
    """Return the models that suit the data, on one split, and why each of the others does not."""
    require("model" not in dict(settings), "auto takes --models, as in --models Trees GCN.")
    installed = plugins.models()
    names = {kind: name for name, kind in installed.items()}
    asked = [names.get(one, one) if isinstance(one, type) else one for one in options.models]
    for name in (name for name in asked if name not in installed):
        raise UsageError(
            f"auto takes built-in models and installed plug-ins, so that its checkpoint opens "
            f"anywhere. {name!r} is neither. {suggest(str(name), installed)}"
        )
    chosen, _ = entrants.choose(CompareOptions(models=list(asked or installed)), settings, shelf)
    plans = {name: plan for name, plan in chosen.items() if isinstance(plan, Built)}
    plans, _ = entrants.on_equal_terms(plans, [], shelf)
    return plans, {name: why.reason for name, why in chosen.items() if isinstance(why, Failure)}


@dataclass
class _Search:
    """One command's work.

    Attributes:
        earlier: The attempts of earlier commands, which may have named other models.
        origin: When the clock would have begun, had the earlier commands run just before this one.
        setting_up: The seconds that this one took to start and to read the data.
    """

    study: Study
    plans: dict[str, Built]
    options: AutoOptions
    earlier: list[Attempt]
    origin: float
    setting_up: float
    standings: Standings = field(init=False)

    def __post_init__(self) -> None:
        self._first, self._limit = next(iter(self.plans.values())), 60 * self.options.minutes
        self._top, self._began = RunFolder(self.study.folder), time.time()
        self.tried = [attempt for attempt in self.earlier if attempt.model in self.plans]
        self.standings = Standings(self.study.folder, self._first.model.task, self.study.metric)
        for attempt in self.tried:
            self.standings.add(attempt)
        self._portfolio = Portfolio(self.plans, self.tried, self.standings)

    @property
    def _spent(self) -> float:
        return time.time() - self.origin

    @property
    def _left(self) -> float:
        """The seconds until the workers have to stop."""
        combining_takes = combining.seconds_to_combine(self.standings.weights, self._first)
        return self._limit - self._spent - min(combining_takes, self._limit / 4)

    def run(self) -> None:
        with (
            Runner.open(self.study, None) as runner,
            suppress(_TimeIsUp),
            closing(runner.run([], self._next, self._check_clock)) as ended,
        ):
            for job, error in ended:
                attempt = next(one for one in self.tried if one.folder == job.name)
                attempt.error = error
                if not error and self.standings.add(attempt) and not self._top.result.exists():
                    copy(self.standings.best.folder.best, self._top.best)  # in case of a kill
                self._note()

    def _next(self) -> Member | None:
        left = self._left
        if left <= 0 or not (found := self._portfolio.next(left, self._limit, self.options.trials)):
            return None
        attempt, seconds = found
        self._note()
        config = self.study.configs[attempt.model]
        own = {f"model.{name}": value for name, value in attempt.setting.items()}
        # Another seed's random split would train on this one's validation and test items.
        own |= {"seed_everything": attempt.seed, "data.seed": self._first.data.split_seed}
        config = config.with_options(own)
        if attempt.kind == "variation":  # one option may switch off another that it inherits
            config = replace(config, explicit=self.study.configs[attempt.model].explicit)
        return Member(self.study, attempt.model, config, attempt.folder, time.time() + seconds)

    def _check_clock(self) -> None:
        if self._left < -(_GRACE - 1) / 2 * self._limit:
            raise _TimeIsUp

    def _note(self) -> None:
        others = [attempt for attempt in self.earlier if attempt.model not in self.plans]
        write_tried(self.study.folder, [*others, *self.tried], self._spent)

    def finish(self, left_out: dict[str, str], data: list[str], command: str) -> dict[str, Any]:
        standings, study = self.standings, self.study
        if not standings.finished:
            raise UsageError(self._why_nothing())
        before = fits.read_result(self._top, study.metric)
        known = {row["folder"] for row in before.get("members", ()) if row["seconds"] is not None}
        if known == standings.finished.keys() and self._top.best.exists():
            return before
        if all(one.cut_short for one in standings.finished.values()):
            log.warning("No model had the time to finish its training. %s", self._needed())
        in_hand = max(_GRACE * self._limit - self._spent, 0.1 * self._limit)
        weights = combining.affordable(standings, self._first, in_hand)
        result = combining.combine(study, self.plans, weights)
        result["members"] = members = combining.described(self.tried, standings, weights)
        result |= {"graph": standings.about_the_graph(weights), "left_out": left_out}
        self._top.write_result(result := result | {"seconds": round(self._spent, 1)})
        write_fit(self._top, data, command)
        self._note()
        shown = ("model", "kind", "weight", "val", "test", "seconds")
        table = [shown, *([row[name] for name in shown] for row in members)]
        log_summary(self._first.config.trainer.get("logger"), study.folder, {"members": table})
        return result

    def _why_nothing(self) -> str:
        if self.tried and all(attempt.error for attempt in self.tried):
            return f"Every model failed. {self.tried[0].model}: {self.tried[0].error}"
        return f"No model could finish in {self.options.minutes:g} minutes. {self._needed()}"

    def _needed(self) -> str:
        """Estimate the cheapest fit: from the pace of its epochs, or else from the data's size."""
        graph = self._first.data.graph
        seconds = 5 + (len(graph.x) * (graph.num_features + 50) + graph.num_edges) / _CELLS_A_SECOND
        seconds = max(seconds, 2 * (time.time() - self._began))
        paces = []
        for one in self.standings.finished.values():
            plan, epochs = self.plans[one.attempt.model], max(1, one.result["epochs"])
            paces.append(one.result["seconds"] * (1 + identity.patience(plan) / epochs))
        total = self._spent + self.setting_up + 1.3 * min(paces, default=seconds)
        return (
            f"Starting and reading the data took {self.setting_up:.0f} s, and the cheapest model "
            f"needs about --minutes {math.ceil(total / 6) / 10:g} in all. {_GOES_ON}"
        )
