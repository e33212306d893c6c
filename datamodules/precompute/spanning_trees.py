"""Random spanning trees of a weighted graph, by Wilson's algorithm."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Data

from datamodules.edges import clean
from datamodules.errors import require
from datamodules.precompute import tree_kernels
from datamodules.precompute.step import Step, require_within

MAX_BYTES = 2**32


class Forest(NamedTuple):
    """T spanning trees, each listed level by level from its root. All tensors are [T, N].

    Attributes:
        node: The nodes in that order.
        parent: The node that each hangs from. A root, one per component, hangs from itself.
        depth: Its distance from the root, which never falls along a row.
    """

    node: Tensor
    parent: Tensor
    depth: Tensor


@dataclass(frozen=True)
class SpanningTrees(Step):
    """Independent trees with P(tree) ∝ Π of its edges' weights, each rooted at its centre.

    Direction is ignored, and so is an edge of weight 0 unless it is smoothed. Each component gets a
    tree. Attaches `tree_offset` [N, T], a node's parent minus the node, and `tree_depth` [N, T].
    Batching leaves both valid; `decode` turns them into a `Forest`.

    Attributes:
        count: T.
        smoothing: λ. The weights become (1 − λ) s + λ s₀, with s₀(i, j) = (1/deg i + 1/deg j) / 2
            and s scaled to the same sum. It frees a walk that nearly zero weights would trap.
        max_steps: The walks of one tree are refused beyond this. Defaults to 10⁸ + 1000 N.
    """

    count: int = 8
    smoothing: float = 0.0
    seed: int = 0
    max_steps: int | None = None
    reads = ("edge_index", "edge_weight")

    def __post_init__(self) -> None:
        self._bound("count", 1)
        self._bound("smoothing", 0, 1)
        self._bound("seed", 0, 2**32 - 1)

    @staticmethod
    def decode(batch: Data) -> Forest:
        """Return a batch's trees, sorted by level."""
        depth, node = batch.tree_depth.T.contiguous().long().sort(dim=1, stable=True)
        return Forest(node, node + batch.tree_offset.T.gather(1, node), depth)

    def compute(self, graph: Data) -> dict[str, Tensor]:
        size = graph.num_nodes
        require_within(8 * size * self.count, MAX_BYTES, f"{self.count:,} trees of {size:,} nodes")
        weights, bridges = _cut_bridges(self._weights(graph))
        ptr, targets = weights.indptr.astype(np.int64), weights.indices.astype(np.int32)
        roots, running = _heaviest_nodes(weights), weights.data.copy()
        tree_kernels.accumulate(ptr, running)
        others = np.flatnonzero(~roots)
        limit = 10**8 + 1000 * size if self.max_steps is None else self.max_steps
        parent, depth = (np.empty((self.count, size), np.int32) for _ in range(2))

        def draw(tree: int) -> None:
            random, exits = np.random.default_rng([self.seed, tree]), np.empty(size, np.int64)
            require(
                tree_kernels.wilson((ptr, targets, running), roots.copy(), exits, random, limit),
                f"A spanning tree was not finished in {limit:,} steps: parts of the graph are "
                "joined only by very light edges, or by very long chains. Raise the smoothing, "
                f"which is {self.smoothing}, or add edges.",
            )
            ends = np.concatenate([bridges, np.stack([others, exits[others]], axis=1)])
            tree_kernels.root_at_centres(ends, parent[tree], depth[tree])

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(draw, range(self.count)))
        arrays = {"tree_offset": parent - np.arange(size, dtype=np.int32), "tree_depth": depth}
        return {name: torch.from_numpy(array).T.contiguous() for name, array in arrays.items()}

    def _weights(self, graph: Data) -> sp.csr_array:
        require(graph.edge_index is not None, "Spanning trees need edges; put KNNGraph first.")
        given = graph.edge_weight
        valid = given is None or bool((given.isfinite() & (given >= 0)).all())
        require(valid, "Spanning trees need edge weights that are finite and not negative.")
        matrix = _undirected(graph.edge_index, given, graph.num_nodes)
        degree, score = np.diff(matrix.indptr), matrix.data
        half = 0.5 / degree.clip(1)
        even = half.repeat(degree) + half[matrix.indices]
        score *= even.sum() / (score.sum() or 1)
        score *= 1 - self.smoothing
        score += self.smoothing * even
        matrix.eliminate_zeros()
        return matrix


def _undirected(edge_index: Tensor, weight: Tensor | None, size: int) -> sp.csr_array:
    """Return `clean`'s edges as a matrix, with their zero weights. SciPy needs no sort for it."""
    row, col = edge_index.cpu().int().numpy()
    values = np.ones(len(row)) if weight is None else weight.cpu().numpy().astype(np.float64)
    matrix = sp.csr_array((values, (row, col)), shape=(size, size))
    mirror = matrix.T.tocsr()
    mutual = all(
        np.array_equal(getattr(matrix, n), getattr(mirror, n)) for n in ("indptr", "indices")
    )
    if not mutual or matrix.nnz < len(row) or (row == col).any():
        return _undirected(*clean(edge_index, weight, size, directed=False), size)
    np.maximum(matrix.data, mirror.data, out=matrix.data)
    return matrix


def _cut_bridges(weights: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
    """Return the graph without its bridges, and those as [B, 2].

    Every tree has every bridge, and a walk could take ages to find a light one.
    """
    ptr, targets = weights.indptr.astype(np.int64), weights.indices.astype(np.int32)
    beyond = np.full(weights.shape[0], -1)
    tree_kernels.find_bridges(ptr, targets, beyond)
    far = np.flatnonzero(beyond >= 0)
    if len(far):
        weights[np.hstack([far, beyond[far]]), np.hstack([beyond[far], far])] = 0
        weights.eliminate_zeros()
    return weights, np.stack([far, beyond[far]], axis=1)


def _heaviest_nodes(weights: sp.csr_array) -> np.ndarray:
    """Mark in each component the node of the largest weight sum, which walks find soonest."""
    # In a symmetric matrix these are the components, and are found without its transpose.
    _, component = connected_components(weights, connection="strong")
    order = np.argsort(-weights.sum(1), kind="stable")
    marked = np.zeros(len(order), bool)
    marked[order[np.unique(component[order], return_index=True)[1]]] = True
    return marked
