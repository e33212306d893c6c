"""What the zoo adds to a Lightning checkpoint, and how one is opened safely.

`checkpoint["zoo"]` holds `format`, the `model` class's path and, if a command wrote it, the
resolved `config` and the `selection` state. `frozen` names the weights that fine-tuning holds
still, if any, and `calibration` the validation errors. Everything is a tensor or a plain value.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule

import zoo
from datamodules.errors import UsageError, require, some

log = logging.getLogger(__name__)

FORMAT = 1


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


def stamp(checkpoint: dict[str, Any], model: type) -> None:
    name = model.__name__
    module = "zoo" if getattr(zoo, name, None) is model else model.__module__
    checkpoint.setdefault("zoo", {}).update(format=FORMAT, model=f"{module}.{name}")


def check(checkpoint: Any, name: str) -> None:
    ours = isinstance(checkpoint, dict) and "format" in checkpoint.get("zoo", ())
    require(ours, f"{name} was not written by a zoo method.")
    found = checkpoint["zoo"]["format"]
    require(
        found <= FORMAT,
        f"{name} has format {found} and this release reads up to {FORMAT}. Upgrade the package.",
    )


def is_pretrained(checkpoint: dict[str, Any]) -> bool:
    """Whether it was fitted on `FewShot`, and so is bound to no data's features or classes."""
    return "few_shot" in checkpoint["hyper_parameters"]["spec"]


def locate(name: str | Path) -> Path:
    """Return the user's own file if there is one, or else the shipped weights of that name."""
    path, shipped = Path(name).expanduser(), Path(__file__).with_name("weights")
    known = {file.stem: file for file in shipped.glob("*.ckpt")}
    return path if path.is_file() else known.get(str(name), path)


def load(path: Path) -> dict[str, Any]:
    require(
        not path.is_dir(), f"{path} is a folder. Name a checkpoint, such as {path / 'best.ckpt'}."
    )
    hint = "" if path.suffix else " The shipped weights are agentgfm-base."
    require(path.is_file(), f"There is no checkpoint {path}.{hint}")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise UsageError(
            f"{path} is damaged, or holds more than tensors and plain values "
            f"({type(error).__name__}), so it was not opened."
        ) from error
    check(checkpoint, str(path))
    return checkpoint


def load_weights(model: LightningModule, checkpoint: dict[str, Any]) -> None:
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
