"""Attach the precompute steps' results to a graph, and choose the loader for its kind."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.cache import Cache
from datamodules.graph import GraphCollection, GraphData, LinkGraph, NodeGraph
from datamodules.precompute.step import Step
from datamodules.serving.loaders import (
    Batches,
    GraphBatches,
    Rank,
    Shuffler,
    Targets,
    TrainingLinks,
)
from datamodules.serving.subgraphs import Cutter, SubgraphBatches

_GIVEN = ("x", "edge_index", "edge_attr", "edge_weight", "ptr")


def attach(graph: GraphData, steps: Sequence[Step]) -> Data:
    """Return the graph, without labels, with the results of `steps`."""
    data = Data(graph.x, graph.edge_index, graph.edge_attr, edge_weight=graph.edge_weight)
    if isinstance(graph, GraphCollection):
        data.ptr = graph.ptr
    elif isinstance(graph, NodeGraph) and graph.domains is not None:
        data.ptr, data.batch = graph.domains, torch.repeat_interleave(graph.domains.diff())
    for step in steps:
        data.update(step.run(data, Cache()))
    return data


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
        self, items: Tensor, y: Tensor | None, size: int | None, rank: Rank, training: bool
    ) -> Batches:
        """Serve `items` in batches of `size`. `y` holds all the labels, or is None to predict."""
        graph, data = self.graph, self.data
        sampler = Shuffler(self.seed, *rank) if training else None
        if self.cutter is not None:
            is_target = torch.zeros(len(graph.x), dtype=torch.bool).index_fill_(0, items, True)
            return SubgraphBatches(self.cutter, is_target, y, size or 1, sampler, rank, self.seed)
        own = items if training else rank.share(items)
        if isinstance(graph, LinkGraph):
            if sampler is not None:
                return TrainingLinks(data, graph, size, sampler)
            # One batch, so each node is embedded once. To predict, a node is paired with itself.
            pairs = items[:, None].expand(-1, 2) if y is None else graph.pairs
            return Targets(data, own, y, pairs=pairs)
        if not isinstance(graph, GraphCollection):
            return Targets(data, own, y, size, sampler if size else None)
        attached = {name: tensor for name, tensor in data if name not in _GIVEN}
        return GraphBatches(graph, attached, self.steps, own, y, size, sampler)
