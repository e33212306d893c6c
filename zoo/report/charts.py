"""The charts of a run and of a comparison, as plain data.

`figures` draws them with matplotlib. A page draws them itself, as matplotlib takes 50 ms for each.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.records.ranking import Ranking
from zoo.report.axes import Axis
from zoo.report.stored_run import StoredRun
from zoo.tasks.scores import LOWER_IS_BETTER

# Okabe and Ito's colours without the yellow, then Paul Tol's. No mark is told by colour alone.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#aa4499", "#555555"),
)
_DASHES = ((), (6, 3), (2, 3), (9, 3, 2, 3), (12, 5), (2, 7))
INK, SOFT = "#1c2128", "#59636e"
_FAINT = 0.55
_STRETCHES = 150
_TALL, _WIDTHS = 320, (250, 330, 450, 650, 950)  # of score against time, from phone to desktop


class Mark(NamedTuple):
    """A line through `points` [N, 2] or, if `dot` is so many pixels, a dot at each."""

    points: np.ndarray
    colour: str
    dot: int = 0
    opacity: float = 1
    dashes: tuple[int, ...] = ()
    name: str = ""


class Chart(NamedTuple):
    """`height` is that of the plot, in pixels. The `marks` that have names are in the legend.

    Each of the `labels` is a named dot, with the pixels to the right and upwards of it at which its
    name starts or, on the left, ends.
    """

    heading: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    height: int = 190
    labels: Sequence[tuple[Mark, int, int]] = ()

    def path(self, mark: Mark) -> str:
        """Return the mark as an SVG path, in a square of 100."""
        x, y = self.x.place(mark.points[:, 0]), 100 - self.y.place(mark.points[:, 1])
        places = map("{:g},{:g}".format, x.round(1).tolist(), y.round(1).tolist())
        return "".join(f"M{at}h.01" for at in places) if mark.dot else "M" + " ".join(places)


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def shortened(name: str, most: int) -> str:
    """SVG cannot hold control characters, and a chart has little room."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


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
        marks = Mark(np.array([(x.low, 0), (x.high, 0)]), SOFT), Mark(points, colour(0), 5, _FAINT)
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
            marks += [_selected(run.curves[key], run, INK) for run in runs]
            x = Axis.around("epoch", _points(marks)[0], whole=True)
            y = Axis.around(quantity, np.concatenate(values), may_log)
            charts[f"curves/{one.model}"] = Chart(one.model, x, y, marks, 150)
    return charts


def score_against_time(ranking: Ranking) -> Chart | None:
    """A small dot for each run, and a large one with the deviation for each model's mean."""
    marks, means = list[Mark](), []
    for n, one in enumerate(ranking.standings):
        if one.val and one.seconds:
            runs = np.array([(r.seconds, r.val) for r in one.runs if r.val is not None])
            mean = Mark(np.array([(one.seconds, one.val.mean)]), colour(n), 12)
            bar = mean.points + np.outer((-1, 1), (0, one.val.deviation or 0))
            # The leader is drawn last, on top.
            marks[:0] = Mark(runs, colour(n), 5, _FAINT), Mark(bar, colour(n)), mean
            means.append(mean._replace(name=shortened(one.model, 18)))
    if not marks:
        return None
    seconds, scores = _points(marks)
    if not (x := Axis.around("seconds per run", seconds, may_log=True)).log:
        x = Axis.around(x.title, (0, *seconds))
    y = Axis.around(f"validation {ranking.metric}", scores)
    return Chart("", x, y, marks, _TALL, _labels(means, x, y))


def _labels(dots: Sequence[Mark], x: Axis, y: Axis) -> list[tuple[Mark, int, int]]:
    """Put each name at the nearest place where, at any width, it covers least and stays inside."""
    offsets = [(dx, dy) for dy in sorted(range(150, -151, -15), key=abs) for dx in (11, -11)]
    plots = np.array([(width, _TALL) for width in _WIDTHS])
    centres = [plots * (x.place(at[0]), y.place(at[1])) / 100 for at in _points(dots).T]
    taken, labels = [(centre - 6, centre + 6) for centre in centres], []
    for dot, centre in zip(dots, centres, strict=True):
        length = 7.5 * len(dot.name)
        # The name's corners, for each offset and width.
        low = centre + np.array([[(dx - length * (dx < 0), dy - 7)] for dx, dy in offsets])
        high = np.add(low, (length, 14))
        outside = ((low < 0) | (high > plots + 7)).any(2)
        covered = sum(((low < end) & (start < high)).all(2) for start, end in taken)
        best = int((20 * outside + covered).sum(1).argmin())
        taken += 3 * [(low[best], high[best])]  # to cover a name is worse than to cover a dot
        labels.append((dot, *offsets[best]))
    return labels
