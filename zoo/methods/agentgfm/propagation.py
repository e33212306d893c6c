"""One round of Predict, Act, Observe and Correct. `reference.py` has Act, written literally."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor, nn

from zoo.layers import devices
from zoo.layers.dropout import dropout
from zoo.layers.edgewise import edge_dots, edge_sums, row_sums
from zoo.layers.memo import Memo
from zoo.layers.resetting import Resettable
from zoo.layers.sparse import Pattern, SparseMatrix
from zoo.methods.agentgfm.options import RoundOptions

TINY = 1e-8
_STEP_WIDTH = 4
# At inference, the small networks' activations then stay in the processor's cache.
NODES_AT_ONCE, EDGES_AT_ONCE = 2**12, 2**15
_MORE_ON_GPU = 2**8  # there, blocks only bound the memory

_Sides = tuple[Tensor, ...]  # ε_u, ε_i and b_u on each edge u → i


def _at_once(rows: int, device: torch.device) -> int:
    return rows * _MORE_ON_GPU if devices.is_gpu(device) else rows


@dataclass
class Round:
    """What happened in a round. γ and ρ are kept only on the edges into active nodes."""

    heard: Tensor  # [N, d], Σ_t r
    carrier: Tensor  # [N, d], the last c
    depth: Tensor  # [N], the steps that each node took
    budget: Tensor  # [N], the last b
    costs: list[Tensor] = field(default_factory=list)  # per step, the means of γ, μ and the next a
    reception: list[Tensor] = field(default_factory=list)  # γ, per step and block
    channel: list[Tensor] = field(default_factory=list)  # ρ, likewise
    trust: tuple[Tensor, ...] = ()  # q, per block of nodes
    prediction: tuple[Tensor, ...] = ()  # the loss 1 − cos(ô, o), likewise


class _Sent(NamedTuple):
    """What a step's receivers read of their sources. Moving one node changes none of it."""

    low: Tensor  # [N, d]
    high: Tensor  # [N, d]
    unit: Tensor  # c / ‖c‖
    query: Tensor  # ρ's
    key: Tensor  # ρ's
    gamma: Tensor  # [E]
    sides: _Sides


class _Receivers(NamedTuple):
    """Some nodes and the edges into them. None stands for all."""

    pattern: Pattern
    nodes: Tensor | None = None
    edges: Tensor | None = None

    @classmethod
    def among(cls, graph: Pattern, nodes: Tensor | None) -> Iterator["_Receivers"]:
        """Yield these nodes block by block, or else all at once."""
        most = _at_once(NODES_AT_ONCE, graph.col.device)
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


class SmallMLP(nn.Module):
    """Linear, PReLU, dropout, linear, on its inputs side by side. [R] inputs count as columns."""

    def __init__(self, inputs: int, width: int, outputs: int, rate: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.activation, self.rate = nn.PReLU(), rate

    def forward(self, *inputs: Tensor) -> Tensor:
        x = inputs[0] if len(inputs) == 1 else torch.column_stack(inputs)
        return self.second(dropout(self.activation(self.first(x)), self.rate, self.training))


class AgentPropagation(Resettable):
    """One round: each node predicts what it will hear, listens until it halts, and corrects itself.

    Its input and its output are `hidden_channels` wide, as in `AgentPropagation(64, steps=3)`.
    All weights exist in every variant, so that any checkpoint can try any.
    """

    options: RoundOptions

    def __init__(self, hidden_channels: int = 128, **options: Any) -> None:
        super().__init__()
        self.options = self.parse_options(hidden_channels=hidden_channels, **options)
        self._graph: Memo[Pattern] = Memo()
        width, rate = self.options.hidden_channels, self.options.dropout
        self.predictor = SmallMLP(width, width, width, rate)
        # The query and the key of γ, then those of ρ.
        self.keys = nn.Linear(width, 4 * self.options.key_channels, bias=False)
        narrow = self.options.gate_channels
        self.reception, self.channel = (SmallMLP(n, narrow, 1, rate) for n in (3, 5))
        # Random matrices would scramble what the neighbours add.
        self.low, self.high = nn.Parameter(torch.eye(width)), nn.Parameter(torch.eye(width))
        self.updater = SmallMLP(2 * width, width, width, rate)
        self.gainer = SmallMLP(width, width, width, rate)
        self.step_embedding = nn.Parameter(torch.randn(self.options.steps, _STEP_WIDTH))
        self.halter = SmallMLP(3 * width + 2 + _STEP_WIDTH, max(width // 2, 1), 1, rate)
        nn.init.zeros_(self.halter.second.bias)
        self.truster = SmallMLP(4 * width, width, width, rate)
        self.observed_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Pattern,
        error: Tensor | None = None,
        *,
        return_round: bool = False,
        coins: torch.Generator | None = None,
        skip: bool | None = None,
    ) -> Any:
        """Shapes: x [N, d] -> [N, d].

        Args:
            x: The nodes' vectors, h.
            edge_index: [2, E], or what `sources_by_target` makes of it.
            error: [N], the ε of the round before.
            return_round: Also return this round's ε, and its `Round`, with each node's `depth`.
            coins: A generator on the CPU, for `coin_depth`.
            skip: Move the active nodes block by block, keep halted ones out of the node networks,
                and end once all have halted. Every state stays exact, but the costs and the
                straight-through gradients are lost. By default it does so without gradients.
        """
        h, graph = x, edge_index
        if isinstance(graph, Tensor):
            graph = self._graph(sources_by_target, graph, len(h))
        error = h.new_zeros(len(h)) if error is None else error
        skip = not torch.is_grad_enabled() if skip is None else skip
        out = self.act(h, error, graph, self.planned_depths(h, coins), skip)
        blocks = _in_blocks((h, out.heard, out.carrier), NODES_AT_ONCE if skip else None)
        hs, errors, out.trust, out.prediction = zip(*starmap(self.correct, blocks), strict=True)
        return (torch.cat(hs), torch.cat(errors), out) if return_round else torch.cat(hs)

    def act(self, h: Tensor, error: Tensor, graph: Pattern, planned: Tensor, skip: bool) -> Round:
        """Run the steps by sparse products, building no message for an edge.

        r = (P low) W_lowᵀ + (Q high) W_highᵀ, with P(i, u) = μ ρ and Q(i, u) = μ (1 − ρ) λ.
        """
        options, size = self.options, len(h)
        active, gamma = h.new_ones(size), h.new_ones(len(graph.col))
        out = Round(torch.zeros_like(h), h, torch.zeros_like(active), torch.ones_like(active))
        keys = self.keys(h)
        if skip:
            out.carrier = h.clone()  # written in place
        errors = error.index_select(0, graph.col), error.index_select(0, graph.row)
        for step in range(options.steps):
            sides = *errors, out.budget.index_select(0, graph.col)
            sent = self._send(graph, out.carrier, keys, gamma.detach(), sides, skip)
            gamma, last = sent.gamma, step + 1 == options.steps
            out.depth = out.depth + active.detach()
            for receivers in _Receivers.among(graph, active.nonzero()[:, 0] if skip else None):
                a, own = receivers.rows(active), receivers.rows(out.carrier)
                context, strength, rho = self._receive(receivers, sent, a)
                candidate, own_budget = self.candidate(own, context), receivers.rows(out.budget)
                if skip and last:
                    stop = a
                elif options.learns_halting:
                    stop = self.stops(own, context, candidate, own_budget, step)
                else:
                    stop = (receivers.rows(planned) <= step + 1).to(a.dtype)
                moved = own.lerp(candidate.to(h.dtype), a[:, None])
                budget = own_budget.lerp(self.budget(row_sums(receivers.pattern, strength)), a)
                out.heard = receivers.write(out.heard, receivers.rows(out.heard) + context)
                out.budget = receivers.write(out.budget, budget)
                out.carrier = receivers.write(out.carrier, moved)
                active = receivers.write(active, a * (1 - stop))
                keys = keys if last else receivers.write(keys, self.keys(moved))
                if skip:
                    out.reception.append(receivers.entries(gamma))
                    out.channel.append(rho)
                else:
                    means = (v.sum() / max(len(v), 1) for v in (gamma, strength, active))
                    out.costs.append(torch.stack(list(means)))
            if skip and not active.any():
                break
            del sent  # or two steps' would be held at once
        return out

    def _send(
        self, graph: Pattern, c: Tensor, keys: Tensor, gamma: Tensor, sides: _Sides, skip: bool
    ) -> _Sent:
        """`gamma` is the last step's."""
        background = gamma / (row_sums(graph, gamma).index_select(0, graph.row) + TINY)
        low = edge_sums(graph, background, c)
        query, key, channel_query, channel_key = keys.chunk(4, dim=1)
        if self.options.variant != "no_reception":  # a halted node's background needs it too
            score = edge_dots(graph, key, query) / math.sqrt(key.size(1))
            blocks = _in_blocks(sides, EDGES_AT_ONCE if skip else None)
            learned = torch.cat([self.reception(*block)[:, 0] for block in blocks])
            gamma = (score + learned).sigmoid()
        unit = F.normalize(c, dim=1)
        query = channel_query.clone(memory_format=torch.contiguous_format)
        return _Sent(low, c - low, unit, query, channel_key, gamma, sides)

    def _receive(
        self, receivers: _Receivers, sent: _Sent, active: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return r [R, d] of `receivers`, and μ and ρ on the edges into them."""
        options, edges = self.options, receivers.pattern
        sides = [receivers.entries(side) for side in sent.sides]
        if options.channel is not None:
            rho = torch.full_like(sides[0], options.channel)
        else:
            cosine = edge_dots(edges, receivers.rows(sent.unit), sent.unit)
            key = receivers.rows(sent.key)
            score = edge_dots(edges, key, sent.query) / math.sqrt(key.size(1))
            score = score + self.channel(cosine, 1 - cosine, *sides)[:, 0]
            rho = ((score + options.smooth_bias) / options.channel_temperature).sigmoid()
        strength = active.index_select(0, edges.row) * sides[2] * receivers.entries(sent.gamma)
        context = edge_sums(edges, strength * rho, sent.low) @ self.low.T
        if options.channel != 1:
            weight = strength * (1 - rho) * options.high_weight
            context = context + edge_sums(edges, weight, sent.high) @ self.high.T
        return context.to(active.dtype), strength, rho

    def candidate(self, carrier: Tensor, context: Tensor) -> Tensor:
        """c̃ = L2normalise(c + f_c(c ‖ r))."""
        return F.normalize(carrier + self.updater(carrier, context), dim=1)

    def gain(self, carrier: Tensor, context: Tensor, candidate: Tensor) -> Tensor:
        """g = (‖r − f_gain(c)‖₁ − ‖r − f_gain(c̃)‖₁) / d. Shapes: three [R, d] -> [R]."""
        before, after = ((context - self.gainer(c)).abs().mean(1) for c in (carrier, candidate))
        return before - after

    def stops(
        self, carrier: Tensor, context: Tensor, candidate: Tensor, budget: Tensor, step: int
    ) -> Tensor:
        """z [R]: exactly 1[κ ≥ θ₀], with the gradient of κ."""
        blind = self.options.variant == "blind_halting"
        gain = torch.zeros_like(budget) if blind else self.gain(carrier, context, candidate)
        when = self.step_embedding[step].expand(len(carrier), -1)
        logit = self.halter(carrier, context, candidate, gain, budget, when)[:, 0]
        kappa = logit.to(budget.dtype).sigmoid()
        return (kappa >= self.options.halt_threshold) + (kappa - kappa.detach())

    def planned_depths(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return each node's steps [N] where halting is not learned; T + 1 if it never halts."""
        steps, mean = self.options.steps, self.options.coin_depth
        if not mean:
            return torch.full(
                [len(like)], self.options.fixed_depth or steps + 1, device=like.device
            )
        # Stopping after each step with this chance p gives Σ_t (1 − p)^t steps on average.
        chance = brentq(lambda p: sum((1 - p) ** t for t in range(steps)) - mean, 0, 1)
        going = torch.rand(len(like), steps, generator=generator) >= chance
        return (going.cumprod(1).sum(1) + 1).to(like.device)

    def budget(self, strength: Tensor) -> Tensor:
        """b̃ = clip(η_b Σ μ, 0, 1), or 0 below b_min."""
        budget = (self.options.budget_gain * strength).clamp(0, 1)
        return budget * (budget >= self.options.min_budget)

    def correct(self, h: Tensor, heard: Tensor, carrier: Tensor) -> tuple[Tensor, ...]:
        """Predict, Observe and Correct. Returns the next h [N, d], ε [N], q [N, d] and L_pred.

        o = ReLU(LN(Σ_t r)), δ = |o − ô|, and the next h = LN(h + dropout(ô + q ⊙ (o − ô))).
        """
        variant, fixed = self.options.variant, self.options.fixed_trust
        observed = mixed = self.observed_norm(heard).relu()
        error, trust, loss = h.new_zeros(len(h)), h.new_ones(()).expand_as(h), h.new_zeros(())
        if variant != "no_feedback":
            predicted = self.predictor(h)
            miss = (observed - predicted).abs()
            if fixed is None:
                trust = self.truster(h, predicted, observed, miss).sigmoid()
            else:
                trust = fixed * trust
            mixed = predicted + trust * (observed - predicted)
            error = error if variant == "no_errors" else miss.detach().mean(1)
            aim = observed.detach()
            lengths = predicted.norm(dim=1) * aim.norm(dim=1) + TINY
            loss = 1 - ((predicted * aim).sum(1) / lengths).mean()
        h = self.output_norm(h + dropout(mixed, self.options.dropout, self.training))
        return carrier if variant == "carrier_output" else h, error, trust, loss


def sources_by_target(edge_index: Tensor, size: int) -> Pattern:
    source, target = edge_index
    return SparseMatrix.from_entries(target, source, torch.ones_like(source), (size, size)).pattern


def _in_blocks(tensors: Sequence[Tensor], rows: int | None) -> Iterable[Sequence[Tensor]]:
    """Cut the tensors alike, into so many rows at a time. None leaves them whole."""
    if rows is None:
        return [tensors]
    return zip(*(t.split(_at_once(rows, t.device)) for t in tensors), strict=True)
