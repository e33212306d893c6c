"""How a learned graph differs from the input graph."""

import math
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from callbacks.base import Report, TraceLogger, known_labels
from callbacks.drawing import ColumnFigure, places
from callbacks.traces import GraphTrace

Groups = dict[str, Tensor]  # [E] masks of the trace's edges
_MAX_NODES = 1000
_FIGURE_CELLS = 120
_DRAWN_NODES, _DRAWN_DEGREE = 40, 4
_STROKES: dict[str, dict[str, Any]] = {  # which differ in grey too
    "kept": {"colors": "0.55", "linewidths": 0.8},
    "gained": {"colors": "#0072b2", "linewidths": 1.4},
    "lost": {"colors": "#d55e00", "linewidths": 1.1, "linestyles": "dashed"},
}


class GraphDeltaLogger(TraceLogger):
    """Logs, under `graph/`, how the graph changes per refinement and how it ends up.

    A learned graph is weighted and often dense, so it is compared with the input at equal degree:
    each node keeps as many of its strongest learned edges as it has input edges. Of those, the ones
    that the input lacks are *gained*; input edges that are not among them are *lost*. Self-loops
    are left out. Homophily is the share of edges with both ends in one class, among edges whose
    ends both have a training or validation label. Above 1,000 nodes, a fixed sample stands in for
    all of them, and counts are scaled up.
    """

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        batch = batches["train"]
        size, device = batch.num_nodes, module.device
        spec = getattr(module, "spec", {})
        # A collection's other batches hold other graphs, and a graph's label is none of a node's.
        own = {"train": batch} if spec.get("collection") else batches
        labels = known_labels(size, {} if spec.get("level") == "graph" else own, device)
        shown = _surroundings(batch, bool(spec.get("collection")))
        # Half of the sample is a fair draw for the counts; the rest adds labelled nodes.
        order = torch.randperm(size, generator=torch.Generator().manual_seed(0)).to(device)
        fair = order if size <= _MAX_NODES else order[: _MAX_NODES // 2]
        nodes = torch.cat([fair, order[labels[order] >= 0][: _MAX_NODES // 2], shown]).unique()
        trace = module.trace(GraphTrace, batch, nodes=nodes, top=0)
        if trace is None:
            return None

        source, target = trace.edge_index
        before = (trace.input_weight > 0) & (source != target)
        after = _strongest(trace, target[before].bincount(minlength=size))
        gained, lost = after & ~before, before & ~after
        groups = {"input": before, "learned": after, "gained": gained, "lost": lost}
        numbers = {"graph/refinements": float(len(trace.changes))}
        numbers |= {f"graph/change_{t}": change for t, change in enumerate(trace.changes, start=1)}
        counted = torch.isin(target, fair)
        for name in ("gained", "lost"):
            numbers[f"graph/edges_{name}"] = int((groups[name] & counted).sum()) * size / len(fair)
        known = (labels[source] >= 0) & (labels[target] >= 0)
        alike = (labels[source] == labels[target]).float()
        for name, edges in groups.items():
            numbers[f"graph/homophily_{name}"] = float(alike[edges & known].mean())
        histograms = {
            "graph/learned_weights": trace.learned_weight[after],
            "graph/learned_weights_on_input": trace.learned_weight[before],
        }
        report = Report(numbers, histograms)
        if self.draws:
            report.figures["graph/delta"] = _draw(trace, groups, labels, nodes, numbers)
            report.figures["graph/edges"] = _draw_edges(trace, groups, labels, shown)
        return report


def _surroundings(batch: Any, many: bool) -> Tensor:
    """Return the nodes whose edges are drawn: a small first graph, or a node and some near it."""
    if many and batch.ptr[1] <= _DRAWN_NODES:
        return torch.arange(int(batch.ptr[1]), device=batch.x.device)
    if batch.edge_index is None or not batch.edge_index.numel():
        return batch.target_index.new_zeros(1)
    source, target = batch.edge_index
    degree = target.bincount(minlength=batch.num_nodes)
    centre = (degree - _DRAWN_DEGREE).abs().argmin()
    near = source[target == centre]
    nodes = torch.cat([centre[None], near[degree[near].argsort(stable=True)]])
    return nodes[: max(1, int((degree[nodes].cumsum(0) <= _DRAWN_NODES // 2).sum()))]


def _draw_edges(trace: GraphTrace, groups: Groups, labels: Tensor, shown: Tensor) -> Figure:
    """The edges into the `shown` nodes, with the nodes of known classes in their colours."""
    into, kinds = torch.isin(trace.edge_index[1], shown), dict(groups)
    kinds["kept"] = groups["input"] & groups["learned"]
    edges = {name: trace.edge_index[:, into & kinds[name]].T.tolist() for name in _STROKES}
    most = _DRAWN_NODES * 2
    at = places(shown.tolist(), [(u, v) for own in edges.values() for u, v in own[:most]])
    figure = ColumnFigure(3.5)
    axes = figure.add_subplot(title=f"The edges into {len(shown)} nodes, which are outlined")
    for name, stroke in _STROKES.items():
        lines = [(at[u], at[v]) for u, v in edges[name][:most]]
        axes.add_collection(LineCollection(lines, label=f"{name} ({len(edges[name])})", **stroke))
    classes, outlined = labels[list(at)].tolist(), set(shown.tolist())
    colours = ["0.85" if c < 0 else colormaps["Set2"](c % 7) for c in classes]
    widths = [float(node in outlined) for node in at]
    x, y = zip(*at.values(), strict=True)
    axes.scatter(x, y, 30, colours, edgecolors="black", linewidths=widths, zorder=3)
    axes.set_axis_off()
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure.finished()


def _strongest(trace: GraphTrace, budget: Tensor) -> Tensor:
    """Return the [E] mask of each node's `budget[node]` strongest learned edges."""
    source, target = trace.edge_index
    weight = trace.learned_weight * (source != target)
    order = weight.argsort(descending=True, stable=True)
    order = order[target[order].argsort(stable=True)]
    grouped = target[order]
    rank = torch.arange(len(order), device=order.device) - torch.searchsorted(grouped, grouped)
    chosen = torch.zeros_like(weight, dtype=torch.bool)
    chosen[order] = rank < budget[grouped]
    return chosen & (weight > 0)


def _draw(
    trace: GraphTrace, groups: Groups, labels: Tensor, nodes: Tensor, numbers: dict[str, float]
) -> Figure:
    """Both graphs as adjacency maps, with labelled nodes sorted by class, and the convergence."""
    labelled = nodes[labels[nodes] >= 0]
    shown = labelled[labels[labelled].argsort(stable=True)] if len(labelled) else nodes
    cells = min(len(shown), _FIGURE_CELLS)
    cell = torch.full_like(labels, -1)
    cell[shown] = torch.arange(len(shown), device=labels.device) * cells // len(shown)
    source, target = cell[trace.edge_index]
    borders = cell[shown[1:][labels[shown].diff() != 0]].tolist()

    figure = ColumnFigure(3.7)
    *maps, curve = figure.subplot_mosaic("ab;cc", height_ratios=[1.5, 1]).values()
    for axes, name in zip(maps, ("input", "learned"), strict=True):
        edges = groups[name] & (source >= 0) & (target >= 0)
        counts = (target[edges] * cells + source[edges]).bincount(minlength=cells**2)
        axes.imshow(counts.view(cells, cells).sqrt().cpu().numpy(), cmap="Blues", vmin=0)
        for border in borders[:50]:
            axes.axhline(border - 0.5, color="0.6", linewidth=0.5)
            axes.axvline(border - 0.5, color="0.6", linewidth=0.5)
        homophily = numbers[f"graph/homophily_{name}"]
        about = "" if math.isnan(homophily) else f"\nhomophily {homophily:.2f}"
        axes.set(xticks=[], yticks=[], title=f"{name.capitalize()} graph{about}")
        axes.set_xlabel("labelled nodes, by class" if len(labelled) else "nodes")
    curve.plot(range(1, len(trace.changes) + 1), trace.changes, marker=".")
    curve.set(title="Change in the graph", xlabel="refinement", ylabel="relative, squared")
    curve.locator_params("x", integer=True, min_n_ticks=1)
    if any(change > 0 for change in trace.changes):
        curve.set_yscale("log")
    return figure.finished()
