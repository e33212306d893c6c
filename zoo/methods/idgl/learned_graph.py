"""Propagate over a learned graph, and list its edges."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from callbacks import GraphTrace
from zoo.layers.sparse import Matrix, to_dense
from zoo.methods.idgl.graphs import Graph, inverse, select

# (F [N, K], rows) -> (Ã F)[rows]
Propagate = Callable[[Tensor, Tensor | None], Tensor]

_ENTRIES_AT_ONCE = 2**23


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

    def trace(
        self,
        changes: list[float],
        initial: Matrix,
        input_share: float,
        nodes: Tensor | None = None,
        top: int = 20,
    ) -> GraphTrace:
        """List its mix with L0 on the edges that `GraphTrace` asks for, in strips of rows."""
        size = initial.shape[0]
        if nodes is None:
            nodes = torch.arange(size, device=self.first.row_scale.device)
        parts = []
        for rows in nodes.split(max(1, _ENTRIES_AT_ONCE // size)):
            given, found = to_dense(initial[rows]), self.rows(rows)
            own = torch.arange(len(rows), device=rows.device), rows
            listed = given > 0
            listed[own] = False
            budget = listed.sum(1, keepdim=True).clamp(min(top, size), size)
            others = found.index_put(own, found.new_zeros(()))
            strength, strongest = others.topk(int(budget.max()))
            wanted = (torch.arange(strength.size(1), device=rows.device) < budget) & (strength > 0)
            listed |= torch.zeros_like(listed).scatter_(1, strongest, wanted)
            listed[own] = given[own] + found[own] > 0
            row, source = listed.nonzero(as_tuple=True)
            parts.append((source, rows[row], given[row, source], found[row, source]))
        source, target, input_weight, learned_weight = map(torch.cat, zip(*parts, strict=True))
        weight = torch.lerp(learned_weight, input_weight, input_share)
        return GraphTrace(
            changes, torch.stack([source, target]), input_weight, learned_weight, weight
        )
