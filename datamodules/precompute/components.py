"""Connected components, grouped by size so that many small ones are worked on at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data

from datamodules.graph import edge_bounds
from datamodules.precompute.step import ptr_of

_NODES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Slab:
    """Consecutive graphs: their nodes, their symmetric 0/1 adjacency, and each node's graph."""

    graphs: slice
    nodes: slice
    adjacency: sp.csr_array
    owner: np.ndarray


def slabs(graph: Data) -> Iterator[Slab]:
    """Cut a union of graphs between its graphs, to bound the memory of what follows."""
    ptr = ptr_of(graph)
    edge_ptr, bounds = edge_bounds(graph.edge_index, ptr).tolist(), ptr.numpy()
    cuts = np.searchsorted(bounds, np.arange(0, bounds[-1], _NODES_AT_ONCE))
    for first, last in pairwise(np.unique([*cuts, len(bounds) - 1]).tolist()):
        start, stop = bounds[first], bounds[last]
        if start == stop:
            continue
        ends = graph.edge_index[:, edge_ptr[first] : edge_ptr[last]].numpy() - start
        ends = ends[:, ends[0] != ends[1]]
        given = sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(stop - start,) * 2)
        owner = np.repeat(np.arange(last - first), np.diff(bounds[first : last + 1]))
        yield Slab(slice(first, last), slice(start, stop), (given + given.T).sign(), owner)


def normalised(adjacency: sp.csr_array) -> sp.csr_array:
    """Return D^(-1/2) A D^(-1/2), whose rows are zero at isolated nodes."""
    scale = sp.diags_array(adjacency.sum(1).clip(1) ** -0.5)
    return sp.csr_array(scale @ adjacency @ scale)


def by_size(matrix: sp.csr_array, entries: int) -> Iterator[tuple[np.ndarray, sp.csr_array]]:
    """Yield [B, n] nodes of B components of n nodes each, and their block-diagonal submatrix.

    B n² stays within `entries` unless B is 1.
    """
    _, component = connected_components(matrix, directed=False)
    size = np.bincount(component)[component]
    order = np.lexsort((component, size))
    ordered = matrix[order][:, order]
    sizes, starts = np.unique(size[order], return_index=True)
    for n, (start, stop) in zip(sizes.tolist(), pairwise([*starts, len(order)]), strict=True):
        step = n * max(1, entries // n**2)
        for first in range(start, stop, step):
            span = slice(first, min(first + step, stop))
            yield order[span].reshape(-1, n), ordered[span, span]


def dense_blocks(blocks: sp.csr_array, n: int) -> np.ndarray:
    """Return the [B, n, n] diagonal blocks of a [B n, B n] matrix."""
    folded = sp.csr_array((blocks.data, blocks.indices % n, blocks.indptr), (blocks.shape[0], n))
    return folded.toarray().reshape(-1, n, n)
