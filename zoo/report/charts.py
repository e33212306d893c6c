"""The geometry of the charts; `templates/charts.html` turns it into SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from zoo.records.ranking import Standing
from zoo.report.axes import Axis

Point = tuple[float, float]
Curve = Sequence[Point]

# Okabe and Ito's colours without the yellow, then Paul Tol's. No mark is told by colour alone.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#aa4499", "#555555"),
)
_DASHES = ("", "6 3", "2 3", "9 3 2 3", "12 5", "2 7")
_BUCKETS = 150
_TALL = 320  # pixels, as are the widths, of the area inside the axes
_WIDTHS = (250, 330, 450, 650, 950)


@dataclass(frozen=True)
class Mark:
    """An SVG path in a square of 100. `kind` is its class in the style sheet."""

    kind: str
    path: str
    colour: str
    dashes: str = ""


@dataclass(frozen=True)
class Label:
    """A name that starts, or with a negative `dx` ends, so many pixels from its point."""

    text: str
    colour: str
    x: float
    y: float
    dx: int
    dy: int

    def box(self, width: int) -> tuple[float, float, float, float]:
        start, length = self.x * width / 100 + self.dx, 7.5 * len(self.text)
        left, middle = start - length * (self.dx < 0), self.y * _TALL / 100 + self.dy
        return left, middle - 7, left + length, middle + 7


@dataclass
class Chart:
    x: Axis
    y: Axis
    height: int = 190
    marks: list[Mark] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    legend: dict[str, Mark] = field(default_factory=dict)

    def line(self, points: Curve, colour: str, kind: str = "line", dashes: str = "") -> Mark:
        # The short last stroke makes a curve of one point visible.
        path = "M" + " ".join(map(self._at, thinned(points))) + "h.01"
        self.marks.append(Mark(kind if len(points) > 1 else "dot", path, colour, dashes))
        return self.marks[-1]

    def dots(self, points: Curve, colour: str, kind: str = "dot") -> None:
        self.marks.append(Mark(kind, "".join(f"M{self._at(p)}h.01" for p in points), colour))

    def _at(self, point: Point) -> str:
        return f"{self.x.place(point[0]):g},{100 - self.y.place(point[1]):.4g}"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def thinned(points: Curve) -> Curve:
    """Keep both ends and the lowest and highest point of each stretch, so that spikes survive."""
    if len(points) <= 2 * _BUCKETS:
        return points
    bounds = [len(points) * n // _BUCKETS for n in range(_BUCKETS + 1)]
    stretches = (points[start:end] for start, end in pairwise(bounds))
    kept = {pick(part, key=lambda p: p[1]) for part in stretches for pick in (min, max)}
    return sorted({points[0], *kept, points[-1]})


def _epochs(curves: Sequence[Curve]) -> Axis:
    return Axis.around("epoch", (x for curve in curves for x, _ in curve), whole=True)


def named_curves(
    title: str, curves: Mapping[str, Curve], best: int | None, may_log: bool
) -> Chart | None:
    """Several curves of one run, with a dot at its selected epoch."""
    if not (curves := {name: curve for name, curve in curves.items() if curve}):
        return None
    values = (y for curve in curves.values() for _, y in curve)
    chart = Chart(_epochs(list(curves.values())), Axis.around(title, values, may_log))
    for number, (name, curve) in enumerate(curves.items()):
        dashes = _DASHES[number % len(_DASHES)]
        chart.legend[name] = chart.line(curve, colour(number), dashes=dashes)
        chart.dots([point for point in curve if point[0] == best], colour(number))
    return chart


def seed_curves(y: Axis, runs: Sequence[tuple[Curve, int | None]], shade: str) -> Chart:
    """One curve of several runs, each with a dot at its selected epoch."""
    chart = Chart(_epochs([curve for curve, _ in runs]), y, height=150)
    for curve, _ in runs:
        chart.line(curve, shade, "faint line" if len(runs) > 1 else "line")
    chart.dots([point for curve, best in runs for point in curve if point[0] == best], "#1c2128")
    return chart


def residual_plot(target: Mapping[str, Any]) -> Chart:
    x = Axis.around("predicted", target["predicted"])
    reach = max(map(abs, target["residual"]))
    chart = Chart(x, Axis.around("true − predicted", (-reach, reach)))
    chart.marks.append(Mark("rule", "M0,50H100", "#59636e"))
    points = list(zip(target["predicted"], target["residual"], strict=True))
    chart.dots(points, colour(0), "faint speck")
    return chart


def score_against_time(standings: Sequence[Standing], metric: str) -> Chart | None:
    """A small dot for each run, and a large one with the deviation for each model's mean."""
    runs: dict[int, list[Point]] = {}
    bars: dict[int, list[Point]] = {}
    for n, one in enumerate(standings):
        if one.val and one.seconds:
            runs[n] = [(r.seconds, r.val) for r in one.runs if r.seconds and r.val is not None]
            reach = one.val.deviation or 0
            bars[n] = [(one.seconds, one.val.mean + side * reach) for side in (-1, 0, 1)]
    if not (points := [p for group in (*runs.values(), *bars.values()) for p in group]):
        return None
    x = Axis.around("seconds per run", (p[0] for p in points), may_log=True)
    if not x.log:
        x = Axis.around(x.title, (0, *(p[0] for p in points)))
    chart = Chart(x, Axis.around(f"validation {metric}", (p[1] for p in points)), _TALL)
    for n in reversed(bars):  # the leader is drawn last, on top
        chart.dots(runs[n], colour(n), "faint speck")
        chart.line(bars[n], colour(n))
        chart.dots([bars[n][1]], colour(n), "mean")
    means = {n: (x.place(bar[1][0]), 100 - chart.y.place(bar[1][1])) for n, bar in bars.items()}
    for n, mean in means.items():
        name = standings[n].model
        text = name if len(name) <= 18 else f"{name[:8]}…{name[-9:]}"
        offsets = sorted(range(-150, 151, 15), key=abs)
        options = [Label(text, colour(n), *mean, dx, dy) for dy in offsets for dx in (11, -11)]
        chart.labels.append(
            min(options, key=lambda o: _clashes(o, chart.labels, [*means.values()]))
        )
    return chart


def _clashes(label: Label, placed: Sequence[Label], dots: Sequence[Point]) -> int:
    """Count what the label covers, or how often it leaves the chart, from a phone to a desktop."""
    count = 0
    for width in _WIDTHS:
        left, top, right, bottom = label.box(width)
        count += 20 * (left < 0 or right > width + 10 or top < -7 or bottom > _TALL)
        centres = ((x * width / 100, y * _TALL / 100) for x, y in dots)
        boxes = [(1, (x - 6, y - 6, x + 6, y + 6)) for x, y in centres]
        boxes += [(3, other.box(width)) for other in placed]
        count += sum(
            cost
            for cost, (a, b, c, d) in boxes
            if left < c and a < right and top < d and b < bottom
        )
    return count
