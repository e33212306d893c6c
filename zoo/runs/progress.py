"""One progress bar for a whole fit."""

from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.progress import progress_bar


class EpochBar(Callback):
    """Counts epochs, and batches within a long one, beside the latest scores."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._opened = ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            total = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
            self._bar = self._opened.enter_context(progress_bar("epoch", total, leave=True))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx + 1 < (batches := trainer.num_training_batches):
            self._show(trainer, trainer.current_epoch + 1, f"batch {batch_idx + 1}/{batches}")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer, trainer.current_epoch + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer, trainer.current_epoch)
        self.on_exception()

    def on_exception(self, *_: Any) -> None:
        self._opened.close()
        self._bar = None

    def _show(self, trainer: Trainer, epoch: int, *place: str) -> None:
        if self._bar is not None:
            self._bar.postfix = _Status(trainer, place)
            self._bar.update(epoch - self._bar.n)


class _Status:
    """Reads the scores only when the bar is drawn, since that waits for the device."""

    def __init__(self, trainer: Trainer, place: tuple[str, ...]) -> None:
        self._trainer, self._place = trainer, place

    def __format__(self, _: str) -> str:
        scores = sorted(self._trainer.progress_bar_metrics.items())
        return "".join(f"  {part}" for part in (*self._place, *(f"{k} {v:.4f}" for k, v in scores)))
