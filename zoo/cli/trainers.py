"""Build a command's trainer: the user's settings, plus the zoo's callbacks and loggers."""

import logging
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger, WandbLogger

import callbacks
from datamodules.errors import require
from zoo.cli.overview import built_in
from zoo.cli.parser import Command, instantiate
from zoo.experiments.progress import EpochBar
from zoo.experiments.recorder import Recorder

log = logging.getLogger(__name__)


def build_trainer(
    command: Command, folder: Path | None, recorder: Recorder | None = None
) -> Trainer:
    """Return the trainer of a fit, which has a `recorder`, or of any other command."""
    settings = command.config_init.trainer
    given = settings.callbacks or []
    chosen: list[Callback] = list(given) if isinstance(given, list) else [given]
    loggers = _loggers(command, folder)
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
        chosen += [*_diagnostics(command.config.diagnostics, chosen), recorder]
        if settings.enable_progress_bar is not False and not has_bar:
            chosen.append(EpochBar())
    if settings.accelerator == "auto" and torch.backends.mps.is_available():
        overrides["accelerator"] = "cpu"  # Apple's backend lacks float64 and the sparse kernels
    return command.instantiate_trainer(
        callbacks=chosen, logger=loggers or False, default_root_dir=folder, **overrides
    )


def _diagnostics(every_n_epochs: int, chosen: list[Callback]) -> list[Callback]:
    """Every built-in diagnostic that the user has not set up already."""
    kinds = built_in(callbacks, callbacks.TraceLogger).values() if every_n_epochs else ()
    return [kind(every_n_epochs) for kind in kinds if not any(isinstance(c, kind) for c in chosen)]


def _loggers(command: Command, folder: Path | None) -> list[Logger]:
    given = command.config.clone().trainer.logger
    if given is None or isinstance(given, bool):
        return []
    choices = given if isinstance(given, list) else [given]
    for choice in choices:
        arguments = choice.get("init_args", {})
        if folder is not None and arguments.get("save_dir") == ".":
            arguments["save_dir"] = str(folder)
        if choice.class_path.endswith(".WandbLogger"):
            arguments["name"] = arguments["name"] or (folder and folder.name)
            if not (arguments["offline"] or arguments.get("mode") or _wandb_is_set_up()):
                log.info("W&B has no account here, so it logs offline. `wandb sync` uploads later.")
                arguments["offline"] = True
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--loggers", type=list[Logger])
    return instantiate(parser, parser.parse_object({"loggers": choices})).loggers


def _wandb_is_set_up() -> bool:
    """Whether the user has chosen a mode or has a key; W&B would otherwise stop to ask."""
    import wandb
    from requests.utils import get_netrc_auth

    settings = wandb.setup().settings
    return bool(
        settings.mode != "online"
        or settings.api_key
        or settings.identity_token_file
        or get_netrc_auth(settings.base_url)
    )


def finish_loggers(trainer: Trainer, result: dict[str, Any]) -> None:
    """Put the selected epoch's scores in W&B's summary, in place of the last epoch's."""
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.experiment.summary.update(result["scores"])
            logger.experiment.finish()
