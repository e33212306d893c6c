"""What a run takes from a checkpoint's config, and which changes to it are refused."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from datamodules import GraphDataModule
from datamodules.errors import require
from datamodules.options import options_of
from datamodules.splitting.splits import SHARES
from zoo.core.checkpoint_format import is_pretrained
from zoo.records.folder import with_moved_inputs
from zoo.runs.config import Checkpoint

DATA_NAMES = ("name", "path", "nodes", "edges", "graphs", "source")
"""The arguments of the sources that say which data is read."""
OF_SCORING = ("seed_everything", "model", "data")
"""Scoring should not start the loggers, or ask for the devices, of whoever trained the model."""
OF_FINE_TUNING = (*OF_SCORING, "optimizer")
"""The optimiser comes too, as `lr` was chosen for it."""
OF_RESUMING = (
    *OF_FINE_TUNING,
    *("lr_scheduler", "trainer", "patience", "diagnostics", "init_from", "freeze_encoder"),
)

# Naming a file makes these stored ones stale: they are parts of other data.
_REPLACES = {"path": ("nodes", "edges", "graphs"), "nodes": ("graphs",), "edges": ("graphs",)}
_SUBGRAPHS = ("num_parts", "num_neighbors")
# A resumed run's history would mean something else under another value of these. The model's
# options and the data's contents have checks of their own.
_FIXED_ON_RESUME = (
    *("seed_everything", "freeze_encoder", "optimizer", "lr_scheduler"),
    *("trainer.limit_train_batches", "trainer.limit_val_batches", "trainer.overfit_batches"),
    *(f"data.init_args.{name}" for name in ("metric", "batch_size", *_SUBGRAPHS)),
    *(f"data.init_args.{name}" for name in ("sources", "shots", "draws", "piece_nodes")),
)


def read(checkpoint: Checkpoint, keys: Collection[str]) -> dict[str, Any]:
    """Return those `keys` of a checkpoint's config that it has."""
    config = checkpoint.contents["zoo"].get("config")
    if config is None:  # written by a plain Trainer
        options = {k: v for k, v in checkpoint.contents["hyper_parameters"].items() if k != "spec"}
        return {"model": {"class_path": checkpoint.contents["zoo"]["model"], "init_args": options}}
    require(  # or else a flag would decide what its options mean
        isinstance(config, dict)
        and "seed_everything" in config
        and all(isinstance(config.get(part), dict) for part in ("model", "data"))
        and all(isinstance(config[part].get("class_path"), str) for part in ("model", "data")),
        f"{checkpoint.path} is not a whole checkpoint: its config lacks the seed, model or data.",
    )
    return with_moved_inputs(only(config, keys), checkpoint.path.parent)


def only(config: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if str(key).partition(".")[0] in keys}


def class_name(choice: Any) -> str:
    """Return `GCN` for that class, its name, or any path to it."""
    return choice.__name__ if isinstance(choice, type) else str(choice).rpartition(".")[2]


def for_source(config: dict[str, Any], source: Any, start: Checkpoint) -> dict[str, Any]:
    """Drop a stored source's own options if the user names another, where they may clash."""
    data = config.get("data")
    if not (source and data) or class_name(source) == class_name(data["class_path"]):
        return config
    if pretrained := is_pretrained(start.contents):  # which says nothing about this data
        config = with_options(config, "model", options_in(config, "model") | {"metric": None})
    common = {} if pretrained else options_of(GraphDataModule)
    kept = {key: value for key, value in options_in(config, "data").items() if key in common}
    return config | {"data": {"class_path": class_name(data["class_path"]), "init_args": kept}}


def without_stale_data(
    config: dict[str, Any], given: Mapping[str, Any], explicit: Collection[str], use: str
) -> dict[str, Any]:
    """Drop the stored data options that the user's own put out of date.

    Args:
        given: The user's values, by key.
        explicit: The keys among those that count even if their value is the stored one.
        use: `fine-tune`, `resume` or `score`.
    """
    before = options_in(config, "data")
    own = {key.removeprefix("data."): v for key, v in given.items() if key.startswith("data.")}
    named = {
        name
        for name, value in own.items()
        if value is not None and (f"data.{name}" in explicit or value != before.get(name))
    }
    stale = {stale for name in named for stale in _REPLACES.get(name, ())}
    if named & set(DATA_NAMES):  # the old one could garble a new file; UTF-8 is right or refuses
        stale.add("text_encoding")
    switched = any((own[k] is None) != (before.get(k) is None) for k in own.keys() & _SUBGRAPHS)
    if switched and use != "resume":  # batch_size counts parts under one, and else targets
        stale |= {"batch_size", *_SUBGRAPHS}
    if use == "fine-tune":
        fitted = _look_up(config, "data.class_path")
        new_source = class_name(given.get("data") or fitted) != class_name(fitted)
        stale |= _bound_to_old_task(before, named, new_source)
    return with_options(config, "data", {k: v for k, v in before.items() if k not in stale})


def _bound_to_old_task(stored: Mapping[str, Any], named: set[str], new_source: bool) -> set[str]:
    """Return the `stored` data options that need not suit what a fine-tuning run has `named`."""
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


def options_in(config: dict[str, Any], section: str) -> dict[str, Any]:
    return _look_up(config, f"{section}.init_args") or {}


def with_options(config: dict[str, Any], section: str, options: dict[str, Any]) -> dict[str, Any]:
    if section not in config:
        return config
    return config | {section: config[section] | {"init_args": options}}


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
