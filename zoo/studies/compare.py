"""Run models or recipes on the same splits, and rank them on validation."""

import csv
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from datamodules.errors import require
from zoo.records.folder import RunFolder
from zoo.records.paper_table import write_tables
from zoo.records.ranking import RESULT_COLUMNS, Ranking, RunRow
from zoo.records.tables import write_csv
from zoo.report.pages import write_comparison
from zoo.runs.building import Built, build
from zoo.runs.settings import Settings
from zoo.runs.summary import describe_data
from zoo.runs.tracking import log_summary
from zoo.studies import entrants, fits, identity
from zoo.studies.fits import Fit, Runner, Study
from zoo.studies.folder import claimed, read_plan, require_same_split, write_plan
from zoo.studies.options import CompareOptions
from zoo.studies.search import Found, search
from zoo.studies.space import Space
from zoo.studies.workers import Failure

log = logging.getLogger(__name__)

_SEEDS = 5


@dataclass(frozen=True)
class Planned:
    """A comparison that has been checked, and has yet to run.

    Attributes:
        chosen: Each entrant, or why it cannot run. `plans` has those that can.
        settings: Under a grid, each entrant's model and values, as a table shows them.
        folder: Where it runs, unless its config or its `parts` decide that.
    """

    options: CompareOptions
    shelf: fits.Shelf
    chosen: dict[str, Built | Failure]
    plans: dict[str, Built]
    settings: dict[str, dict[str, str]]
    splits: dict[str, str]
    spaces: dict[str, Space]
    parts: identity.Parts
    folder: Path | None = None


def run_comparison(
    options: CompareOptions, settings: Settings, command: str = ""
) -> tuple[Ranking, Study]:
    """Run what is missing from the comparison's folder, and write its tables and its report.

    Args:
        settings: Those of `fit`, for every run.
        command: The command line, for the report. Without one, a single bar shows the progress.
    """
    return run_planned(plan_comparison(options, settings), command)


def plan_comparison(options: CompareOptions, settings: Settings) -> Planned:
    shelf = fits.Shelf()
    chosen, varied = entrants.choose(options, settings, shelf)
    plans = {name: plan for name, plan in chosen.items() if isinstance(plan, Built)}
    asked = [f"fold:{fold}/{options.folds}" for fold in range(options.folds or 0)]
    plans, splits = entrants.on_equal_terms(plans, asked or options.splits, shelf)
    spaces = entrants.spaces(plans, list(chosen), options.search_space) if options.trials else {}
    parts = {
        name: identity.of(plan) | {"trials": options.trials, "space": str(spaces.get(name, ""))}
        for name, plan in plans.items()
    }
    parts["the task"] = {"labels": identity.labels(next(iter(plans.values())))}
    parts |= {f"split {split or 'as usual'}": {"items": own} for split, own in splits.items()}
    return Planned(options, shelf, chosen, plans, varied, splits, spaces, parts)


def run_planned(planned: Planned, command: str) -> tuple[Ranking, Study]:
    options, shelf, chosen, plans, varied, splits, spaces, parts, folder = vars(planned).values()
    first, trials = next(iter(plans.values())), options.trials or 0
    log.info("%s", "\n".join(data := describe_data(first.data)))
    count = options.seeds or (1 if options.folds else _SEEDS)
    seeds = range(first.config.seed, first.config.seed + count)
    many = options.grid or options.folds or options.datasets
    jobs = options.jobs or (fits.room_for(plans.values()) if many else 1)
    with claimed("compare", plans, parts, shelf, jobs, not command, folder) as study:
        _check_earlier_splits(study, splits, seeds, tuned=bool(trials))
        caveats = entrants.caveats(plans, study.metric)
        about = {"data": data, "command_line": command, "caveats": caveats, "settings": varied}
        write_plan(study.folder, record := read_plan(study.folder, "compare") | about)
        configs = {(n, s): study.configs.get(n, chosen[n]) for n, s in product(chosen, splits)}
        total = len(configs) * len(seeds) + len(spaces) * len(splits) * trials
        with Runner.open(study, total) as runner:
            for name, split in product(spaces, splits):
                start = fits.varied(study.configs[name], seeds[0], split)
                base = Fit(study, name, start, _folder(name, split))
                found = search(base, spaces[name], trials, runner)
                configs[name, split] = found.config if isinstance(found, Found) else found
                if isinstance(found, Found) and found.failed:
                    caveats.append(f"{name}: {found.failed} of {trials} trials failed.")
            rows = _run_missing(study, configs, seeds, runner, varied)
        write_plan(study.folder, record)  # with the searches' caveats
        ranking = Ranking(study.folder, study.metric, rows, command, data, caveats, varied)
        write_comparison(ranking)
        write_tables(study.folder, {"": ranking})
        tables: dict[str, Any] = {
            "ranking": ranking.table(),
            "results": [RESULT_COLUMNS, *(row.row() for row in rows)],
            "guessing": [["val", "test"], ranking.baselines()],
        }
        log_summary(first.config.trainer.get("logger"), study.folder, tables)
    return ranking, study


def read_ranking(folder: Path) -> Ranking:
    """Open a stored comparison, with the runs that its latest command had ended."""
    plan, file, rows = read_plan(folder, "compare"), folder / "results.csv", []
    require(file.is_file(), f"No run of {folder} has ended. The same call goes on from there.")
    with file.open(encoding="utf-8", newline="") as lines:
        for row in csv.DictReader(lines):
            run = RunRow(row["model"], int(row["seed"]), row["split"], row["metric"], row["folder"])
            rows.append(_with_figures(replace(run, error=row["error"]), folder))
    about = plan.get("command_line", ""), plan.get("data", []), plan.get("caveats", [])
    return Ranking(folder, rows[0].metric, rows, *about, plan.get("settings", {}))


def _folder(name: str, split: str, seed: int | None = None) -> str:
    """Where an entrant's run on one split lies or, without a seed, its search."""
    start = f"split{entrants.as_name(split)}-" if split else ""
    return f"{name}/{start}{'tune' if seed is None else f'seed{seed}'}"


def _check_earlier_splits(study: Study, splits: Iterable[str], seeds: range, tuned: bool) -> None:
    first = next(iter(study.configs.values()))
    for split, seed in product(splits, seeds):
        runs = [RunFolder(study.folder / _folder(n, split, seed)) for n in study.configs]
        if runs := [run for run in runs if run.split.is_file()]:
            # The seeds of a tuned model share the first one's split.
            config = fits.varied(first, seeds[0] if tuned else seed, split)
            require_same_split(runs, build(config, study.shelf).data, study.folder)


def _run_missing(
    study: Study,
    configs: dict[tuple[str, str], Any],
    seeds: range,
    runner: Runner,
    varied: dict[str, dict[str, str]],
) -> list[RunRow]:
    """Run each entrant and split's config, unless it is a `Failure`, and keep `results.csv`."""
    rows, waiting = {}, {}
    for ((name, split), config), seed in product(configs.items(), seeds):
        folder = _folder(name, split, seed)
        error = config.reason if isinstance(config, Failure) else ""
        row = RunRow(name, seed, split, study.metric, folder, error=error)
        rows[folder] = _with_figures(row, study.folder)
        if not error and rows[folder].seconds is None:
            waiting[folder] = Fit(study, name, fits.varied(config, seed, split), folder)
    finished = sum(row.seconds is not None for row in rows.values())
    news = f"{finished} of the {len(rows)} runs have finished already." if finished else ""
    runner.advance(len(rows) - len(waiting), news)

    def write() -> None:
        ended = [row for name, row in rows.items() if name not in waiting]
        ranking = Ranking(study.folder, study.metric, ended, "", (), settings=varied)
        listed = (list(row.values()) for row in ranking.results())
        write_csv(study.folder / "results.csv", [*RESULT_COLUMNS, *ranking.varied], listed)

    for job, error in runner.run(list(waiting.values())):
        del waiting[job.name]
        rows[job.name] = _with_figures(replace(rows[job.name], error=error), study.folder)
        write()
    write()
    return list(rows.values())


def _with_figures(row: RunRow, folder: Path) -> RunRow:
    if row.error or not (result := fits.read_result(RunFolder(folder / row.folder), row.metric)):
        return row
    figures = {key: result[key] for key in ("val", "test", "seconds", "peak_memory_mb", "epochs")}
    for part in ("val", "test"):
        figures[f"{part}_baseline"] = result.get("baselines", {}).get(f"{part}/{row.metric}")
    return replace(row, **figures)
