"""Predict a large collection while holding the precomputed tensors of one chunk only."""

import logging
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.graph import GraphCollection, GraphData, select_runs
from datamodules.precompute.step import Step
from datamodules.serving.loaders import GraphBatches

log = logging.getLogger(__name__)

_NODES_AT_ONCE = 2**15
_LOG_SECONDS = 15.0


def suits_chunks(graph: GraphData, steps: Sequence[Step]) -> bool:
    """Whether there is more than one chunk, and the steps give the same results chunk by chunk."""
    large = isinstance(graph, GraphCollection) and len(graph.x) > _NODES_AT_ONCE
    return large and bool(steps) and all(step.graphwise for step in steps)


class ChunkedBatches(GraphBatches):
    """The batches that `GraphBatches` serves for prediction, with the steps run on the way.

    Their results are used once, so they bypass the cache.
    """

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
        sizes = self._graphs.ptr.diff()[self._items]
        nodes_before = (sizes.cumsum(0) - sizes)[:: self.batch_size]
        batches = (nodes_before // _NODES_AT_ONCE).unique_consecutive(return_counts=True)[1]
        return self._items.tensor_split((batches.cumsum(0)[:-1] * self.batch_size).tolist())

    def _serve(self, chunk: Tensor) -> Iterator[Data]:
        graphs = self._graphs
        nodes, _, ptr = select_runs(graphs.ptr, chunk)
        edges, owner, _ = select_runs(self._edge_ptr, chunk)
        edge_index = graphs.edge_index[:, edges] + (ptr[:-1] - graphs.ptr[chunk])[owner]
        union = Data(edge_index=edge_index, ptr=ptr, num_nodes=len(nodes))
        results = {k: v for step in self._steps for k, v in step.compute_on(union).items()}
        for rows in torch.arange(len(chunk), device=chunk.device).split(self.batch_size):
            own = select_runs(ptr, rows)[0]
            cut = {k: v[rows if k in self._per_graph else own] for k, v in results.items()}
            yield self._collate(chunk[rows]).update(cut)
