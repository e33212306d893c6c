"""Rank a comparison's models on validation, and say which leads are within noise."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table
from scipy.stats import ttest_1samp

from datamodules.errors import require
from zoo.tasks.scores import LOWER_IS_BETTER

LEVEL = 0.05
RESULT_COLUMNS = (
    *("model", "seed", "split", "metric", "val", "test"),
    *("seconds", "peak_memory_mb", "epochs", "error", "folder"),
)


@dataclass(frozen=True)
class RunRow:
    """A row of `results.csv`. A run that failed has an `error` and no figures.

    Attributes:
        model: The model's or the recipe's name in the comparison.
        split: The `--data.split` that it was given; blank for the data's usual one.
        folder: Its run folder, relative to the comparison's.
        val_baseline: What guessing scores on its validation items; likewise `test_baseline`.
    """

    model: str
    seed: int
    split: str
    metric: str
    folder: str
    val: float | None = None
    test: float | None = None
    seconds: float | None = None
    peak_memory_mb: float | None = None
    epochs: int | None = None
    error: str = ""
    val_baseline: float | None = None
    test_baseline: float | None = None

    def row(self) -> list[Any]:
        return [getattr(self, name) for name in RESULT_COLUMNS]


class Spread(NamedTuple):
    """A mean and, for two values or more, the sample deviation."""

    mean: float
    deviation: float | None = None

    def __str__(self) -> str:
        digits = max(0, 3 - math.floor(math.log10(abs(self.mean) or 1))) if self.mean != 1 else 4
        rest = "" if self.deviation is None else f" ± {self.deviation:.{digits}f}"
        return f"{self.mean:.{digits}f}{rest}"


class Standing:
    """One model's runs, summed up: their mean `seconds`, and their largest `peak_memory_mb`.

    Attributes:
        cost: Its mean validation score, with the sign that makes lower better.
        p_value: Of its paired difference from the `leader`; None for the leader, or if untestable.
        note: In words: how it stands to the leader, and why any run failed.
    """

    def __init__(self, runs: Sequence[RunRow], leader: Sequence[RunRow] = ()) -> None:
        self.model, self.runs = runs[0].model, runs
        self.finished = [run for run in runs if not run.error]
        self.failed = len(runs) - len(self.finished)
        self.val, self.test, seconds = (_spread(runs, name) for name in ("val", "test", "seconds"))
        self.seconds = seconds.mean if seconds else None
        self.peak_memory_mb = max(_values(runs, "peak_memory_mb"), default=None)
        self.cost = _cost(self.val.mean, runs[0].metric) if self.val else math.inf
        self.p_value = None if runs is leader else paired_p_value(runs, leader)
        notes = [f"failed: {error}" for error in dict.fromkeys(r.error for r in runs if r.error)]
        if self.p_value is not None:
            beyond = "differs from" if self.failed else "behind"
            verdict = "within noise of" if self.p_value >= LEVEL else beyond
            notes.insert(0, f"{verdict} {leader[0].model} (p = {self.p_value:.2g})")
        self.note = "; ".join(notes)


@dataclass(frozen=True)
class Ranking:
    """A comparison's runs, and all that its table and its report say of them.

    Attributes:
        folder: What the runs' folders are relative to.
        command: The command line that repeats it; blank if it was run from Python.
        data: The lines that summarise the data.
        caveats: What the reader of the table should know.
        settings: Under a grid, each entrant's `model` and the values of its options, as text.
    """

    folder: Path
    metric: str
    runs: Sequence[RunRow]
    command: str
    data: Sequence[str]
    caveats: Sequence[str] = ()
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def varied(self) -> list[str]:
        """The options of the grid."""
        return list({key: None for own in self.settings.values() for key in own if key != "model"})

    def setting_of(self, entrant: str) -> dict[str, str | None]:
        return {key: self.settings.get(entrant, {}).get(key) for key in self.varied}

    def results(self) -> list[dict[str, Any]]:
        """Return the rows of `results.csv`."""
        rows = ((dict(zip(RESULT_COLUMNS, r.row(), strict=True)), r.model) for r in self.runs)
        return [row | self.setting_of(name) for row, name in rows]

    @cached_property
    def standings(self) -> list[Standing]:
        """The models, best first. One with failed runs comes after those with none."""
        models = dict.fromkeys(run.model for run in self.runs)
        each = [Standing([run for run in self.runs if run.model == model]) for model in models]
        each.sort(key=lambda one: (one.val is None, one.failed > 0, one.cost))
        return [Standing(one.runs, each[0].runs) for one in each]

    def verdict(self) -> str:
        """Say in words which model leads on validation, and whether by more than noise."""
        if not (scored := [one for one in self.standings if one.val]):
            return "No run has a validation score, so nothing is ranked."
        first, *others = scored
        if not others:
            return f"{first.model} is the only model with a score."
        better = [one.model for one in others if one.cost < first.cost]
        if not better:
            return _lead(first, others)
        passed_over = f"Failed runs rank {', '.join(better)} lower, despite a better mean."
        if rest := [one for one in others if one.model not in better]:
            return f"{passed_over} Of the rest, {_lead(first, rest)}"
        return f"{passed_over} That leaves {first.model}."

    def baselines(self) -> tuple[float | None, ...]:
        """Return what guessing scores on validation and on test, as means over the splits."""
        known = {(r.split, r.seed): r for r in self.runs if r.val_baseline is not None}
        found = (_values(known.values(), f"{part}_baseline") for part in ("val", "test"))
        return tuple(statistics.fmean(values) if values else None for values in found)

    def guessing(self) -> str:
        """Say what guessing scores, and which models do no better on validation."""
        val, test = self.baselines()
        if val is None:
            return ""
        tested = "" if test is None else f" and {Spread(test)} on test"
        line = f"Guessing scores {Spread(val)} on validation{tested}."
        bar = _cost(val, self.metric) - 1e-6 * abs(val)  # logged scores are rounded to float32
        behind = [one.model for one in self.standings if one.val and one.cost >= bar]
        return f"{line} Not better on validation: {', '.join(behind)}." if behind else line

    def table(self) -> list[list[str]]:
        """Return the ranking as text cells, under a header."""
        scores = (f"{part} {self.metric}" for part in ("val", "test"))
        rows = [["#", "model", *scores, "time", "peak memory", "runs", "note"]]
        for place, one in enumerate(self.standings, start=1):
            known = [str(cell or "") for cell in (one.val and place, one.model, one.val, one.test)]
            time = "" if one.seconds is None else f"{one.seconds:,.1f} s"
            memory = "" if one.peak_memory_mb is None else f"{one.peak_memory_mb:,.0f} MB"
            rows.append([*known, time, memory, f"{len(one.finished)}/{len(one.runs)}", one.note])
        return rows

    def as_text(self) -> str:
        """Return the table, the verdict and the caveats, with no markup and no line wrapped."""
        header, *rows = self.table()
        columns = (Column(h, justify="left" if h in ("model", "note") else "right") for h in header)
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        drawn = Console(width=10**6, markup=False, emoji=False).render_lines(table, pad=False)
        lines = ["".join(part.text for part in line) for line in drawn]
        lines += [self.verdict(), self.guessing(), *self.caveats]
        return "\n".join(line.rstrip() for line in lines if line)

    def require_a_result(self) -> None:
        errors = [run.error for run in self.runs]
        require(not all(errors), f"Every run failed. The first: {errors[0]}")


def _lead(first: Standing, others: Sequence[Standing]) -> str:
    lead = f"{first.model} {'ties' if first.cost == others[0].cost else 'leads'} on validation"
    p_values = {one.model: one.p_value for one in others if one.p_value is not None}
    if not p_values:
        return f"{lead}, but one run cannot tell a lead from noise. Use more seeds."
    test = f"paired t-test, {LEVEL:.0%} level"
    if close := [model for model, p_value in p_values.items() if p_value >= LEVEL]:
        return f"{lead}. Its difference from {', '.join(close)} is within noise ({test})."
    return f"{lead} by more than noise ({test})."


def _cost(score: float, metric: str) -> float:
    return score if metric in LOWER_IS_BETTER else -score


def _values(runs: Iterable[RunRow], name: str) -> list[float]:
    return [value for run in runs if (value := getattr(run, name)) is not None]


def _spread(runs: Sequence[RunRow], name: str) -> Spread | None:
    if not (values := _values(runs, name)):
        return None
    return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def paired_p_value(
    runs: Sequence[RunRow], others: Sequence[RunRow], part: str = "val"
) -> float | None:
    """Student's two-sided test of a part's differences d: t = mean(d) √n / stdev(d).

    Seeds on one split are not independent, so with several splits each gives one d, its mean.
    """
    theirs = {(run.split, run.seed): getattr(run, part) for run in others}
    by_split: dict[str, list[float]] = {}
    for run in runs:
        own, other = getattr(run, part), theirs.get((run.split, run.seed))
        if own is not None and other is not None:
            by_split.setdefault(run.split, []).append(own - other)
    groups = list(by_split.values())
    differences = groups[0] if len(groups) == 1 else list(map(statistics.fmean, groups))
    if len(differences) < 2:
        return None
    mean, deviation = statistics.fmean(differences), statistics.stdev(differences)
    if deviation < 1e-12:
        # Scores on few items move in steps, so equal differences are chance; count their signs.
        return 1.0 if abs(mean) < 1e-12 else 2.0 ** (1 - len(differences))
    return float(ttest_1samp(differences, 0).pvalue)
