"""Figures that are legible at the width of a paper's column."""

import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

WIDTH = 3.4  # inches
_POINTS, _TITLE_POINTS = 7, 8


class ColumnFigure(Figure):
    """Its PDF has TrueType fonts, as journals ask."""

    def __init__(self, height: float) -> None:
        super().__init__(figsize=(WIDTH, height), layout="constrained")

    def finished(self) -> "ColumnFigure":
        """Give all that has been drawn one size of type."""
        for axes in self.axes:
            axes.tick_params(labelsize=_POINTS, length=2, pad=2)
        titles = {axes.title for axes in self.axes}
        for text in self.findobj(Text):
            text.set_fontsize(_TITLE_POINTS if text in titles else _POINTS)
        return self

    def savefig(self, *args: Any, **options: Any) -> None:
        with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            super().savefig(*args, **options)


def plain_text(name: str, longest: int) -> str:
    """Return a user's name as it can be drawn, with `parse_math=False`."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    head = longest // 3
    return name if len(name) <= longest else f"{name[:head]}…{name[head + 1 - longest :]}"


def places(nodes: Iterable[int], edges: Iterable[tuple[int, int]]) -> dict[int, np.ndarray]:
    """Lay a small graph out, with edges of about one length, which suits molecules too."""
    import networkx as nx

    graph = nx.Graph(edge for edge in edges if edge[0] != edge[1])
    graph.add_nodes_from(nodes)
    first, *others = (min(part) for part in nx.connected_components(graph))
    graph.add_edges_from(((first, other) for other in others), weight=3)
    return nx.kamada_kawai_layout(graph)
