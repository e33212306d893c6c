"""Whether, and how, a single graph is trained on in subgraphs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.cache import Cache
from datamodules.edges import clean
from datamodules.errors import import_extra, require
from datamodules.graph import GraphData, NodeGraph
from datamodules.precompute.step import Step
from datamodules.serving.subgraphs import Cutter, Neighbourhoods, Parts

log = logging.getLogger(__name__)

_TARGETS_PER_STEP = 1024
_SMALLEST_PART = 8  # nodes; near one node a part, METIS fails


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
        require(
            not getattr(module, "prepared_in_fit", ""),
            f"{name} needs the whole graph in every step. {way_out}",
        )

    def _parts_of(self, nodes: int) -> int:
        assert self.num_parts is not None
        return max(1, round(self.num_parts * nodes / (self.fitted_nodes or nodes)))

    def cutter(self, data: Data, steps: Sequence[Step]) -> Cutter:
        require(
            data.edge_index is not None,
            f"{self.option} needs edges, and neither the data nor the model has any.",
        )
        if self.num_parts is None:
            return Neighbourhoods(data, steps, self.num_neighbors or ())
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
        return Parts(data, steps, part)

    def step(self, nodes: int, targets: int, batch_size: int) -> tuple[int, int]:
        """Return a low estimate of a batch's nodes, and the batches of an epoch."""
        if self.num_parts is None:
            return min(batch_size, targets), -(-targets // batch_size)
        parts = min(batch_size, count := self._parts_of(nodes))
        return max(1, nodes * parts // count), -(-count // parts)
