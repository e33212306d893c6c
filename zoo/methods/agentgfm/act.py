"""Act, by sparse products: no message is built for an edge.

r = (P low) W_lowᵀ + (Q high) W_highᵀ, with P(i, u) = μ ρ and Q(i, u) = μ (1 − ρ) λ_high.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.layers.edgewise import edge_dots, edge_sums, row_sums
from zoo.layers.sparse import Pattern, SparseMatrix
from zoo.methods.agentgfm.parts import Parts
from zoo.methods.agentgfm.settings import TINY


@dataclass
class Acted:
    """The outcome of a round's steps.

    Attributes:
        heard: [N, d], Σ_t r.
        carrier: [N, d], the last c.
        depth: [N], the steps that each node took.
        budget: [N], the last b.
        costs: Per step, the means of γ and μ over the edges and of the next a over the nodes.
        reception, channel: Per step, γ and ρ on the edges into nodes that were active.
    """

    heard: Tensor
    carrier: Tensor
    depth: Tensor
    budget: Tensor
    costs: list[Tensor] = field(default_factory=list)
    reception: list[Tensor] = field(default_factory=list)
    channel: list[Tensor] = field(default_factory=list)


class _Receivers(NamedTuple):
    """Some nodes and the edges into them. None stands for all."""

    pattern: Pattern
    nodes: Tensor | None = None
    edges: Tensor | None = None

    @classmethod
    def among(cls, graph: Pattern, active: Tensor) -> "_Receivers":
        nodes = active.nonzero()[:, 0]
        if len(nodes) == len(active):
            return cls(graph)
        part = SparseMatrix(graph, torch.arange(len(graph.col), device=nodes.device))[nodes]
        return cls(part.pattern, nodes, part.values)

    def rows(self, x: Tensor) -> Tensor:
        return x if self.nodes is None else x.index_select(0, self.nodes)

    def entries(self, x: Tensor) -> Tensor:
        return x if self.edges is None else x.index_select(0, self.edges)

    def write(self, x: Tensor, rows: Tensor) -> Tensor:
        return rows if self.nodes is None else x.index_copy_(0, self.nodes, rows.to(x.dtype))


def act(
    parts: Parts, h: Tensor, error: Tensor, graph: Pattern, planned: Tensor, skip: bool
) -> Acted:
    """Run a round's steps. Row i of `graph` lists the sources of i.

    With `skip`, halted nodes enter no node network and the loop ends once all have halted. That
    leaves every state exact, but loses the costs and the straight-through gradients.

    Shapes: h [N, d], ε [N], and the stand-ins' depths `planned` [N].
    """
    settings, size = parts.settings, len(h)
    active, gamma = h.new_ones(size), h.new_ones(len(graph.col))
    out = Acted(torch.zeros_like(h), h, torch.zeros_like(active), torch.ones_like(active))
    keys, who = parts.keys(h), _Receivers(graph)
    if skip:
        out.carrier = h.clone()  # written in place
    errors = error.index_select(0, graph.col), error.index_select(0, graph.row)
    for step in range(settings.steps):
        c, gamma = out.carrier, gamma.detach()
        background = gamma / (row_sums(graph, gamma).index_select(0, graph.row) + TINY)
        low = edge_sums(graph, background, c)
        query, key, channel_query, channel_key = keys.chunk(4, dim=1)
        budget = out.budget.index_select(0, graph.col)
        if settings.variant != "no_reception":  # halted nodes need it too, for their background
            score = edge_dots(graph, key, query) / math.sqrt(key.size(1))
            gamma = (score + parts.reception(*errors, budget)[:, 0]).sigmoid()

        edges, a, own = who.pattern, who.rows(active), who.rows(c)
        sides = [who.entries(side) for side in (*errors, budget)]
        rho = _channel(parts, who, c, channel_key, channel_query, sides)
        receives = a.index_select(0, edges.row)
        strength = receives * sides[2] * who.entries(gamma)
        context = edge_sums(edges, strength * rho, low) @ parts.low.T
        if settings.channel != 1:
            weight = strength * (1 - rho) * settings.high_weight
            context = context + edge_sums(edges, weight, c - low) @ parts.high.T
        context = context.to(h.dtype)

        candidate, own_budget = parts.candidate(own, context), who.rows(out.budget)
        if skip and step + 1 == settings.steps:
            stop = a
        elif settings.learns_halting:
            stop = parts.stops(own, context, candidate, own_budget, step)
        else:
            stop = (who.rows(planned) <= step + 1).to(a.dtype)
        moved = own.lerp(candidate.to(h.dtype), a[:, None])
        out.heard = who.write(out.heard, who.rows(out.heard) + context)
        out.budget = who.write(
            out.budget, own_budget.lerp(parts.budget(row_sums(edges, strength)), a)
        )
        out.carrier, out.depth = who.write(c, moved), out.depth + active.detach()
        active = who.write(active, a * (1 - stop))
        if skip:
            out.reception.append(who.entries(gamma))
            out.channel.append(rho)
        else:
            means = (values.sum() / max(len(values), 1) for values in (gamma, strength, active))
            out.costs.append(torch.stack(list(means)))
        if step + 1 == settings.steps or (skip and not active.any()):
            break
        keys = who.write(keys, parts.keys(moved))
        who = _Receivers.among(graph, active) if skip else who
    return out


def _channel(
    parts: Parts, who: _Receivers, c: Tensor, key: Tensor, query: Tensor, sides: list[Tensor]
) -> Tensor:
    """Return ρ on the edges into `who`. `sides` are their ε_u, ε_i and b_u."""
    settings = parts.settings
    if settings.channel is not None:
        return torch.full_like(sides[0], settings.channel)
    unit = F.normalize(c, dim=1)
    cosine = edge_dots(who.pattern, who.rows(unit), unit)
    score = edge_dots(who.pattern, who.rows(key), query) / math.sqrt(key.size(1))
    score = score + parts.channel(cosine, 1 - cosine, *sides)[:, 0]
    return ((score + settings.smooth_bias) / settings.channel_temperature).sigmoid()
