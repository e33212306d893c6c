"""The charts of a run and of a comparison, as plain data.

`figures` draws them with matplotlib. A page draws them itself, as matplotlib takes 50 ms for each.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.records.ranking import Ranking
from zoo.report.stored_run import StoredRun
from zoo.tasks.scores import LOWER_IS_BETTER

# Okabe and Ito's colours without the yellow, then Paul Tol's. No mark is told by colour alone.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#aa4499", "#555555"),
)
_DASHES = ((), (6, 3), (2, 3), (9, 3, 2, 3), (12, 5), (2, 7))
_INK, _SOFT = "#1c2128", "#59636e"
_FAINT = 0.55
_STRETCHES = 150
_MARGIN, _MOST_TICKS = 0.04, 6
_LOG_FROM = 30  # the ratio of the largest value to the smallest


class Axis(NamedTuple):
    """From `low` to `high`, or their logarithms. Places are in percent, to suit any width."""

    title: str
    low: float
    high: float
    log: bool
    whole: bool

    @classmethod
    def around(cls, title: str, values: Any, may_log: bool = False, whole: bool = False) -> "Axis":
        """Return an axis that holds the values; with `whole`, it ticks at integers only."""
        low, high = float(np.min(values)), float(np.max(values))
        if log := may_log and 0 < _LOG_FROM * low <= high:
            low, high, title = math.log10(low), math.log10(high), f"{title} (log scale)"
        margin = _MARGIN * (high - low)
        if margin <= 1e-12 * abs(high):
            margin = 0.5 if whole else _MARGIN * abs(high) if abs(high) > 1e-100 else 1
        return cls(title, low - margin, high + margin, log, whole)

    def place(self, values: Any) -> Any:
        values = np.log10(values) if self.log else values
        return 100 * (values - self.low) / (self.high - self.low)

    def ticks(self) -> dict[float, str]:
        """Return each tick's value and label."""
        least = (self.high - self.low) / _MOST_TICKS
        if self.log:
            powers = range(math.floor(self.low), math.ceil(self.high), math.ceil(least))
            leading = (1, 3) if self.high - self.low < 2.6 else (1,)
            values = [lead * 10.0**power for power in powers for lead in leading]
            return {value: f"{value:,g}" for value in values if 0 <= self.place(value) <= 100}
        least = max(least, self.whole)
        power = math.floor(math.log10(least))
        step = next(lead * 10.0**power for lead in (1, 2, 5, 10) if lead * 10.0**power >= least)
        power += step > 7 * 10.0**power
        values = [n * step for n in range(math.ceil(self.low / step), int(self.high // step) + 1)]
        return {value: _label(value, power).replace("-", "−") for value in values}


def _label(value: float, power: int) -> str:
    """Write the digits down to that of 10 ** power, which tell a tick from its neighbours."""
    if not value:
        return "0"
    if -5 < power < 5:
        return f"{value:,.{max(0, -power)}f}"
    digits = max(0, math.floor(math.log10(abs(value)) + 1e-9) - power)
    return f"{value:.{digits}e}".replace("e+0", "e").replace("e-0", "e-")


class Mark(NamedTuple):
    """A line through `points` [N, 2] or, if `dot` is so many pixels, dots that hold the `text`."""

    points: np.ndarray
    colour: str
    dot: int = 0
    opacity: float = 1
    dashes: tuple[int, ...] = ()
    name: str = ""
    text: str = ""


class Chart(NamedTuple):
    """`height` is that of the plot, in pixels. The `marks` that have names are in the legend."""

    heading: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    height: int = 190

    def path(self, mark: Mark) -> str:
        """Return the mark as an SVG path, in a square of 100."""
        x, y = self.x.place(mark.points[:, 0]), 100 - self.y.place(mark.points[:, 1])
        places = map("{:g},{:g}".format, x.round(1).tolist(), y.round(1).tolist())
        return "".join(f"M{at}h.01" for at in places) if mark.dot else "M" + " ".join(places)


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def thinned(curve: np.ndarray) -> np.ndarray:
    """Keep both ends and the lowest and highest point of each stretch, so that spikes survive."""
    if len(curve) <= 2 * _STRETCHES:
        return curve
    stretch = np.arange(len(curve)) * _STRETCHES // len(curve)
    order, firsts = np.lexsort((curve[:, 1], stretch)), stretch.searchsorted(range(_STRETCHES))
    return curve[np.unique([0, len(curve) - 1, *order[firsts], *order[firsts - 1]])]


def _line(curve: np.ndarray, shade: str, **style: Any) -> Mark:
    return Mark(thinned(curve), shade, 7 if len(curve) == 1 else 0, **style)


def _selected(curve: np.ndarray, run: StoredRun, shade: str) -> Mark:
    return Mark(curve[curve[:, 0] == run.result.get("best_epoch")], shade, 7)


def _points(marks: Sequence[Mark]) -> np.ndarray:
    """Return the x and the y of all, [2, N]."""
    return np.concatenate([mark.points for mark in marks]).T


def curves(run: StoredRun, metric: str) -> dict[str, Chart]:
    """One run's validation score, its loss, and the terms of its training loss."""
    prefix = "train/loss/"
    terms = {key.removeprefix(prefix): key for key in run.curves if key.startswith(prefix)}
    wanted = {
        "score": (metric, {"validation": f"val/{metric}"}),
        "loss": ("loss", {"validation": "val/loss", "training": "train/loss"}),
        "loss_terms": ("terms of the training loss", terms),
    }
    charts = {}
    for name, (quantity, keys) in wanted.items():
        known, marks = {label: run.curves[k] for label, k in keys.items() if k in run.curves}, []
        for n, (label, curve) in enumerate(known.items()):
            marks.append(_line(curve, colour(n), dashes=_DASHES[n % len(_DASHES)], name=label))
            if name != "loss_terms":
                marks.append(_selected(curve, run, colour(n)))
        if marks:
            epochs, values = _points(marks)
            y = Axis.around(quantity, values, name != "score" or metric in LOWER_IS_BETTER)
            charts[name] = Chart("", Axis.around("epoch", epochs, whole=True), y, marks)
    return charts


def residuals(errors: Mapping[str, Any]) -> dict[str, Chart]:
    """A chart for each target of a regression, from `test_errors.json`."""
    charts = {}
    for target in (one for one in errors.get("residuals", ()) if one["residual"]):
        points = np.column_stack([target["predicted"], target["residual"]])
        x, reach = Axis.around("predicted", points[:, 0]), abs(points[:, 1]).max()
        y = Axis.around("true − predicted", (-reach, reach))
        marks = Mark(np.array([(x.low, 0), (x.high, 0)]), _SOFT), Mark(points, colour(0), 5, _FAINT)
        heading = f"{target['name']} (mae {target['mae']:.4g})"
        charts[f"residuals/{target['name']}"] = Chart(heading, x, y, marks)
    return charts


def learning(ranking: Ranking, stored: Mapping[str, StoredRun]) -> dict[str, Chart]:
    """A chart for each model, on one scale: the validation score or, failing that, the loss."""
    key, quantity = f"val/{ranking.metric}", f"validation {ranking.metric}"
    may_log = ranking.metric in LOWER_IS_BETTER
    if not any(key in run.curves for run in stored.values()):
        key, quantity, may_log = "train/loss", "training loss", True
    stored = {folder: run for folder, run in stored.items() if key in run.curves}
    values, charts = [run.curves[key][:, 1] for run in stored.values()], {}
    for n, one in enumerate(ranking.standings):
        if runs := [stored[row.folder] for row in one.runs if row.folder in stored]:
            marks = [
                _line(r.curves[key], colour(n), opacity=_FAINT if runs[1:] else 1) for r in runs
            ]
            marks += [_selected(run.curves[key], run, _INK) for run in runs]
            x = Axis.around("epoch", _points(marks)[0], whole=True)
            y = Axis.around(quantity, np.concatenate(values), may_log)
            charts[f"curves/{one.model}"] = Chart(one.model, x, y, marks, 150)
    return charts


def score_against_time(ranking: Ranking) -> Chart | None:
    """A small dot for each run. A model's mean is a large one, with its rank and its deviation."""
    marks, means = list[Mark](), []
    for n, one in enumerate(ranking.standings):
        if one.val and one.seconds:
            runs = np.array([(r.seconds, r.val) for r in one.runs if r.val is not None])
            mean = np.array([(one.seconds, one.val.mean)])
            bar = mean + np.outer((-1, 1), (0, one.val.deviation or 0))
            marks += Mark(runs, colour(n), 5, _FAINT), Mark(bar, colour(n))
            means.append(Mark(mean, colour(n), 18, name=f"{n + 1} {one.model}", text=str(n + 1)))
    if not marks:
        return None
    seconds, scores = _points(marks)
    if not (x := Axis.around("seconds per run", seconds, may_log=True)).log:
        x = Axis.around(x.title, (0, *seconds))
    return Chart("", x, Axis.around(f"validation {ranking.metric}", scores), marks + means, 320)
