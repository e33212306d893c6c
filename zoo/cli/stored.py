"""What a command takes from a checkpoint, and which changes to it are refused."""

import inspect
from pathlib import Path
from typing import Any

from datamodules import GraphDataModule
from datamodules.errors import require
from zoo.checkpoint_format import is_pretrained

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
    *(f"data.init_args.{name}" for name in ("sources", "shots", "draws", "piece_nodes")),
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


def for_source(config: dict[str, Any], source: str | None, pretrained: bool) -> dict[str, Any]:
    """Drop a stored source's own arguments if the user names another, where they may clash."""
    data = config.get("data")
    if not (source and data and source.rpartition(".")[2][:1].isupper()):  # a config, not a class
        return config
    if source.rpartition(".")[2] == data["class_path"].rpartition(".")[2]:
        return config
    if pretrained:  # how it was pretrained says nothing about this data
        model = config["model"] | {"init_args": config["model"]["init_args"] | {"metric": None}}
        return config | {"model": model, "data": {"class_path": source}}
    common = inspect.signature(GraphDataModule).parameters
    kept = {key: value for key, value in data.get("init_args", {}).items() if key in common}
    return config | {"data": {"class_path": source, "init_args": kept}}


def fitted_files(checkpoint: dict[str, Any]) -> list[Path]:
    """Return the data files that the model was fitted on."""
    arguments = _look_up(checkpoint["zoo"], "config.data.init_args") or {}
    return [Path(v) for v in arguments.values() if isinstance(v, str) and Path(v).is_absolute()]


def check_resumable(checkpoint: dict[str, Any], config: dict[str, Any]) -> None:
    hint = " To fine-tune, see AgentGFM.from_pretrained." * is_pretrained(checkpoint)
    require(
        "optimizer_states" in checkpoint,
        f"This checkpoint holds weights only; it cannot resume.{hint}",
    )
    require(
        not hint or config["data"]["class_path"].endswith("FewShot"),
        f"A pretraining run resumes on FewShot only.{hint}",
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
