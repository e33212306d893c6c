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


NORMS: dict[str, type] = {"none": nn.Identity, "batch": BatchNorm, "layer": nn.LayerNorm}
