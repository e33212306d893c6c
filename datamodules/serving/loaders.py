"""Serve nodes or pairs of one graph, or mini-batches cut out of a collection's flat tensors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.graph import GraphCollection, LinkGraph, edge_bounds, one_hot, select_runs
from datamodules.precompute.step import Step
from datamodules.splitting.negatives import FreePairs
from datamodules.splitting.pairs import distinct_keys, key_pairs, pair_keys

GRAPHS_PER_BATCH = 32


class Rank(NamedTuple):
    """This process's number, and how many there are."""

    number: int = 0
    world_size: int = 1

    def share(self, items: Tensor) -> Tensor:
        """Strided and unpadded, so that each item is scored exactly once. It may be empty."""
        return items[self.number :: self.world_size]


@dataclass
class Shuffler:
    """A new order each epoch. The ranks' strided shares of a step add up to one larger batch."""

    seed: int
    rank: int = 0
    world_size: int = 1
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def stream(self) -> np.random.RandomState:
        """This epoch's and rank's own random numbers. Ask before `deal`, which moves on."""
        return np.random.RandomState([self.seed, self.epoch, self.rank, 1])

    def share(self, count: int) -> int:
        return -(-count // self.world_size)

    def deal(self, items: Tensor) -> Tensor:
        order = np.random.RandomState([self.seed, self.epoch]).permutation(len(items))
        self.epoch += 1  # for loops that never call set_epoch
        return items[order[self.rank :: self.world_size]]


class Batches(ABC):
    """Deals `items` into batches: in their order or, with a `sampler`, in a new one each epoch.

    All ranks take as many training steps. One whose share has run out gets an item again, in a
    batch that is marked `filler` and should have no weight.

    Attributes:
        origin: The datamodule and the part, by which a model can ask again in its own encoding.
    """

    origin: tuple[Any, str] | None = None

    def __init__(self, items: Tensor, batch_size: int | None, sampler: Shuffler | None) -> None:
        self._items, self.batch_size = items, batch_size or max(1, len(items))
        # Lightning looks for these two names, and sets the sampler's epoch.
        self.sampler, self.batch_sampler = sampler, None
        self._random = np.random.RandomState(0)  # for `_collate`; renewed in each shuffled epoch

    def __len__(self) -> int:
        count = len(self._items) if self.sampler is None else self.sampler.share(len(self._items))
        return max(1, -(-count // self.batch_size))

    def __iter__(self) -> Iterator[Data]:
        # A generator: the order is drawn at the first step, by when the epoch has been set.
        items = self._items
        if self.sampler is not None:
            self._random, items = self.sampler.stream(), self.sampler.deal(items)
        for first in range(0, len(self) * self.batch_size, self.batch_size):
            part = items[first : first + self.batch_size]
            if len(part) or self.sampler is None:
                yield self._collate(part)
            else:
                yield self._collate(self._items[:1]).update({"filler": True})

    @abstractmethod
    def _collate(self, items: Tensor) -> Data: ...


class Targets(Batches):
    """One graph's own tensors, plus the nodes or pairs to score and their labels.

    A batch has `target_index`, [R] nodes or [R, 2] `pairs`, and, unless it is for prediction, their
    `y` and no other label. The graph's tensors are the same objects in every batch, so methods may
    memoise.
    """

    def __init__(
        self,
        graph: Data,
        items: Tensor,
        y: Tensor | None,
        batch_size: int | None = None,
        sampler: Shuffler | None = None,
        pairs: Tensor | None = None,
    ) -> None:
        super().__init__(items, batch_size, sampler)
        self._graph, self._y, self._pairs = graph, y, pairs

    def _collate(self, items: Tensor) -> Data:
        batch = copy(self._graph)
        batch.row_index = items
        batch.target_index = items if self._pairs is None else self._pairs[items]
        if self._y is not None:
            batch.y = self._y[items]
        return batch


class TrainingLinks(Batches):
    """Training edges, and as many fresh negatives, which are neither edges nor held-out pairs."""

    def __init__(
        self, graph: Data, links: LinkGraph, batch_size: int | None, sampler: Shuffler
    ) -> None:
        super().__init__(links.splits[0].train, batch_size, sampler)
        self._graph, self._pairs, self._size = graph, links.pairs, len(links.x)
        taken = distinct_keys(pair_keys(links.pairs, self._size))
        self._free = FreePairs(self._size, taken, links.sides)

    def _collate(self, items: Tensor) -> Data:
        free = self._free.draw(len(items), self._random, distinct=False)
        batch = copy(self._graph)
        batch.target_index = torch.cat([self._pairs[items], key_pairs(free, self._size)])
        batch.y = torch.cat([torch.ones_like(items), torch.zeros_like(items)])
        return batch


class GraphBatches(Batches):
    """Mini-batches of a collection, each one disjoint union with PyG's `batch` and `ptr`.

    `target_index` [R] numbers the graphs or nodes to score within the batch, `row_index` [R] gives
    their rows in the whole data, and `y` their labels.

    Args:
        collection: The graphs.
        attached: The results of the precompute `steps`.
        items: The graphs to serve.
        y: The labels of the whole collection, or None to predict.
    """

    def __init__(
        self,
        collection: GraphCollection,
        attached: dict[str, Tensor],
        steps: Sequence[Step],
        items: Tensor,
        y: Tensor | None,
        batch_size: int | None,
        sampler: Shuffler | None = None,
    ) -> None:
        super().__init__(items, batch_size or GRAPHS_PER_BATCH, sampler)
        self._graphs, self._attached, self._steps = collection, attached, steps
        self._per_graph = {name for step in steps for name in step.per_graph}
        self._shared = {name for step in steps for name in step.shared}
        self._y, self._edge_ptr = y, edge_bounds(collection.edge_index, collection.ptr)

    def _collate(self, items: Tensor) -> Data:
        graphs = self._graphs
        nodes, owner, ptr = select_runs(graphs.ptr, items)
        edges, edge_owner, _ = select_runs(self._edge_ptr, items)
        shift = (ptr[:-1] - graphs.ptr[items]).index_select(0, edge_owner)
        tensors = {}
        for name, tensor in self._attached.items():
            rows = items if name in self._per_graph else nodes
            tensors[name] = tensor if name in self._shared else tensor.index_select(0, rows)
        tensors["x"] = one_hot(graphs.x.index_select(0, nodes), graphs.node_categories)
        tensors["edge_index"] = graphs.edge_index[:, edges] + shift
        if graphs.edge_attr is not None:
            codes = graphs.edge_attr.index_select(0, edges)
            tensors["edge_attr"] = one_hot(codes, graphs.edge_categories)
        if graphs.edge_weight is not None:
            tensors["edge_weight"] = graphs.edge_weight.index_select(0, edges)
        rows = items if graphs.level == "graph" else nodes
        target_index = torch.arange(len(rows), device=rows.device)
        if self._y is not None:
            target_index = target_index[graphs.known[rows]]
            rows = rows[target_index]
            tensors["y"] = self._y[rows]
        return Data(**tensors, batch=owner, ptr=ptr, target_index=target_index, row_index=rows)
