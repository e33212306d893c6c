"""The charts of a run and of a comparison, as matplotlib figures that pyplot knows nothing of."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox

from zoo.records.ranking import Standing

# Okabe and Ito's colours without the yellow, then Paul Tol's. No mark is told by colour alone.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#aa4499", "#555555"),
)
_DASHES = ((), (4, 2), (1, 2), (6, 2, 1, 2), (8, 3), (1, 4))
_INK, _SOFT = "#1c2128", "#59636e"
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["Segoe UI", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.formatter.limits": (-4, 5),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "#aab3bc",
    "grid.color": "#eceff2",
    "lines.linewidth": 1.3,
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "",
    **{f"axes.spines.{side}": False for side in ("left", "top", "right")},
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _SOFT),
}
_PIXELS_PER_INCH = 96
_LOG_FROM = 30  # the ratio of the largest value to the smallest
_STRETCHES = 150


@contextmanager
def _styled() -> Iterator[None]:
    """Set the user's own matplotlib settings aside for a while."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


class Chart(Figure):
    """A figure with one plot, of `quantity` against `x`. Its `size` is in a page's pixels.

    It sets its own margins, because a layout engine would double the time that a chart takes.
    """

    def __init__(
        self, heading: str, quantity: str, x: str, size: tuple[int, int], legend_rows: int = 0
    ) -> None:
        below = 44 + 22 * legend_rows
        width, height = size[0], size[1] + 22 * legend_rows
        super().__init__((width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH), _PIXELS_PER_INCH)
        self.heading, self.quantity = heading, quantity
        self.subplots_adjust(bottom=below / height, right=1 - 16 / width, top=1 - 22 / height)
        self.plot = self.add_subplot(xlabel=x)
        self.plot.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        whole = x == "epoch"
        self.plot.locator_params("x", nbins=5, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1)

    def fit_left_margin(self) -> "Chart":
        """Make room for the tick labels, once everything is plotted."""
        self.plot.autoscale_view()
        labels = self.plot.yaxis.get_major_formatter().format_ticks(list(self.plot.get_yticks()))
        self.subplots_adjust(left=(12 + 8 * max(map(len, labels))) / self.bbox.width)
        return self

    def log_if_wide(self, side: Literal["x", "y"], values: Any) -> bool:
        """Give an axis a log scale if its `values` span much, and return whether they do."""
        if not 0 < _LOG_FROM * np.min(values) <= np.max(values):
            return False
        axis = getattr(self.plot, f"{side}axis")
        self.plot.set(**{f"{side}scale": "log"})
        leading = (1, 3) if np.max(values) < 300 * np.min(values) else (1,)
        axis.set(major_locator=LogLocator(subs=leading, numticks=7), minor_locator=NullLocator())
        axis.set_major_formatter("{x:,g}")
        if side == "y":
            self.quantity += " (log scale)"
        else:
            self.plot.set_xlabel(f"{self.plot.get_xlabel()} (log scale)")
        return True

    def curve(self, values: pd.Series, best: int | None, dot: str, **style: Any) -> Any:
        """Draw values by epoch, with a dot of the colour `dot` at the `best` one."""
        if best is not None and best in values.index:
            self.plot.plot(best, values[best], "o", color=dot, markersize=4.5, zorder=3)
        marker = "o" if len(values) == 1 else ""
        return self.plot.plot(thinned(values), marker=marker, markersize=4.5, **style)[0]

    @_styled()
    def titled(self) -> "Chart":
        """Add the title, which on a page is a caption instead."""
        self.plot.set_title(f"{_short(self.heading, 28)} {self.quantity}".strip(), size="medium")
        return self

    @_styled()
    def _repr_svg_(self) -> str:
        file = io.BytesIO()
        self.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type")))
        return file.getvalue().decode(errors="replace")

    def data_url(self) -> str:
        """For an `img`, in which the figure's styles and ids cannot meet the page's."""
        return f"data:image/svg+xml;base64,{b64encode(self._repr_svg_().encode()).decode()}"


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def thinned(curve: pd.Series) -> pd.Series:
    """Keep both ends and the lowest and highest point of each stretch, so that spikes survive."""
    if len(curve) <= 2 * _STRETCHES:
        return curve
    stretches = curve.groupby(np.arange(len(curve)) * _STRETCHES // len(curve))
    return curve[sorted({*curve.index[[0, -1]], *stretches.idxmin(), *stretches.idxmax()})]


def _short(name: str, most: int) -> str:
    """SVG cannot hold control characters, and a chart has little room."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


@_styled()
def named_curves(
    quantity: str, curves: Mapping[str, pd.Series], best: int | None, may_log: bool
) -> Chart:
    """Several curves of one run, with a dot at its selected epoch."""
    columns = 3 if max(map(len, curves)) <= 12 else 2
    chart = Chart("", quantity, "epoch", (360, 250), legend_rows=-(-len(curves) // columns))
    if may_log:
        chart.log_if_wide("y", np.concatenate(list(curves.values())))
    lines = [
        chart.curve(curve, best, colour(n), color=colour(n), dashes=_DASHES[n % len(_DASHES)])
        for n, curve in enumerate(curves.values())
    ]
    names = [_short(name, 20) for name in curves]
    spacing = {"borderaxespad": 0, "columnspacing": 1, "handletextpad": 0.4}
    chart.legend(lines, names, loc="lower center", ncols=columns, frameon=False, **spacing)
    return chart.fit_left_margin()


@_styled()
def seed_curves(
    model: str,
    quantity: str,
    runs: Sequence[tuple[pd.Series, int | None]],
    shade: str,
    span: Sequence[float],
    may_log: bool,
) -> Chart:
    """One curve of each of a model's runs, on a scale that holds the `span` of all models."""
    chart = Chart(model, quantity, "epoch", (270, 210))
    if may_log:
        chart.log_if_wide("y", span)
    for curve, best in runs:
        chart.curve(curve, best, _INK, color=shade, alpha=0.55 if len(runs) > 1 else 1)
    chart.plot.update_datalim([(0, end) for end in span], updatex=False)
    return chart.fit_left_margin()


@_styled()
def residual_plot(target: Mapping[str, Any]) -> Chart:
    """`target` is one of the `residuals` in `test_errors.json`."""
    heading = f"{target['name']} (mae {target['mae']:.4g})"
    chart = Chart(heading, "true − predicted", "predicted", (360, 250))
    chart.plot.axhline(0, color=_SOFT, linewidth=0.8)
    dots: dict[str, Any] = {"color": colour(0), "alpha": 0.55, "markersize": 4, "mew": 0}
    chart.plot.plot(target["predicted"], target["residual"], "o", **dots)
    reach = max(map(abs, target["residual"]))
    chart.plot.update_datalim([(0, -reach), (0, reach)], updatex=False)
    return chart.fit_left_margin()


@_styled()
def score_against_time(standings: Sequence[Standing], metric: str, width: int) -> Chart | None:
    """A small dot for each run, and a large one with the deviation for each model's mean."""
    chart, means = Chart("", f"validation {metric}", "seconds per run", (width, 390)), []
    for n, one in enumerate(standings):
        if not ((val := one.val) and (seconds := one.seconds)):
            continue
        runs = [(run.seconds, run.val) for run in one.runs if run.seconds and run.val is not None]
        style: dict[str, Any] = {"color": colour(n), "zorder": 2 + 1 / (n + 1)}  # the leader on top
        chart.plot.plot(*zip(*runs, strict=True), "o", markersize=4, alpha=0.55, mew=0, **style)
        chart.plot.errorbar(seconds, val.mean, val.deviation, fmt="o", markersize=8, **style)
        means.append((_short(one.model, 18), colour(n), (seconds, val.mean)))
    if not means:
        return None
    if not chart.log_if_wide("x", chart.plot.dataLim.intervalx):
        chart.plot.update_datalim([(0, 0)], updatey=False)
    _name_points(chart.fit_left_margin(), means)
    return chart


def _name_points(chart: Chart, points: Sequence[tuple[str, str, tuple[float, float]]]) -> None:
    """Put each name at the nearest place where it covers least and stays inside the plot."""
    plot, room = chart.plot, chart.plot.bbox.padded(10)
    centres = plot.transData.transform([point for _, _, point in points])
    taken = [Bbox([centre - 6, centre + 6]) for centre in centres]
    offsets = [(dx, dy) for dy in sorted(range(-150, 151, 15), key=abs) for dx in (11, -11)]
    for (name, shade, point), (x, y) in zip(points, centres, strict=True):
        length, places = 8 * len(name), []
        for dx, dy in offsets:
            box = Bbox.from_bounds(x + dx - length * (dx < 0), y + dy - 7, length, 14)
            outside = not (room.contains(*box.min) and room.contains(*box.max))
            places.append((20 * outside + box.count_overlaps(taken), box, dx, dy))
        _, box, dx, dy = min(places, key=lambda place: place[0])
        taken += 3 * [box]  # to cover a name is worse than to cover a dot
        line = {"arrowstyle": "-", "color": shade, "linewidth": 0.8, "relpos": (dx < 0, 0.5)}
        text: dict[str, Any] = {"ha": "left" if dx > 0 else "right", "va": "center", "size": 9}
        text |= {"color": _INK, "weight": "bold", "arrowprops": line if dy else None}
        plot.annotate(name, point, (0.75 * dx, 0.75 * dy), textcoords="offset points", **text)
