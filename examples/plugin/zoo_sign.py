"""A method in one file."""

from typing import Any, ClassVar

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import LGConv

from datamodules import Spec
from zoo import Method, MethodOptions, Output, option


class SIGNOptions(MethodOptions):
    hops: int = option(2, at_least=0)
    """How far the features diffuse, K."""
    hidden_channels: int = option(64, at_least=1)
    """The width, H."""


class SIGN(Method):
    """One layer over the features and their diffusions (Frasca et al., 2020).

    Z = ReLU([X, ÂX, …, Â^K X] W), with Â = D^-½ A D^-½. Shapes: X [N, F] -> Z [N, H].
    """

    options: SIGNOptions
    search_space: ClassVar[dict[str, Any]] = {
        "hops": [1, 2, 3],
        "lr": {"low": 1e-3, "high": 0.1, "log": True},
    }
    uses_edge_weights = True
    uses_edge_features = False

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        width = self.options.hidden_channels
        self.diffuse = LGConv()
        self.linear = nn.Linear((self.options.hops + 1) * spec["num_features"], width)
        self.head = self.task.head(width)

    def forward(self, batch: Data) -> Output:
        parts = [batch.x]
        for _ in range(self.options.hops):
            parts.append(self.diffuse(parts[-1], batch.edge_index, batch.edge_weight))
        z = self.linear(torch.cat(parts, dim=1)).relu()
        return Output(self.head(z, batch), z)
