"""Build a method without its weights, to learn their shapes before anything is allocated."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import nn
from torch.overrides import TorchFunctionMode

from datamodules import UsageError

Model = TypeVar("Model")


class _StayOnMeta(TorchFunctionMode):
    """PyG's performer moves a new matrix to the CPU, which a tensor without values cannot."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is torch.Tensor.cpu else func(*args, **kwargs or {})


def dry_build(
    kind: Callable[..., Model], arguments: Mapping[str, Any], real: bool = False
) -> Model:
    """Return `kind(**arguments)` on the meta device, in silence and without a random draw.

    With `real`, a constructor that needs its tensors' values is run on the CPU instead.
    """
    with quietly():
        try:
            with torch.device("meta"), _StayOnMeta():
                return kind(**arguments)
        except Exception as error:
            if isinstance(error, UsageError) or not real:
                raise
            return kind(**arguments)


def shapes_of(weights: nn.Module | Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each entry of a state dict, or of a model's."""
    state = weights.state_dict() if isinstance(weights, nn.Module) else weights
    return {name: tuple(getattr(value, "shape", ())) for name, value in state.items()}


@contextmanager
def quietly() -> Iterator[None]:
    """Log no note or warning, and put the random state back afterwards."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with isolate_rng(include_cuda=False):
            yield
    finally:
        logging.disable(disabled)
