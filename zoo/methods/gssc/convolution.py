"""The global convolution, factorised."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from datamodules.options import Configurable
from zoo.methods.gssc.basis import Basis
from zoo.methods.gssc.options import ConvolutionOptions

_SELF_FACTORS = {"own": 2, "tied": 1, "none": 0}


class Spectrum(NamedTuple):
    """What all layers share. Node u's position z_u [d, r], with rows P[u, k] Φ[k], is not built."""

    basis: Basis  # P [N, d]
    phi: Tensor  # Φ [G, d, r], zero in unused slots
    degree_terms: Tensor  # [N, 2] rows of (1, log(1 + degree)), which make the scaling one product


class GSSCConv(Configurable, nn.Module):
    """H = (P (G ⊙ (Pᵀ X' Wo))) Wout + bias + ((P ⊙ P) Gs) ⊙ (X' Ws), in O(n d m).

    G = (Φ Wq) ⊙ (Φ Wk) and Gs = (Φ Wsq) ⊙ (Φ Wsk) are [d, m] per channel, or summed to [d, 1].
    X' = X ⊙ (a + log(1 + degree) b).
    """

    options: ConvolutionOptions

    def __init__(self, channels: int, phi_channels: int, **options: Any) -> None:
        super().__init__()
        self.options = form = self.parse_options(**options)
        self.shared = form.gain != "per_channel" and not form.selection
        self.width = phi_channels if self.shared else channels
        factors = 2 * form.projections + _SELF_FACTORS[form.self_term]
        self.kernels = _linear(factors, phi_channels, factors * self.width)  # Wq, Wk, Wsq, Wsk
        self.value = _linear(form.projections, channels, channels)  # Wo
        self.output = _linear(form.projections and form.output_map, channels, channels, bias=True)
        self.self_value = _linear(form.self_term != "none", channels, channels)  # Ws
        self.selection_kernels = _linear(form.selection, channels, 2 * channels)  # Wdq, Wdk
        self.selection_value = _linear(form.selection, channels, channels)  # Wdv
        scaling = torch.randn(2, channels) / (2 * channels) ** 0.5
        self.scaling = nn.Parameter(scaling) if form.degree_scaling else None  # a, b

    def forward(self, x: Tensor, spectrum: Spectrum) -> Tensor:
        """Shapes: [N, m] -> [N, m]."""
        basis = spectrum.basis
        if self.scaling is not None:
            x = x * (spectrum.degree_terms @ self.scaling)
        if self.selection_value is not None:
            return self._selective(x, spectrum)
        gain, self_gain = self.gains(spectrum.phi)
        # The maps on the channels commute with P, so they act on d coefficients, not on n nodes.
        coefficients = basis.project(x)
        if self.output is not None and self.value is not None and self.shared:
            coefficients = gain * (coefficients @ (self.output.weight @ self.value.weight).T)
        else:
            coefficients = gain * (coefficients if self.value is None else self.value(coefficients))
            if self.output is not None:
                coefficients = coefficients @ self.output.weight.T
        h = basis.expand(coefficients)
        if self.self_value is None:
            return h if self.output is None else h + self.output.bias
        h = torch.addcmul(h, basis.squared.expand(self_gain), self.self_value(x))
        return h if self.output is None else h.add_(self.output.bias)

    def factors(self, positions: Tensor) -> list[Tensor]:
        """Return [..., r] positions times Wq, Wk and, with a self term, Wsq and Wsk."""
        parts = [] if self.kernels is None else list(self.kernels(positions).split(self.width, -1))
        parts = parts if self.options.projections else [positions, positions, *parts]
        return parts + parts[-1:] * (len(parts) == 3)

    def gains(self, phi: Tensor) -> tuple[Tensor, Tensor]:
        """Return G and Gs, each [G, d, m] or [G, d, 1]. Without a self term, Gs is zero."""
        parts = self.factors(phi)
        gains = [left * right for left, right in zip(parts[::2], parts[1::2], strict=True)]
        gains = [gain.sum(-1, keepdim=True) for gain in gains] if self.shared else gains
        return gains[0], gains[1] if len(gains) > 1 else torch.zeros_like(gains[0])

    def selection_gain(self, phi: Tensor) -> Tensor:
        """Return Gd = (Φ Wdq) ⊙ (Φ Wdk), [G, d, m]."""
        assert self.selection_kernels is not None
        query, key = self.selection_kernels(phi).chunk(2, -1)
        return query * key

    def _selective(self, x: Tensor, spectrum: Spectrum) -> Tensor:
        """The same sums over z̃_u[k] = Σ_j P[u, j] Gd[j] ⊙ ((Φ[k] ⊙ M[j, k]) Wdv), in O(n d² m).

        M[j, k] = Σ_v P[v, j] P[v, k] x_v. z̃ [N, d, m] does not factorise, so it is built.
        """
        assert self.selection_value is not None and self.value is not None
        basis, phi = spectrum.basis, spectrum.phi
        moments = basis.pairs.project(x).unflatten(1, (phi.size(1), -1))
        mixed = self.selection_gain(phi)[:, :, None] * self.selection_value(phi[:, None] * moments)
        query, key, *own = self.factors(basis.expand(mixed.flatten(2)).unflatten(1, phi.shape[1:]))
        state = basis.constant.project((key * self.value(x)[:, None]).flatten(1))
        h = (query * basis.constant.expand(state).view_as(query)).sum(1)
        h = h if self.output is None else self.output(h)
        return h if self.self_value is None else h + (own[0] * own[1]).sum(1) * self.self_value(x)


def _linear(wanted: object, inputs: int, outputs: int, bias: bool = False) -> nn.Linear | None:
    return nn.Linear(inputs, outputs, bias) if wanted else None
