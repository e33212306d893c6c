"""How a learned graph differs from the input graph."""

import math
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from callbacks.base import Report, TraceLogger, known_labels
from callbacks.traces import GraphTrace

Groups = dict[str, Tensor]  # [E] masks of the trace's edges
_MAX_NODES = 1000
_FIGURE_CELLS = 120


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
        labels = known_labels(size, batches, device)
        # Half of the sample is a fair draw for the counts; the rest adds labelled nodes.
        order = torch.randperm(size, generator=torch.Generator().manual_seed(0)).to(device)
        fair = order if size <= _MAX_NODES else order[: _MAX_NODES // 2]
        nodes = torch.cat([fair, order[labels[order] >= 0][: _MAX_NODES // 2]]).unique()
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
        figure = _draw(trace, groups, labels, nodes, numbers)
        return Report(numbers, histograms, {"graph/delta": figure})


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

    figure = Figure(figsize=(12, 4.2), layout="constrained")
    *maps, curve = figure.subplots(1, 3)
    for axes, name in zip(maps, ("input", "learned"), strict=True):
        edges = groups[name] & (source >= 0) & (target >= 0)
        counts = (target[edges] * cells + source[edges]).bincount(minlength=cells**2)
        axes.imshow(counts.view(cells, cells).sqrt().cpu().numpy(), cmap="Blues", vmin=0)
        for border in borders[:50]:
            axes.axhline(border - 0.5, color="0.6", linewidth=0.5)
            axes.axvline(border - 0.5, color="0.6", linewidth=0.5)
        homophily = numbers[f"graph/homophily_{name}"]
        about = "" if math.isnan(homophily) else f", homophily {homophily:.2f}"
        axes.set(xticks=[], yticks=[], title=f"{name.capitalize()} graph{about}")
        axes.set_xlabel("training and validation nodes, by class" if len(labelled) else "nodes")
    curve.plot(range(1, len(trace.changes) + 1), trace.changes, marker="o")
    curve.set(title="Change in the graph", xlabel="refinement", ylabel="relative squared change")
    curve.locator_params("x", integer=True, min_n_ticks=1)
    if any(change > 0 for change in trace.changes):
        curve.set_yscale("log")
    return figure
