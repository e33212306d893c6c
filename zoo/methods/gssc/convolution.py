"""The global convolution, factorised."""

from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Eigenpairs
from datamodules.errors import require
from datamodules.segments import offsets
from zoo.layers.memo import Memo
from zoo.layers.resetting import Resettable
from zoo.methods.gssc.basis import Basis, Tiling
from zoo.methods.gssc.filters import EigenvalueNetwork, Polynomials
from zoo.methods.gssc.options import ConvolutionOptions

_SELF_FACTORS = {"own": 2, "tied": 1, "none": 0}


class Spectrum(NamedTuple):
    """What all layers share. Node u's position z_u [d, r], with rows P[u, k] Φ[k], is not built."""

    basis: Basis  # P [N, d]
    phi: Tensor  # Φ [G, d, r], zero in unused slots
    degree_terms: Tensor  # [N, 2] rows of (1, log(1 + degree)), which make the scaling one product

    @classmethod
    def of(cls, basis: Basis, phi: Tensor, degree: Tensor) -> Self:
        log_degree = degree.to(basis.vectors.dtype).log1p()[:, None]
        return cls(basis, phi, nn.functional.pad(log_degree, (1, 0), value=1.0))


class GSSCConv(Resettable):
    """GSSC's global convolution, by which every node hears from all others of its graph.

    H = (P (G ⊙ (Pᵀ X' Wo))) Wout + bias + ((P ⊙ P) Gs) ⊙ (X' Ws), in O(n d m).

    G = (Φ Wq) ⊙ (Φ Wk) and Gs = (Φ Wsq) ⊙ (Φ Wsk) are [d, m] per channel, or summed to [d, 1].
    X' = X ⊙ (a + log(1 + degree) b). P [n, d] holds the eigenvectors, and Φ = φ(eigenvalues).

    Args:
        channels: The width of the input and of the output, m.
        phi_channels: The width of Φ, r. It is 32 by default, and m with `selection`.
        phi: The paper's `network`, or our `polynomial`, which needs a Laplacian's eigenvalues.
            None is for layers that share one φ, and are given a `Spectrum`.
    """

    options: ConvolutionOptions

    def __init__(
        self,
        channels: int,
        phi_channels: int | None = None,
        phi: Literal["network", "polynomial"] | None = "network",
        **options: Any,
    ) -> None:
        super().__init__()
        self.options = form = self.parse_options(**options)
        phi_channels = phi_channels or (channels if form.selection else 32)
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
        self.phi: nn.Module | None = None
        if phi == "network":
            self.phi = EigenvalueNetwork(phi_channels)
        elif phi is not None:
            require(phi == "polynomial", f"phi must be 'network' or 'polynomial', not {phi!r}.")
            self.phi = Polynomials(phi_channels, "combinatorial")
        self._solved: Memo[tuple[Tensor, Tensor]] = Memo()
        self._basis: Memo[Basis] = Memo()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Spectrum,
        eigenvalues: Tensor | None = None,
        eigenvectors: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Shapes: x [N, m] -> [N, m].

        Args:
            x: The nodes' vectors.
            edge_index: [2, E], or all that the layer needs of the graph as a `Spectrum`.
            eigenvalues: [G, d], as `Eigenpairs` attaches them. If they are left out, 16 are
                computed for every new `edge_index`, which suits one graph and not mini-batches.
            eigenvectors: [N, d], likewise.
            batch: [N], each node's graph, ascending.
        """
        if isinstance(edge_index, Spectrum):
            return self._convolve(x, edge_index)
        if eigenvalues is None or eigenvectors is None:
            eigenvalues, eigenvectors = self._solved(_solve, edge_index, batch, len(x))
        basis = self._basis(_basis_of, eigenvectors, batch, x.dtype)
        require(self.phi is not None, "This layer has no phi of its own. Give it a Spectrum.")
        require(
            len(eigenvalues) == basis.tiling.graphs,
            f"eigenvalues has {len(eigenvalues)} rows, one for each graph. Give their batch too.",
        )
        phi = self.phi(eigenvalues.to(x.dtype))  # type: ignore[misc]
        return self._convolve(x, Spectrum.of(basis, phi, edge_index[1].bincount(minlength=len(x))))

    def _convolve(self, x: Tensor, spectrum: Spectrum) -> Tensor:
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


def _bounds(batch: Tensor | None, nodes: int, device: torch.device) -> Tensor:
    return offsets(torch.tensor([nodes], device=device) if batch is None else batch.bincount())


def _solve(edge_index: Tensor, batch: Tensor | None, nodes: int) -> tuple[Tensor, Tensor]:
    ordered = edge_index[:, edge_index[0].argsort()]  # which groups them by graph
    graph = Data(edge_index=ordered, ptr=_bounds(batch, nodes, edge_index.device), num_nodes=nodes)
    found = Data(**Eigenpairs().compute(graph.cpu())).to(edge_index.device)
    return found.eigenvalues, found.eigenvectors


def _basis_of(vectors: Tensor, batch: Tensor | None, dtype: torch.dtype) -> Basis:
    return Basis(vectors.to(dtype), Tiling(_bounds(batch, len(vectors), vectors.device)))


def _linear(wanted: object, inputs: int, outputs: int, bias: bool = False) -> nn.Linear | None:
    return nn.Linear(inputs, outputs, bias) if wanted else None
