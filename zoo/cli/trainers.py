"""Build a command's trainer: the user's settings, plus the zoo's callbacks and loggers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar

from datamodules.errors import require
from zoo import plugins
from zoo.cli.parser import Command
from zoo.cli.tracking import build_loggers
from zoo.experiments.calibration import Calibrator
from zoo.experiments.progress import EpochBar
from zoo.experiments.recorder import Recorder

if TYPE_CHECKING:
    from zoo.cli.fitting import Member


def build_trainer(
    command: Command,
    folder: Path | None,
    recorder: Recorder | None = None,
    member: Member | None = None,
) -> Trainer:
    """Return the trainer of a fit, which has a `recorder`, or of any other command."""
    settings = command.config_init.trainer
    given = settings.callbacks or []
    chosen: list[Callback] = list(given) if isinstance(given, list) else [given]
    loggers = build_loggers(command, folder, member)
    has_bar = any(isinstance(callback, ProgressBar) for callback in chosen)
    overrides: dict[str, Any] = {}
    if recorder is None:
        overrides["enable_progress_bar"] = has_bar
    else:
        require(
            settings.enable_checkpointing is not False and not settings.barebones,
            "fit tests its best checkpoint, so checkpointing cannot be turned off.",
        )
        loggers.insert(0, recorder.metrics)
        chosen += [*_diagnostics(command.config.diagnostics, chosen), Calibrator(), recorder]
        if settings.enable_progress_bar is not False and not has_bar:
            chosen.append(EpochBar())
    if settings.accelerator == "auto" and torch.backends.mps.is_available():
        overrides["accelerator"] = "cpu"  # Apple's backend lacks float64 and the sparse kernels
    return command.instantiate_trainer(
        callbacks=chosen, logger=loggers or False, default_root_dir=folder, **overrides
    )


def _diagnostics(every_n_epochs: int, chosen: list[Callback]) -> list[Callback]:
    """Every built-in diagnostic that the user has not set up already."""
    kinds = plugins.built_in(Callback).values() if every_n_epochs else ()
    return [kind(every_n_epochs) for kind in kinds if not any(isinstance(c, kind) for c in chosen)]
