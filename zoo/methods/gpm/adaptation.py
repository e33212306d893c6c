"""The paper's losses for a target graph whose labels are not known."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.adjoint import linear_map


class Discriminator(nn.Module):
    """DANN (Ganin et al., 2016): it learns to tell the domains apart, and the encoder unlearns."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the mean of the two domains' cross-entropies. Shapes: [R, d], [R', d] -> []."""
        logits = [self.layers(linear_map(z, torch.clone, torch.neg)) for z in (source, target)]
        return (F.softplus(logits[0]).mean() + F.softplus(-logits[1]).mean()) / 2


class SpectralSmoothness:
    """SSReg (You et al., 2023) on one domain: mean(max(0, |R_i − R_(i+1)| − τ)), with R = Uᵀ H.

    U [n, K] holds the `vectors`, by ascending eigenvalue. R needs every node, so H [n, d] is a
    table of each node's latest embedding. A batch of B of the n nodes renews its rows, and its
    gradient is scaled by n / B to stand for all.
    """

    def __init__(self, vectors: Tensor, embeddings: Tensor, margin: float) -> None:
        self._vectors, self._table, self._margin = vectors, embeddings.to(vectors.dtype), margin
        with torch.autocast(vectors.device.type, enabled=False):
            self._spectrum = vectors.T @ self._table

    def __call__(self, rows: Tensor, embeddings: Tensor) -> Tensor:
        """Shapes: distinct rows [B], their embeddings [B, d] -> []."""
        live = embeddings.to(self._table.dtype)
        fixed, vectors = live.detach(), self._vectors[rows].T
        with torch.autocast(vectors.device.type, enabled=False):
            self._spectrum = self._spectrum + vectors @ (fixed - self._table[rows])
            spectrum = self._spectrum + len(self._table) / len(rows) * (vectors @ (live - fixed))
        self._table[rows] = fixed
        return (spectrum.diff(dim=0).abs() - self._margin).relu().mean()
