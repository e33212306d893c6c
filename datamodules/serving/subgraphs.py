"""Serve one large graph a subgraph at a time: its parts, or its targets' sampled surroundings."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
import torch
from numpy.random import RandomState
from torch import Tensor
from torch_geometric.data import Data

from datamodules.cache import Cache
from datamodules.carried import Carried, per_edge
from datamodules.edges import clean, degrees
from datamodules.errors import import_extra, require
from datamodules.graph import GraphData, NodeGraph
from datamodules.precompute.step import Step
from datamodules.segments import offsets, select_runs
from datamodules.serving.loaders import Batches, Shuffler

log = logging.getLogger(__name__)

_TARGETS_PER_STEP = 1024
_SMALLEST_PART = 8  # nodes; near one node a part, METIS fails


class Cutter(ABC):
    """Cuts induced subgraphs out of `data`, at a cost that follows their size and not its own.

    A unit is what batches are made of: a part, or a target node.
    """

    def __init__(self, data: Data, whole: Collection[str]) -> None:
        """`whole` names the fields that every subgraph gets as they are."""
        self._data, self._whole, self._per_edge = data, whole, per_edge(data)
        for name, tensor in data:
            require(
                name in (*whole, *self._per_edge, "edge_index") or len(tensor) == len(data.x),
                f"The tensor {name!r} has no row per node, so no subgraph can be cut from it.",
            )
        self._place = torch.full((len(data.x),), -1)  # scratch: −1 outside of a call

    def units(self, targets: Tensor) -> Tensor:
        """Return the units that hold the `targets`."""
        return targets

    @abstractmethod
    def choose(self, units: Tensor, is_target: Tensor, random: RandomState) -> tuple[Tensor, ...]:
        """Return a batch's nodes, ascending, and those of them that it scores."""

    @cached_property
    def _incoming(self) -> tuple[Tensor, Tensor, Tensor]:
        """The edges by target: [N + 1] bounds, and each one's source and number [E]."""
        (source, target), size = self._data.edge_index.numpy(), len(self._data.x)
        matrix = sp.csr_array((np.arange(len(source)), (target, source)), shape=(size, size))
        bounds = torch.from_numpy(matrix.indptr).long()
        return bounds, torch.from_numpy(matrix.indices), torch.from_numpy(matrix.data)

    @cached_property
    def _degrees(self) -> Tensor:
        return degrees(self._data.edge_index, len(self._data.x))

    def cut(self, nodes: Tensor, targets: Tensor, y: Tensor | None = None) -> Data:
        """Return the subgraph on the ascending `nodes`, with its edges in their old order.

        Its `target_index` counts within it, and `row_index` within the graph. It also has its
        nodes' `n_id` and `whole_degree` [n] in the graph, and `whole_size`, N.
        """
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
                batch[name] = tensor.index_select(0, edges if name in self._per_edge else nodes)
        batch.n_id, batch.row_index, batch.whole_size = nodes, targets, len(place)
        batch.whole_degree, batch.y = self._degrees[nodes], None if y is None else y[targets]
        return batch

    def loader(
        self, items: Tensor, y: Tensor | None, size: int, sampler: Shuffler, training: bool
    ) -> Batches:
        """Outside of training, the batches are the same in every epoch, whatever the ranks."""
        is_target = torch.zeros_like(self._place, dtype=torch.bool).index_fill_(0, items, True)
        units = self.units(is_target.nonzero()[:, 0])
        if training:
            return Batches(units, partial(self._drawn, is_target, y, sampler), size, sampler)
        batches = units.split(size)
        own = sampler.rank.share(torch.arange(len(batches)))
        return Batches(own, partial(self._fixed, is_target, y, sampler.seed, batches), 1)

    def _drawn(self, is_target: Tensor, y: Tensor | None, sampler: Shuffler, units: Tensor) -> Data:
        nodes, targets = self.choose(units, is_target, sampler.random)
        return self.cut(nodes, targets, y)

    def _fixed(
        self, is_target: Tensor, y: Tensor | None, seed: int, batches: Sequence[Tensor], own: Tensor
    ) -> Data:
        """A rank without a batch of its `own` scores nothing, or the others would wait for it."""
        number = int(own) if len(own) else 0
        random = RandomState([seed, number, 2])
        nodes, targets = self.choose(batches[number], is_target, random)
        return self.cut(nodes, targets if len(own) else targets[:0], y)


class Parts(Cutter):
    """A batch is the union of some parts, with the edges between those, as in Cluster-GCN."""

    def __init__(self, data: Data, whole: Collection[str], part: Tensor) -> None:
        super().__init__(data, whole)
        self._part, self._by_part = part, part.argsort(stable=True)
        self._bounds = offsets(part.bincount())

    def units(self, targets: Tensor) -> Tensor:
        return self._part[targets].unique()

    def choose(self, units: Tensor, is_target: Tensor, random: RandomState) -> tuple[Tensor, ...]:
        nodes = self._by_part[select_runs(self._bounds, units.unique())[0]].sort().values
        return nodes, nodes[is_target[nodes]]


class Neighbourhoods(Cutter):
    """A batch is some targets and, for each hop, a sample of the new nodes' senders."""

    def __init__(self, data: Data, whole: Collection[str], counts: Sequence[int]) -> None:
        super().__init__(data, whole)
        self._counts = counts

    def choose(self, units: Tensor, is_target: Tensor, random: RandomState) -> tuple[Tensor, ...]:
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


@dataclass(frozen=True)
class Partition(Step):
    """METIS, on the undirected and unweighted edges. Gives `part` [N], each below `count`."""

    count: int

    def compute(self, graph: Data) -> dict[str, Tensor]:
        metis = import_extra("pymetis", "partition", "--data.num_parts")
        source, target = clean(graph.edge_index, None, graph.num_nodes, directed=False)[0].numpy()
        starts = np.searchsorted(source, np.arange(graph.num_nodes + 1))
        found = metis.part_graph(
            self.count, metis.CSRAdjacency(starts, target), options=metis.Options(seed=0)
        )
        return {"part": torch.from_numpy(np.array(found.vertex_part, dtype=np.int64))}


@dataclass(frozen=True)
class Sharding:
    """One of `GraphDataModule`'s `num_parts` and `num_neighbors`.

    Attributes:
        fitted_nodes: The size of the graph that `num_parts` was chosen for, if it is a
            checkpoint's. Another graph then gets parts of the same size.
    """

    num_parts: int | None
    num_neighbors: Sequence[int] | None
    fitted_nodes: int | None = None

    @property
    def option(self) -> str:
        return "--data.num_parts" if self.num_parts else "--data.num_neighbors"

    @property
    def default_batch_size(self) -> int:
        return 1 if self.num_parts else _TARGETS_PER_STEP

    def check(self, graph: GraphData, module: object) -> None:
        """Refuse data or a method that subgraphs do not suit."""
        name, way_out = type(module).__name__, f"Set {self.option} null."
        require(
            isinstance(graph, NodeGraph) and graph.domains is None,
            f"{self.option} is for predicting the nodes of a single graph. Collections and links "
            f"come in batches of --data.batch_size. {way_out}",
        )
        require(
            not getattr(module, "default_batch_size", None),
            f"{name} already takes its nodes in batches of --data.batch_size. {way_out}",
        )
        whole = getattr(module, "prepared_in_fit", "")
        require(not whole, f"{name} needs the whole graph in every step. {way_out}")

    def _parts_of(self, nodes: int) -> int:
        assert self.num_parts is not None
        return max(1, round(self.num_parts * nodes / (self.fitted_nodes or nodes)))

    def cutter(self, data: Data, steps: Sequence[Step], carried: Mapping[str, Carried]) -> Cutter:
        whole = {name for step in steps for name in (*step.per_graph, *step.shared)}
        for name, field in carried.items():
            if field.kind in ("rows", "objects") and len(field.values) != len(data.x):
                whole.add(name)
        require(
            data.edge_index is not None,
            f"{self.option} needs edges, and neither the data nor the model has any.",
        )
        if self.num_parts is None:
            return Neighbourhoods(data, whole, self.num_neighbors or ())
        size, count = self.fitted_nodes or len(data.x), self._parts_of(len(data.x))
        require(
            self.num_parts * _SMALLEST_PART <= size,
            f"{self.num_parts:,} parts are too many for {size:,} nodes; a part needs "
            f"{_SMALLEST_PART} at least. Lower --data.num_parts.",
        )
        part = Partition(count).run(data, Cache())["part"]
        if data.edge_index.numel():
            source, target = part.int()[data.edge_index]
            kept = int((source == target).sum()) / len(source)
            log.info("The %d parts hold %.0f%% of the edges.", count, 100 * kept)
        return Parts(data, whole, part)

    def step(self, nodes: int, targets: int, batch_size: int) -> tuple[int, int]:
        """Return a low estimate of a batch's nodes, and the batches of an epoch."""
        if self.num_parts is None:
            return min(batch_size, targets), -(-targets // batch_size)
        parts = min(batch_size, count := self._parts_of(nodes))
        return max(1, nodes * parts // count), -(-count // parts)
