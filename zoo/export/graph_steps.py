"""The cleaning of edges and the context, in operations that an exported program can hold.

They are the plain twins of `datamodules.edges.clean_graph` and of `Context.compute`.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules import Context
from datamodules.precompute import context as steps

_ROUNDS = 32  # a shuffled path of a million nodes takes under half as many


def clean(graph: Data, directed: bool) -> None:
    """Drop self-loops, merge repeats and add reverses, in place."""
    size, listed = graph.x.size(0), graph.edge_index
    rows = torch.arange(listed.size(1), device=listed.device)
    if not directed:
        listed, rows = torch.cat([listed, listed.flip(0)], dim=1), torch.cat([rows, rows])
    keys, order = (listed[0] * size + listed[1]).sort(stable=True)
    listed, rows = listed[:, order], rows[order]
    new = (keys != keys.roll(1)) | (torch.arange(keys.size(0), device=keys.device) == 0)
    kept = (new & (listed[0] != listed[1])).nonzero()[:, 0]
    graph.edge_index = listed.index_select(1, kept)
    if graph.edge_attr is not None:
        graph.edge_attr = graph.edge_attr[rows].index_select(0, kept)
    if graph.edge_weight is not None:
        weights, run = graph.edge_weight[rows], new.cumsum(0) - 1
        heaviest = torch.zeros_like(weights).scatter_reduce(0, run, weights, "amax")
        graph.edge_weight = heaviest[run].index_select(0, kept)


class _Neighbours:
    """Means and maxima over each node's sources, or over itself if it has none. [N, K] twice."""

    def __init__(self, source: Tensor, target: Tensor, weight: Tensor, size: int) -> None:
        self.source, self.target, zeros = source, target, weight.new_zeros(size)
        self.degree = zeros.index_add(0, target, torch.ones_like(weight))
        self.weight, self.alone = zeros.index_add(0, target, weight), (self.degree == 0)[:, None]
        self.total = self.weight + self.alone[:, 0]
        self.share = (weight / self.total.index_select(0, target))[:, None]

    def mean(self, v: Tensor) -> Tensor:
        sent = self.share * v.index_select(0, self.source)
        return (v * self.alone).index_add(0, self.target, sent)

    def handed_on(self, v: Tensor) -> Tensor:
        """The transpose of `mean`."""
        sent = self.share * v.index_select(0, self.target)
        return (v * self.alone).index_add(0, self.source, sent)

    def maximum(self, v: Tensor) -> Tensor:
        sent, index = v.index_select(0, self.source), self.target[:, None].expand(-1, v.size(1))
        return v.scatter_reduce(0, index, sent, "amax", include_self=False)


def context(step: Context, graph: Data) -> Tensor:
    """Return the `context` [N, C] of a cleaned graph."""
    size, (source, target) = graph.x.size(0), graph.edge_index
    weight = graph.edge_weight if step.weighted else torch.ones_like(source, dtype=graph.x.dtype)
    near = back = wide = _Neighbours(source, target, weight, size)
    if step.directed:
        back, both = _Neighbours(target, source, weight, size), Data(graph.x, graph.edge_index)
        clean(both.update({"edge_weight": weight}), directed=False)
        wide = _Neighbours(both.edge_index[0], both.edge_index[1], both.edge_weight, size)
    rank = graph.x.new_ones(size, 1)
    for _ in range(steps.PAGERANK_STEPS):
        rank = 1 - steps.DAMPING + steps.DAMPING * back.handed_on(rank)
    own = [near.degree.log1p(), rank[:, 0].log()]
    own += [near.weight.log1p()] * step.weighted + [back.degree.log1p()] * step.directed
    v = torch.cat([own[0][:, None], graph.x[:, list(step.columns)]], dim=1)
    found = [near.mean(v), near.mean(near.mean(v)), near.maximum(v), -near.maximum(-v)]
    found += [*_walks(wide, v), *[back.mean(v)] * step.directed]
    return torch.cat([torch.stack(own, dim=1), torch.stack(found, dim=2).flatten(1)], dim=1)


def _walks(wide: _Neighbours, v: Tensor) -> tuple[Tensor, Tensor]:
    component, total = (
        _components(wide.source, wide.target, v.size(0)),
        wide.total.double()[:, None],
    )
    sums = torch.cat([total, total * v], dim=1)
    sums = torch.zeros_like(sums).index_add(0, component, sums).index_select(0, component)
    limit = (sums[:, 1:] / sums[:, :1]).to(v.dtype)
    terms = [(v - limit).masked_fill((v - limit).abs() <= steps.ROUNDING * limit.abs(), 0)]
    terms.append(wide.mean(terms[0]))
    while len(terms) <= steps.TERMS:
        terms.append(2 * wide.mean(terms[-1]) - terms[-2])
    nearby, region = (
        sum((steps.coefficient(length, k) * term for k, term in enumerate(terms)), 0 * v)
        for length in (steps.NEARBY, steps.REGION)
    )
    return limit + nearby, region


def _components(source: Tensor, target: Tensor, size: int) -> Tensor:
    """Name each node by the lowest of its component: names hook onto lower ones, and jump."""
    names = torch.arange(size, device=source.device)
    for _ in range(_ROUNDS):
        own, heard = names.index_select(0, target), names.index_select(0, source)
        names = names.scatter_reduce(0, own, heard, "amin").scatter_reduce(0, target, heard, "amin")
        for _ in range(2):
            names = names.index_select(0, names)
    return names
