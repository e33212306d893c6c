"""When a method's nodes stop listening, and how open their gates are."""

from typing import Any

from matplotlib.figure import Figure
from torch import Tensor

from callbacks.base import Report, TraceLogger
from callbacks.traces import HaltingTrace

_MAX_SAMPLES = 100_000
_TITLES = {
    "reception": "Reception γ",
    "channel": "Low channel ρ",
    "trust": "Trust q",
    "budget": "Last budget b",
}


class HaltingLogger(TraceLogger):
    """Logs, under `halting/`, each round's stopping steps, its gates γ, ρ and q, and its budget.

    It reads the first validation batch, or the first training batch until there is one.
    """

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        trace = module.trace(HaltingTrace, batches.get("val", batches["train"]))
        if trace is None:
            return None
        report, shares = Report({"halting/depth": float(trace.depth.float().mean())}), []
        for number, depth in enumerate(trace.depth, start=1):
            shares.append((depth.bincount(minlength=trace.steps + 1)[1:] / len(depth)).tolist())
            for step, share in enumerate(shares[-1], start=1):
                report.numbers[f"halting/round_{number}_step_{step}"] = share
            for name in ("depth", *_TITLES):
                values = getattr(trace, name)[number - 1].float()
                report.numbers[f"halting/{name}_{number}"] = float(values.mean())
                report.histograms[f"halting/{name}_values_{number}"] = _thinned(values)
        report.figures["halting/steps"] = _draw(trace, shares)
        return report


def _thinned(values: Tensor) -> Tensor:
    return values[:: 1 + len(values) // _MAX_SAMPLES]


def _draw(trace: HaltingTrace, shares: list[list[float]]) -> Figure:
    figure = Figure(figsize=(14, 3.4), layout="constrained")
    bars, *panels = figure.subplots(1, 1 + len(_TITLES), width_ratios=[1.6, *[1] * len(_TITLES)])
    width, steps = 0.8 / len(shares), range(1, trace.steps + 1)
    for number, heights in enumerate(shares):
        places = [step - 0.4 + width * (number + 0.5) for step in steps]
        label = f"round {number + 1}, mean {trace.depth[number].float().mean():.2f}"
        bars.bar(places, heights, width, label=label)
        for axes, name in zip(panels, _TITLES, strict=True):
            values = _thinned(getattr(trace, name)[number]).float().cpu()
            counts = values.histc(25, 0, 1) / max(len(values), 1)
            axes.stairs(counts.tolist(), [edge / 25 for edge in range(26)], linewidth=1.5)
            axes.set(title=_TITLES[name])
    bars.set(title="Stopping step", xticks=steps, ylabel="share", ylim=(0, 1.25))
    bars.legend(loc="upper center", ncols=2, fontsize="small")
    return figure
