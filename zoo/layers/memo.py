"""Remember what was derived from tensors that come back unchanged on every step."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from zoo.compat import edit_count
from zoo.layers.compiling import untraced
from zoo.layers.exporting import exporting

T = TypeVar("T")


class Memo(Generic[T]):
    """Holds the latest result of `build(*arguments)` while the same tensors come back unedited."""

    def __init__(self) -> None:
        self._entry: tuple[list[Any], tuple[Any, ...], T] | None = None

    def __call__(self, build: Callable[..., T], *arguments: Any) -> T:
        return build(*arguments) if exporting() else untraced(self._recall, build, arguments)

    def _recall(self, build: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        tensors = [a for a in arguments if isinstance(a, Tensor)]
        if any(t.requires_grad or t.is_inference() for t in tensors):
            return build(*arguments)
        key = [(id(a), edit_count(a)) if isinstance(a, Tensor) else a for a in arguments]
        # Tensors made in inference mode cannot enter a later backward pass.
        key.append(torch.is_inference_mode_enabled())
        if self._entry is None or self._entry[0] != key:
            # The arguments are kept so that their ids cannot be reused.
            self._entry = (key, arguments, build(*arguments))
        return self._entry[2]

    def __getstate__(self) -> dict[str, None]:
        return {"_entry": None}
