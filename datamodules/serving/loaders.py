"""Deal items into batches, and cut a collection's batches out of its flat tensors."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.graph import GraphCollection, GraphData, edge_bounds, one_hot
from datamodules.precompute.step import Step
from datamodules.segments import select_runs

log = logging.getLogger(__name__)

GRAPHS_PER_BATCH = 32
_NODES_AT_ONCE = 2**15
_LOG_SECONDS = 15.0


class Rank(NamedTuple):
    """This process's number, and how many there are."""

    number: int = 0
    world_size: int = 1

    def share(self, items: Tensor) -> Tensor:
        """Strided and unpadded, so that each item is scored exactly once. It may be empty."""
        return items[self.number :: self.world_size]


class Shuffler:
    """A new order each epoch. The ranks' strided shares of a step add up to one larger batch.

    Attributes:
        random: This epoch's and rank's own random numbers, for whatever its batches draw.
    """

    random: np.random.RandomState

    def __init__(self, seed: int, rank: Rank) -> None:
        self.seed, self.rank, self.epoch = seed, rank, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def deal(self, items: Tensor) -> Tensor:
        order = np.random.RandomState([self.seed, self.epoch]).permutation(len(items))
        self.random = np.random.RandomState([self.seed, self.epoch, self.rank.number, 1])
        self.epoch += 1  # for loops that never call set_epoch
        return items[self.rank.share(torch.from_numpy(order).long())]


Collate = Callable[[Tensor], Data]
"""Makes the batch of some items."""


class Batches:
    """Deals `items` into batches: in their order or, with a `sampler`, in a new one each epoch.

    All ranks take as many training steps. One whose share has run out gets an item again, in a
    batch that is marked `filler` and should have no weight.

    Attributes:
        origin: The datamodule and the part, by which a model can ask again in its own encoding.
    """

    origin: tuple[Any, str] | None = None

    def __init__(
        self, items: Tensor, collate: Collate, size: int | None, sampler: Shuffler | None = None
    ) -> None:
        self._items, self._collate, self.batch_size = items, collate, size or max(1, len(items))
        # Lightning looks for these two names, and sets the sampler's epoch.
        self.sampler, self.batch_sampler = sampler, None

    def then(self, change: Callable[[Data], Data]) -> "Batches":
        """Return the same loader, whose batches now pass through `change`."""
        collate = self._collate
        self._collate = lambda items: change(collate(items))
        return self

    def __len__(self) -> int:
        ranks = 1 if self.sampler is None else self.sampler.rank.world_size
        return max(1, -(-len(self._items) // (ranks * self.batch_size)))

    def __iter__(self) -> Iterator[Data]:
        # A generator: the order is drawn at the first step, by when the epoch has been set.
        items = self._items if self.sampler is None else self.sampler.deal(self._items)
        for first in range(0, len(self) * self.batch_size, self.batch_size):
            part = items[first : first + self.batch_size]
            if len(part) or self.sampler is None:
                yield self._collate(part)
            else:
                yield self._collate(self._items[:1]).update({"filler": True})


class Condensed(Batches):
    """One batch that stands for a whole part of the split. It is made on first use, and kept."""

    def __init__(self, make: Callable[[], Data]) -> None:
        super().__init__(torch.zeros(1), lambda _: copy(kept()), None)
        kept = cache(make)


class Redrawn(Batches):
    """Training batches from a new loader in each epoch, which have the order of the `first`."""

    def __init__(self, first: Batches, draw: Callable[[], Batches]) -> None:
        vars(self).update(vars(first))
        self._draw = draw

    def __iter__(self) -> Iterator[Data]:
        loader = self._draw()
        if self.sampler is not None and loader.sampler is not None:
            loader.sampler.set_epoch(self.sampler.epoch)
            self.sampler.epoch += 1
        yield from loader


class GraphCollator:
    """Makes a collection's mini-batches, each one disjoint union with PyG's `batch` and `ptr`.

    `target_index` [R] numbers the graphs or nodes to score within the batch, `row_index` [R] gives
    their rows in the whole data, and `y` their labels, unless the collection's `y` is None.
    """

    def __init__(self, graphs: GraphCollection, steps: Sequence[Step], y: Tensor | None) -> None:
        self.graphs, self.steps, self._y = graphs, steps, y
        self._per_graph = {name for step in steps for name in step.per_graph}
        self._shared = {name for step in steps for name in step.shared}
        self._edge_ptr = edge_bounds(graphs.edge_index, graphs.ptr)
        self._on_edges = {
            name: field.whole(graphs.edge_index, len(graphs.x))
            for name, field in graphs.carried.items()
            if field.kind == "edges"
        }

    def union(self, items: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return some graphs' `edge_index`, `batch` and `ptr`, and their nodes and edges."""
        nodes, owner, ptr = select_runs(self.graphs.ptr, items)
        edges, edge_owner, _ = select_runs(self._edge_ptr, items)
        shift = (ptr[:-1] - self.graphs.ptr[items]).index_select(0, edge_owner)
        edge_index = self.graphs.edge_index[:, edges] + shift
        return {"edge_index": edge_index, "batch": owner, "ptr": ptr}, nodes, edges

    def cut(self, results: Mapping[str, Tensor], items: Tensor, nodes: Tensor) -> dict[str, Tensor]:
        """Return what the steps' `results` hold of some graphs, whose nodes are `nodes`."""
        tensors = {}
        for name, tensor in results.items():
            rows = items if name in self._per_graph else nodes
            tensors[name] = tensor if name in self._shared else tensor.index_select(0, rows)
        return tensors

    def __call__(self, results: Mapping[str, Tensor], items: Tensor) -> Data:
        graphs, (union, nodes, edges) = self.graphs, self.union(items)
        tensors = {name: values[edges] for name, values in self._on_edges.items()}
        for name in graphs.carried.keys() - tensors.keys():
            tensors[name] = graphs.carried[name].of(items, union["ptr"])
        tensors |= self.cut(results, items, nodes) | union
        tensors["x"] = one_hot(graphs.x.index_select(0, nodes), graphs.node_categories)
        if graphs.edge_attr is not None:
            codes = graphs.edge_attr.index_select(0, edges)
            tensors["edge_attr"] = one_hot(codes, graphs.edge_categories)
        if graphs.edge_weight is not None:
            tensors["edge_weight"] = graphs.edge_weight.index_select(0, edges)
        if graphs.graph_attr is not None:
            tensors["graph_attr"] = graphs.graph_attr.index_select(0, items)
        rows = items if graphs.level == "graph" else nodes
        target_index = torch.arange(len(rows), device=rows.device)
        if self._y is not None:
            target_index = target_index[graphs.known[rows]]
            rows = rows[target_index]
            tensors["y"] = self._y[rows]
        return Data(**tensors, target_index=target_index, row_index=rows)


def suits_chunks(graph: GraphData, steps: Sequence[Step]) -> bool:
    """Whether there is more than one chunk, and the steps give the same results chunk by chunk."""
    large = isinstance(graph, GraphCollection) and len(graph.x) > _NODES_AT_ONCE
    alone = (step.graphwise and graph.carried.keys().isdisjoint(step.reads) for step in steps)
    return large and bool(steps) and all(alone)


class ChunkedBatches(Batches):
    """Predicts a large collection with the steps' results on one chunk at a time, uncached."""

    def __init__(self, items: Tensor, collator: GraphCollator, size: int | None) -> None:
        super().__init__(items, partial(collator, {}), size or GRAPHS_PER_BATCH)
        self._collator = collator

    def __iter__(self) -> Iterator[Data]:
        done, logged_at = 0, time.monotonic()
        for chunk in self._chunks():
            yield from self._serve(chunk)
            done += len(chunk)
            if time.monotonic() - logged_at >= _LOG_SECONDS:
                log.info("Predicting: %.0f%%", 100 * done / len(self._items))
                logged_at = time.monotonic()

    def _chunks(self) -> Sequence[Tensor]:
        """Cut between batches, so that each batch holds the graphs that it would anyway."""
        sizes = self._collator.graphs.ptr.diff()[self._items]
        nodes_before = (sizes.cumsum(0) - sizes)[:: self.batch_size]
        batches = (nodes_before // _NODES_AT_ONCE).unique_consecutive(return_counts=True)[1]
        return self._items.tensor_split((batches.cumsum(0)[:-1] * self.batch_size).tolist())

    def _serve(self, chunk: Tensor) -> Iterator[Data]:
        graphs, (tensors, nodes, edges) = self._collator.graphs, self._collator.union(chunk)
        union = Data(**tensors, num_nodes=len(nodes))
        read = {name for step in self._collator.steps for name in step.reads}
        for name, rows in (("x", nodes), ("edge_attr", edges), ("edge_weight", edges)):
            if name in read and (whole := getattr(graphs, name)) is not None:
                union[name] = whole.index_select(0, rows)
        results = {k: v for step in self._collator.steps for k, v in step.compute_on(union).items()}
        for rows in torch.arange(len(chunk), device=chunk.device).split(self.batch_size):
            own = self._collator.cut(results, rows, select_runs(union.ptr, rows)[0])
            yield self._collate(chunk[rows]).update(own)
