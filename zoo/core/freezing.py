"""Hold some of a model's weights and statistics as they are."""

from collections.abc import Collection
from typing import Any

from torch import nn


def freeze(model: nn.Module, names: Collection[str]) -> None:
    """Stop training the entries of the state dict that `names` lists. Dropout goes on."""
    for name, parameter in model.named_parameters():
        if name in names:
            parameter.requires_grad_(False)
    for name, part in model.named_modules():
        if f"{name}.running_mean" in names:
            # A hook, because Lightning and callbacks switch the whole model back to training.
            part.register_forward_pre_hook(_keep_statistics)


def _keep_statistics(norm: nn.Module, _: Any) -> None:
    norm.eval()
