"""Search on validation, test the best setting once, and write it as a recipe."""

import logging
from typing import Any

from datamodules.errors import UsageError, require
from zoo.records.folder import RunFolder, copy
from zoo.runs.building import build
from zoo.runs.fitting import evaluate
from zoo.runs.process import silence
from zoo.runs.scoring import with_headline
from zoo.runs.settings import Settings
from zoo.runs.summary import describe_data
from zoo.runs.tracking import log_summary
from zoo.studies import fits, identity
from zoo.studies.fits import Fit, Runner, Study
from zoo.studies.folder import claimed, require_same_split
from zoo.studies.options import TuneOptions
from zoo.studies.search import Found, search
from zoo.studies.space import read_space, space_for
from zoo.studies.workers import Failure

log = logging.getLogger(__name__)


def run_search(
    options: TuneOptions, settings: Settings, one_bar: bool
) -> tuple[dict[str, Any], Study]:
    """Run the trials that are missing from the search's folder, and return the best's result."""
    shelf = fits.Shelf()
    plan = fits.plan(settings, shelf)
    fits.require_validation(plan)
    space = space_for(plan, read_space(options.search_space))
    log.info("%s", "\n".join([*describe_data(plan.data), f"Searching: {', '.join(space.values)}"]))
    own = {"space": str(space), "split": identity.items(plan), "labels": identity.labels(plan)}
    parts = {"the search": identity.of(plan) | own}
    with claimed("tune", {"": plan}, parts, shelf, options.jobs or 1, one_bar) as study:
        if tried := next(study.folder.glob("trial*/split.csv"), None):
            require_same_split([RunFolder(tried.parent)], plan.data, study.folder)
        with Runner.open(study, options.trials) as runner:
            found = search(Fit(study, "", study.configs[""], ""), space, options.trials, runner)
        if isinstance(found, Failure):
            raise UsageError(f"Nothing was found: {found.reason}")
        result = _finish(found, study)
        shown = ("trial", "metric", "val", "test", "baseline")
        tables = {"trials": found.table, "best": [shown, [result.get(key) for key in shown]]}
        log_summary(plan.config.trainer.get("logger"), study.folder, tables)
    return result, study


def _finish(found: Found, study: Study) -> dict[str, Any]:
    """Copy out the best trial and test it, unless that has been done."""
    folder, best = RunFolder(study.folder), found.trial.folder
    before = fits.read_result(folder, study.metric)
    same = before.get("trial") == found.trial.number
    for source, target in ((best.config, study.folder / "best.yaml"), (best.best, folder.best)):
        if not (same and target.exists()):  # the user may have edited the recipe
            require(source.is_file(), f"{source} is gone. Choose another --run_dir.")
            copy(source, target)
    if same:
        return before
    silence(True)  # all has been said of this data
    tested: Any = evaluate(build(found.config.with_checkpoint(best.best, "test")))
    silence(False)
    result = fits.read_result(best, study.metric)
    for key in ("scores", "baselines"):  # on validation, those that the trial was chosen by
        result[key] = tested[key] | result.get(key, {})
    result = with_headline(result, study.metric)
    result |= {"trial": found.trial.number, "setting": found.setting}
    folder.write_result(result)
    return result
