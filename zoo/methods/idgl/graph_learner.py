"""The learnable similarities, and the choice of how each one's graph is held."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from zoo.layers import devices
from zoo.layers.sparse import Matrix, SparseMatrix
from zoo.methods.idgl.graphs import TINY, Explicit, Factored, Graph, inverse, spans
from zoo.methods.idgl.tiles import Tiled

Similarity = Literal["cosine", "rbf", "attention"]

# The most entries kept between uses; larger graphs are rebuilt tile by tile. The features' graph is
# dear to rebuild and serves every pass, while those of the refinements are cheap and many.
FEATURE_BUDGET = 2**29
REFINEMENT_BUDGET = 2**25


class GraphLearner(nn.Module):
    """Learn a graph from node vectors: S_ij = (1/m) Σ_p s_p(v_i, v_j) over m heads, where s_p is

    - cosine: cos(w_p ⊙ v_i, w_p ⊙ v_j);
    - rbf: exp(−‖w_p ⊙ (v_i − v_j)‖² / 2);
    - attention: ⟨ReLU(v_i W_p), ReLU(v_j W_p)⟩ / √k, with W_p of shape [D, k].
    """

    def __init__(self, kind: Similarity, in_channels: int, heads: int, key_channels: int) -> None:
        super().__init__()
        self.kind, self.heads = kind, heads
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
            return Explicit(F.threshold(self.rbf(v.to_dense(), anchors), threshold, 0.0))
        u = self.factor(v)
        other = None if anchors is None else u[anchors]
        if hidden and threshold == 0:
            return Factored(u.to_dense(), (u if other is None else other).to_dense())
        if in_one_tile(u.shape[0], anchors, self.weight.device):
            if other is None:
                return Explicit(ThresholdedGram.apply(u.to_dense(), threshold))
            return Explicit(F.threshold(u.to_dense() @ other.to_dense().T, threshold, 0.0))
        return Tiled.of(u, other, threshold, REFINEMENT_BUDGET if hidden else FEATURE_BUDGET)

    def factor(self, v: Matrix) -> Matrix:
        """Return U with S = U Uᵀ: the heads' keys, or their unit vectors, side by side."""
        if self.kind == "attention":
            key_channels = self.weight.size(1) // self.heads
            return (v @ self.weight).relu() / math.sqrt(self.heads * math.sqrt(key_channels))
        if isinstance(v, Tensor) and devices.is_gpu(v.device):
            return _UnitHeads.apply(v[:, None] * self.weight).flatten(1)
        square_norms = v.square() @ self.weight.square().T
        scale = (square_norms > 0) * square_norms.clamp_min(TINY**2).rsqrt() / math.sqrt(self.heads)
        if isinstance(v, Tensor):
            return (v[:, None] * self.weight * scale[:, :, None]).flatten(1)
        values = v.values[:, None] * self.weight.T.contiguous().index_select(0, v.pattern.col)
        values = values * scale.index_select(0, v.pattern.row)
        return SparseMatrix(v.pattern.spread(self.heads), values.flatten())

    def rbf(self, v: Tensor, anchors: Tensor | None) -> Tensor:
        """Shapes: v [..., N, D], anchors [..., S] -> [..., N, S]."""
        # −‖a − b‖² / 2 = ⟨a, b⟩ − ‖a‖² / 2 − ‖b‖² / 2; centring limits the cancellation.
        a = (v - v.mean(-2, keepdim=True)).unsqueeze(-3) * self.weight[:, None]
        b = a if anchors is None else a.take_along_dim(anchors[..., None, :, None], -2)
        heads, a, b = a.shape[:-2], a.flatten(0, -3), b.flatten(0, -3)
        lengths = a.square().sum(2)[:, :, None] + b.square().sum(2)[:, None]
        return torch.baddbmm(lengths, a, b.mT, beta=-0.5).exp().unflatten(0, heads).mean(-3)


def in_one_tile(size: int, anchors: Tensor | None, device: torch.device) -> bool:
    """Whether the graph of `size` nodes is held as one tensor."""
    return len(spans((size, size if anchors is None else len(anchors)), device)[0]) == 1


class ThresholdedGram(torch.autograd.Function):
    """U Uᵀ where it is above the threshold. Shapes: [..., N, K] -> [..., N, N].

    Its backward pass is one product, where autograd would run two.
    """

    @staticmethod
    def forward(ctx: Any, u: Tensor, threshold: float) -> Tensor:
        a = torch.threshold_(u @ u.mT, threshold, 0.0)
        ctx.save_for_backward(u, a)
        return a

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        u, a = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, a, 0.0)
        return (grad + grad.mT).to(u.dtype) @ u, None


class _UnitHeads(torch.autograd.Function):
    """u = a / (√m ‖a‖), or 0 where a is 0, on [N, m, D], in a third of autograd's operations."""

    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Tensor:
        scale = inverse(a.norm(dim=2, keepdim=True).mul_(math.sqrt(a.size(1))))
        u = a * scale
        ctx.save_for_backward(u, scale)
        return u

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        u, scale = ctx.saved_tensors
        along = (grad * u).sum(2, keepdim=True)
        return grad.addcmul(u, along, value=-u.size(1)).mul_(scale)
