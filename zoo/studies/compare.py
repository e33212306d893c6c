"""`compare`: run models or recipes on the same splits, and rank them on validation."""

import argparse
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from datamodules.errors import require
from zoo.records.folder import RunFolder
from zoo.records.ranking import RESULT_COLUMNS, Ranking, RunRow, Spread
from zoo.records.tables import write_csv
from zoo.report import write_comparison
from zoo.runs.notes import Notes
from zoo.runs.summary import describe_data
from zoo.runs.tracking import log_summary
from zoo.studies import contestants, earlier_runs, jobs, study_folder
from zoo.studies import trials as studies
from zoo.studies.contestants import Entry
from zoo.studies.jobs import Fit, Plan
from zoo.studies.workers import Failure, Workers

log = logging.getLogger(__name__)

_FIGURES = ("val", "test", "seconds", "peak_memory_mb", "epochs")


def run(arguments: Sequence[str]) -> None:
    options, rest = _parse(arguments)
    with Workers.ready(options.jobs) as workers, jobs.planning():
        chosen = contestants.choose(options.models, options.recipes, rest)
        splits = contestants.check_splits(chosen, options.splits)
        if options.trials:
            chosen = contestants.for_tuning(chosen, studies.read_space(options.search_space))
        plans = {entry.name: entry.plan for entry in chosen if entry.plan}
        first = next(iter(plans.values()))
        data = describe_data(first.datamodule)
        log.info("%s", "\n".join(data))
        parts: dict[str, Any] = {
            entry.name: entry.plan.identity()
            | {"trials": options.trials, "space": str(entry.space or "")}
            for entry in chosen
            if entry.plan
        }
        parts["the task"] = {"labels": first.labels()}
        parts |= {f"split {split or 'as usual'}": {"items": own} for split, own in splits.items()}
        seeds = [first.config.seed_everything + number for number in range(options.seeds)]
        with study_folder.claimed("compare", options.run_dir, plans, parts) as (folder, metric):
            _check_earlier_splits(folder, plans, splits, seeds, bool(options.trials))
            grid = _Grid(folder, metric, workers)
            for entry in chosen:
                for split in splits:
                    grid.add(entry, split, seeds, options.trials)
            line = study_folder.command_line("compare", arguments)
            caveats = [
                *contestants.other_inputs(chosen),
                *contestants.other_metrics(chosen, metric),
            ]
            caveats += grid.caveats
            comparison = Ranking(folder, metric, grid.run(), line, [*data, *caveats])
            page = write_comparison(comparison)
            results = [RESULT_COLUMNS, *(run.row() for run in comparison.runs)]
            guessed: list[list[Any]] = [["val", "test"], list(comparison.baselines())]
            ranking = comparison.table()
            log_summary(
                first.resolved_config()["trainer"].get("logger"),
                folder,
                {"ranking": ranking, "results": results, "guessing": guessed},
            )
    lines = [_aligned(comparison.table()), comparison.verdict(), comparison.guessing(), *caveats]
    print(*filter(None, lines), sep="\n")
    print(f"results: {folder / 'results.csv'}")
    if page.is_file():
        print(f"report: {page}")
    require(any(not run.error for run in comparison.runs), "Every run failed.")


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = study_folder.parser_for("compare")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add = parser.add_argument
    add("--models", **several, help="Names or class paths. By default, all that fit the task.")
    add("--recipes", **several, help="Config files of fit, on the same data.")
    add("--seeds", type=study_folder.count, default=5, help="Runs of each model on each split.")
    add("--splits", **several, help="Values of --data.split, or all for every standard split.")
    add(
        "--trials",
        type=study_folder.count,
        help="Tune every model first, with so many trials each.",
    )
    options, rest = parser.parse_known_args(arguments)
    flags = {word.partition("=")[0].replace(".init_args", "") for word in rest}
    require("--model" not in flags, "compare takes --models, as in --models MLP GCN.")
    require(
        not (options.splits and "--data.split" in flags), "Give --splits or --data.split, not both."
    )
    require(options.trials or not options.search_space, "--search_space needs --trials.")
    # As a list is written for every other option: '[MLP, GCN]'.
    for name in ("models", "recipes", "splits"):
        if (text := " ".join(getattr(options, name))).startswith("[") or name == "models":
            setattr(options, name, re.findall(r"[^][,\s]+", text))
    return options, rest


def _place(name: str, split: str) -> str:
    """What the names of an entry's run folders on one split start with."""
    return f"{name}/" + (f"split{contestants.as_name(split)}-" if split else "")


def _check_earlier_splits(
    folder: Path, plans: dict[str, Plan], splits: Iterable[str], seeds: Sequence[int], tuned: bool
) -> None:
    first = next(iter(plans.values()))
    for split, seed in product(splits, seeds):
        runs = [RunFolder(folder / f"{_place(name, split)}seed{seed}") for name in plans]
        if runs := [run for run in runs if run.split.is_file()]:
            with Notes().held():  # the seeds of a tuned model share the first one's split
                data = first.rebuild(seeds[0] if tuned else seed, split).datamodule
            earlier_runs.require_same_split(runs, data, folder)


class _Grid:
    """The runs, in the order of `results.csv`, which is written again as each one ends."""

    def __init__(self, folder: Path, metric: str, workers: Workers) -> None:
        self._folder, self._metric, self._workers = folder, metric, workers
        self._teller = study_folder.Teller()
        self.caveats: list[str] = []
        self._runs: dict[str, RunRow] = {}
        self._waiting: dict[str, Fit] = {}

    def add(self, entry: Entry, split: str, seeds: Sequence[int], trials: int | None) -> None:
        place, alone, error = _place(entry.name, split), self._workers.size == 1, entry.error
        fit = Fit(
            entry.arguments, seeds[0], split, self._folder, f"{place}tune", alone, self._metric
        )
        if trials and entry.space:
            study = studies.Study(fit, entry.space, trials)
            if isinstance(best := study.run(self._workers, self._teller), Failure):
                error = best.reason
            else:
                fit = replace(fit, arguments=(*fit.arguments, *studies.as_flags(best.setting)))
                if best.failed:
                    self.caveats.append(f"{fit.name}: {best.failed} of {trials} trials failed.")
        for seed in seeds:
            own = replace(fit, seed=seed, name=f"{place}seed{seed}")
            self._runs[own.name] = RunRow(
                entry.name, seed, split, self._metric, own.name, error=error
            )
            if not error and not self._collect(own):
                self._waiting[own.name] = own

    def run(self) -> list[RunRow]:
        if finished := sum(run.seconds is not None for run in self._runs.values()):
            log.info("%d of the %d runs have finished already.", finished, len(self._runs))
        for fit, outcome in self._workers.run(self._waiting.values()):
            del self._waiting[fit.name]
            if isinstance(outcome, Failure):
                self._runs[fit.name] = replace(self._runs[fit.name], error=outcome.reason)
                self._teller.failed(fit, outcome)
            else:
                self._collect(fit)
                run = self._runs[fit.name]
                val = "undefined" if run.val is None else Spread(run.val, None)
                self._teller.done(fit, f"val {self._metric} {val}, {run.seconds:.1f} s", outcome)
            self._write()
        self._write()
        return list(self._runs.values())

    def _collect(self, fit: Fit) -> bool:
        if (result := fit.result()) is not None:
            figures = {key: result[key] for key in _FIGURES}
            for part in ("val", "test"):
                figures[f"{part}_baseline"] = result.get("baselines", {}).get(
                    f"{part}/{fit.metric}"
                )
            self._runs[fit.name] = replace(self._runs[fit.name], **figures)
        return result is not None

    def _write(self) -> None:
        rows = (run.row() for name, run in self._runs.items() if name not in self._waiting)
        write_csv(self._folder / "results.csv", RESULT_COLUMNS, rows)


def _aligned(rows: list[list[str]]) -> str:
    """Names and the note stand to the left, and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "><" + ">" * (len(widths) - 3) + "<"
    cells = (zip(row, sides, widths, strict=True) for row in rows)
    return "\n".join("  ".join(f"{c:{s}{w}}" for c, s, w in row).rstrip() for row in cells)
