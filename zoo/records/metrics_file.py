"""`metrics.csv`: one row per epoch, whole after a resume."""

import csv
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from datamodules import UsageError
from zoo.records.tables import write_csv

log = logging.getLogger(__name__)


class MetricsFile(Logger):
    """Keeps the curve in memory until `flush`. Lightning's `CSVLogger` would wipe it on resume."""

    name = version = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._rows: dict[int, dict[str, Any]] = {}
        self.trainer: Trainer | None = None

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run folder's `config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Some values, such as a learning-rate monitor's, come without an epoch.
        epoch = int(metrics.get("epoch", self.trainer.current_epoch if self.trainer else 0))
        values = {name: f"{float(value):.7g}" for name, value in metrics.items()}
        self._rows.setdefault(epoch, {}).update(values, epoch=epoch)

    def restart_at(self, epoch: int) -> None:
        """Read the earlier epochs back; those from `epoch` on will be run again."""
        if not self.path.is_file():
            return
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                reader = csv.DictReader(file, restval="", restkey="")
                rows = {int(row["epoch"]): row for row in reader}
        except (KeyError, ValueError, csv.Error):
            raise UsageError(
                f"{self.path} is damaged. Restore it, or empty it to go on without its curve."
            ) from None
        self._rows = {number: row for number, row in rows.items() if number < epoch}

    @rank_zero_only
    def flush(self) -> None:
        logged = {name for row in self._rows.values() for name in row}
        names = ["epoch", *sorted(logged - {"epoch"})]
        rows = ([row.get(name, "") for name in names] for _, row in sorted(self._rows.items()))
        try:
            write_csv(self.path, names, rows)
        except PermissionError:  # on Windows, a spreadsheet holds the file that it shows
            if not self.path.is_file():
                raise
            log.warning("%s is not up to date. Close any program that has it open.", self.path)
