"""Fill in the templates: `report.html`, and what a notebook displays."""

import logging
import shlex
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from datamodules.atomic import atomic_path
from zoo.records.folder import RunFolder
from zoo.records.ranking import Ranking, Spread
from zoo.report import charts, figures
from zoo.report.stored_run import StoredRun, finished_runs
from zoo.tasks.scores import LOWER_IS_BETTER

log = logging.getLogger(__name__)


def _score(value: float | None) -> str:
    return "–" if value is None else str(Spread(value))


def _data_url(figure: Any) -> str:
    """For an `img`, in which the figure's styles and ids cannot meet the notebook's."""
    return f"data:image/svg+xml;base64,{b64encode(figure._repr_svg_().encode()).decode()}"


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
    charts=charts,
)
_TEMPLATES.filters.update(
    whole="{:,.0f}".format, seconds="{:,.1f} s".format, score=_score, data_url=_data_url
)


def write_comparison(ranking: Ranking) -> None:
    """Write `report.html` in the comparison's folder, from its runs' folders alone."""
    path = RunFolder(ranking.folder).report
    _write(path, "comparison.html", comparison=ranking, stored=finished_runs(ranking))


def write_fit(folder: RunFolder, data: Sequence[str], command: str = "") -> None:
    """Write a finished run's `report.html`; `data` are the lines that summarise its data."""
    command = command or f"python -m zoo fit --config {shlex.quote(str(folder.config))}"
    _write(folder.report, "fit.html", run=StoredRun(folder.path), data=data, command=command)


def run_html(run: StoredRun, heading: str) -> str:
    """Return a run's scores and figures, as a part of a notebook's page."""
    scores, guesses = run.result.get("scores", {}), run.result.get("baselines", {})
    names = dict.fromkeys(key.partition("/")[2] for key in scores)
    table = [["", "validation", "test", "guessing"]]
    for name in sorted(names, key=lambda name: name != run.result["metric"]):
        guess = guesses.get(f"test/{name}", guesses.get(f"val/{name}"))
        values = scores.get(f"val/{name}"), scores.get(f"test/{name}"), guess
        table.append([name, *map(_score, values)])
    return _render("notebook.html", lines=[heading], table=table, figures=figures.of_run(run))


def comparison_html(ranking: Ranking) -> str:
    """Return a comparison's verdict, table and figures, as a part of a notebook's page."""
    lines, drawn = [ranking.verdict(), ranking.guessing()], figures.of_comparison(ranking)
    return _render("notebook.html", lines=lines, table=ranking.table(), figures=drawn)


def _render(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)


def _write(path: Path, template: str, **parts: Any) -> None:
    try:
        page = _render(template, **parts)
        with atomic_path(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
    except Exception as error:  # hours of training must not end in an error over a page
        log.warning("%s could not be written, and no result is lost: %r", path, error)
        with suppress(OSError):
            path.unlink()  # an earlier page would show earlier results
