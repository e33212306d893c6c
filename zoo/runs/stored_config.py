"""What a run takes from a checkpoint's config, and which changes to it are refused."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from datamodules import GraphDataModule
from datamodules.errors import UsageError, require
from datamodules.options import options_of
from datamodules.splitting.rule import SHARES
from zoo.core.checkpoint_format import is_pretrained
from zoo.records.folder import with_moved_inputs
from zoo.runs.config import Checkpoint
from zoo.runs.fine_tuning import FittedEncoder
from zoo.runs.parsing import SECTIONS, Setting, find_class
from zoo.runs.settings import leaves

DATA_NAMES = ("name", "path", "nodes", "edges", "graphs", "source")
"""The arguments of the sources that say which data is read."""
Use = Literal["score", "fine-tune", "resume"]
_OF_ALL = ("seed_everything", "model", "data")
TAKEN: dict[Use, tuple[str, ...]] = {
    "score": _OF_ALL,  # and not the loggers or the devices of whoever trained the model
    "fine-tune": (*_OF_ALL, "optimizer"),  # for which `lr` was chosen
    "resume": (*SECTIONS, *_OF_ALL, "patience", "diagnostics", "init_from", "freeze_encoder"),
}
"""The keys of a stored config that each use of it takes."""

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
    config = config | {"seed_everything": config["seed_everything"] or 0}  # false for no seed
    return with_moved_inputs(only(config, keys), checkpoint.path.parent)


def only(config: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if str(key).partition(".")[0] in keys}


def class_name(choice: Any) -> str:
    """Return `GCN` for that class, its name, or any path to it."""
    return choice.__name__ if isinstance(choice, type) else str(choice).rpartition(".")[2]


def inherited(start: Checkpoint, own: Sequence[Setting], use: Use) -> dict[str, Any]:
    """Return what a run takes of a checkpoint's config, given the user's `own` settings."""
    config, given = read(start, TAKEN[use]), leaves(own)
    model, data = options_in(config, "model"), options_in(config, "data")
    if use == "fine-tune":  # these hold for any data; `build` restores the others that suit it
        kind = find_class("model", given.get("model") or str(start.contents["zoo"]["model"]))
        model = FittedEncoder(start.contents, kind).kept_options(model)
    if section := config.get("data"):
        fitted = class_name(section["class_path"])
        # A plug-in's name need not be that of its class.
        named = find_class("data", given["data"]).__name__ if given.get("data") else fitted
        if new_source := named != fitted:  # whose own options may clash with the stored ones
            section, common = {"class_path": fitted}, options_of(GraphDataModule)
            data = {name: value for name, value in data.items() if name in common}
            if is_pretrained(start.contents):  # which says nothing about this data
                model, data = model | {"metric": None}, {}
        stale = _stale(data, own, use, new_source)
        kept = {name: value for name, value in data.items() if name not in stale}
        config["data"] = section | {"init_args": kept}
    return config | {"model": config["model"] | {"init_args": model}}


def _stale(
    before: Mapping[str, Any], settings: Sequence[Setting], use: Use, new_source: bool
) -> set[str]:
    """Return the stored data options that the user's `settings` put out of date."""
    given = leaves(setting for setting in settings if setting.key.startswith("data."))
    own = {key.removeprefix("data."): value for key, value in given.items()}
    explicit = {setting.key.removeprefix("data.") for setting in settings if setting.explicit}
    named = {k for k, v in own.items() if v is not None and (k in explicit or v != before.get(k))}
    stale = {stale for name in named for stale in _REPLACES.get(name, ())}
    if named & set(DATA_NAMES):  # the old one could garble a new file; UTF-8 is right or refuses
        stale.add("text_encoding")
    switched = any((own[k] is None) != (before.get(k) is None) for k in own.keys() & _SUBGRAPHS)
    if switched and use != "resume":  # batch_size counts parts under one, and else targets
        stale |= {"batch_size", *_SUBGRAPHS}
    return stale | _bound_to_old_task(before, named, new_source) if use == "fine-tune" else stale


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


def check_resumable(checkpoint: dict[str, Any], config: dict[str, Any]) -> None:
    hint = "To fine-tune it, give --init_from in place of --ckpt_path."
    require("optimizer_states" in checkpoint, f"These are weights only, and cannot resume. {hint}")
    if is_pretrained(checkpoint) and not config["data"]["class_path"].endswith("FewShot"):
        raise UsageError(f"A pretraining run resumes on FewShot only. {hint}")
    stored = checkpoint["zoo"].get("config", config)
    for key in _FIXED_ON_RESUME:
        if _look_up(stored, key) != _look_up(config, key):
            flag = key.replace("init_args.", "")
            raise UsageError(f"--{flag} cannot change when a run resumes. Leave it out.")


def _look_up(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = (config or {}).get(part)
    return config
