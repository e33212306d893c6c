"""Attach the precompute steps' results to a graph, and choose the loader for its kind."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.cache import Cache
from datamodules.events import EventGraph
from datamodules.graph import GraphCollection, GraphData, LinkGraph, NodeGraph
from datamodules.precompute.step import Step
from datamodules.serving.events import EventBatches
from datamodules.serving.loaders import GRAPHS_PER_BATCH, Batches, GraphCollator, Rank, Shuffler
from datamodules.serving.subgraphs import Cutter
from datamodules.splitting.negatives import FreePairs
from datamodules.splitting.pairs import distinct_keys, key_pairs, pair_keys

_GIVEN = ("x", "edge_index", "edge_attr", "edge_weight", "ptr", "graph_attr")


def attach(graph: GraphData, steps: Sequence[Step], cached: bool = True) -> Data:
    """Return the graph, without labels, with the results of `steps`.

    One graph also has what it carries. In a collection the steps see that, and the batches get it.
    """
    data = Data(graph.x, graph.edge_index, graph.edge_attr, edge_weight=graph.edge_weight)
    if isinstance(graph, GraphCollection):
        data.ptr, data.graph_attr = graph.ptr, graph.graph_attr
    elif isinstance(graph, NodeGraph) and graph.domains is not None:
        data.ptr, data.batch = graph.domains, torch.repeat_interleave(graph.domains.diff())
    elif isinstance(graph, EventGraph):
        data.update(graph.history)
    carried = {n: own.whole(graph.edge_index, len(graph.x)) for n, own in graph.carried.items()}
    data.update(carried)
    for step in steps:
        data.update(step.run(data, Cache()) if cached else step.compute_on(data))
    for name in carried if isinstance(graph, GraphCollection) else ():
        if data[name] is carried[name]:
            del data[name]
    return data


def results_in(data: Data) -> dict[str, Tensor]:
    """Return the steps' results among what `attach` made of a collection."""
    return {name: tensor for name, tensor in data if name not in _GIVEN}


@dataclass(frozen=True)
class Server:
    """Makes the loaders of a graph on which some steps have run.

    Attributes:
        data: What `attach` made of the graph and the steps.
        cutter: Set if the graph is served in subgraphs.
        seed: Seeds the order of the batches, and their samples.
    """

    graph: GraphData
    steps: tuple[Step, ...]
    data: Data
    cutter: Cutter | None
    seed: int

    def loader(
        self,
        items: Tensor,
        y: Tensor | None,
        size: int | None,
        rank: Rank,
        training: bool,
        hiding: bool = True,
    ) -> Batches:
        """Serve `items` in batches of `size`. `y` holds all the labels, or is None to predict.

        With `hiding`, the training rows of a table of events are taken out of their epoch's graph.
        """
        graph, sampler = self.graph, Shuffler(self.seed, rank) if training else None
        if self.cutter is not None:
            return self.cutter.loader(items, y, size or 1, Shuffler(self.seed, rank), training)
        own = items if training else rank.share(items)
        if isinstance(graph, GraphCollection):
            collate = partial(GraphCollator(graph, self.steps, y), results_in(self.data))
            return Batches(own, collate, size or GRAPHS_PER_BATCH, sampler)
        if not isinstance(graph, LinkGraph):
            return Batches(own, partial(self._targets, y, None), size, sampler if size else None)
        if sampler is None:
            # One batch, so each node is embedded once. To predict, a node is paired with itself.
            pairs = items[:, None].expand(-1, 2) if y is None else graph.pairs
            return Batches(own, partial(self._targets, y, pairs), None)
        if isinstance(graph, EventGraph):
            assert y is not None
            return EventBatches(graph, self.data, own, y, size, sampler, hiding)
        taken = distinct_keys(pair_keys(graph.pairs, len(graph.x)))
        free = FreePairs(len(graph.x), taken, graph.sides)
        return Batches(own, partial(self._links, graph.pairs, free, sampler), size, sampler)

    def _targets(self, y: Tensor | None, pairs: Tensor | None, items: Tensor) -> Data:
        """The whole graph, with `target_index`, [R] nodes or [R, 2] `pairs`, and their `y` alone.

        The graph's tensors are the same objects in every batch, so methods may memoise.
        """
        batch = copy(self.data)
        batch.row_index, batch.target_index = items, items if pairs is None else pairs[items]
        batch.y = None if y is None else y[items]
        return batch

    def _links(self, pairs: Tensor, free: FreePairs, sampler: Shuffler, items: Tensor) -> Data:
        """Training edges, and as many fresh negatives, which are neither edges nor held out."""
        batch, drawn = copy(self.data), free.draw(len(items), sampler.random, distinct=False)
        batch.target_index = torch.cat([pairs[items], key_pairs(drawn, len(batch.x))])
        batch.y = torch.cat([torch.ones_like(items), torch.zeros_like(items)])
        return batch
