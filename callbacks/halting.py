"""When a method's nodes stop listening, and how open their gates are."""

from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from callbacks.base import Report, TraceLogger
from callbacks.drawing import ColumnFigure
from callbacks.traces import HaltingTrace

_MAX_SAMPLES = 100_000
_SYMBOLS = {"reception": "γ", "channel": "ρ", "trust": "q", "budget": "b"}


class HaltingLogger(TraceLogger):
    """Logs, under `halting/`, each round's stopping steps, its gates γ, ρ and q, and its budget.

    It reads the first validation batch, or the first training batch until there is one.
    """

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        trace = module.trace(HaltingTrace, batches.get("val", batches["train"]))
        if trace is None:
            return None
        report = Report({"halting/depth": float(trace.depth.float().mean())})
        for number, depth in enumerate(trace.depth, start=1):
            shares = depth.bincount(minlength=trace.steps + 1)[trace.fewest :] / len(depth)
            for step, share in enumerate(shares.tolist(), start=trace.fewest):
                report.numbers[f"halting/round_{number}_step_{step}"] = share
            for name in ("depth", *_SYMBOLS):
                values = getattr(trace, name)[number - 1].float()
                report.numbers[f"halting/{name}_{number}"] = float(values.mean())
                report.histograms[f"halting/{name}_values_{number}"] = _thinned(values)
        if self.draws:
            report.figures["halting/steps"] = _draw(trace)
        return report


def _thinned(values: Tensor) -> Tensor:
    return values[:: 1 + len(values) // _MAX_SAMPLES].float().cpu()


def _draw(trace: HaltingTrace) -> Figure:
    figure = ColumnFigure(4.0)
    bars, *panels = figure.subplot_mosaic("aa;bc;de", height_ratios=[1.6, 1, 1]).values()
    labels = [f"round {r}, mean {d.float().mean():.2f}" for r, d in enumerate(trace.depth, start=1)]
    bins = torch.arange(trace.fewest - 1, trace.steps + 1) + 0.5
    bars.hist([_thinned(depth) for depth in trace.depth], bins.tolist(), density=True, label=labels)
    bars.set(
        title="Stopping step", xticks=(bins[1:] - 0.5).tolist(), ylabel="share", ylim=(0, 1.25)
    )
    bars.legend(loc="upper center", ncols=2, frameon=False, fontsize=7, handlelength=1)
    for axes, (name, symbol) in zip(panels, _SYMBOLS.items(), strict=True):
        for values in map(_thinned, getattr(trace, name)):
            shares = values.histc(25, 0, 1) / max(len(values), 1)
            axes.stairs(shares.tolist(), [edge / 25 for edge in range(26)], linewidth=1)
        axes.set(title=f"{name.capitalize()} {symbol}")
    return figure.finished()
