"""What a command takes from a checkpoint, and which changes to it are refused."""

import argparse
import inspect
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from datamodules import GraphDataModule
from datamodules.errors import require
from datamodules.splitting.splits import SHARES
from zoo.core.checkpoint_format import is_pretrained
from zoo.records.folder import RunFolder

DATA_NAMES = ("name", "path", "nodes", "edges", "graphs", "source")
"""The arguments of the sources that say which data is read."""
# Naming a file makes these stored ones stale: they are parts of other data.
_REPLACES = {"path": ("nodes", "edges", "graphs"), "nodes": ("graphs",), "edges": ("graphs",)}
_SUBGRAPHS = ("num_parts", "num_neighbors")
# A resumed run's history would mean something else under another value of these. The model's
# options and the data's contents are compared in `zoo.core.fitted_data`.
_FIXED_ON_RESUME = (
    "seed_everything",
    "freeze_encoder",
    "optimizer",
    "lr_scheduler",
    *(
        f"trainer.{name}"
        for name in ("limit_train_batches", "limit_val_batches", "overfit_batches")
    ),
    *(f"data.init_args.{name}" for name in ("metric", "batch_size", *_SUBGRAPHS)),
    *(f"data.init_args.{name}" for name in ("sources", "shots", "draws", "piece_nodes")),
)


def with_restart(arguments: Sequence[str]) -> list[str]:
    """Return a fit's arguments; if its `last.ckpt` was never written, those that start it again."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--ckpt_path", nargs="?")
    given, others = parser.parse_known_args(arguments)
    path = Path(given.ckpt_path or "").expanduser()
    if path == (folder := RunFolder(path.parent)).last and folder.can_start_again():
        return [f"--config={folder.config}", f"--run_dir={folder.path}", *others]
    return list(arguments)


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


def fine_tuning_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return what a new run takes over. The optimiser comes too, as `lr` was chosen for it."""
    optimizer = _look_up(checkpoint["zoo"], "config.optimizer")
    return stored_config(checkpoint, resuming=False) | (
        {"optimizer": optimizer} if optimizer else {}
    )


def replaced_files(named: Collection[str]) -> set[str]:
    """Return the stored data arguments that give way to the files that the user has `named`."""
    stale = {stale for key in named for stale in _REPLACES.get(key, ())}
    # An old file's encoding could garble a new one without a word; UTF-8 is right or refuses.
    return stale | ({"text_encoding"} if set(named) & set(DATA_NAMES) else set())


def bound_to_old_task(stored: dict[str, Any], named: set[str], new_source: bool) -> set[str]:
    """Return the `stored` data arguments that need not suit what a fine-tuning run has `named`."""
    stale, links = set(), stored.get("task") == "link"
    if "target" in named:
        stale |= {"drop", "task"} if links else {"drop"}
    if not links and (new_source or "name" in named):
        stale.add("task")
    other_items = new_source or named & {"task", *DATA_NAMES} or (links and "target" in named)
    if other_items and not re.fullmatch(SHARES, str(stored.get("split"))):
        stale.add("split")
    if other_items and any(stored.get(name) is not None for name in _SUBGRAPHS):
        stale |= {"batch_size", *_SUBGRAPHS}
    if new_source or named & {"target", "target_kind", "task", "name"}:
        stale.add("metric")
    return stale | ({"target_kind"} if named & {"target", "task"} else set())


def arguments_of(config: dict[str, Any], part: str) -> dict[str, Any]:
    """Return the arguments of a config's `model` or `data`."""
    return _look_up(config, f"{part}.init_args") or {}


def with_arguments(config: dict[str, Any], part: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments == arguments_of(config, part):
        return config
    return config | {part: config[part] | {"init_args": arguments}}


def without_data(config: dict[str, Any], stale: Collection[str]) -> dict[str, Any]:
    given = arguments_of(config, "data")
    kept = {key: value for key, value in given.items() if key not in stale or value is None}
    return with_arguments(config, "data", kept)


def fitted_files(checkpoint: dict[str, Any]) -> list[Path]:
    """Return the data files that the model was fitted on."""
    arguments = _look_up(checkpoint["zoo"], "config.data.init_args") or {}
    return [Path(v) for v in arguments.values() if isinstance(v, str) and Path(v).is_absolute()]


def check_resumable(checkpoint: dict[str, Any], config: dict[str, Any]) -> None:
    hint = " To fine-tune it, give --init_from in place of --ckpt_path."
    require(
        "optimizer_states" in checkpoint,
        f"This checkpoint holds weights only; it cannot resume.{hint}",
    )
    require(
        not is_pretrained(checkpoint) or config["data"]["class_path"].endswith("FewShot"),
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
