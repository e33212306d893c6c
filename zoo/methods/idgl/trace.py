"""List the edges of IDGL's final graph, a strip of rows at a time."""

import torch
from torch import Tensor

from callbacks import GraphTrace
from zoo.layers.sparse import Matrix, to_dense
from zoo.methods.idgl.walks import LearnedGraph

_ENTRIES_AT_ONCE = 2**23


def trace_graph(
    changes: list[float],
    initial: Matrix,
    learned: LearnedGraph,
    input_share: float,
    *,
    nodes: Tensor | None = None,
    top: int = 20,
) -> GraphTrace:
    """Describe λ L0 + (1 − λ) `learned` on the edges that `GraphTrace` asks for."""
    size = initial.shape[0]
    if nodes is None:
        nodes = torch.arange(size, device=learned.first.row_scale.device)
    parts = []
    for rows in nodes.split(max(1, _ENTRIES_AT_ONCE // size)):
        given, found = to_dense(initial[rows]), learned.rows(rows)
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
    return GraphTrace(changes, torch.stack([source, target]), input_weight, learned_weight, weight)
