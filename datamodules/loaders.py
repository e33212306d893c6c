"""Serve one whole graph per epoch, with no collation."""

from collections.abc import Iterator
from copy import copy

from torch import Tensor
from torch_geometric.data import Data


class WholeGraph:
    """A loader of one batch: the graph's own tensors, plus the nodes to score and their labels.

    The batch has `target_index` [R] and, unless it is for prediction, `y` [R] or [R, T]. It holds
    no other node's label. Its tensors are the same objects every epoch, so methods may memoise.
    """

    def __init__(self, graph: Data, target_index: Tensor, y: Tensor | None) -> None:
        self.batch = copy(graph)
        self.batch.target_index = target_index
        if y is not None:
            self.batch.y = y[target_index]

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Data]:
        yield self.batch
