"""Log which walks a pattern model attends to."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import Any

import torch
from matplotlib.figure import Figure

from callbacks.base import Report, TraceLogger
from callbacks.traces import Pattern, PatternTrace

Shares = dict[tuple[int, ...], float]
_INSTANCES = 64
_PATHS_SHOWN = 12
_KINDS = ("path", "backtrack", "cycle")


class AttentionLogger(TraceLogger):
    """Logs attention by scale and by anonymous pattern, and draws one instance's top nine walks.

    It reads up to 64 instances of the first validation batch, or of the first training batch.
    """

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        batch = batches.get("val", batches["train"])
        trace = module.trace(PatternTrace, batch, rows=slice(_INSTANCES))
        if trace is None or not len(trace.walks):
            return None
        shares, steps = trace.attention, trace.scales
        entropy = torch.special.entr(shares).sum(1) / math.log(max(2, shares.size(1)))
        report = Report({"attention/entropy": float(entropy.mean())})
        report.histograms = {"attention/entropies": entropy, "attention/weights": shares.flatten()}
        by_scale = {s: float(shares[:, steps == s].sum(1).mean()) for s in steps.unique().tolist()}
        attended: Shares = defaultdict(float)
        occurring: Shares = defaultdict(float)
        for row in range(len(shares)):
            for pattern in trace.top(row):
                attended[pattern.anonymous] += pattern.attention / len(shares)
                occurring[pattern.anonymous] += pattern.repeats / shares.numel()
        report.numbers |= {f"attention/scale_{s}": share for s, share in by_scale.items()}
        for kind in _KINDS:
            own = (share for path, share in attended.items() if _kind(path) == kind)
            report.numbers[f"attention/{kind}"] = float(sum(own))
        report.figures["attention/shares"] = _draw_shares(by_scale, attended, occurring)
        report.figures["attention/top_patterns"] = _draw_patterns(trace.top(0, 9))
        return report


def _kind(path: tuple[int, ...]) -> str:
    """A walk closes a cycle, or revisits nodes without closing one, or revisits none."""
    moves = [frozenset(step) for step in pairwise(path) if step[0] != step[1]]  # not a dead end's
    nodes, edges = len(set(path)), len(set(moves))
    return "cycle" if edges >= nodes else "backtrack" if len(moves) >= nodes else "path"


def _draw_shares(by_scale: dict[int, float], attended: Shares, occurring: Shares) -> Figure:
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    scales, paths = figure.subplots(1, 2, width_ratios=(1, 2))
    scales.bar(list(map(str, by_scale)), list(by_scale.values()))
    scales.axhline(1 / len(by_scale), color="black", linestyle=":")
    scales.set(title="Attention by scale", xlabel="steps (dotted: even attention)", ylabel="share")
    shown = sorted(attended, key=attended.__getitem__)[-_PATHS_SHOWN:]
    names = ["-".join(map(str, path)) for path in shown]
    paths.barh(names, [attended[path] for path in shown], label="of the attention")
    paths.plot([occurring[path] for path in shown], names, "k|", ms=12, label="of the walks")
    paths.set(title="The most attended anonymous patterns", xlabel="share")
    paths.legend(loc="lower right")
    return figure


def _draw_patterns(patterns: list[Pattern]) -> Figure:
    figure = Figure(figsize=(8, 8), layout="constrained")
    figure.suptitle("The first instance's top patterns. Nodes are numbered from 0; orange starts.")
    for place, pattern in enumerate(patterns, start=1):
        # The nodes stand on a circle, in the order of their first visits.
        nodes, steps = list(dict.fromkeys(pattern.nodes)), list(pattern.anonymous)
        angles = torch.arange(len(nodes)) * math.tau / len(nodes)
        x, y, axes = angles.sin(), angles.cos(), figure.add_subplot(3, 3, place)
        axes.plot(x[steps], y[steps], color="black", linewidth=1)
        axes.scatter(x, y, s=420, c=["orange"] + ["lightblue"] * (len(nodes) - 1), zorder=3)
        for i, node in enumerate(nodes):
            axes.text(float(x[i]), float(y[i]), str(node), ha="center", va="center", fontsize=7)
        axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), xticks=[], yticks=[], frame_on=False)
        path = "-".join(map(str, steps))
        axes.set_title(f"{pattern.attention:.1%} on {pattern.repeats} × {path}", fontsize=9)
    return figure
