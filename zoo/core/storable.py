"""Check that a checkpoint can give a model's arguments back."""

import inspect
import io
from collections.abc import Mapping
from typing import Any

import torch

from datamodules.errors import require
from zoo.core.checkpoint_format import plain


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


def defaults_of(kind: type) -> dict[str, Any]:
    """Return the defaults of a class's arguments, and of those that it passes on to its bases."""
    signatures = (inspect.signature(base.__init__) for base in reversed(kind.__mro__))  # type: ignore[misc]
    return {name: p.default for each in signatures for name, p in each.parameters.items()}
