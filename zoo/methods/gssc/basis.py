"""Products with every graph's own [n, d] basis at once, on features that stay flat."""

from functools import cached_property

import torch
from torch import Tensor

from datamodules.graph import edge_bounds
from zoo.layers.adjoint import linear_map

_CHUNK = 32
_MAX_PADDING = 2.0


class Tiling:
    """Deals the nodes into C tiles of one size, each within one graph.

    Graphs of like size get a padded tile each. Otherwise each is cut into tiles of 32 nodes, whose
    partial sums are added up. `ptr` [G + 1] bounds the graphs' nodes. In its graph's sums a node
    counts for `weight`, which is N / n in a subgraph of n among N nodes.
    """

    def __init__(self, ptr: Tensor, weight: float = 1.0) -> None:
        sizes, self.ptr, self.weight = ptr.diff(), ptr, weight
        self.graphs, largest, total = len(sizes), int(sizes.max()), int(ptr[-1])
        even = largest <= _CHUNK or largest * self.graphs <= _MAX_PADDING * total
        size = max(largest, 1) if even else _CHUNK
        counts = (sizes + size - 1) // size
        self.size, self.count = size, int(counts.sum())
        self.owner = None if (counts == 1).all() else torch.repeat_interleave(counts)
        self.padded = self.count * size > total
        nodes = torch.arange(total, device=ptr.device)
        shift = (counts.cumsum(0) - counts) * size - ptr[:-1]
        self.slots = nodes + shift.repeat_interleave(sizes, output_size=total)
        # Padding reads node 0, which does no harm against a zero row of the basis.
        self.nodes = nodes.new_zeros(self.count * size).index_copy_(0, self.slots, nodes)


class Basis:
    """P [N, d], one block per graph. Products run in P's precision, also under autocast."""

    def __init__(self, vectors: Tensor, tiling: Tiling) -> None:
        self.vectors, self.tiling, self.graphs = vectors, tiling, tiling.graphs
        if tiling.padded:
            blank = vectors.new_zeros(len(tiling.nodes), vectors.size(1))
            vectors = blank.index_copy_(0, tiling.slots, vectors)
        self._tiles = vectors.reshape(tiling.count, tiling.size, vectors.size(1))

    def of(self, vectors: Tensor) -> "Basis":
        """Return the basis of other vectors on the same graphs."""
        return Basis(vectors, self.tiling)

    def on_edges(self, vectors: Tensor, edge_index: Tensor) -> "Basis":
        """The same for [E, d] vectors on those graphs' edges."""
        return Basis(vectors, Tiling(edge_bounds(edge_index, self.tiling.ptr)))

    @cached_property
    def squared(self) -> "Basis":
        """P ⊙ P."""
        return self.of(self.vectors.square())

    @cached_property
    def pairs(self) -> "Basis":
        """[N, d²], with P[u, j] P[u, k] in column j d + k."""
        return self.of((self.vectors[:, :, None] * self.vectors[:, None]).flatten(1))

    @cached_property
    def constant(self) -> "Basis":
        """A column of ones, which sums over each graph."""
        return self.of(torch.ones_like(self.vectors[:, :1]))

    def project(self, x: Tensor) -> Tensor:
        """Return each graph's Pᵀ X. Shapes: [N, m] -> [G, d, m]."""
        sums = linear_map(x.to(self._tiles.dtype), self._project, self._expand)
        return sums if self.tiling.weight == 1 else sums * self.tiling.weight

    def expand(self, coefficients: Tensor) -> Tensor:
        """Return each graph's P C. Shapes: [G, d, m] -> [N, m]."""
        return linear_map(coefficients.to(self._tiles.dtype), self._expand, self._project)

    def _project(self, x: Tensor) -> Tensor:
        tiling = self.tiling
        x = x.index_select(0, tiling.nodes) if tiling.padded else x
        sums = _product(self._tiles.mT, x.reshape(tiling.count, tiling.size, x.size(1)))
        if tiling.owner is None:
            return sums
        return sums.new_zeros(tiling.graphs, *sums.shape[1:]).index_add_(0, tiling.owner, sums)

    def _expand(self, coefficients: Tensor) -> Tensor:
        tiling = self.tiling
        if tiling.owner is not None:
            coefficients = coefficients.index_select(0, tiling.owner)
        x = _product(self._tiles, coefficients.contiguous()).flatten(0, 1)
        return x.index_select(0, tiling.slots) if tiling.padded else x


class PlainBasis(Basis):
    """The same for an exported program. `owner` [N] is each node's graph, if there are many."""

    def __init__(self, vectors: Tensor, owner: Tensor | None, graphs: int) -> None:
        self.vectors, self.owner, self.graphs = vectors, owner, graphs

    def of(self, vectors: Tensor) -> Basis:
        return PlainBasis(vectors, self.owner, self.graphs)

    def on_edges(self, vectors: Tensor, edge_index: Tensor) -> Basis:
        owner = None if self.owner is None else self.owner.index_select(0, edge_index[0])
        return PlainBasis(vectors, owner, self.graphs)

    def project(self, x: Tensor) -> Tensor:
        if self.owner is None:
            return (self.vectors.T @ x)[None]
        terms = self.vectors[:, :, None] * x[:, None]
        return terms.new_zeros(self.graphs, *terms.shape[1:]).index_add(0, self.owner, terms)

    def expand(self, coefficients: Tensor) -> Tensor:
        if self.owner is None:
            return self.vectors @ coefficients[0]
        return (self.vectors[:, :, None] * coefficients.index_select(0, self.owner)).sum(1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    # Autocast leaves alone a product that is given its output.
    return torch.bmm(left, right, out=left.new_empty(len(left), left.size(1), right.size(2)))
