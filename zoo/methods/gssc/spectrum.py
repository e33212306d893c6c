"""What every layer shares: the basis, the features Φ of its eigenvalues, and the degrees."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from zoo.methods.gssc.basis import Basis

_ROUNDS = 3


@dataclass(frozen=True)
class Spectrum:
    """Node u's position is z_u [d, r], with z_u[k] = P[u, k] Φ[k]. It is never built.

    Attributes:
        basis: P [N, d].
        phi: Φ [G, d, r], zero in unused slots.
        log_degree: [N, 1], log(1 + degree).
    """

    basis: Basis
    phi: Tensor
    log_degree: Tensor

    @cached_property
    def degree_terms(self) -> Tensor:
        """[N, 2] rows of (1, log(1 + degree)), which make the degree scaling one product."""
        return nn.functional.pad(self.log_degree, (1, 0), value=1.0)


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
        mask = (eigenvalues > 0).to(eigenvalues.dtype)[..., None]
        weights = (mask / mask.sum(1, keepdim=True).clamp_min(1)).mT
        e = self.lift(eigenvalues.sqrt()[..., None])
        for pooled, own in zip(self.pooled, self.own, strict=True):
            e = e + own(e) * (weights @ pooled(e))
        return e * mask


class FilterTable(nn.Module):
    """Stands in for φ with random features: a learned row per filter, shared by its samples."""

    def __init__(self, filters: int, samples: int, width: int) -> None:
        super().__init__()
        self.samples, self.table = samples, nn.Parameter(torch.randn(filters, width) / 2)

    def forward(self, graphs: int) -> Tensor:
        """Returns Φ [G, filters × samples, r]."""
        return self.table.repeat_interleave(self.samples, dim=0).expand(graphs, -1, -1)
