"""A method in one file."""

from typing import Any, ClassVar

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import LGConv

from datamodules import Spec, UsageError
from zoo import Method, Output


class SIGN(Method):
    """One layer over the features and their diffusions (Frasca et al., 2020).

    Z = ReLU([X, ÂX, …, Â^K X] W), with Â = D^-½ A D^-½. Shapes: X [N, F] -> Z [N, H].

    Args:
        hops: K.
        hidden_channels: H.
    """

    search_space: ClassVar[dict[str, Any]] = {
        "hops": [1, 2, 3],
        "lr": {"low": 1e-3, "high": 0.1, "log": True},
    }
    uses_edge_weights = True
    uses_edge_features = False

    def __init__(
        self, spec: Spec, *, hops: int = 2, hidden_channels: int = 64, **options: Any
    ) -> None:
        super().__init__(spec, **options)
        if hops < 0 or hidden_channels < 1:
            raise UsageError("hops must be at least 0, and hidden_channels at least 1.")
        self.hops, self.diffuse = hops, LGConv()
        self.linear = nn.Linear((hops + 1) * spec["num_features"], hidden_channels)
        self.head = self.task.head(hidden_channels)

    def forward(self, batch: Data) -> Output:
        parts = [batch.x]
        for _ in range(self.hops):
            parts.append(self.diffuse(parts[-1], batch.edge_index, batch.edge_weight))
        z = self.linear(torch.cat(parts, dim=1)).relu()
        return Output(self.head(z, batch), z)
