"""Check that a checkpoint can give a model's arguments back."""

import inspect
from typing import Any

from datamodules.options import options_of


def defaults_of(kind: type) -> dict[str, Any]:
    """Return the defaults of a class's arguments, and of those that it passes on to its bases."""
    signatures = (inspect.signature(base.__init__) for base in reversed(kind.__mro__))
    found = {name: p.default for each in signatures for name, p in each.parameters.items()}
    declared = options_of(kind) if hasattr(kind, "options_class") else {}
    return found | {name: option.default for name, option in declared.items()}
