"""The learnable similarities, and the choice of how each one's graph is held."""

import math
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from datamodules.errors import require_choice
from zoo.layers import devices
from zoo.layers.edgewise import edge_dots
from zoo.layers.resetting import Resettable
from zoo.layers.sparse import Matrix, Pattern, SparseMatrix
from zoo.methods.idgl.graphs import TINY, Explicit, Factored, Graph, inverse, spans
from zoo.methods.idgl.tiles import Tiled

Similarity = Literal["cosine", "rbf", "attention"]

# The most entries kept between uses; larger graphs are rebuilt tile by tile. The features' graph is
# dear to rebuild and serves every pass, while those of the refinements are cheap and many.
FEATURE_BUDGET = 2**29
REFINEMENT_BUDGET = 2**25
_SCORES_AT_ONCE = 2**22


class GraphLearner(Resettable):
    """Learn a graph from node vectors: S_ij = (1/m) Σ_p s_p(v_i, v_j) over m heads, where s_p is

    - cosine: cos(w_p ⊙ v_i, w_p ⊙ v_j);
    - rbf: exp(−‖w_p ⊙ (v_i − v_j)‖² / 2);
    - attention: ⟨ReLU(v_i W_p), ReLU(v_j W_p)⟩ / √k, with W_p of shape [D, k].

    Args:
        in_channels: D.
        heads: m.
        similarity: One of those three.
        top: How many edges each node receives at most, its own loop among them.
        threshold: The similarity that an edge has to exceed.
        key_channels: k.
    """

    def __init__(
        self,
        in_channels: int,
        heads: int = 4,
        similarity: Similarity = "cosine",
        top: int = 10,
        threshold: float = 0.0,
        key_channels: int = 16,
    ) -> None:
        super().__init__()
        require_choice("similarity", similarity, get_args(Similarity))
        self.kind, self.heads, self.top, self.threshold = similarity, heads, top, threshold
        attends = similarity == "attention"
        shape = (in_channels, heads * key_channels) if attends else (heads, in_channels)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))

    def forward(
        self,
        x: Any,
        batch: Tensor | None = None,
        *,
        whole: bool = False,
        anchors: Tensor | None = None,
        hidden: bool = False,
    ) -> Any:
        """Return `edge_index` [2, E] and the differentiable `edge_weight` [E], in O(N² D) time.

        Args:
            x: [N, D].
            batch: [N], each node's graph. No edge joins two graphs.
            whole: Return every S_ij above the threshold, as IDGL uses them. They come as an [N, N]
                matrix that is never built: multiply by it with `.matmul(f)`.
            anchors: With `whole`, [S] nodes that alone make the columns.
            hidden: With `whole`, says that x is dense, narrow and never negative, which is quicker.
        """
        if whole:
            return self._whole(x, anchors, self.threshold, hidden)
        u = None if self.kind == "rbf" else self.factor(x).to_dense()
        target, source = self._strongest(x, u, batch)
        if u is None:
            gaps = (x[target] - x[source]).square() @ self.weight.square().T
            return torch.stack([source, target]), (-gaps / 2).exp().mean(1)
        pattern = Pattern.from_sorted(target, source, len(x), len(x))
        return torch.stack([source, target]), edge_dots(pattern, u, u)

    @torch.no_grad()
    def _strongest(self, x: Tensor, u: Tensor | None, batch: Tensor | None) -> Tensor:
        """Return [2, E] targets and sources, sorted."""
        nodes, found = torch.arange(len(x), device=x.device), []
        for rows in nodes.split(max(1, _SCORES_AT_ONCE // max(1, len(x)))):
            scores = self.rbf(x, rows).T if u is None else u[rows] @ u.T
            if batch is not None:
                scores = scores.masked_fill(batch[rows, None] != batch, -torch.inf)
            values, sources = scores.topk(min(self.top, len(x)))
            sources, order = sources.sort()
            pairs = torch.stack([rows[:, None].expand_as(sources), sources])
            found.append(pairs[:, values.gather(1, order) > self.threshold])
        return torch.cat(found, dim=1)

    def _whole(self, v: Matrix, anchors: Tensor | None, threshold: float, hidden: bool) -> Graph:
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
