"""Draw explanations: a bar for each reason, beside the part of the graph that they lie in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from callbacks.drawing import WIDTH, ColumnFigure, places, plain_text
from datamodules.errors import require
from zoo.predict.explaining.explainer import Reasons
from zoo.predict.explaining.parts import Part

MOST_PANELS = 10
_BARS, _NEIGHBOURS, _NODES, _LABELLED = 10, 12, 100, 40
_AGAINST, _FOR, _LINE = "#d55e00", "#0072b2", "#b0b6bd"
_SHADES = LinearSegmentedColormap.from_list("effect", [_AGAINST, "white", _FOR])
_PLAIN: Any = {"parse_math": False, "usetex": False}  # a name may hold a $


class Sketch(NamedTuple):
    """A small graph: each node's name and effect, each edge's effect, and the item's own nodes."""

    nodes: dict[int, tuple[str, float]]
    edges: dict[tuple[int, int], float]
    own: Sequence[int]


class Panel(NamedTuple):
    """The `reasons` for one `target` of one `item`, whose effects are in `unit`s."""

    item: str
    target: str
    title: str
    unit: str
    reasons: Sequence[tuple[Part, float]]
    sketch: Sketch | None


class Explanation(pd.DataFrame):
    """The table that `predict --explain` writes, which can also draw itself."""

    _metadata = ["panels"]  # noqa: RUF012 (pandas' own declaration)
    panels: Sequence[Panel] = ()

    def figure(self, item: Any = None, target: str | None = None) -> Figure:
        """Draw the reasons for the first ten items, or for one `item`.

        Of several targets it shows the first, or the `target` that is named.
        """
        name = " – ".join(map(str, item)) if isinstance(item, tuple) else str(item)
        panels = [one for one in self.panels if item is None or one.item in (name, str(item))]
        require(panels, f"{item!r:.100} is not among the items that were explained.")
        return draw(panels, target)


def sketch_of(reasons: Reasons, target: int) -> Sketch | None:
    """Return a whole small graph, or else the item with the nodes that count most."""
    pairs = list(zip(reasons.parts, reasons.effects[:, target].tolist(), strict=True))
    effects = {int(p.nodes[0]): e for p, e in pairs if p.kind in ("neighbour", "node", "atom")}
    if not any(effects.values()):
        return None
    shown = list(range(len(reasons.names)))
    if reasons.own or len(shown) > _NODES:
        shown = [*reasons.own, *sorted(effects, key=lambda n: -abs(effects[n]))[:_NEIGHBOURS]]
    inside = reasons.edges[:, torch.isin(reasons.edges, torch.tensor(shown)).all(0)]
    edges = dict.fromkeys(map(tuple, inside.sort(0).values.T.tolist()), 0.0)
    edges |= {(min(part.ends), max(part.ends)): effect for part, effect in pairs if part.ends}
    return Sketch({n: (reasons.names[n], effects.get(n, 0.0)) for n in shown}, edges, reasons.own)


def draw(panels: Sequence[Panel], target: str | None = None) -> Figure:
    """Return a row for each of the first ten panels of one `target`, by default the first."""
    wanted = panels[0].target if target is None else target
    panels = [panel for panel in panels if panel.target == wanted][:MOST_PANELS]
    require(panels, f"The model has no target {target!r}.")
    sketched = any(panel.sketch for panel in panels)
    heights = [0.7 + 0.17 * (_BARS if p.sketch else min(len(p.reasons), _BARS)) for p in panels]
    figure = ColumnFigure(sum(heights))
    figure.set_figwidth(WIDTH * (2 if sketched else 1.3))
    grid = figure.add_gridspec(len(panels), 1 + sketched, height_ratios=heights)
    for row, panel in enumerate(panels):
        _draw_bars(figure.add_subplot(grid[row, 0]), panel)
        if panel.sketch is not None:
            _draw_sketch(figure.add_subplot(grid[row, 1]), panel.sketch)
    return figure.finished()


def _draw_bars(axes: Axes, panel: Panel) -> None:
    parts, effects = zip(*panel.reasons[:_BARS], strict=True)
    axes.barh(range(len(parts)), effects, 0.7, color=[_FOR if e > 0 else _AGAINST for e in effects])
    axes.set_yticks(range(len(parts)), [plain_text(_label(part), 36) for part in parts], **_PLAIN)
    axes.invert_yaxis()
    axes.locator_params("x", nbins=5)
    axes.axvline(0, color="black", linewidth=0.5)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title(plain_text(panel.title, 44), **_PLAIN)
    axes.set_xlabel(f"effect on the {plain_text(panel.unit, 30)}", **_PLAIN)


def _label(part: Part) -> str:
    if part.kind == "column":
        return f"{part.name} = {part.value}" if part.value else part.name
    named = part.kind in ("neighbour", "node", "atom", "edge", "word")
    return f"{part.kind} {part.name}" if named else part.name


def _draw_sketch(axes: Axes, sketch: Sketch) -> None:
    at = places(sketch.nodes, sketch.edges)
    effects = np.array([effect for _, effect in sketch.nodes.values()])
    on_edges = np.array(list(sketch.edges.values()))
    unit = np.abs(np.r_[effects, on_edges]).max()
    colours = [_LINE if abs(e) < 0.1 * unit else _FOR if e > 0 else _AGAINST for e in on_edges]
    lines = [(at[u], at[v]) for u, v in sketch.edges]
    widths = 0.7 + 2.5 * np.abs(on_edges) / unit
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=widths, zorder=1))
    x, y = np.array([at[node] for node in sketch.nodes]).T
    rims = [2.0 if node in sketch.own else 0.5 for node in sketch.nodes]
    size = min(110, 2500 / len(x))
    shades = _SHADES(0.5 + effects / unit / 2)
    axes.scatter(x, y, size, shades, edgecolors="black", linewidths=rims, clip_on=False)
    for node, (name, effect) in sketch.nodes.items():
        if len(x) <= _LABELLED or abs(effect) > 0.3 * unit:
            above: Any = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
            axes.annotate(plain_text(name, 14), tuple(at[node]), **above, **_PLAIN)
    axes.margins(0.12)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
