"""Normalisation layers by name."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

Norm = Literal["none", "batch", "layer"]


class BatchNorm(nn.BatchNorm1d):
    """Falls back on its running statistics for fewer than two rows, which have no variance."""

    def forward(self, x: Tensor) -> Tensor:
        fresh = self.training and len(x) > 1
        statistics = self.running_mean, self.running_var
        return F.batch_norm(x, *statistics, self.weight, self.bias, fresh, 0.1, self.eps)


class FixedNorm(nn.Module):
    """Takes a BatchNorm's place and keeps its statistics, while the scale and shift train on."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: BatchNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        for name, buffer in norm.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return F.batch_norm(x, *statistics, self.weight, self.bias, False, 0.0, self.eps)


NORMS: dict[str, type] = {"none": nn.Identity, "batch": BatchNorm, "layer": nn.LayerNorm}
