"""Log which walks a pattern model attends to."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from callbacks.base import Report, TraceLogger
from callbacks.drawing import ColumnFigure, places
from callbacks.traces import PatternTrace

Shares = dict[tuple[int, ...], float]
_INSTANCES = 64
_PATHS_SHOWN, _ATOMS_SHOWN = 12, 40
_KINDS = ("path", "backtrack", "cycle")


class AttentionLogger(TraceLogger):
    """Logs attention by scale and by anonymous pattern, and draws one instance's top six walks.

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
        if self.draws:
            report.figures["attention/shares"] = _draw_shares(by_scale, attended, occurring)
            report.figures["attention/top_patterns"] = _draw_patterns(trace)
        return report


def _kind(path: tuple[int, ...]) -> str:
    """A walk closes a cycle, or revisits nodes without closing one, or revisits none."""
    moves = [frozenset(step) for step in pairwise(path) if step[0] != step[1]]  # not a dead end's
    nodes, edges = len(set(path)), len(set(moves))
    return "cycle" if edges >= nodes else "backtrack" if len(moves) >= nodes else "path"


def _draw_shares(by_scale: dict[int, float], attended: Shares, occurring: Shares) -> Figure:
    figure = ColumnFigure(4.0)
    scales, paths = figure.subplots(2, height_ratios=(1, 2.5))
    scales.bar(list(map(str, by_scale)), list(by_scale.values()))
    scales.axhline(1 / len(by_scale), color="black", linestyle=":")
    scales.set(title="Attention by scale", xlabel="steps (dotted: even attention)", ylabel="share")
    shown = sorted(attended, key=attended.__getitem__)[-_PATHS_SHOWN:]
    names = ["-".join(map(str, path)) for path in shown]
    paths.barh(names, [attended[path] for path in shown], label="of the attention")
    paths.plot([occurring[path] for path in shown], names, "k|", ms=7, label="of the walks")
    paths.set(title="The most attended patterns", xlabel="share")
    paths.legend(loc="lower right")
    return figure.finished()


def _draw_patterns(trace: PatternTrace) -> Figure:
    """The first instance's walks: on its molecule or, for any other, around a circle."""
    figure, atoms, bonds = ColumnFigure(4.8), trace.atoms, trace.bonds
    figure.suptitle("The first instance's top walks, which start at the orange node")
    whole = places(range(len(atoms)), bonds) if 0 < len(atoms) <= _ATOMS_SHOWN else None
    for place, pattern in enumerate(trace.top(0, 6), start=1):
        axes, met = figure.add_subplot(3, 2, place), list(dict.fromkeys(pattern.nodes))
        at = whole or dict(zip(met, _circle(len(met)), strict=True))
        for ends in bonds if whole else ():
            axes.plot(*np.transpose([at[end] for end in ends]), color="0.7", linewidth=0.8)
        axes.plot(*np.transpose([at[node] for node in pattern.nodes]), color="black", linewidth=1.5)
        for node, (x, y) in at.items():
            name = atoms[node] if atoms else str(node)
            colour = "orange" if node == met[0] else "lightblue" if node in met else "white"
            if node in met or name != "C":  # as in a skeletal formula
                box = {"boxstyle": "circle,pad=0.1", "facecolor": colour, "linewidth": 0}
                axes.text(x, y, name, ha="center", va="center", bbox=box)
        axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), xticks=[], yticks=[], frame_on=False)
        names = [atoms[node] for node in pattern.nodes] if atoms else map(str, pattern.anonymous)
        axes.set_title(f"{pattern.attention:.1%} on {pattern.repeats} ×\n{'-'.join(names)}")
    return figure.finished()


def _circle(count: int) -> np.ndarray:
    angles = np.arange(count) * math.tau / count
    return np.column_stack([np.sin(angles), np.cos(angles)])
