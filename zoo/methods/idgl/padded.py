"""A bucket's learned graphs, as padded tensors. A node counts as often as its weight says.

Padding weighs 0, which keeps it out of every sum. A word weighs the number of its uses.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from zoo.methods.idgl.graph_learner import GraphLearner, thresholded_gram
from zoo.methods.idgl.graphs import TINY, inverse
from zoo.methods.idgl.options import IDGLOptions


def pick(values: Tensor, anchors: Tensor | None) -> Tensor:
    """Shapes: [B, n, K], anchors [B, s] -> [B, s, K]."""
    if anchors is None:
        return values
    return values.gather(1, anchors[:, :, None].expand(-1, -1, values.size(2)))


def compare(module: GraphLearner, v: Tensor, anchors: Tensor | None, threshold: float) -> Tensor:
    """Return S where it is above `threshold`. Shapes: v [B, n, D] -> [B, n, n] or [B, n, s]."""
    if module.kind == "rbf":
        return torch.threshold(module.rbf(v, anchors), threshold, 0.0)
    u = module.factor(v.flatten(0, 1))
    assert isinstance(u, Tensor)
    u = u.unflatten(0, v.shape[:2])
    if anchors is None:
        return thresholded_gram(u, threshold)
    return torch.threshold_(u @ pick(u, anchors).mT, threshold, 0.0)


@dataclass
class Padded:
    """A [B, n, n], or R [B, n, s] through anchors.

    Attributes:
        a: The similarities above the threshold.
        rows: [B, n, 1] weights of the nodes.
        cols: [B, 1, n] weights of the nodes, or [B, 1, s] of the anchors.
        anchored: Whether this is R.
    """

    a: Tensor
    rows: Tensor
    cols: Tensor
    anchored: bool

    @cached_property
    def weighted(self) -> Tensor:
        return self.a * self.cols

    @cached_property
    def degrees(self) -> Tensor:
        return self.weighted.sum(2, keepdim=True)

    def walk(self, share: float) -> list[Tensor]:
        """Return the factors of `share` times f(A), or times Δ⁻¹ R and Λ⁻¹ Rᵀ."""
        last = self.weighted * (share * inverse(self.degrees))
        if not self.anchored:
            return [last]
        sent = self.a * self.rows
        return [last, (sent * inverse(sent.sum(1, keepdim=True))).mT]

    def square_norm(self, other: Tensor | None = None) -> Tensor:
        """Return ‖A‖², or ‖A − other‖². Shape [B]."""
        gap = self.a if other is None else self.a - other
        return ((gap * gap * self.cols).sum(2, keepdim=True) * self.rows).sum((1, 2))

    def regularisers(self, distances: Tensor | None, options: IDGLOptions) -> dict[str, Tensor]:
        """Return the terms of L_G, each [B]; through anchors, those of B′ = Rᵀ Δ⁻¹ R.

        `distances` is what `half_distances` gives for the nodes, or for the anchors.
        """
        graph, terms = self, {}
        if self.anchored and (options.smoothness or options.connectivity or options.sparsity):
            two_step = self.a.mT @ (self.a * (self.rows * inverse(self.degrees)))
            graph = Padded(two_step, self.cols.mT, self.cols, False)
        size = graph.rows.sum((1, 2))
        if distances is not None:
            terms["smoothness"] = (graph.a * distances).sum((1, 2)) * options.smoothness / size**2
        if options.connectivity:
            barrier = ((graph.degrees + TINY).log() * graph.rows).sum((1, 2))
            terms["connectivity"] = -options.connectivity * barrier / size
        if options.sparsity:
            terms["sparsity"] = graph.square_norm() * options.sparsity / size**2
        return terms


@torch.no_grad()
def half_distances(x: Tensor, weights: Tensor) -> Tensor:
    """Return w_i w_j ‖x_i − x_j‖² / 2. Shapes: x [B, n, D], weights [B, 1, n] -> [B, n, n].

    X is a constant here, or learned word vectors could lower the smoothness by collapsing.
    """
    half = x.square().sum(2, keepdim=True) / 2
    return torch.baddbmm(half + half.mT, x, x.mT, alpha=-1) * weights * weights.mT
