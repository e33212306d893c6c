"""The final model: a local part, the forest, and their mix."""

import math

import torch
from torch import Tensor, nn

from zoo.layers.dropout import dropout
from zoo.layers.sparse import Matrix
from zoo.methods.fgl.aggregators import Aggregator
from zoo.methods.fgl.settings import Fuser
from zoo.methods.fgl.trees import Trees


class FGLNetwork(nn.Module):
    """H = L^K_L X W_H, and H″ = (1 − γ) H′ + γ H with H′ what the aggregator makes of H."""

    def __init__(self, in_channels: int, width: int, aggregator: Aggregator, fuser: Fuser) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(in_channels, width) / math.sqrt(3 * in_channels))
        self.aggregator, self.fuser = aggregator, fuser

    def forward(self, x: Matrix, local: Matrix, trees: Trees | None) -> Tensor:
        """Shapes: x [N, F], L [N, N] -> H″ [N, d]. Without trees it is H."""
        fuser = self.fuser
        h = dropout(x, fuser.input_dropout, self.training) @ self.weight
        for _ in range(fuser.hops):
            h = local @ h
        if trees is not None:
            heard = self.aggregator(h, trees)
            h = heard.lerp(h.to(heard.dtype), fuser.local_share).to(self.weight.dtype)
        return dropout(h, fuser.dropout, self.training)
