"""Put the trainer's and W&B's options to those libraries before any data is read."""

import inspect
import os
import re
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from pytorch_lightning import Trainer

from datamodules.errors import UsageError, require
from zoo.core.strategies import require_whole_weights
from zoo.runs.config_errors import instantiate

_OBJECTS = ("accelerator", "strategy", "plugins")
_BARE: dict[str, Any] = {"callbacks": None, "profiler": None} | dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)
# The logger's arguments, by the names that W&B's settings and the environment have for them.
_WANDB = {
    "id": ("run_id", "WANDB_RUN_ID"),
    "version": ("run_id", None),
    "project": ("project", "WANDB_PROJECT"),
    "tags": ("run_tags", "WANDB_TAGS"),
    "entity": ("entity", None),
    "group": ("run_group", None),
    "job_type": ("run_job_type", None),
    "name": ("run_name", None),
    "mode": ("mode", "WANDB_MODE"),
    "resume": ("resume", "WANDB_RESUME"),
}


def check_trainer(options: Namespace) -> None:
    """Build a trainer without callbacks and loggers, for what Lightning has to say of it."""
    require_whole_weights(options.strategy)
    parser, declared = ArgumentParser(exit_on_error=False), inspect.signature(Trainer).parameters
    for name in _OBJECTS:
        parser.add_argument(f"--{name}", type=declared[name].annotation)
    given = vars(options.clone())
    built = instantiate(parser, Namespace({name: given[name] for name in _OBJECTS}))
    plain = {name: value for name, value in given.items() if name in declared}
    Trainer(**plain | vars(built) | _BARE)


def check_loggers(given: object) -> None:
    for choice in given if isinstance(given, list) else [given]:
        if isinstance(choice, Namespace) and is_wandb(choice):
            _check_wandb(choice.get("init_args", {}))


def is_wandb(choice: Namespace) -> bool:
    return choice.class_path.endswith(".WandbLogger")


def _check_wandb(arguments: Namespace) -> None:
    import wandb

    require(
        re.fullmatch(r"[\w.-]*", arguments["checkpoint_name"] or "", re.ASCII),
        "The logger's checkpoint_name may hold letters, digits, '-', '_' and '.' only.",
    )  # W&B would say so only after the training
    settings = wandb.Settings()
    for name, (setting, variable) in _WANDB.items():
        places = {f"--trainer.logger.{name}": arguments.get(name)}
        if variable and (value := os.environ.get(variable)):
            places[variable] = value.split(",") if name == "tags" else value
        for place, value in places.items():
            try:
                if value is not None:
                    setattr(settings, setting, value)
            except (wandb.errors.UsageError, ValueError) as error:
                # pydantic's report takes four lines for each.
                reason = error.errors()[0]["msg"] if hasattr(error, "errors") else str(error)
                reason = " ".join(reason.removeprefix("Value error, ").split()).rstrip(".")
                raise UsageError(f"W&B refuses {place}: {reason}.") from None
