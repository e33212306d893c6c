"""Serve the nodes of a split by time in the graph as it stood when their part ended."""

import torch
from torch import Tensor

from datamodules.graph import Snapshot
from datamodules.precompute.step import Step
from datamodules.serving.loaders import Batches, Rank
from datamodules.serving.server import Server, attach


class SnapshotServer:
    """A `Server` of an earlier graph, which takes and gives today's numbers of the nodes."""

    def __init__(self, snapshot: Snapshot, steps: tuple[Step, ...], seed: int) -> None:
        self._nodes, graph = snapshot
        self.steps, self.data = steps, attach(graph, steps)
        self._server = Server(graph, steps, self.data, None, seed)

    def loader(
        self, items: Tensor, y: Tensor, size: int | None, rank: Rank, training: bool, _: bool = True
    ) -> Batches:
        nodes = self._nodes
        # An earlier fit may have moved a later node into this part.
        own = torch.searchsorted(nodes, items[torch.isin(items, nodes)])
        loader = self._server.loader(own, y[nodes], size, rank, training)
        return loader.then(lambda batch: batch.update({"row_index": nodes[batch.row_index]}))
