"""Act with a message on every edge, as the equations have it: the tests' oracle."""

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm.propagation import TINY, AgentPropagation, Round


def act(
    layer: AgentPropagation, h: Tensor, error: Tensor, graph: Pattern, planned: Tensor, skip: bool
) -> Round:
    """The twin of `AgentPropagation.act`. It never skips: every node goes through every step."""
    options, u, i = layer.options, graph.col, graph.row

    def over_sources(values: Tensor) -> Tensor:
        return values.new_zeros(len(h), *values.shape[1:]).index_add(0, i, values)

    c, a, b = h, h.new_ones(len(h)), h.new_ones(len(h))
    previous, heard, depth, costs = h.new_ones(len(u)), torch.zeros_like(h), 0 * a, []
    for step in range(options.steps):
        query, key, channel_query, channel_key = layer.keys(c).chunk(4, dim=1)
        root = query.size(1) ** 0.5
        score = (query[u] * key[i]).sum(1) / root
        gamma = (score + layer.reception(error[u], error[i], b[u])[:, 0]).sigmoid()
        if options.variant == "no_reception":
            gamma = torch.ones_like(gamma)
        mu = a[i] * b[u] * gamma

        alpha = previous / (over_sources(previous)[i] + TINY)
        low = over_sources(alpha[:, None] * c[u])
        high = c - low
        unit = F.normalize(c, dim=1)
        s = (unit[u] * unit[i]).sum(1)
        score = (channel_query[u] * channel_key[i]).sum(1) / root
        score = score + layer.channel(s, 1 - s, error[u], error[i], b[u])[:, 0]
        rho = ((score + options.smooth_bias) / options.channel_temperature).sigmoid()[:, None]
        if options.channel is not None:
            rho = torch.full_like(rho, options.channel)
        message = rho * (low @ layer.low.T)[u]
        message = message + (1 - rho) * options.high_weight * (high @ layer.high.T)[u]
        r = over_sources(mu[:, None] * message)

        candidate = layer.candidate(c, r)
        if options.learns_halting:
            z = layer.stops(c, r, candidate, b, step)
        else:
            z = (planned <= step + 1).to(a.dtype)
        c = a[:, None] * candidate + (1 - a[:, None]) * c
        b = a * layer.budget(over_sources(mu)) + (1 - a) * b
        previous, heard, depth, a = gamma.detach(), heard + r, depth + a.detach(), a * (1 - z)
        edges = max(len(u), 1)
        costs.append(torch.stack([gamma.sum() / edges, mu.sum() / edges, a.mean()]))
    return Round(heard, c, depth, b, costs)
