"""Select the best epoch, stop early, and keep the run folder resumable."""

import logging
import math
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from torch import Tensor

from datamodules.errors import require
from zoo import compat
from zoo.core import checkpoint_format, fitted_data
from zoo.core.method import Method
from zoo.records.error_summary import summarise_errors
from zoo.records.folder import RunFolder
from zoo.records.metrics_file import MetricsFile
from zoo.runs import weights
from zoo.runs.calibration import Calibrator
from zoo.runs.process import take_back_sigterm

log = logging.getLogger(__name__)

_SAVE_SECONDS = 5.0
_LEAST_FALL = 1e-3  # of the loss, to renew the patience at an equal score
_UNDEFINED = "%s is undefined, as the labels are too few or all alike. The loss selects instead."


class Recorder(Checkpoint):
    """Writes `best.ckpt` on every improvement, and `last.ckpt` and `metrics.csv` by the clock.

    A validation's rank is (past warm-up, score, −loss); the highest is the best. Its weights are
    copied while it runs, since training or a callback may change them before they are written.
    `last.ckpt` is written after an epoch unless the next, were it as long as any recent one, would
    still end within `_SAVE_SECONDS` of the latest write.
    """

    def __init__(self, folder: RunFolder, config: dict[str, Any]) -> None:
        self.folder, self.config, self.patience = folder, config, config["patience"]
        self.metrics, self.calibrator = MetricsFile(folder.metrics), Calibrator()
        self._best: list[float] | None = None
        self._renewed: list[float] | None = None  # the rank that last renewed the patience
        self._waited = 0
        self._latest: dict[str, Any] = {}  # the latest validation's epoch, rank and scores
        self._chosen = self._latest  # the same of `best.ckpt`
        self._written: list[float] | None = None
        self._scored: weights.State | None = None  # the weights of the latest validation
        # A new best's weights and validation errors, until its epoch has ended.
        self._unwritten: tuple[weights.State, Tensor | None] | None = None
        self._trained = False
        self._clock = perf_counter()
        self._new_config = self._was_stopped = self._stopped = False
        self._saved_at = -math.inf
        self._began = 0.0  # the fit, and then the latest epoch
        self._lengths: deque[float] = deque(maxlen=100)

    def start_clock(self, earlier: float) -> None:
        """Count on from the seconds that the run took before it was resumed."""
        self._clock = perf_counter() - earlier

    @property
    def seconds(self) -> float:
        return perf_counter() - self._clock

    def read_best(self, trainer: Trainer) -> dict[str, Any] | None:
        has_it = trainer.is_global_zero and self.folder.best.exists()
        return checkpoint_format.load(self.folder.best) if has_it else None

    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        own = checkpoint.setdefault("zoo", {})
        selection = {"best": self._best, "renewed": self._renewed, "waited": self._waited}
        own.update(config=self.config, selection=selection, seconds=self.seconds)
        if weights.same(self._scored, checkpoint["state_dict"]):
            _add_validation(own, self._latest, self.calibrator.errors)
        if self._stopped:
            own["stopped"] = True

    def on_load_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        selection = _selection(model, checkpoint)
        self._best, self._waited = selection.get("best"), selection.get("waited", 0)
        self._renewed = selection.get("renewed", self._best)
        self._new_config = checkpoint["zoo"].get("config") != self.config
        self._was_stopped = checkpoint["zoo"].get("stopped", False)
        self.metrics.restart_at(checkpoint_format.epochs_done(checkpoint))
        if trainer.max_steps != -1:
            compat.close_epoch(checkpoint)

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        # best.ckpt may be newer than last.ckpt, so it is the file that a new epoch has to beat.
        if best := self.read_best(trainer):
            self._written = _selection(model, best).get("rank")
        # A fit that stopped early, and was killed before its report, has no training left.
        untested = self._was_stopped and not (self._new_config or self.folder.report.exists())
        self._written, untested = trainer.strategy.broadcast((self._written, untested))
        self.metrics.trainer = trainer
        self._stop_if_patience_is_spent(trainer)
        if trainer.should_stop and not untested:
            log.info("This run has used up its patience; a higher --patience lets it go on.")
        trainer.should_stop |= untested
        self._began = time.monotonic()

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        take_back_sigterm()
        # Only now, so that a resume that Lightning refuses leaves the folder as it was.
        if trainer.is_global_zero:
            if self._new_config and (last := self.folder.last).exists():
                stored = checkpoint_format.load(last)
                checkpoint_format.save(checkpoint_format.with_config(stored, self.config), last)
            self.folder.write_config(self.config)
        slow = time.monotonic() - self._began >= _SAVE_SECONDS  # as FGL's early stages may be
        if trainer.ckpt_path is None and trainer.strategy.broadcast(slow):
            self._save_last(trainer)

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        self._began = time.monotonic()

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self._scored = None

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._scored is None and not trainer.sanity_checking:
            self._scored = weights.copy(trainer.lightning_module)

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if self._scored is not None:
            self._select(trainer, model, self._scored)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        self._close_selection(trainer)
        if trainer.strategy.broadcast(self._is_due(trainer, model)):
            # Lightning hands this epoch's training values to the loggers only after this hook.
            self.metrics.log_metrics(_logged(trainer, "train/"))
            self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self._trained, stopped = True, trainer.should_stop
        with weights.averaged(trainer):
            scored = weights.same(self._scored, model.state_dict())
            if trainer.enable_validation and not trainer.strategy.broadcast(scored):
                compat.validate_after_training(trainer)
                self._close_selection(trainer)
            if self._written is None:  # there is no validation
                self._save(trainer, self.folder.best)
        self._stopped = stopped
        self._save_last(trainer)

    def on_test_start(self, trainer: Trainer, model: Any) -> None:
        take_back_sigterm()

    def on_test_end(self, trainer: Trainer, model: Any) -> None:
        tested, model.test_results = model.test_results, []
        if tested and trainer.is_global_zero:
            try:
                self.folder.test_errors.unlink(missing_ok=True)  # that of before a resume
                self.folder.write_test_errors(summarise_errors(model.spec, *tested))
            except Exception as error:  # the scores matter more than the report's figure
                log.warning("%s could not be written: %r", self.folder.test_errors, error)

    def on_exception(self, trainer: Trainer, model: Any, exception: BaseException) -> None:
        if self._saved_at > -math.inf:
            with suppress(OSError):  # a full disk may be what ended the run
                self.metrics.flush()

    def _is_due(self, trainer: Trainer, model: Method) -> bool:
        now, done = time.monotonic(), trainer.current_epoch + 1
        stopping = trainer.should_stop and compat.can_stop_early(trainer)
        if stopping or done == trainer.max_epochs or trainer.global_step == trainer.max_steps:
            return False  # `on_train_end` does it, once the last diagnostics are in the curve
        if self._saved_at > -math.inf:  # the first epoch also compiles
            self._lengths.append(now - self._began)
        # An epoch after the warm-up, or the first to validate, may be far longer than any so far.
        longer = done == model.warmup_epochs or done + 1 == trainer.check_val_every_n_epoch
        return longer or now + max(self._lengths, default=0) - self._saved_at >= _SAVE_SECONDS

    def _select(self, trainer: Trainer, model: Method, state: weights.State) -> None:
        scores = _logged(trainer, "val/")
        require(
            "val/loss" in scores,
            f"{type(model).__name__}'s validation logs no val/loss to select the checkpoint by. "
            "Call super() in the validation hooks that it overrides.",
        )
        score = scores.get(model.monitor, math.nan)
        if math.isnan(score):
            score = 0.0  # every epoch ties, and so the loss decides
            if self._best is None:
                log.warning(_UNDEFINED, model.monitor)
        warm = trainer.current_epoch >= model.warmup_epochs
        rank = [float(warm), score if model.mode == "max" else -score, -scores["val/loss"]]
        self._latest = {"epoch": trainer.current_epoch, "rank": rank, "scores": scores}
        if not self._trained:  # a run that goes on counts as if it had never ended
            self._best, last = max(rank, self._best or rank), self._renewed
            if last is None or rank > [*last[:2], last[2] + _LEAST_FALL]:
                self._renewed, self._waited = rank, 0
            else:
                self._waited += warm and not weights.averaging_lies_ahead(trainer)
            self._stop_if_patience_is_spent(trainer)
        if self._written is None or rank > self._written:
            self._written, self._chosen = rank, self._latest
            self._unwritten = state, self.calibrator.errors
            if not (trainer.is_last_batch or self._trained):  # the epoch's end may be far off
                self._save(trainer, self.folder.best)

    def _close_selection(self, trainer: Trainer) -> None:
        """Write the best so far as a checkpoint of a whole epoch, from which a run can go on."""
        if self._unwritten is not None:
            self._save(trainer, self.folder.best)
            self._unwritten = None
        if self._chosen is not self._latest and self._chosen.get("epoch") == self._latest["epoch"]:
            # An epoch has one row in the curve, however often it validates.
            self.metrics.log_metrics(self._chosen["scores"] | {"epoch": self._chosen["epoch"]})

    def _stop_if_patience_is_spent(self, trainer: Trainer) -> None:
        if self.patience is not None and self._waited >= self.patience:
            trainer.should_stop = True

    def _save_last(self, trainer: Trainer) -> None:
        self.metrics.flush()  # first, so that the curve never lags behind the checkpoint
        self._save(trainer, self.folder.last)
        if trainer.is_global_zero:
            self.folder.marker.unlink(missing_ok=True)
        self._saved_at = time.monotonic()

    def _save(self, trainer: Trainer, path: Path) -> None:
        checkpoint = compat.dump_checkpoint(trainer)
        if path == self.folder.best and self._unwritten is not None:
            state, errors = self._unwritten
            checkpoint["state_dict"].update(weights.as_stored(state, checkpoint["state_dict"]))
            _add_validation(checkpoint["zoo"], self._chosen, errors)
        if trainer.is_global_zero:
            checkpoint_format.save(checkpoint, path)


def _add_validation(own: dict[str, Any], about: dict[str, Any], errors: Tensor | None) -> None:
    own["selection"].update(about)
    if errors is not None:
        own["calibration"] = {"errors": errors}


def _logged(trainer: Trainer, prefix: str) -> dict[str, float]:
    return {k: float(v) for k, v in trainer.callback_metrics.items() if k.startswith(prefix)}


def _selection(model: Method, checkpoint: dict[str, Any]) -> dict[str, Any]:
    alike = fitted_data.validated_alike(model.fit_records, checkpoint)
    return checkpoint["zoo"].get("selection", {}) if alike else {}
