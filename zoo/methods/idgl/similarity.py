"""The learnable similarities, and the choice of how each one's graph is held."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.sparse import Matrix, SparseMatrix, to_dense
from zoo.methods.idgl import graphs
from zoo.methods.idgl.graphs import TINY, Explicit, Factored, Graph
from zoo.methods.idgl.tiles import Tiled

Kind = Literal["cosine", "rbf", "attention"]

# The most entries kept between uses; larger graphs are rebuilt tile by tile. The features' graph is
# dear to rebuild and serves every pass, while those of the refinements are cheap and many.
FEATURE_BUDGET = 2**29
REFINEMENT_BUDGET = 2**25


class Similarity(nn.Module):
    """S_ij = (1/m) Σ_p s_p(v_i, v_j) over m heads, where s_p is

    - cosine: cos(w_p ⊙ v_i, w_p ⊙ v_j);
    - rbf: exp(−‖w_p ⊙ (v_i − v_j)‖² / 2);
    - attention: ⟨ReLU(v_i W_p), ReLU(v_j W_p)⟩ / √k, with W_p of shape [D, k].
    """

    def __init__(self, kind: Kind, in_channels: int, heads: int, key_channels: int) -> None:
        super().__init__()
        self.kind, self.heads, self.in_channels = kind, heads, in_channels
        shape = (in_channels, heads * key_channels) if kind == "attention" else (heads, in_channels)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))

    def forward(
        self, v: Matrix, anchors: Tensor | None, threshold: float, *, hidden: bool
    ) -> Graph:
        """Return A with A_ij = S_ij where S_ij > threshold, else 0.

        Shapes: v [N, D], anchors [S] -> [N, S], or [N, N] without anchors.
        `hidden` says that v is a hidden layer: dense, narrow and never negative.
        """
        if self.kind == "rbf":
            return Explicit(F.threshold(self.rbf(to_dense(v), anchors), threshold, 0.0))
        u = self.factor(v)
        other = None if anchors is None else u[anchors]
        if hidden and threshold == 0:
            return Factored(to_dense(u), to_dense(u if other is None else other))
        if u.shape[0] <= graphs.TILE:
            scores = to_dense(u) @ to_dense(u if other is None else other).T
            return Explicit(F.threshold(scores, threshold, 0.0))
        return Tiled.of(u, other, threshold, REFINEMENT_BUDGET if hidden else FEATURE_BUDGET)

    def factor(self, v: Matrix) -> Matrix:
        """Return U with S = U Uᵀ, for any kind but rbf."""
        return self._cosine_factor(v) if self.kind == "cosine" else self._attention_factor(v)

    def _cosine_factor(self, v: Matrix) -> Matrix:
        """Return U [N, m D] with S = U Uᵀ: each head's unit vectors side by side, over √m."""
        square_norms = squared(v) @ self.weight.square().T
        scale = (square_norms > 0) * square_norms.clamp_min(TINY**2).rsqrt() / math.sqrt(self.heads)
        if isinstance(v, Tensor):
            return (v[:, None] * self.weight * scale[:, :, None]).flatten(1)
        values = v.values[:, None] * self.weight.T.contiguous().index_select(0, v.pattern.col)
        values = values * scale.index_select(0, v.pattern.row)
        return SparseMatrix(v.pattern.spread(self.heads), values.flatten())

    def _attention_factor(self, v: Matrix) -> Tensor:
        key_channels = self.weight.size(1) // self.heads
        return (v @ self.weight).relu() / math.sqrt(self.heads * math.sqrt(key_channels))

    def rbf(self, v: Tensor, anchors: Tensor | None) -> Tensor:
        # −‖a − b‖² / 2 = ⟨a, b⟩ − ‖a‖² / 2 − ‖b‖² / 2; centring limits the cancellation.
        a = (v - v.mean(0)) * self.weight[:, None]
        b = a if anchors is None else a[:, anchors]
        lengths = a.square().sum(2)[:, :, None] + b.square().sum(2)[:, None]
        return torch.baddbmm(lengths, a, b.mT, beta=-0.5).exp().mean(0)


def squared(v: Matrix) -> Matrix:
    return v.square() if isinstance(v, Tensor) else v.with_values(v.values.square())
