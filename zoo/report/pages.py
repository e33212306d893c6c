"""Gather a page's parts, and write it."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import zoo
from datamodules.atomic import atomic_path
from zoo.records.folder import RunFolder
from zoo.records.ranking import Comparison, Spread, Standing
from zoo.report import charts
from zoo.report.axes import Axis
from zoo.report.charts import Chart
from zoo.report.stored_run import StoredRun
from zoo.tasks.scores import LOWER_IS_BETTER

log = logging.getLogger(__name__)

_TEMPLATES = Environment(
    loader=PackageLoader("zoo.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    version=zoo.__version__,
    lower_is_better=LOWER_IS_BETTER,
    colour=charts.colour,
    residual_plot=charts.residual_plot,
)
_TEMPLATES.filters.update(
    whole="{:,.0f}".format,
    seconds="{:,.1f} s".format,
    score=lambda value: "–" if value is None else str(Spread(value, None)),
)


def write_comparison(comparison: Comparison) -> Path:
    """Write `report.html` in the comparison's folder, from its runs' folders alone.

    A failure is a warning, after which the path that is returned does not exist.
    """
    path = RunFolder(comparison.folder).report
    with _or_warn(path):
        standings, metric = comparison.standings(), comparison.metric
        runs = [
            {run: StoredRun(comparison.folder / run.folder) for run in one.runs if not run.error}
            for one in standings
        ]
        stored = [list(group.values()) for group in runs]
        _write(
            path,
            "comparison.html",
            comparison=comparison,
            standings=standings,
            data_name=next((group[0].data_name() for group in stored if group), ""),
            against_time=charts.score_against_time(standings, metric),
            learning=_learning_curves(standings, stored, metric),
            # The first that finished, so that no run is shown for its score.
            examples=[next(iter(group.items()), None) for group in runs],
        )
    return path


def write_fit(folder: RunFolder, data: Sequence[str]) -> Path:
    """Write a finished run's `report.html`; `data` are the lines that summarise its data."""
    with _or_warn(folder.report):
        run, config = StoredRun(folder.path), shlex.quote(str(folder.config))
        command = f"python -m zoo fit --config {config}"
        _write(folder.report, "fit.html", run=run, data=data, command=command)
    return folder.report


@contextmanager
def _or_warn(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hours of training must not end in an error over a page
        log.warning("%s could not be written, and no result is lost: %r", path, error)
        with suppress(OSError):
            path.unlink()  # an earlier page would show earlier results


def _write(path: Path, template: str, **parts: Any) -> None:
    page = _TEMPLATES.get_template(template).render(curves_of=_curves_of, **parts)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _learning_curves(
    standings: Sequence[Standing], stored: Sequence[Sequence[StoredRun]], metric: str
) -> list[tuple[str, Chart]]:
    """A chart for each model, on one scale: the validation score or, failing that, the loss."""
    key, title = f"val/{metric}", f"validation {metric}"
    if not any(key in run.curves for group in stored for run in group):
        key, title, metric = "train/loss", "training loss", "loss"
    groups = [
        [(run.curves[key], run.result.get("best_epoch")) for run in group if key in run.curves]
        for group in stored
    ]
    values = (value for group in groups for curve, _ in group for _, value in curve)
    y = Axis.around(title, values, may_log=metric in LOWER_IS_BETTER)
    return [
        (one.model, charts.seed_curves(y, group, charts.colour(number)))
        for number, (one, group) in enumerate(zip(standings, groups, strict=True))
        if group
    ]


def _curves_of(run: StoredRun, metric: str) -> list[Chart]:
    """One run's validation score, its loss, and the terms of its training loss."""
    curves, best = run.curves, run.result.get("best_epoch")
    score = {"validation": curves.get(f"val/{metric}", [])}
    losses = {"validation": curves.get("val/loss", []), "training": curves.get("train/loss", [])}
    prefix = "train/loss/"
    terms = {k.removeprefix(prefix): curve for k, curve in curves.items() if k.startswith(prefix)}
    drawn = (
        charts.named_curves(metric, score, best, metric in LOWER_IS_BETTER),
        charts.named_curves("loss", losses, best, may_log=True),
        charts.named_curves("terms of the training loss", terms, None, may_log=True),
    )
    return [chart for chart in drawn if chart]
