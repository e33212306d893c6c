"""Log what a spectral method has learned about each frequency."""

from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from callbacks.base import Report, TraceLogger
from callbacks.drawing import ColumnFigure
from callbacks.traces import SpectrumTrace

_MAX_POINTS = 1000


class SpectrumLogger(TraceLogger):
    """Logs each layer's gain against the eigenvalue, and the global branch's share of the output.

    It reads the first validation batch, or the first training batch until there is one.
    """

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        trace = module.trace(SpectrumTrace, batches.get("val", batches["train"]))
        if trace is None:
            return None
        shares = trace.global_share
        report = Report({"spectrum/global_share": sum(shares) / len(shares)})
        for layer, (share, gain) in enumerate(zip(shares, trace.gain, strict=True), start=1):
            report.numbers[f"spectrum/global_share_{layer}"] = share
            report.numbers[f"spectrum/gain_rms_{layer}"] = float(gain.square().mean().sqrt())
            report.histograms[f"spectrum/gain_{layer}"] = gain.flatten()
        if self.draws:
            report.figures["spectrum/gains"] = _draw(trace)
        return report


def _draw(trace: SpectrumTrace) -> Figure:
    terms = {"Global term": trace.gain, "Self term": trace.self_gain}
    gains = {title: gain for title, gain in terms.items() if gain is not None}
    figure = ColumnFigure(1.6 * (len(gains) + 1))
    *panels, bars = figure.subplots(len(gains) + 1)
    layers = range(1, len(trace.global_share) + 1)
    colours = [colormaps["viridis"](0.9 * layer / len(layers)) for layer in layers]
    shown = slice(None, None, 1 + len(trace.eigenvalues) // _MAX_POINTS)
    for axes, (title, gain) in zip(panels, gains.items(), strict=True):
        # Channels differ in sign, so their mean would say little.
        shared = gain.size(2) == 1
        curves = gain[..., 0] if shared else gain.square().mean(2).sqrt()
        for curve, colour in zip(curves, colours, strict=True):
            axes.scatter(trace.eigenvalues[shown], curve[shown], s=6, color=colour, linewidths=0)
        axes.axhline(0, color="grey", linewidth=0.5)
        label = "gain" if shared else "gain, RMS over channels"
        axes.set(title=title, xlabel="eigenvalue", ylabel=label)
    bars.bar(layers, trace.global_share, color=colours)
    bars.set(title="Global branch's share", xlabel="layer (colours as above)", ylim=(0, 1))
    bars.locator_params(axis="x", integer=True)
    return figure.finished()
