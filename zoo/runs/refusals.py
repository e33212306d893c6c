"""Refuse flags that would do nothing, and pass on Lightning's own refusals."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import lightning_fabric
import pytorch_lightning
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from datamodules.errors import UsageError, require
from zoo.tasks.task import NO_LINK_REGRESSION

_OF_TRAINING = (
    "init_from",
    "freeze_encoder",
    "patience",
    "diagnostics",
    "optimizer",
    "lr_scheduler",
    "model.lr",
    "model.weight_decay",
    "model.schedule",
    "model.lr_warmup_epochs",
    "model.metric",
    "data.piece_nodes",
    "trainer.max_epochs",
    "trainer.max_steps",
)
# `precompute` takes every flag of the fit that it prepares.
_IDLE = {
    "validate": _OF_TRAINING,
    "test": _OF_TRAINING,
    "predict": (*_OF_TRAINING, "data.split", "data.draws", "data.metric"),
}
_LISTS = [
    f"data.{name}" for name in ("target", "drop", "numeric", "categorical", "text", "sources")
]


def check_flags(command: str, flags: Sequence[str]) -> None:
    options = [flag.removeprefix("--") for flag in flags]
    for option in options:
        idle = any(f"{option}.".startswith(f"{name}.") for name in _IDLE.get(command, ()))
        require(not idle, f"--{option} has no effect on {command}. Leave it out.")
        require(
            option not in _LISTS or options.count(option) == 1,
            f"A second --{option} would replace the first. Write --{option} '[a, b]'.",
        )


def check_model_flags(idle: Mapping[str, str], flags: Sequence[str]) -> None:
    for flag in flags:
        reason = idle.get(flag.removeprefix("--model."))
        require(reason is None, f"{flag} has no effect {reason}. Leave it out.")


def check_task(data: Mapping[str, object]) -> None:
    regression = data.get("task") == "link" and data.get("target_kind") == "regression"
    require(not regression, NO_LINK_REGRESSION)


@contextmanager
def lightning_refusals() -> Iterator[None]:
    """Treat as the user's mistake an error that Lightning itself raises about its settings."""
    try:
        yield
    except (MisconfigurationException, ValueError, RuntimeError, TypeError, ImportError) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        inside = any(
            Path(origin.filename).is_relative_to(package.__path__[0])
            for package in (pytorch_lightning, lightning_fabric)
        )
        deliberate = inside and (origin.line or "").startswith("raise ")
        if deliberate or isinstance(error, MisconfigurationException):
            text = " ".join(str(error).split())
            raise UsageError(f"The trainer's options do not work: {text}") from error
        raise
