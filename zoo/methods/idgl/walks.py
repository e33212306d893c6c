"""Propagation over learned graphs."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from zoo.methods.idgl.graphs import Graph, inverse, select

# (F [N, K], rows) -> (Ã F)[rows]
Propagate = Callable[[Tensor, Tensor | None], Tensor]


@dataclass
class Walk:
    """One step of a random walk on a learned graph: f(A), or Δ⁻¹ R Λ⁻¹ Rᵀ through anchors."""

    graph: Graph
    row_scale: Tensor
    anchor_scale: Tensor | None

    @classmethod
    def on(cls, graph: Graph, anchored: bool) -> "Walk":
        return cls(graph, inverse(graph.row_sums), inverse(graph.column_sums) if anchored else None)

    def __call__(self, f: Tensor, rows: Tensor | None) -> Tensor:
        if self.anchor_scale is not None:
            f = self.anchor_scale * self.graph.rmatmul(f)
        return select(self.row_scale, rows) * self.graph.matmul(f, rows)

    def rows(self, rows: Tensor) -> Tensor:
        """Return the transition weights from all nodes into `rows`. Shape [R, N]."""
        weights = self.row_scale[rows] * self.graph.rows(rows)
        if self.anchor_scale is None:
            return weights
        return self.graph.matmul(self.anchor_scale * weights.T).T


@dataclass
class LearnedGraph:
    """The learned part of the last pass's graph: η f(A(t)) + (1 − η) f(A(1))."""

    first: Walk
    last: Walk
    refined_share: float

    def rows(self, rows: Tensor) -> Tensor:
        eta = self.refined_share
        return eta * self.last.rows(rows) + (1 - eta) * self.first.rows(rows)
