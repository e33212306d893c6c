"""A method's options as a checkpoint stores them, and which of them a later run may change."""

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from datamodules import Spec
from datamodules.errors import require, some
from datamodules.options import Option, options_of
from zoo.core.options import SAME_TASK

_TIED_BY_NAME = {"knn": ("has_edges",), "label_smoothing": SAME_TASK}


def plain(value: Any) -> Any:
    """Replace the NumPy values and paths that `weights_only=True` would refuse."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value


def require_storable(model: str, arguments: Mapping[str, Any]) -> None:
    """Refuse, before training, what would make the checkpoint impossible to open safely."""
    for name, value in arguments.items():
        require(
            name == "spec" or _opens(plain(value)),
            f"{model}'s argument {name} holds a {type(value).__name__}, but a checkpoint can hold "
            "only tensors and plain values. Take a name or numbers, and build the object in "
            f"__init__. Or call self.save_hyperparameters(ignore={name!r}) there, and pass {name} "
            "to load_from_checkpoint again.",
        )


def _opens(value: Any) -> bool:
    if value is None or type(value) in (bool, int, float, str):
        return True
    buffer = io.BytesIO()
    try:
        torch.save(value, buffer)
        buffer.seek(0)
        torch.load(buffer, weights_only=True)
    except Exception:  # pickling fails in many ways
        return False
    return True


def changes(model: LightningModule, stored: Mapping[str, Any]) -> dict[str, str]:
    """Return each option that differs from the `stored` one, as its flag and its old value."""
    before = {name: option.default for name, option in _declarations(type(model)).items()}
    before |= stored
    if model.hparams["spec"]["level"] != "link":  # where off and not given are the same
        before["link_paths"] = model.hparams.get("link_paths")
    return {
        name: f"--model.{name} (it was {before.get(name)})"
        for name, value in model.hparams.items()
        if name != "spec"
        and not name.startswith("_")  # LightningCLI's own entries
        and _as_stored(value) != _as_stored(before.get(name))
    }


def require_same_options(model: LightningModule, stored: Mapping[str, Any]) -> None:
    """Refuse to resume under other options than the `stored` ones, but for those that are free."""
    free = {name for name, o in _declarations(type(model)).items() if o.on_resume == "free"}
    changed = [flag for name, flag in changes(model, stored).items() if name not in free]
    require(
        not changed,
        f"{some(changed)} cannot change when a run resumes, as the loss would no longer be the "
        "same. Leave it out, or start a new run from these weights with --init_from.",
    )


def _as_stored(value: Any) -> Any:
    value = value.tolist() if isinstance(value, Tensor) else value
    return list(value) if isinstance(value, tuple) else value


def bound_to_data(kind: type) -> set[str]:
    """Return the names of a method's options that suit some targets or graphs only."""
    return {name for name, option in _declarations(kind).items() if option.tied_to}


def for_new_data(
    kind: type, stored: Mapping[str, Any], old: Spec, new: Spec | None
) -> dict[str, Any]:
    """Return the `stored` options that still hold for data of the spec `new`, or for any data."""
    ties = {name: option.tied_to for name, option in _declarations(kind).items()}
    if isinstance(stored.get("class_weights"), list):  # one weight for each of the old classes
        ties["class_weights"] += ("targets", "classes")
    return {
        name: value
        for name, value in stored.items()
        if all(new is not None and old.get(key) == new.get(key) for key in ties.get(name, ()))
    }


def _declarations(kind: Any) -> dict[str, Option]:
    """A plain parameter of a constructor declares nothing, so its name has to speak for it."""
    found = options_of(kind)
    for name in found.keys() - kind.options_class.declared.keys():
        found[name] = replace(found[name], tied_to=_TIED_BY_NAME.get(name, ()))
        if re.fullmatch(r"(\w+_)?dropout", name):
            found[name] = replace(found[name], on_resume="free")
    return found
