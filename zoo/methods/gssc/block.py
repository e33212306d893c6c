"""One block: a local and a global branch side by side, then a feed-forward network."""

from typing import Literal

import torch
from torch import Tensor, nn

from zoo.layers.dropout import dropout
from zoo.layers.messages import Edges
from zoo.layers.norm import NORMS, Norm
from zoo.methods.gssc.operator import SpectralConv
from zoo.methods.gssc.spectrum import Spectrum

Layout = Literal["gps", "simple"]


class Block(nn.Module):
    """With L = Dropout(local(X, E)) and S = Dropout(conv(X)):

    gps:     Y = norm(X + L) + norm(X + S), and the output is norm(Y + FFN(Y)).
    simple:  the output is FFN(norm(X + L + S)).

    The gate weighs the two branches by 2α and 2(1 − α), with α = sigmoid(p) and p starting at 0.
    """

    def __init__(
        self,
        channels: int,
        local: nn.Module,
        conv: SpectralConv | None,
        *,
        layout: Layout = "gps",
        norm: Norm = "batch",
        gate: bool = False,
        dropout: float = 0.0,
        local_dropout: float = 0.0,
        global_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.local, self.conv, self.layout = local, conv, layout
        self.dropout, self.rates = dropout, (local_dropout, global_dropout)
        branches = 0 if layout == "simple" else 1 if conv is None else 2
        self.branch_norms = nn.ModuleList(NORMS[norm](channels) for _ in range(branches))
        self.norm = NORMS[norm](channels)
        self.widen, self.narrow = (
            nn.Linear(channels, 2 * channels),
            nn.Linear(2 * channels, channels),
        )
        self.gate = nn.Parameter(torch.zeros(())) if gate else None

    def forward(
        self, x: Tensor, e: Tensor, edges: Edges, spectrum: Spectrum | None
    ) -> tuple[Tensor, Tensor]:
        """Shapes: x [N, m], e [E, m] -> the same."""
        local, e = self.local(x, e, edges)
        parts = [local] if self.conv is None else [local, self.conv(x, spectrum)]
        parts = [dropout(h, p, self.training) for h, p in zip(parts, self.rates, strict=False)]
        if self.layout == "simple":
            return self._feed_forward(self.norm(x + self._join(parts))), e
        y = self._join([norm(x + h) for h, norm in zip(parts, self.branch_norms, strict=True)])
        return self.norm(y + self._feed_forward(y)), e

    def gate_weights(self) -> tuple[Tensor | float, Tensor | float]:
        """Return the weights of the local and the global branch."""
        if self.gate is None:
            return 1.0, 1.0
        return 2 * self.gate.sigmoid(), 2 * (-self.gate).sigmoid()

    def _join(self, parts: list[Tensor]) -> Tensor:
        if self.gate is not None:
            parts = [weight * h for weight, h in zip(self.gate_weights(), parts, strict=True)]
        return sum(parts[1:], parts[0])

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = dropout(self.widen(x).relu_(), self.dropout, self.training)
        return dropout(self.narrow(hidden), self.dropout, self.training)
