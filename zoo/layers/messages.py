"""Carry vectors between nodes and edges, and the GINE layer that does so."""

from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.adjoint import linear_map
from zoo.layers.exporting import exporting


class Ends:
    """One end of every edge. Gathering and summing are each other's backward pass."""

    def __init__(self, index: Tensor, num_nodes: int) -> None:
        self.index, self.num_nodes = index, num_nodes

    @cached_property
    def counts(self) -> Tensor:
        """[N] edges with this end at each node."""
        if exporting():
            return self.sum(torch.ones_like(self.index))
        return self.index.bincount(minlength=self.num_nodes)

    @cached_property
    def _bags(self) -> tuple[Tensor, Tensor]:
        return self.index.argsort(stable=True), self.counts.cumsum(0) - self.counts

    def gather(self, x: Tensor) -> Tensor:
        """Shapes: [N, H] -> [E, H]."""
        return self._gather(x) if exporting() else linear_map(x, self._gather, self._sum)

    def sum(self, messages: Tensor) -> Tensor:
        """Shapes: [E, H] -> [N, H]."""
        if exporting():
            zeros = messages.new_zeros(self.num_nodes, *messages.shape[1:])
            return zeros.index_add(0, self.index, messages)
        return linear_map(messages, self._sum, self._gather)

    def _gather(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.index)

    def _sum(self, messages: Tensor) -> Tensor:
        # Several times faster than index_add on the CPU, and deterministic on a GPU.
        order, starts = self._bags
        return F.embedding_bag(order, messages.contiguous(), starts, mode="sum")


class Edges:
    """A batch's edges, prepared once for all layers."""

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        self.index = edge_index
        self._senders: dict[int, tuple[Tensor, Tensor]] = {}
        self.source, self.target = (Ends(end, num_nodes) for end in edge_index)

    def spread(self, x: Tensor) -> Tensor:
        """Return Σ_v x_v over each node's sources, with no row per edge. Shapes: [N, H] twice."""
        if exporting():
            return self.target.sum(self.source.gather(x))
        return linear_map(x, partial(self._spread, 0), partial(self._spread, 1))

    def _spread(self, end: int, x: Tensor) -> Tensor:
        if end not in self._senders:
            order, starts = (self.target, self.source)[end]._bags
            self._senders[end] = self.index[end][order], starts
        senders, starts = self._senders[end]
        return F.embedding_bag(senders, x.contiguous(), starts, mode="sum")


def gine_sum(x: Tensor, e: Tensor, edges: Edges) -> Tensor:
    """Return x_u + Σ_v ReLU(x_v + e_vu). Shapes: x [N, H], e [E, H] or [1, H] -> [N, H]."""
    if not exporting() and len(e) == 1:  # a node sends the same message along all its edges
        return x + edges.spread(torch.relu_(x + e.to(x.dtype)))
    return x + edges.target.sum(torch.relu_(edges.source.gather(x).add_(e)))


def two_layers(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width))
