"""`tune`: search on validation, test the best setting once, and write it as a recipe."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.atomic import atomic_path
from datamodules.errors import UsageError, require
from zoo.cli.parser import Command
from zoo.cli.results import show_result
from zoo.records.folder import RunFolder
from zoo.runs import scoring
from zoo.runs.summary import describe_data
from zoo.runs.tracking import log_summary
from zoo.runs.trainers import build_trainer
from zoo.studies import earlier_runs, jobs, study_folder, trials
from zoo.studies.workers import Failure, Workers

log = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> None:
    parser = study_folder.parser_for("tune")
    parser.add_argument(
        "--trials", type=study_folder.count, default=30, help="Settings to try, in all."
    )
    options, rest = parser.parse_known_args(arguments)
    with Workers.ready(options.jobs) as workers, jobs.planning():
        plan = jobs.plan(rest)
        study_folder.require_validation(plan)
        space = trials.space_for(plan, trials.read_space(options.search_space))
        log.info(
            "%s",
            "\n".join([*describe_data(plan.datamodule), f"Searching: {', '.join(space.values)}"]),
        )
        parts = {
            "the search": plan.identity()
            | {"space": str(space), "split": plan.items(), "labels": plan.labels()}
        }
        with study_folder.claimed("tune", options.run_dir, {"": plan}, parts) as (folder, metric):
            seed = plan.config.seed_everything
            fit = jobs.Fit(
                jobs.on_one_split(plan, rest), seed, "", folder, "", options.jobs == 1, metric
            )
            if tried := [RunFolder(path.parent) for path in folder.glob("trial*/split.csv")]:
                earlier_runs.require_same_split(tried[:1], plan.datamodule, folder)
            study = trials.Study(fit, space, options.trials)
            best = study.run(workers, study_folder.Teller())
            if isinstance(best, Failure):
                raise UsageError(f"Nothing was found: {best.reason}")
            result = _finish(workers, best, folder)
            shown = ("trial", "metric", "val", "test", "baseline")
            chosen = [shown, [result.get(key) for key in shown]]
            log_summary(
                plan.resolved_config()["trainer"].get("logger"),
                folder,
                {"trials": study.table(), "best": chosen},
            )
    setting = " ".join(trials.as_flags(best.setting)) or "the settings as they were given"
    print(f"best: trial {best.number}, {setting}")
    show_result(result, RunFolder(folder))
    print(f"recipe: {folder / 'best.yaml'}")


def _finish(workers: Workers, best: trials.Best, folder: Path) -> dict[str, Any]:
    """Copy out the best trial and test it, unless that has been done."""
    file, own = RunFolder(folder).result, best.fit.folder
    before = json.loads(file.read_bytes()) if file.is_file() else {}
    same = before.get("trial") == best.number
    for source, name in ((own.config, "best.yaml"), (own.best, "best.ckpt")):
        if not (same and (folder / name).exists()):  # the user may have edited the recipe
            require(
                source.is_file(), f"The best trial's {source} is gone. Choose another --run_dir."
            )
            with atomic_path(folder / name) as scratch:
                shutil.copyfile(source, scratch)
    if same:
        return before
    [(_, tested)] = workers.run([_Test(own.best, best.fit.arguments)])
    if isinstance(tested, Failure):
        raise UsageError(f"{own.best} was not tested: {tested.reason}")
    result = best.fit.result() or {}
    # The validation scores stay those that the trial was chosen by.
    for key in ("scores", "baselines"):
        result[key] = tested[key] | result.get(key, {})
    result = scoring.with_headline(result, best.fit.metric)
    result |= {"trial": best.number, "setting": best.setting}
    RunFolder(folder).write_result(result)
    return result


@dataclass(frozen=True)
class _Test:
    checkpoint: Path
    arguments: tuple[str, ...]
    kind: str = "test"

    def __call__(self) -> dict[str, Any]:
        with jobs.warnings_kept():
            command = Command("test", ["--ckpt_path", str(self.checkpoint)], self.arguments)
            trainer = build_trainer(command, None)
            return scoring.evaluate(trainer, command.model, command.datamodule, test=True)
