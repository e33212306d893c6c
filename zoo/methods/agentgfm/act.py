"""Act, by sparse products: no message is built for an edge.

r = (P low) W_lowᵀ + (Q high) W_highᵀ, with P(i, u) = μ ρ and Q(i, u) = μ (1 − ρ) λ_high.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.layers import devices
from zoo.layers.edgewise import edge_dots, edge_sums, row_sums
from zoo.layers.sparse import Pattern, SparseMatrix
from zoo.methods.agentgfm.parts import Parts
from zoo.methods.agentgfm.settings import TINY

# At inference, the small networks' activations then stay in the processor's cache.
NODES_AT_ONCE, EDGES_AT_ONCE = 2**12, 2**15
_MORE_ON_GPU = 2**8  # there, blocks only bound the memory


def at_once(rows: int, device: torch.device) -> int:
    return rows * _MORE_ON_GPU if devices.is_gpu(device) else rows


@dataclass
class Acted:
    """The outcome of a round's steps.

    Attributes:
        heard: [N, d], Σ_t r.
        carrier: [N, d], the last c.
        depth: [N], the steps that each node took.
        budget: [N], the last b.
        costs: Per step, the means of γ and μ over the edges and of the next a over the nodes.
        reception, channel: Per step and block, γ and ρ on the edges into nodes that were active.
    """

    heard: Tensor
    carrier: Tensor
    depth: Tensor
    budget: Tensor
    costs: list[Tensor] = field(default_factory=list)
    reception: list[Tensor] = field(default_factory=list)
    channel: list[Tensor] = field(default_factory=list)


class _Sent(NamedTuple):
    """What a step's receivers read of their sources. Moving a node changes none of it for others.

    Attributes:
        low, high, unit: [N, d], the two channels and c / ‖c‖.
        query, key: Those of ρ.
        gamma, sides: [E], γ, and then ε_u, ε_i and b_u.
    """

    low: Tensor
    high: Tensor
    unit: Tensor
    query: Tensor
    key: Tensor
    gamma: Tensor
    sides: tuple[Tensor, ...]


class _Receivers(NamedTuple):
    """Some nodes and the edges into them. None stands for all."""

    pattern: Pattern
    nodes: Tensor | None = None
    edges: Tensor | None = None

    @classmethod
    def among(cls, graph: Pattern, nodes: Tensor | None) -> Iterator["_Receivers"]:
        """Yield these nodes block by block, or else all at once."""
        most = at_once(NODES_AT_ONCE, graph.col.device)
        if nodes is None or len(nodes) == graph.width <= most:
            yield cls(graph)
            return
        numbered = SparseMatrix(graph, torch.arange(len(graph.col), device=nodes.device))
        for block in nodes.split(most):
            part = numbered[block]
            yield cls(part.pattern, block, part.values)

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

    With `skip`, the active nodes move block by block, halted ones enter no node network, and the
    loop ends once all have halted. That leaves every state exact, but loses the costs and the
    straight-through gradients.

    Shapes: h [N, d], ε [N], and the stand-ins' depths `planned` [N].
    """
    settings, size = parts.settings, len(h)
    active, gamma = h.new_ones(size), h.new_ones(len(graph.col))
    out = Acted(torch.zeros_like(h), h, torch.zeros_like(active), torch.ones_like(active))
    keys = parts.keys(h)
    if skip:
        out.carrier = h.clone()  # written in place
    errors = error.index_select(0, graph.col), error.index_select(0, graph.row)
    for step in range(settings.steps):
        sides = *errors, out.budget.index_select(0, graph.col)
        sent = _send(parts, graph, out.carrier, keys, gamma.detach(), sides, skip)
        gamma, last = sent.gamma, step + 1 == settings.steps
        out.depth, moving = out.depth + active.detach(), active.nonzero()[:, 0] if skip else None
        for who in _Receivers.among(graph, moving):
            a, own = who.rows(active), who.rows(out.carrier)
            context, strength, rho = _receive(parts, who, sent, a)
            candidate, own_budget = parts.candidate(own, context), who.rows(out.budget)
            if skip and last:
                stop = a
            elif settings.learns_halting:
                stop = parts.stops(own, context, candidate, own_budget, step)
            else:
                stop = (who.rows(planned) <= step + 1).to(a.dtype)
            moved = own.lerp(candidate.to(h.dtype), a[:, None])
            budget = own_budget.lerp(parts.budget(row_sums(who.pattern, strength)), a)
            out.heard = who.write(out.heard, who.rows(out.heard) + context)
            out.budget, out.carrier = who.write(out.budget, budget), who.write(out.carrier, moved)
            active = who.write(active, a * (1 - stop))
            keys = keys if last else who.write(keys, parts.keys(moved))
            if skip:
                out.reception.append(who.entries(gamma))
                out.channel.append(rho)
            else:
                means = (v.sum() / max(len(v), 1) for v in (gamma, strength, active))
                out.costs.append(torch.stack(list(means)))
        if skip and not active.any():
            break
        del sent  # or two steps' would be held at once
    return out


def _send(
    parts: Parts,
    graph: Pattern,
    c: Tensor,
    keys: Tensor,
    gamma: Tensor,
    sides: tuple[Tensor, ...],
    skip: bool,
) -> _Sent:
    """`gamma` is the last step's."""
    background = gamma / (row_sums(graph, gamma).index_select(0, graph.row) + TINY)
    low = edge_sums(graph, background, c)
    query, key, channel_query, channel_key = keys.chunk(4, dim=1)
    if parts.settings.variant != "no_reception":  # halted nodes need it too, for their background
        score = edge_dots(graph, key, query) / math.sqrt(key.size(1))
        blocks = in_blocks(sides, EDGES_AT_ONCE if skip else None)
        gamma = (score + torch.cat([parts.reception(*block)[:, 0] for block in blocks])).sigmoid()
    unit = F.normalize(c, dim=1)
    query = channel_query.clone(memory_format=torch.contiguous_format)
    return _Sent(low, c - low, unit, query, channel_key, gamma, sides)


def _receive(
    parts: Parts, who: _Receivers, sent: _Sent, active: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return r [R, d] of `who`, and μ and ρ on the edges into them."""
    settings, edges = parts.settings, who.pattern
    sides = [who.entries(side) for side in sent.sides]
    if settings.channel is not None:
        rho = torch.full_like(sides[0], settings.channel)
    else:
        cosine = edge_dots(edges, who.rows(sent.unit), sent.unit)
        score = edge_dots(edges, who.rows(sent.key), sent.query) / math.sqrt(sent.key.size(1))
        score = score + parts.channel(cosine, 1 - cosine, *sides)[:, 0]
        rho = ((score + settings.smooth_bias) / settings.channel_temperature).sigmoid()
    strength = active.index_select(0, edges.row) * sides[2] * who.entries(sent.gamma)
    context = edge_sums(edges, strength * rho, sent.low) @ parts.low.T
    if settings.channel != 1:
        weight = strength * (1 - rho) * settings.high_weight
        context = context + edge_sums(edges, weight, sent.high) @ parts.high.T
    return context.to(active.dtype), strength, rho


def in_blocks(tensors: Sequence[Tensor], rows: int | None) -> Iterable[Sequence[Tensor]]:
    """Cut the tensors alike, into so many rows at a time. None leaves them whole."""
    if rows is None:
        return [tensors]
    return zip(*(t.split(at_once(rows, t.device)) for t in tensors), strict=True)
