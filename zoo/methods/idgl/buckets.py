"""Cut a batch into buckets of graphs of like size, each held as padded [B, n, …] tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.layers import devices
from zoo.layers.sparse import Matrix, SparseMatrix

# A bucket's own overhead costs about as much as so many padded entries of its [B, n, n] arrays.
_SLACK = 2**16
_CHEAPER_ON_GPU = 2**8  # padding, against the overhead of one more group


def by_size(costs: Sequence[int], slack: int, device: torch.device) -> Iterator[list[int]]:
    """Group items so that padding a group to its dearest member wastes `slack` at most."""
    slack *= _CHEAPER_ON_GPU if devices.is_gpu(device) else 1
    group: list[int] = []
    waste = 0
    for item in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        waste += costs[group[0]] - costs[item] if group else 0
        # An item this dear gains nothing from company, and does better alone in the cache.
        if group and (waste > slack or costs[item] > 2 * slack):
            yield group
            group, waste = [], 0
        group.append(item)
    yield group


def pad(ptr: Tensor, runs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the members [B, n] of the chosen runs, padded with their first, and which are real."""
    sizes = ptr[runs + 1] - ptr[runs]
    steps = torch.arange(int(sizes.max()), device=ptr.device)
    real = steps < sizes[:, None]
    return ptr[runs, None] + steps * real, real


def take(values: Tensor, index: Tensor) -> Tensor:
    """Shapes: [N, …], index [B, n] -> [B, n, …]. Its backward pass is quicker than indexing's."""
    return values.index_select(0, index.flatten()).unflatten(0, index.shape)


@dataclass
class Nodes:
    """The M nodes of a batch's G graphs. One stands for `count` nodes that are alike.

    Attributes:
        x: [M, D], what the first similarity and the smoothness read.
        signal: [M, H], what the GCN reads: the mean over the nodes that are stood for.
        count: [M].
        ptr: [G + 1] bounds of the graphs.
        anchors: [M], how many of the nodes that are stood for are anchors; None without anchors.
        initial: L0 [M, M] of the given edges, or None for each graph's kNN graph.
    """

    x: Tensor
    signal: Tensor
    count: Tensor
    ptr: Tensor
    anchors: Tensor | None = None
    initial: Matrix | None = None

    def buckets(self) -> Iterator[Tensor]:
        for graphs in by_size(self.ptr.diff().square().tolist(), _SLACK, self.ptr.device):
            yield self.ptr.new_tensor(graphs)

    def initial_blocks(self, index: Tensor, real: Tensor) -> Matrix:
        """Return L0 as [B, n, n] or, for one graph with anchors, as it is stored: [n, n]."""
        assert self.initial is not None
        if isinstance(self.initial, Tensor):
            return self.initial[index[:, :, None], index[:, None]] * real[:, None]
        rows, size = self.initial[index[real]], index.size(1)
        owner, row = real.nonzero()[rows.pattern.row].T
        col = rows.pattern.col - index[owner, 0]
        if len(index) == 1 and self.anchors is not None:
            return SparseMatrix.from_entries(row, col, rows.values, (size, size))
        blocks = rows.values.new_zeros(len(index), size, size)
        return blocks.index_put_((owner, row, col), rows.values)
