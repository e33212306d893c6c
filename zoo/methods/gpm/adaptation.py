"""Losses on nodes whose labels are not known, such as those of a target graph."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.adjoint import linear_map
from zoo.layers.precision import precise


def consistency(noisy: Tensor, clean: Tensor, class_counts: Sequence[int] | None = None) -> Tensor:
    """The mean of ‖p − q‖² over R nodes. Shapes: logits with dropout and without, both [R, C].

    p is the noisy prediction, and the target q_c ∝ p′_c² sharpens the clean one. With counts, q_c
    also has the factor √(count_c / mean p′_c). That holds back a class which is predicted too
    often, and which would take over a graph that has no labels of its own.
    """
    guess = precise(clean.detach()).log_softmax(1)
    target = 2 * guess
    if class_counts is not None:
        target += (guess.new_tensor(class_counts).log() - guess.logsumexp(0)) / 2
    return (precise(noisy).softmax(1) - target.softmax(1)).square().sum(1).mean()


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
