"""φ, which turns a graph's eigenvalues into the features Φ that all layers' gains are made of."""

import torch
from torch import Tensor, nn

from datamodules.precompute.eigenpairs import Laplacian

_ROUNDS = 3
_MARGIN = 1.1


def _stage(in_channels: int, width: int) -> list[nn.Module]:
    return [nn.Linear(in_channels, width), nn.LayerNorm(width), nn.SiLU()]


class EigenvalueNetwork(nn.Module):
    """φ, equivariant over a graph's eigenvalues.

    e_k = SiLU(LN(Linear(√λ_k))); then three times e_k ← e_k + B(e_k) ⊙ mean_j A(e_j).
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lift = nn.Sequential(*_stage(1, width))
        self.pooled, self.own = (
            nn.ModuleList(
                nn.Sequential(*_stage(width, width), *_stage(width, width)) for _ in range(_ROUNDS)
            )
            for _ in "AB"
        )

    def forward(self, eigenvalues: Tensor) -> Tensor:
        """Shapes: [G, d], zero in unused slots -> Φ [G, d, r]."""
        mask = (eigenvalues != 0).to(eigenvalues.dtype)[..., None]
        weights = (mask / mask.sum(1, keepdim=True).clamp_min(1)).mT
        e = self.lift(eigenvalues.abs().sqrt().copysign(eigenvalues)[..., None])
        for pooled, own in zip(self.pooled, self.own, strict=True):
            e = e + own(e) * (weights @ pooled(e))
        return e * mask


class Polynomials(nn.Module):
    """Our φ without weights: Chebyshev's T_0(t), ..., T_{r−1}(t), for t between −1 and 1.

    For the adjacency matrix t = λ / ρ, so that the gains are sums of its powers. For a Laplacian
    t = 2 √(λ / ρ) − 1, which spreads out the slow modes. ρ is 2 for the normalised one. Otherwise
    it is a tenth above the largest |λ| of the first training batch, and larger ones count as ρ.
    """

    radius: Tensor

    def __init__(self, width: int, laplacian: Laplacian) -> None:
        super().__init__()
        self.width, self.signed = width, laplacian == "adjacency"
        self.register_buffer("radius", torch.tensor(2.0 * (laplacian == "normalised")))

    def forward(self, eigenvalues: Tensor) -> Tensor:
        """Shapes: [G, d], zero in unused slots -> Φ [G, d, r]."""
        if self.training:
            self.radius.copy_(self.radius.where(self.radius > 0, _MARGIN * eigenvalues.abs().max()))
        t = (eigenvalues / self.radius.where(self.radius > 0, 1.0)).clamp(-1, 1)
        angle = (t if self.signed else 2 * t.sqrt() - 1).acos()
        degrees = torch.arange(self.width, device=t.device)
        return (angle[..., None] * degrees).cos() * (eigenvalues != 0)[..., None]


class FilterTable(nn.Module):
    """Stands in for φ with random features: a learned row per filter, shared by its samples."""

    def __init__(self, filters: int, samples: int, width: int) -> None:
        super().__init__()
        self.samples, self.table = samples, nn.Parameter(torch.randn(filters, width) / 2)

    def forward(self, graphs: int) -> Tensor:
        """Returns Φ [G, filters × samples, r]."""
        return self.table.repeat_interleave(self.samples, dim=0).expand(graphs, -1, -1)
