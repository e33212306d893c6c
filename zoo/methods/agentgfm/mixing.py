"""Our encoder for few examples. It only mixes the features, so it works on any of their axes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from callbacks import HaltingTrace
from zoo.layers.edgewise import edge_dots, edge_sums, row_sums
from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm.network import Encoded
from zoo.methods.agentgfm.options import AgentGFMOptions

_SELF = 0.5  # a node's weight beside its neighbours' γ, which start at this too
_SIGNS, _STEP_SIGNS, _AXIS_SIGNS = 5, 4, 4
_TINY = 1e-9


class MixingEncoder(nn.Module):
    """Aligned features [N, F] of one whole graph -> h [N, F].

        x = unit(ρ ⊙ features),   r(0) = x,   r(t) = P_γ r(t − 1),   a_i(t) = Π_(s ≤ t) (1 − κ_i(s))
        h_i = unit(ρ′ ⊙ unit((1 − q_i) x_i + q_i Σ_t a_i(t) r_i(t)))

    P_γ is the normalised adjacency under the reception gates γ, and the channel gates ρ and ρ′
    weigh the axes. The trust q lies between ½ and ¾, so it cannot stand in for halting. Every
    gate reads lengths, cosines and degrees, beside their means over the graph, and no coordinate.
    """

    def __init__(self, options: AgentGFMOptions) -> None:
        super().__init__()
        self.options = options
        width, state, narrow = options.hidden_channels, options.key_channels, options.gate_channels
        self.describer = _gate(3 * _SIGNS, width, state)
        self.channel_in = _gate(2 * _AXIS_SIGNS, width)
        self.channel_out = _gate(2 * _AXIS_SIGNS + 2, width)
        self.ends, self.likeness = nn.Linear(state, 2 * narrow), nn.Linear(2, narrow)
        self.reception = _near_zero(nn.Linear(narrow, 1))
        self.halter = _gate(2 * _STEP_SIGNS + state + 1, width)
        self.truster = nn.Linear(state, 1)

    def forward(self, features: Tensor, graph: Pattern, record: bool = False) -> Encoded:
        """The graph's row i lists i's sources."""
        options, variant, ones = self.options, self.options.variant, features.new_ones
        degree = row_sums(graph, ones(len(graph.col)))
        even = (1 / degree.clamp_min(1)).index_select(0, graph.row)
        own = _centred(features)
        near = edge_sums(graph, even, own)
        signs = _node_signs(own, near, degree, edge_sums(graph, even, degree.log1p()[:, None]))
        around = edge_sums(graph, even, signs)
        state = self.describer(torch.cat([_with_mean(signs), around], 1))

        selects = variant != "no_channel_selection"
        rho = _shares(self.channel_in, own, near) if selects else ones(own.size(1))
        x, gamma = _centred(rho * own), _SELF * ones(len(graph.col))
        if variant != "no_reception":
            gamma = self._receive(graph, state, own, F.normalize(near + 0.3 * own, dim=1))
        heard, depth, active = self._listen(x, graph, gamma, state, degree > 0)
        trust = ones(len(x), 1) / 2
        if variant != "no_feedback":
            trust = trust + (self.truster(state) - 1).sigmoid() / 4
        h = on_sphere(x.lerp(heard, trust))
        if selects:
            agreement = F.cosine_similarity(h, x, dim=0)[:, None]
            h = on_sphere(h * _shares(self.channel_out, h, edge_sums(graph, even, h), agreement))

        out = Encoded(h, {"activity": options.activity_weight * depth.mean() / options.steps})
        if record:
            rows = depth.round().long()[None], active[None], trust.T
            out.trace = HaltingTrace(options.steps, *rows, [gamma], [rho], fewest=0)
        return out

    def _receive(self, graph: Pattern, state: Tensor, own: Tensor, smooth: Tensor) -> Tensor:
        """γ [E], from the two ends' states and the cosines of their own and smoothed features."""
        cosines = torch.stack([edge_dots(graph, rows, rows) for rows in (smooth, own)], 1)
        source, target = self.ends(state).chunk(2, 1)
        hidden = self.likeness(3 * cosines) + source.index_select(0, graph.col)
        hidden = hidden + target.index_select(0, graph.row)
        return (2 * self.reception(hidden.relu())[:, 0]).sigmoid()

    def _listen(
        self, x: Tensor, graph: Pattern, gamma: Tensor, state: Tensor, linked: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return Σ_t a(t) r(t) [N, F], the depth Σ_t a(t) [N] and the last a [N].

        A node that has halted still passes messages on.
        """
        into = row_sums(graph, gamma) + _SELF
        out_of = torch.full_like(into, _SELF).index_add(0, graph.col, gamma)
        weight = (
            gamma * (into.index_select(0, graph.row) * out_of.index_select(0, graph.col)).rsqrt()
        )
        stay, active = (_SELF / into)[:, None], linked.to(x.dtype)
        carrier, heard, depth = x, torch.zeros_like(x), torch.zeros_like(active)
        before = first = F.normalize(x.detach(), dim=1)
        for step in range(self.options.fixed_depth or self.options.steps):
            carrier = edge_sums(graph, weight, carrier).addcmul(stay, carrier)
            if self.options.learns_halting:
                length = carrier.detach().norm(dim=1) + _TINY
                now = carrier.detach() / length[:, None]
                first = first if step else now
                cosines = (2 * _dot(now, other) for other in (x.detach(), before, first))
                signs, before = torch.stack([*cosines, (length + 0.02).log()], 1), now
                when = signs.new_full((len(x), 1), math.log(step + 1) - 1)
                going = self.halter(torch.cat([_with_mean(signs), state, when], 1))[:, 0]
                active = active * (2 * going + 2).sigmoid()
            heard, depth = heard.addcmul(active[:, None], carrier), depth + active
        return heard, depth, active


def on_sphere(h: Tensor) -> Tensor:
    """Scale the rows to length 1, centre them, and scale them again. Shapes: [N, F] -> [N, F]."""
    return F.normalize(_centred(h), dim=1)


def _centred(h: Tensor) -> Tensor:
    unit = F.normalize(h, dim=1)
    return unit - unit.mean(0)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1)


def _with_mean(signs: Tensor) -> Tensor:
    return torch.cat([signs, signs.mean(0).expand_as(signs)], 1)


def _node_signs(own: Tensor, near: Tensor, degree: Tensor, their_degree: Tensor) -> Tensor:
    """Return [N, 5], each scaled to about 1: how a node and its neighbours compare."""
    square = _dot(near, near)
    among = (square * degree - 1) / (degree - 1).clamp_min(1) * (degree > 1)  # their mean cosine
    signs = degree.log1p() / 2, their_degree[:, 0] / 2, 4 * _dot(own, near), 2 * square.sqrt()
    return torch.stack([*signs, 4 * among], 1)


def _shares(gate: nn.Module, x: Tensor, near: Tensor, *more: Tensor) -> Tensor:
    """Return a gate [F] for each axis, from its variance and how smooth it is along the edges."""
    variance = x.square().mean(0) + _TINY
    share = variance / variance.sum()
    sizes = variance / variance.max(), near.square().mean(0) / variance, 64 * share
    smoothness = 3 * (x * near).mean(0) / variance
    signs = torch.column_stack([*((size + 0.01).log() / 2 for size in sizes), smoothness, *more])
    return (2 * gate(torch.cat([signs, (share @ signs).expand_as(signs)], 1))[:, 0]).sigmoid()


def _gate(inputs: int, width: int, outputs: int = 1) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), _near_zero(nn.Linear(width, outputs)))


def _near_zero(layer: nn.Linear) -> nn.Linear:
    """Every gate then starts alike for all nodes, and the encoder as plain propagation."""
    nn.init.uniform_(layer.weight, -0.02, 0.02)
    nn.init.zeros_(layer.bias)
    return layer
