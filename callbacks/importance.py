"""Which columns a model relies on."""

from typing import Any

from matplotlib.figure import Figure
from pytorch_lightning import LightningModule, Trainer

from callbacks.base import Report, TraceLogger
from callbacks.drawing import ColumnFigure, plain_text
from callbacks.traces import ImportanceTrace

_SHOWN, _LONGEST = 15, 55


class ImportanceLogger(TraceLogger):
    """Logs, under `importance/`, the shares of the 15 columns that matter most, and draws them.

    The table `importance/columns` has every column that is used. The first epoch is not reported.
    """

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch:  # a figure takes as long as dozens of these epochs
            super().on_train_epoch_end(trainer, pl_module)

    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        if (trace := module.trace(ImportanceTrace, batches["train"])) is None:
            return None
        rows = sorted(zip(trace.names, trace.shares.tolist(), strict=True), key=lambda r: -r[1])
        if not (rows := [(name, share) for name, share in rows if share > 0]):
            return None
        top = [(plain_text(name, len(name)), share) for name, share in rows[:_SHOWN]]
        return Report(
            numbers={f"importance/of {name}": share for name, share in top},
            figures={"importance/top": _draw(top)} if self.draws else {},
            tables={"importance/columns": [("column", "share"), *rows]},
        )


def _draw(rows: list[tuple[str, float]]) -> Figure:
    figure = ColumnFigure(0.1 + 0.27 * len(rows))
    axes = figure.add_subplot(ylim=(len(rows) - 0.6, -0.8), xlim=(0, 1.2 * rows[0][1]))
    axes.set_axis_off()
    axes.barh(range(len(rows)), [share for _, share in rows], 0.35)
    plain: Any = {"parse_math": False, "usetex": False}  # a name may hold a $
    for place, (name, share) in enumerate(rows):
        axes.text(0, place - 0.2, plain_text(name, _LONGEST), va="bottom", **plain)
        axes.text(share, place, f" {share:.1%}", va="center", **plain)
    return figure.finished()
