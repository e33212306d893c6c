"""What every diagnostic callback shares: when it runs, and where its report goes."""

import csv
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger, WandbLogger
from torch import Tensor

log = logging.getLogger(__name__)

_DPI = 170
_USUAL = 100  # epochs between reports
_WITH_MEDIA = WandbLogger | TensorBoardLogger
_FORMULA = ("=", "+", "-", "@")


@dataclass
class Report:
    """Numbers, samples for histograms, figures and tables, each by name.

    A table is a list of rows, of which the first is its header.
    """

    numbers: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, Tensor] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, list[Sequence[str | float]]] = field(default_factory=dict)


class TraceLogger(Callback, ABC):
    """Turns one kind of trace into a report for every logger, and into files in `figures/`.

    It reports during a fit, after its last epoch, and after a test, which in a fit is of the best
    checkpoint. It runs on rank 0, in evaluation mode and on a forked random state, so it changes no
    score. It sees no test label. A failure in it is a warning, not the end of the run.

    Args:
        every_n_epochs: Report at epoch 0 and then every so many. By default that is at epochs 0, 1,
            2, 4 and so on up to 64, and then every 100.

    Attributes:
        draws: Whether the report at hand has a use for figures, which take the most time.
        test_follows: Set where a test will replace the last epoch's figures.
    """

    def __init__(self, every_n_epochs: int | None = None) -> None:
        if every_n_epochs is not None and every_n_epochs < 1:
            raise ValueError(f"every_n_epochs must be at least 1, not {every_n_epochs}.")
        self.every_n_epochs, self.draws, self.test_follows = every_n_epochs, True, False
        self._batches: dict[str, Any] = {}
        self._reported: int | None = None

    @abstractmethod
    def report(self, module: Any, batches: dict[str, Any]) -> Report | None:
        """Ask `module.trace` for a record and summarise it; return None if it has none.

        `batches` holds the epoch's first "train" batch and, once there is one, a first "val" batch.
        In a test both are the first test batch, with its labels blanked.
        """

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            self._batches["train"] = batch

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int, *_: int
    ) -> None:
        if batch_idx == 0:
            self._batches["val"] = batch

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, every = trainer.current_epoch, self.every_n_epochs
        if every is None and epoch < _USUAL:
            if epoch.bit_count() <= 1:
                self._run(trainer, pl_module, epoch, files=False)
        elif epoch % (every or _USUAL) == 0:
            self._run(trainer, pl_module, epoch)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = trainer.current_epoch - 1
        if self._reported != last or not (self.draws or self.test_follows):
            self._run(trainer, pl_module, last, files=not self.test_follows)
        self._batches, self._reported = {}, None

    def on_test_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int, *_: int
    ) -> None:
        if batch_idx == 0 and hasattr(module, "trace"):
            self._batches = without_test_labels(batch, getattr(trainer, "datamodule", None))

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run(trainer, pl_module, None)
        self._batches = {}

    def _run(
        self, trainer: Trainer, module: LightningModule, epoch: int | None, files: bool = True
    ) -> None:
        """An `epoch` of None is a test."""
        self._reported = epoch
        if not (trainer.is_global_zero and hasattr(module, "trace") and "train" in self._batches):
            return
        self.draws = files or any(isinstance(one, _WITH_MEDIA) for one in trainer.loggers)
        modes = {part: part.training for part in module.modules()}
        devices = [module.device] if module.device.type == "cuda" else []
        try:
            with torch.no_grad(), torch.random.fork_rng(devices):
                report = self.report(module.eval(), self._batches)
            if report is not None:
                _publish(report, trainer, epoch)
        except Exception as error:  # hours of training must not die of a figure
            when = "in the test" if epoch is None else f"at epoch {epoch}"
            log.warning("%s failed %s: %r", type(self).__name__, when, error)
        finally:
            for part, mode in modes.items():
                part.training = mode


def without_test_labels(batch: Any, data: Any) -> dict[str, Any]:
    """Return a test batch as a report's `batches`, with the other labels of the data's graph."""
    batch = copy(batch)
    if (y := getattr(batch, "y", None)) is not None:
        batch.y = torch.full_like(y, math.nan if y.is_floating_point() else -1)
    batches = {"train": batch, "val": batch}
    spec = getattr(data, "spec", {})
    one_graph = spec.get("level") == "node" and not (spec["collection"] or "few_shot" in spec)
    if one_graph and "n_id" not in batch and y is not None:
        known = batches["known"] = copy(batch)
        nodes = torch.cat([data.split.train, data.split.val])
        known.target_index, known.y = nodes.to(y.device), data.graph.y[nodes].to(y)
    return batches


def known_labels(size: int, batches: dict[str, Any], device: torch.device) -> Tensor:
    """Return the [N] classes of the training batch's nodes, with −1 where no batch gives one."""
    labels = torch.full((size,), -1, device=device)
    for batch in batches.values():
        of_nodes = "target_index" in batch and batch.target_index.dim() == 1
        same = batch is batches["train"] or "n_id" not in batch  # a subgraph numbers its own nodes
        if of_nodes and same and batch.num_nodes == size and not batch.y.is_floating_point():
            labels[batch.target_index] = batch.y
    return labels


def _publish(report: Report, trainer: Trainer, epoch: int | None) -> None:
    """A test's names start with `best/`, so that they continue no curve."""
    folder = Path(trainer.default_root_dir, "figures")
    files = {}
    for name, figure in report.figures.items():
        path = folder / f"{name.replace('/', '_')}.png"
        if _replace(path, partial(figure.savefig, format="png", dpi=_DPI), "Drawing"):
            files[name] = path
    for name, rows in report.tables.items():
        _replace(folder / f"{name.replace('/', '_')}.csv", partial(_write_table, rows), "Writing")
    numbers = {name: value for name, value in report.numbers.items() if math.isfinite(value)}
    # Histograms refuse NaN and infinity.
    samples = {name: v[v.isfinite()].float().cpu() for name, v in report.histograms.items()}
    samples = {name: values for name, values in samples.items() if len(values)}
    step = trainer.global_step - (epoch is not None)  # as Lightning logs this epoch
    start, at = ("best/", {}) if epoch is None else ("", {"epoch": epoch})
    for logger in trainer.loggers:
        logger.log_metrics({start + name: v for name, v in numbers.items()} | at, step=step)
        if isinstance(logger, WandbLogger):
            import wandb

            media: dict[str, Any] = {n: wandb.Histogram(v.tolist()) for n, v in samples.items()}
            media |= {name: wandb.Image(str(path)) for name, path in files.items()}
            for name, (header, *rows) in report.tables.items():
                media[name] = wandb.Table([*map(str, header)], [*map(list, rows)])
            logger.log_metrics({start + name: v for name, v in media.items()} | at, step=step)
        elif isinstance(logger, TensorBoardLogger):
            for name, values in samples.items():
                logger.experiment.add_histogram(start + name, values, step)
            for name in files:
                logger.experiment.add_figure(start + name, report.figures[name], step, close=False)


def _write_table(rows: list[Sequence[str | float]], path: Path) -> None:
    """An apostrophe stops a spreadsheet from running a text as a formula."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            risky = (isinstance(cell, str) and cell.lstrip().startswith(_FORMULA) for cell in row)
            writer.writerow(f"'{c}" if guard else c for c, guard in zip(row, risky, strict=True))


def _replace(path: Path, write: Callable[[Path], object], doing: str) -> bool:
    """Replace `path` whole or not at all, and return which. A failure spares the numbers."""
    scratch = path.with_name(f".{path.stem}.part")  # the next report reuses what a kill leaves
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(scratch)
        scratch.replace(path)
    except Exception as error:
        log.warning("%s %s failed: %r", doing, path, error)
        return False
    finally:
        with suppress(OSError):
            scratch.unlink()
    return True
