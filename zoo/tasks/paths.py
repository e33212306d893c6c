"""What the two ends of a pair have in common: the short paths between them."""

from copy import copy

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.carried import per_edge
from datamodules.precompute.jit import kernel

MAX_HUB = 2000
"""A node with more neighbours is no common neighbour. It says little, and costs their square."""
PATH_NAMES = (
    *("common neighbours", "Adamic–Adar index"),
    *("resource allocation", "paths of three edges"),
)
_HIDDEN_SHARE = 4  # a step hides at most one edge in so many


class Paths:
    """Counts the paths of two and three edges in one undirected graph, on the CPU."""

    def __init__(self, edge_index: Tensor, size: int) -> None:
        source, target = edge_index.cpu().numpy()
        ones = np.ones(len(source), np.float32)
        self.adjacency = sp.csr_array((ones, (target, source)), shape=(size, size))
        self.degree = torch.from_numpy(self.adjacency.sum(1))

    def __call__(self, pairs: Tensor) -> Tensor:
        """Return what `PATH_NAMES` lists. Shapes: [P, 2] -> [P, 4]."""
        graph, order = self.adjacency, pairs[:, 0].argsort(stable=True)
        found = _count_paths(graph.indptr, graph.indices, pairs[order].numpy(), MAX_HUB)
        return torch.from_numpy(found).float()[order.argsort()]

    def describe(self, pairs: Tensor) -> Tensor:
        """Return log(1 + ·) of those counts, and of the lower and the higher degree: [P, 6]."""
        ends = (self.degree[end] for end in pairs.T)
        lower, higher = torch.stack([*ends]).aminmax(dim=0)
        return torch.column_stack([self(pairs), lower, higher]).log1p()


def hide_own_edges(batch: Data) -> Data:
    """Return a training batch whose links are missing from its graph, as held-out links are.

    Of links that make up over a quarter of the edges, the first are kept, with as many negatives.
    """
    size, linked, batch = len(batch.x), batch.y == 1, copy(batch)
    place = linked.cumsum(0).where(linked, (~linked).cumsum(0))
    kept = place <= max(1, batch.edge_index.size(1) // (2 * _HIDDEN_SHARE))
    batch.target_index, batch.y = batch.target_index[kept], batch.y[kept]
    pairs, (source, target) = batch.target_index[batch.y == 1], batch.edge_index
    hidden = torch.minimum(*pairs.T) * size + torch.maximum(*pairs.T)
    shown = ~torch.isin(source.minimum(target) * size + source.maximum(target), hidden)
    kept_rows = {name: batch[name][shown] for name in per_edge(batch)}
    return batch.update(kept_rows | {"edge_index": batch.edge_index[:, shown]})


@kernel
def _count_paths(starts: np.ndarray, others: np.ndarray, pairs: np.ndarray, hub: int) -> np.ndarray:
    """Return [P, 4] for pairs that are sorted by their first end, whose paths are listed once.

    Over the paths u–a–v: Σ 1, Σ 1 / log(1 + dₐ) and Σ 1 / dₐ. Over u–a–b–v: Σ 1 / √(dₐ d_b).
    """
    degree, found = np.diff(starts), np.zeros((len(pairs), 4))
    beside, onward = np.zeros(len(degree), np.bool_), np.zeros(len(degree))
    first = 0
    while first < len(pairs):
        u = pairs[first, 0]
        near = others[starts[u] : starts[u + 1]]
        near = near[degree[near] <= hub]
        for a in near:
            beside[a], share = True, degree[a] ** -0.5
            for b in others[starts[a] : starts[a + 1]]:
                onward[b] += share
        while first < len(pairs) and pairs[first, 0] == u:
            v = pairs[first, 1]
            for b in others[starts[v] : starts[v + 1]]:
                if beside[b]:
                    found[first, 0] += 1
                    found[first, 1] += 1 / np.log(1 + degree[b])
                    found[first, 2] += 1 / degree[b]
                if onward[b] and degree[b] <= hub:
                    found[first, 3] += onward[b] / np.sqrt(degree[b])
            first += 1
        for a in near:
            beside[a] = False
            for b in others[starts[a] : starts[a + 1]]:
                onward[b] = 0
    return found
