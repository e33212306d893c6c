"""Attach the precompute steps' results to a graph, and choose the loader for its kind."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.cache import Cache
from datamodules.graph import GraphCollection, GraphData, LinkGraph, NodeGraph
from datamodules.precompute.step import Step
from datamodules.serving.chunks import ChunkedBatches
from datamodules.serving.loaders import Batches, GraphBatches, Shuffler, Targets, TrainingLinks

GRAPHS_PER_BATCH = 32
_GIVEN = ("x", "edge_index", "edge_attr", "edge_weight", "ptr")

Rank = tuple[int, int]
"""This process's number, and how many there are."""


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


def every_item(graph: GraphData) -> Tensor:
    """Return what is predicted: every node, or every graph that could be read."""
    if isinstance(graph, GraphCollection):
        return graph.ptr.diff().nonzero()[:, 0]
    return torch.arange(len(graph.x))


def loader(
    graph: GraphData,
    steps: Sequence[Step],
    data: Data,
    items: Tensor,
    y: Tensor | None,
    *,
    size: int | None,
    rank: Rank,
    sampler: Shuffler | None,
) -> Batches:
    """Serve `items` of `data`, which `attach` made. Only training has a `sampler`."""
    share = _share(items, rank)
    own = share if sampler is None else items
    if isinstance(graph, LinkGraph):
        if sampler is not None:
            return TrainingLinks(data, graph, size, sampler)
        # One batch, so each node is embedded once. To predict, a node is paired with itself.
        pairs = items[:, None].expand(-1, 2) if y is None else graph.pairs
        return Targets(data, own, y, pairs=pairs)
    if not isinstance(graph, GraphCollection):
        return Targets(data, own, y, size, sampler if size else None)
    attached = {name: tensor for name, tensor in data if name not in _GIVEN}
    per_graph = [name for step in steps for name in step.per_graph]
    shared = [name for step in steps for name in step.shared]
    size = size or GRAPHS_PER_BATCH
    return GraphBatches(graph, attached, per_graph, own, y, size, sampler, shared)


def chunked_loader(
    graph: GraphData, steps: Sequence[Step], size: int | None, rank: Rank
) -> Batches:
    """Serve a collection for prediction, running `steps` on the way."""
    assert isinstance(graph, GraphCollection)
    return ChunkedBatches(graph, steps, _share(every_item(graph), rank), size or GRAPHS_PER_BATCH)


def _share(items: Tensor, rank: Rank) -> Tensor:
    """Strided and unpadded, so that each item is scored exactly once. It may be empty."""
    number, ranks = rank
    return items[number::ranks]
