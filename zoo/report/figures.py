"""Charts as matplotlib figures, which pyplot knows nothing of."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from callbacks.drawing import WIDTH
from zoo.records.ranking import Ranking
from zoo.report import charts
from zoo.report.charts import Chart
from zoo.report.stored_run import StoredRun, finished_runs

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "text.parse_math": False,  # a name may hold dollar signs
    "lines.markeredgewidth": 0,
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "",
}
_INCH, _POINTS = 96, 0.75  # pixels in an inch, and points in a pixel


def of_run(run: StoredRun) -> dict[str, Figure]:
    """Return a run's learning curves and, for a regression, its test residuals."""
    found = charts.curves(run, run.result.get("metric", "")) | charts.residuals(run.errors)
    return {name: _draw(chart) for name, chart in found.items()}


def of_comparison(ranking: Ranking) -> dict[str, Figure]:
    """Return the models' scores against their times, and each one's learning curves."""
    found = {"score_against_time": charts.score_against_time(ranking)}
    found |= charts.learning(ranking, finished_runs(ranking))
    return {name: _draw(chart) for name, chart in found.items() if chart}


@contextmanager
def _styled() -> Iterator[None]:
    """Set the user's own matplotlib settings aside for a while."""
    with (
        matplotlib.style.context(["default", "seaborn-v0_8-whitegrid", _STYLE]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _shortened(name: str) -> str:
    """SVG cannot hold control characters, and a chart has little room."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= 22 else f"{name[:10]}…{name[-11:]}"


class _Figure(Figure):
    @_styled()
    def _repr_svg_(self) -> str:
        file = io.BytesIO()
        self.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type")))
        return file.getvalue().decode(errors="replace")


@_styled()
def _draw(chart: Chart) -> Figure:
    names = [_shortened(mark.name) for mark in chart.marks if mark.name]
    size = WIDTH, (chart.height + 70 + 11 * len(names)) / _INCH
    figure = _Figure(size, _INCH, layout="constrained")
    plot = figure.add_subplot(xlabel=chart.x.title)
    plot.set_title(f"{_shortened(chart.heading)} {chart.y.title}".strip(), size="medium")
    for side, axis in (("x", chart.x), ("y", chart.y)):
        ends = [10**end if axis.log else end for end in (axis.low, axis.high)]
        plot.set(**{f"{side}scale": "log" if axis.log else "linear", f"{side}lim": ends})
        getattr(plot, f"set_{side}ticks")(list(ticks := axis.ticks()), list(ticks.values()))
    plot.minorticks_off()
    for mark in chart.marks:
        dashes = [length / 1.6 for length in mark.dashes]  # in widths of the line
        style: Any = {"marker": "o", "linestyle": ""} if mark.dot else {"dashes": dashes}
        plot.plot(*mark.points.T, c=mark.colour, alpha=mark.opacity, ms=_POINTS * mark.dot, **style)
        if mark.text:
            x, y = mark.points[0]
            plot.text(x, y, mark.text, c="white", ha="center", va="center_baseline")
    if names:
        lines = [line for line, mark in zip(plot.lines, chart.marks, strict=True) if mark.name]
        figure.legend(lines, names, loc="outside lower center", ncols=2, frameon=False)
    return figure
