"""Keep `torch.compile` out of what it cannot trace, such as numba's kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def untraced(function: Callable[..., T], *arguments: Any) -> T:
    """Call it as it is. Marking it in advance would import the compiler, which takes a second."""
    if torch.compiler.is_compiling():
        function = torch.compiler.disable(function)
    return function(*arguments)
