"""What IDGL's passes over one graph leave: their outputs, and a walk on each learned graph."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from callbacks import GraphTrace
from zoo.layers.sparse import Matrix
from zoo.methods.idgl.graphs import Graph, inverse, select
from zoo.methods.idgl.options import IDGLOptions

_ENTRIES_AT_ONCE = 2**23


class Walk:
    """One step of a random walk on a learned graph: f(A), or Δ⁻¹ R Λ⁻¹ Rᵀ through anchors."""

    def __init__(self, graph: Graph, anchored: bool) -> None:
        self.graph, self.row_scale = graph, inverse(graph.row_sums)
        self.anchor_scale = inverse(graph.column_sums) if anchored else None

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
class Passes:
    """One graph's passes: the first, then each refinement."""

    logits: list[Tensor] = field(default_factory=list)  # [R, C] for the rows asked for
    regularisers: list[dict[str, Tensor]] = field(default_factory=list)  # L_G's weighted terms
    changes: list[float] = field(default_factory=list)  # per refinement, what is compared with δ
    hidden: Tensor = field(init=False)  # [N, H], the last pass's last hidden layer
    first: Walk = field(init=False)
    last: Walk = field(init=False)

    def trace(
        self, initial: Matrix, options: IDGLOptions, nodes: Tensor | None = None, top: int = 20
    ) -> GraphTrace:
        """List the last pass's Ã on the edges that `GraphTrace` asks for, in strips of rows."""
        size, eta = initial.shape[0], options.refined_share
        if nodes is None:
            nodes = torch.arange(size, device=self.hidden.device)
        parts = []
        for rows in nodes.split(max(1, _ENTRIES_AT_ONCE // size)):
            given = initial[rows].to_dense()
            found = eta * self.last.rows(rows) + (1 - eta) * self.first.rows(rows)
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
        source, target, given, found = map(torch.cat, zip(*parts, strict=True))
        weight = torch.lerp(found, given, options.input_share)
        return GraphTrace(self.changes, torch.stack([source, target]), given, found, weight)
