"""Build a command's trainer: the user's settings, plus the zoo's callbacks and loggers."""

from __future__ import annotations

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from jsonargparse.typing import register_type
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies.launchers import _SubprocessScriptLauncher
from pytorch_lightning.trainer.connectors.checkpoint_connector import _CheckpointConnector

from datamodules.errors import UsageError, require
from zoo import plugins
from zoo.cli.parser import Command
from zoo.core import ranks
from zoo.runs.calibration import Calibrator
from zoo.runs.progress import EpochBar
from zoo.runs.recorder import Recorder
from zoo.runs.tracking import build_loggers

if TYPE_CHECKING:
    from zoo.runs.fitting import Member

log = logging.getLogger(__name__)

_NOT_MPS = "Apple's GPU backend, MPS, has neither float64 nor the sparse kernels that the zoo uses"

# Weight averaging has a device among its options, which a stored config must be able to spell.
register_type(torch.device)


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
    # A strategy serves one trainer, and `predict` may build several.
    overrides: dict[str, Any] = {"strategy": deepcopy(settings.strategy)}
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
        log.info("Running on the CPU: %s.", _NOT_MPS)
        overrides["accelerator"] = "cpu"
    trainer = command.instantiate_trainer(
        callbacks=chosen, logger=loggers or False, default_root_dir=folder, **overrides
    )
    require(
        not isinstance(trainer.accelerator, MPSAccelerator),
        f"{_NOT_MPS}. Give --trainer.accelerator cpu.",
    )
    trainer._checkpoint_connector = _NamedCheckpointsOnly(trainer)
    return trainer


class _NamedCheckpointsOnly(_CheckpointConnector):
    """Given no path, Lightning would load any `hpc_ckpt_*.ckpt` that a SLURM job left behind."""

    def _parse_ckpt_path(self, state_fn: Any, ckpt_path: Any, *_: Any, **__: Any) -> Any:
        return ckpt_path


@contextmanager
def silenced(silent: bool) -> Iterator[None]:
    """Keep back notes and warnings, which every rank would repeat."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING if silent else logging.NOTSET)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def launched(trainer: Trainer) -> Iterator[None]:
    """Start and connect a ddp run's processes now, so that they can prepare and refuse together."""
    launcher = trainer.strategy.launcher
    if not isinstance(launcher, _SubprocessScriptLauncher):
        require(
            not TorchElasticEnvironment.detect() or TorchElasticEnvironment().world_size() == 1,
            "Each of torchrun's processes would do the whole work. Add --config configs/ddp.yaml.",
        )
        with silenced(False):  # SLURM numbers its tasks also if each is a run of its own
            yield
        return
    try:
        launcher.cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    except ValueError as error:
        raise UsageError(
            f"{error}\nGive the launcher's numbers as --trainer.devices and --trainer.num_nodes."
        ) from None
    if trainer.world_size == 1:
        log.info("ddp runs in one process here; --trainer.devices sets how many.")
    try:
        launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
        with silenced(not trainer.is_global_zero):
            yield
    except (Exception, KeyboardInterrupt) as error:
        if not ranks.is_shared(error):
            launcher.kill(signal.SIGKILL)  # under NCCL, they would wait out the time-out
        elif trainer.local_rank > 0:
            # One process a machine reports. A failure here would get it killed before it has.
            raise SystemExit(0) from None
        raise


def _diagnostics(every_n_epochs: int, chosen: list[Callback]) -> list[Callback]:
    """Every built-in diagnostic that the user has not set up already."""
    kinds = plugins.built_in(Callback).values() if every_n_epochs else ()
    return [kind(every_n_epochs) for kind in kinds if not any(isinstance(c, kind) for c in chosen)]
