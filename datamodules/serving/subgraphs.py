"""Serve one large graph a subgraph at a time: its parts, or its targets' sampled surroundings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.edges import degrees
from datamodules.errors import require
from datamodules.graph import offsets, select_runs
from datamodules.precompute.step import Step
from datamodules.serving.loaders import Batches, Shuffler

_PER_EDGE = ("edge_attr", "edge_weight")


class Cutter(ABC):
    """Cuts induced subgraphs out of `data`, at a cost that follows their size and not its own.

    A unit is what batches are made of: a part, or a target node.
    """

    def __init__(self, data: Data, steps: Sequence[Step]) -> None:
        self._data = data
        self._whole = {name for step in steps for name in (*step.per_graph, *step.shared)}
        for name, tensor in data:
            require(
                name in (*self._whole, *_PER_EDGE, "edge_index") or len(tensor) == len(data.x),
                f"The precomputed {name!r} has no row per node, so no subgraph can be cut from it.",
            )
        self._place = torch.full((len(data.x),), -1)  # scratch: −1 outside of a call

    @abstractmethod
    def units(self, targets: Tensor) -> Tensor:
        """Return the units that hold the `targets`."""

    @abstractmethod
    def choose(
        self, units: Tensor, is_target: Tensor, random: np.random.RandomState
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's nodes, ascending, and those of them that it scores."""

    @cached_property
    def _incoming(self) -> tuple[Tensor, Tensor, Tensor]:
        """The edges by target: [N + 1] bounds, and each one's source and number [E]."""
        (source, target), size = self._data.edge_index.numpy(), len(self._data.x)
        matrix = sp.csr_array((np.arange(len(source)), (target, source)), shape=(size, size))
        bounds, sources, numbers = map(
            torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)
        )
        return bounds.long(), sources, numbers

    @cached_property
    def _degrees(self) -> Tensor:
        return degrees(self._data.edge_index, len(self._data.x))

    def cut(self, nodes: Tensor, targets: Tensor) -> Data:
        """Return the subgraph on the ascending `nodes`, with its edges in their old order."""
        (bounds, sources, numbers), place = self._incoming, self._place
        entries = select_runs(bounds, nodes)[0]
        place[nodes] = torch.arange(len(nodes))
        try:
            inside = place.index_select(0, sources.index_select(0, entries)) >= 0
            edges = torch.from_numpy(np.sort(numbers[entries[inside]].numpy()))
            batch = Data(edge_index=place[self._data.edge_index[:, edges]])
            batch.target_index = place[targets]
        finally:
            place[nodes] = -1
        for name, tensor in self._data:
            if name in self._whole:
                batch[name] = tensor
            elif name != "edge_index":
                batch[name] = tensor.index_select(0, edges if name in _PER_EDGE else nodes)
        batch.n_id, batch.row_index, batch.whole_size = nodes, targets, len(place)
        batch.whole_degree = self._degrees[nodes]
        return batch


class Parts(Cutter):
    """A batch is the union of some parts, with the edges between those, as in Cluster-GCN."""

    def __init__(self, data: Data, steps: Sequence[Step], part: Tensor) -> None:
        super().__init__(data, steps)
        self._part, self._by_part = part, part.argsort(stable=True)
        self._bounds = offsets(part.bincount())

    def units(self, targets: Tensor) -> Tensor:
        return self._part[targets].unique()

    def choose(
        self, units: Tensor, is_target: Tensor, random: np.random.RandomState
    ) -> tuple[Tensor, Tensor]:
        nodes = self._by_part[select_runs(self._bounds, units.unique())[0]].sort().values
        return nodes, nodes[is_target[nodes]]


class Neighbourhoods(Cutter):
    """A batch is some targets and, for each hop, a sample of the new nodes' senders."""

    def __init__(self, data: Data, steps: Sequence[Step], counts: Sequence[int]) -> None:
        super().__init__(data, steps)
        self._counts = counts

    def units(self, targets: Tensor) -> Tensor:
        return targets

    def choose(
        self, units: Tensor, is_target: Tensor, random: np.random.RandomState
    ) -> tuple[Tensor, Tensor]:
        bounds, sources, _ = self._incoming
        nodes = new = np.unique(units.numpy())
        for count in self._counts:
            entries, owner, starts = select_runs(bounds, torch.from_numpy(new))
            if count >= 0:  # shuffle within each node's run, and keep the run's first few
                order = np.argsort(owner.numpy() + random.random_sample(len(owner)))
                entries = entries[order][torch.arange(len(owner)) - starts[owner] < count]
            new = np.setdiff1d(sources[entries].numpy(), nodes).astype(np.int64)
            nodes = np.concatenate([nodes, new])
        return torch.from_numpy(np.sort(nodes)), units


class SubgraphBatches(Batches):
    """Subgraphs whose `target_index` counts within the batch, and `row_index` within the graph.

    A batch also has its nodes' `n_id` and `whole_degree` [n] in the graph, and `whole_size`, N.
    Without a `sampler`, the batches are the same in every epoch and are dealt whole to the ranks,
    so that no score depends on the number of ranks.
    """

    def __init__(
        self,
        cutter: Cutter,
        is_target: Tensor,
        y: Tensor | None,
        batch_size: int,
        sampler: Shuffler | None,
        rank: tuple[int, int],
        seed: int,
    ) -> None:
        super().__init__(cutter.units(is_target.nonzero()[:, 0]), batch_size, sampler)
        self._cutter, self._is_target, self._y, self._seed = cutter, is_target, y, seed
        self._own = range(rank[0], -(-len(self._items) // batch_size), rank[1])

    def __len__(self) -> int:
        return max(1, len(self._own)) if self.sampler is None else super().__len__()

    def __iter__(self) -> Iterator[Data]:
        if self.sampler is not None:
            yield from super().__iter__()
            return
        batches = self._items.split(self.batch_size)
        for number in self._own:
            self._random = np.random.RandomState([self._seed, number, 2])
            yield self._collate(batches[number])
        if not self._own:  # a rank that skipped the step would leave the others waiting
            yield self._collate(self._items[:1], scored=False)

    def _collate(self, items: Tensor, scored: bool = True) -> Data:
        nodes, targets = self._cutter.choose(items, self._is_target, self._random)
        batch = self._cutter.cut(nodes, targets if scored else targets[:0])
        if self._y is not None:
            batch.y = self._y[batch.row_index]
        return batch
