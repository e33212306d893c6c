"""One progress line for a whole fit, redrawn by the clock."""

import time
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 15.0


class EpochBar(ProgressBar):
    """Counts epochs, and batches within a long one. Outside a terminal it prints plain lines."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._progress: Progress | None = None
        self._drawn_at = 0.0

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._enabled:
            return
        console = Console(stderr=True, highlight=False, markup=False)
        self._progress = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            disable=not console.is_terminal,
        )
        self._progress.add_task("", total=_total(trainer))
        self._progress.start()
        self._drawn_at = time.monotonic()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx + 1 < trainer.num_training_batches:
            self._draw_if_due(trainer, f"batch {batch_idx + 1}/{trainer.num_training_batches}")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw_if_due(trainer)

    def _draw_if_due(self, trainer: Trainer, *place: str) -> None:
        if self._progress is not None:
            pause = _LOG_SECONDS if self._progress.disable else _REDRAW_SECONDS
            if time.monotonic() - self._drawn_at >= pause:
                self._draw(self._progress, trainer, trainer.current_epoch + 1, *place)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._progress is not None:
            self._draw(self._progress, trainer, trainer.current_epoch)
        self._close()

    def on_exception(self, *_: Any) -> None:
        self._close()

    def _draw(self, progress: Progress, trainer: Trainer, epochs: int, *place: str) -> None:
        total = _total(trainer)
        parts = [f"epoch {epochs}" + (f"/{total}" if total else ""), *place]
        parts += [
            f"{key} {value:.4f}" for key, value in sorted(trainer.progress_bar_metrics.items())
        ]
        if progress.disable:
            progress.console.print("  ".join(parts), soft_wrap=True)
        else:
            progress.update(TaskID(0), completed=epochs, description="  ".join(parts), refresh=True)
        self._drawn_at = time.monotonic()

    def _close(self) -> None:
        if self._progress is not None and not self._progress.disable:
            self._progress.stop()
        self._progress = None


def _total(trainer: Trainer) -> int | None:
    return trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
