"""Whether a method's spanning trees follow the classes, and how deep and alike they are."""

import math
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from callbacks.base import Report, TraceLogger, known_labels
from callbacks.drawing import ColumnFigure
from callbacks.traces import ForestTrace

_MAX_COMPARED = 16


class ForestLogger(TraceLogger):
    """Logs, under `forest/`, the homophily of the graphs and trees, their depth and overlap.

    Homophily is the share of edges with both ends in one class, among edges whose ends both have a
    training or validation label. Overlap is the share of a tree's edges that another tree has too,
    averaged over pairs of the first 16 trees.
    """

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        trace = module.trace(ForestTrace, batches["train"])
        if trace is None:
            return None
        labels = known_labels(trace.node.size(1), batches, module.device)
        hanging = trace.depth > 0
        graphs = {
            "input": trace.input_edges,
            "augmented": trace.edges,
            "trees": torch.stack([trace.node[hanging], trace.parent[hanging]]),
        }
        homophily = {name: _homophily(labels[edges]) for name, edges in graphs.items()}
        shared, heights = _overlap(trace), trace.depth.amax(1).float()
        numbers = {f"forest/homophily_{name}": value for name, value in homophily.items()} | {
            "forest/edges_added": (trace.edges.size(1) - trace.input_edges.size(1)) / 2,
            "forest/depth": float(heights.mean()),
            "forest/depth_max": float(heights.max()),
            "forest/overlap": float(shared.nanmean()),
        }
        histograms = {"forest/node_depths": trace.depth[0], "forest/edge_scores": trace.scores}
        figures = {"forest/trees": _draw(trace, homophily, shared)} if self.draws else {}
        return Report(numbers, histograms, figures)


def _homophily(ends: Tensor) -> float:
    source, target = ends[:, (ends >= 0).all(0)]
    return float((source == target).float().mean())


def _overlap(trace: ForestTrace) -> Tensor:
    """Return [T, T] shares of common edges, with NaN on the diagonal."""
    node, parent = trace.node[:_MAX_COMPARED], trace.parent[:_MAX_COMPARED]
    parents, nodes = parent.scatter(1, node, parent), torch.arange(node.size(1), device=node.device)
    rows = []
    for own in parents:
        # The other tree may hold the edge the other way up.
        common = (parents == own) | (parents[:, own] == nodes)
        rows.append(common[:, own != nodes].float().mean(1))
    return torch.stack(rows).fill_diagonal_(math.nan)


def _draw(trace: ForestTrace, homophily: dict[str, float], shared: Tensor) -> Figure:
    figure = ColumnFigure(3.3)
    bars, levels, grid = figure.subplot_mosaic("aa;bc").values()
    drawn = bars.bar(list(homophily), list(homophily.values()), color=["0.6", "C0", "C2"])
    bars.bar_label(drawn, fmt="%.2f")
    bars.set(title="Same-class edges", xlabel="among training and validation nodes", ylim=(0, 1.1))
    for depth in trace.depth[:_MAX_COMPARED]:
        levels.plot(depth.bincount().tolist(), color="C2", alpha=0.5, linewidth=1)
    levels.set(title="Each tree's levels", xlabel="distance from the root", ylabel="nodes")
    figure.colorbar(grid.imshow(shared.tolist(), cmap="Greens", vmin=0, vmax=1))
    grid.set(title="Edges in common", xlabel="tree", ylabel="tree")
    for axes in (levels, grid):
        axes.locator_params(integer=True, min_n_ticks=1)
    return figure.finished()
