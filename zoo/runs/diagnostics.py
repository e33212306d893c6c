"""Draw a fitted model's diagnostics, without a Trainer."""

import pandas as pd
import torch
from matplotlib.figure import Figure
from pytorch_lightning import Callback

from callbacks import TraceLogger
from callbacks.base import without_test_labels
from callbacks.drawing import ColumnFigure
from datamodules import GraphDataModule
from zoo import plugins
from zoo.core.method import Method

_COURSES = {
    "halting": ("depth",),
    "graph": ("edges_gained", "homophily_learned"),
    "attention": ("entropy",),
    "spectrum": ("global_share",),
}


@torch.no_grad()
def of_model(model: Method, data: GraphDataModule) -> dict[str, Figure]:
    """Return what the built-in diagnostics draw in a test, or else on the validation items."""
    part = "test" if len(data.split.test) else "val" if len(data.split.val) else "train"
    batch = next(iter(data.dataloader(part, model.precompute_steps())))  # type: ignore[arg-type]
    batches, figures = without_test_labels(model.cast_batch(batch), data), dict[str, Figure]()
    for kind in plugins.built_in(Callback).values():
        if issubclass(kind, TraceLogger) and (report := kind().report(model, batches)):
            figures |= report.figures
    return figures


def courses(history: pd.DataFrame) -> dict[str, Figure]:
    """Return each diagnostic's main numbers over the epochs, as `NAME/course`."""
    figures: dict[str, Figure] = {}
    for group, names in _COURSES.items():
        if logged := [name for name in names if f"{group}/{name}" in history]:
            figure = ColumnFigure(0.4 + 1.4 * len(logged))
            panels = figure.subplots(len(logged), sharex=True, squeeze=False)[:, 0]
            for axes, name in zip(panels, logged, strict=True):
                axes.plot(*history[["epoch", f"{group}/{name}"]].dropna().to_numpy().T, marker=".")
                axes.set_ylabel(name.replace("_", " "))
            panels[-1].set_xlabel("epoch")
            panels[-1].locator_params("x", integer=True, min_n_ticks=1)
            figures[f"{group}/course"] = figure.finished()
    return figures
