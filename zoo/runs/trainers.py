"""Build a run's trainer: the user's options, plus the zoo's callbacks and loggers."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.callbacks import ProgressBar

from datamodules.errors import require
from zoo import compat, plugins
from zoo.core.strategies import require_whole_weights
from zoo.runs import parsing, tracking
from zoo.runs.config import RunConfig
from zoo.runs.parsing import is_plain
from zoo.runs.progress import EpochBar
from zoo.runs.recorder import Recorder

log = logging.getLogger(__name__)

_NOT_MPS = "Apple's GPU backend, MPS, has neither float64 nor the sparse kernels that the zoo uses"
_BARE = {"callbacks": None, "profiler": None} | dict.fromkeys(
    ("enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


def build_trainer(
    config: RunConfig,
    folder: Path | None = None,
    recorder: Recorder | None = None,
    callbacks: Sequence[Callback] = (),
    place: tracking.Place | None = None,
) -> Trainer:
    """Return a new trainer: that of a fit, which has a `recorder`, or one that only scores."""
    options = _arguments(config.trainer)
    chosen = [*callbacks, *options["callbacks"]]
    loggers = tracking.build_loggers(config.trainer.get("logger"), folder, place)
    has_bar = any(isinstance(callback, ProgressBar) for callback in chosen)
    if config.diagnostics and (recorder or (config.purpose == "test" and folder)):
        for kind in plugins.built_in(Callback).values():
            if not any(isinstance(callback, kind) for callback in chosen):
                chosen.append(kind(None if config.diagnostics == "auto" else config.diagnostics))
    if recorder is not None:
        require(
            options["enable_checkpointing"] is not False and not options["barebones"],
            "fit tests its best checkpoint, so checkpointing cannot be turned off.",
        )
        loggers.insert(0, recorder.metrics)
        chosen += [recorder.calibrator, recorder]
        if options["enable_progress_bar"] is not False and not has_bar:
            chosen.append(EpochBar())
    options["enable_progress_bar"] = has_bar  # or Lightning would add its own
    if options["accelerator"] == "auto" and torch.backends.mps.is_available():
        log.info("Running on the CPU: %s.", _NOT_MPS)
        options["accelerator"] = "cpu"
    options |= {"callbacks": chosen, "logger": loggers or False, "default_root_dir": folder}
    trainer = Trainer(**options)
    require(
        not isinstance(trainer.accelerator, MPSAccelerator),
        f"{_NOT_MPS}. Give --trainer.accelerator cpu.",
    )
    compat.ignore_slurm_checkpoints(trainer)
    return trainer


def bare_trainer(config: RunConfig) -> Trainer:
    """Return a trainer without callbacks and loggers, for what Lightning makes of the options."""
    options: dict[str, Any] = {**_arguments(config.trainer | _BARE), "logger": False}
    return Trainer(**options)


def check_trainer(config: RunConfig) -> None:
    """Put the trainer's and W&B's options to those libraries, before any data is read."""
    tracking.check_loggers(config.trainer.get("logger"))
    require_whole_weights(config.trainer.get("strategy"))
    bare_trainer(config)


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Build what the options name, but for the loggers, which need the run's folder."""
    given = options.get("callbacks") or []
    given = given if isinstance(given, list | tuple) else [given]
    options = options | {"logger": None, "callbacks": [c for c in given if is_plain(c)] or None}
    arguments = parsing.arguments(Trainer, "trainer", options)
    objects = [callback for callback in given if not is_plain(callback)]
    for one in objects:
        require(isinstance(one, Callback), f"--trainer.callbacks: {one!r:.60} is not a Callback.")
    arguments["callbacks"] = [*(arguments["callbacks"] or ()), *objects]
    if not is_plain(options.get("strategy")):  # an object serves one trainer only
        arguments["strategy"] = deepcopy(arguments["strategy"])
    return arguments
