"""Check that a checkpoint can give a model's arguments back."""

import inspect
import io
from collections.abc import Mapping
from typing import Any

import torch

from datamodules.errors import require
from datamodules.options import options_of


def defaults_of(kind: type) -> dict[str, Any]:
    """Return the defaults of a class's arguments, and of those that it passes on to its bases."""
    return {name: option.default for name, option in options_of(kind).items()}
