"""Fill in the templates: `report.html`, and what a notebook displays."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from datamodules.atomic import atomic_path
from zoo.records.folder import RunFolder
from zoo.records.ranking import Ranking, Spread
from zoo.report import charts, figures
from zoo.report.stored_run import StoredRun
from zoo.tasks.scores import LOWER_IS_BETTER

log = logging.getLogger(__name__)


def _score(value: float | None) -> str:
    return "–" if value is None else str(Spread(value, None))


_TEMPLATES = Environment(
    loader=PackageLoader("zoo.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    version=next((found.version for found in distributions(name="lightning-graph-zoo")), ""),
    lower_is_better=LOWER_IS_BETTER,
    colour=charts.colour,
    curve_charts=figures.curve_charts,
    residual_charts=figures.residual_charts,
)
_TEMPLATES.filters.update(whole="{:,.0f}".format, seconds="{:,.1f} s".format, score=_score)


def write_comparison(ranking: Ranking) -> Path:
    """Write `report.html` in the comparison's folder, from its runs' folders alone.

    A failure is a warning, after which the path that is returned does not exist.
    """
    path = RunFolder(ranking.folder).report
    with _or_warn(path):
        standings, stored = ranking.standings(), figures.finished_runs(ranking)
        _write(
            path,
            "comparison.html",
            comparison=ranking,
            standings=standings,
            data_name=next((run.data_name() for run in stored.values()), ""),
            against_time=charts.score_against_time(standings, ranking.metric, 940),
            against_time_narrow=charts.score_against_time(standings, ranking.metric, 360),
            learning=figures.learning_charts(ranking, stored),
            # The first that finished, so that no run is shown for its score.
            examples=[
                next(((run, stored[run.folder]) for run in one.runs if not run.error), None)
                for one in standings
            ],
        )
    return path


def write_fit(folder: RunFolder, data: Sequence[str]) -> Path:
    """Write a finished run's `report.html`; `data` are the lines that summarise its data."""
    with _or_warn(folder.report):
        run, config = StoredRun(folder.path), shlex.quote(str(folder.config))
        command = f"python -m zoo fit --config {config}"
        _write(folder.report, "fit.html", run=run, data=data, command=command)
    return folder.report


def run_html(run: StoredRun, heading: str) -> str:
    """Return a run's scores and figures, as a part of a notebook's page."""
    scores, guesses = run.result.get("scores", {}), run.result.get("baselines", {})
    names = dict.fromkeys(key.partition("/")[2] for key in scores)
    table = [["", "validation", "test", "guessing"]]
    for name in sorted(names, key=lambda name: name != run.result["metric"]):
        guess = guesses.get(f"test/{name}", guesses.get(f"val/{name}"))
        values = scores.get(f"val/{name}"), scores.get(f"test/{name}"), guess
        table.append([name, *map(_score, values)])
    return _render("notebook.html", lines=[heading], table=table, charts=figures.run_figures(run))


def comparison_html(ranking: Ranking) -> str:
    """Return a comparison's verdict, table and figures, as a part of a notebook's page."""
    lines, drawn = [ranking.verdict(), ranking.guessing()], figures.comparison_figures(ranking)
    return _render("notebook.html", lines=lines, table=ranking.table(), charts=drawn)


@contextmanager
def _or_warn(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hours of training must not end in an error over a page
        log.warning("%s could not be written, and no result is lost: %r", path, error)
        with suppress(OSError):
            path.unlink()  # an earlier page would show earlier results


def _render(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)


def _write(path: Path, template: str, **parts: Any) -> None:
    page = _render(template, **parts)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
