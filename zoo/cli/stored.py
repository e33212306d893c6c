"""What a command takes from a checkpoint, and which changes to it are refused."""

import inspect
import logging
from pathlib import Path
from typing import Any

from datamodules import GraphDataModule
from datamodules.errors import require, some
from zoo.checkpoint_format import is_pretrained
from zoo.method import Method

log = logging.getLogger(__name__)

# A resumed run's history would mean something else under another value of these.
_FIXED_ON_RESUME = (
    "seed_everything",
    "optimizer",
    "lr_scheduler",
    "model.init_args.schedule",
    "model.init_args.metric",
    "model.init_args.class_weights",
    "model.init_args.regression_loss",
    "model.init_args.knn",
    "model.init_args.pooling",
    "model.init_args.label_smoothing",
    "model.init_args.dann",
    "model.init_args.ssreg",
    "model.init_args.ssreg_margin",
    "data.init_args.batch_size",
)


def stored_config(checkpoint: dict[str, Any], resuming: bool) -> dict[str, Any]:
    """Return the config to put before the user's flags.

    Only a resumed fit takes the trainer's settings: scoring a checkpoint should not start the
    loggers, or ask for the devices, of whoever trained it.
    """
    config = checkpoint["zoo"].get("config")
    if config is None:  # written by a plain Trainer
        arguments = {k: v for k, v in checkpoint["hyper_parameters"].items() if k != "spec"}
        return {"model": {"class_path": checkpoint["zoo"]["model"], "init_args": arguments}}
    return config if resuming else {k: config[k] for k in ("seed_everything", "model", "data")}


def for_source(config: dict[str, Any], source: str | None) -> dict[str, Any]:
    """Drop a stored source's own arguments if the user names another, where they may clash."""
    data = config.get("data")
    if not (source and data and source.rpartition(".")[2][:1].isupper()):  # a config, not a class
        return config
    if source.rpartition(".")[2] == data["class_path"].rpartition(".")[2]:
        return config
    common = inspect.signature(GraphDataModule).parameters
    kept = {key: value for key, value in data.get("init_args", {}).items() if key in common}
    return config | {"data": {"class_path": source, "init_args": kept}}


def fitted_files(checkpoint: dict[str, Any]) -> list[Path]:
    """Return the data files that the model was fitted on."""
    arguments = _look_up(checkpoint["zoo"], "config.data.init_args") or {}
    return [Path(v) for v in arguments.values() if isinstance(v, str) and Path(v).is_absolute()]


def load_weights(model: Method, checkpoint: dict[str, Any]) -> None:
    fitted = checkpoint["zoo"]["model"].rpartition(".")[2]
    require(
        fitted == type(model).__name__,
        f"The checkpoint holds a {fitted}, so --model cannot be {type(model).__name__}.",
    )
    weights = checkpoint["state_dict"]
    if is_pretrained(checkpoint):  # it has no head; the model solves one from the data's labels
        weights = {k: v for k, v in model.state_dict().items() if not k.startswith("encoder.")}
        weights |= checkpoint["state_dict"]
    stored, wanted = (
        {name: getattr(value, "shape", None) for name, value in state.items()}
        for state in (weights, model.state_dict())
    )
    old = checkpoint["hyper_parameters"] | {"spec": model.hparams["spec"]}
    changed = [
        f"--model.{k} (it was {old[k]})" for k, v in model.hparams.items() if old.get(k, v) != v
    ]
    require(
        stored == wanted,
        f"The checkpoint's weights have other shapes. Leave out: {some(changed) or '--model.*'}.",
    )
    if changed:
        log.warning("The weights were fitted under other settings: %s.", some(changed))
    model.load_state_dict(weights)


def check_resumable(checkpoint: dict[str, Any], config: dict[str, Any]) -> None:
    require(
        "optimizer_states" in checkpoint, "This checkpoint holds weights only; it cannot resume."
    )
    stored = checkpoint["zoo"].get("config", config)
    for key in _FIXED_ON_RESUME:
        require(
            _look_up(stored, key) == _look_up(config, key),
            f"--{key.replace('init_args.', '')} cannot change when a run resumes. "
            "Leave it out, or start a new run.",
        )


def _look_up(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = (config or {}).get(part)
    return config
