"""Laplacian eigenpairs, component by component."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.errors import UsageError, require, require_choice
from datamodules.precompute import components, eigensolver
from datamodules.precompute.step import Step, ptr_of, require_within
from datamodules.progress import progress

Laplacian = Literal["combinatorial", "normalised", "adjacency"]

MAX_EIGENPAIRS = 1024
MAX_BYTES = 2**34
_DENSE_NODES = 800
_MAX_DENSE_NODES = 10_000
_ENTRIES_AT_ONCE = 2**21
_ZERO = 1e-9  # an eigenvalue of A that is smaller is rounding
_TIE = 1e-6  # relative; far above either solver's error in an eigenvalue


@dataclass(frozen=True)
class Eigenpairs(Step):
    """Each graph's smallest non-zero eigenpairs, over all its components.

    Edges count as undirected and unweighted. Attaches `eigenvalues` [G, d], ascending,
    `eigenvectors` [N, d], of unit norm, and `null_vector` [N], each component's positive one. An
    unused slot is zero in both values and vectors, so `eigenvalues != 0` is the mask. A vector's
    sign makes the sum of its cubes positive, so that solvers agree unless the graph is symmetric.

    Attributes:
        count: d.
        laplacian: D − A, or I − D^(-1/2) A D^(-1/2). `adjacency` takes A itself, whose powers count
            walks. Its eigenvalues have signs and come largest in size first, its `null_vector` is
            constant, and a component may have 10,000 nodes at most.
        split_ties: Cut at d even inside a repeated eigenvalue, whose basis is arbitrary. By
            default such a group is left out whole.
    """

    count: int = 16
    laplacian: Laplacian = "combinatorial"
    split_ties: bool = False
    reads = ("edge_index", "ptr")
    graphwise = True
    per_graph = ("eigenvalues",)
    version = 4

    def __post_init__(self) -> None:
        self._bound("count", 1, MAX_EIGENPAIRS)
        require_choice("laplacian", self.laplacian, get_args(Laplacian))

    def compute(self, graph: Data) -> dict[str, Tensor]:
        size = graph.num_nodes
        require_within(4 * size * self.count, MAX_BYTES, f"{size:,} × {self.count} eigenvectors")
        values = np.zeros((len(ptr_of(graph)) - 1, self.count), dtype=np.float32)
        vectors = np.zeros((size, self.count), dtype=np.float32)
        null = np.ones(size, dtype=np.float32)
        with progress("Eigenpairs", size) as advance:
            for slab in components.slabs(graph):
                # One more than is kept, to see whether the cut falls inside a tie.
                found = np.zeros((len(slab.owner), self.count + 1), dtype=np.float32)
                component = np.empty(len(found), dtype=np.int64)
                spectra, owners, done = [], [], 0
                for nodes, blocks in components.by_size(slab.adjacency, _ENTRIES_AT_ONCE):
                    spectrum, basis, null[slab.nodes][nodes] = self._solve(blocks, nodes.shape[1])
                    skew = np.einsum("bnk,bnk,bnk->bk", basis, basis, basis)[:, None]
                    found[nodes, : basis.shape[2]] = np.where(skew < 0, -basis, basis)
                    component[nodes] = done + np.arange(len(nodes))[:, None]
                    missing = ((0, 0), (0, self.count + 1 - basis.shape[2]))
                    spectra.append(np.pad(spectrum, missing, constant_values=np.inf))
                    owners.append(slab.owner[nodes[:, 0]])
                    done += len(nodes)
                    advance(nodes.size)
                slots = self._merge(np.vstack(spectra), np.hstack(owners), values[slab.graphs])
                placed = np.zeros_like(found)
                np.put_along_axis(placed, slots[component], found, axis=1)
                vectors[slab.nodes] = placed[:, :-1]
        arrays = {"eigenvalues": values, "eigenvectors": vectors, "null_vector": null}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _solve(self, blocks: sp.csr_array, n: int) -> tuple[np.ndarray, ...]:
        """Return [B, k] values, [B, n, k] vectors and [B, n] null vectors, k = min(d + 1, n − 1).

        Null vectors are told by counting: a threshold would also take a long path's slowest modes.
        """
        if self.laplacian == "adjacency":
            return self._solve_adjacency(blocks, n)
        degree = blocks.sum(1).reshape(-1, n)
        combinatorial, k = self.laplacian == "combinatorial", min(self.count + 1, n - 1)
        null = np.ones_like(degree) if combinatorial else np.sqrt(degree.clip(1))
        null /= np.linalg.norm(null, axis=1, keepdims=True)
        if combinatorial:
            matrix, upper = sp.diags_array(degree.ravel()) - blocks, 2 * degree.max(1)
        else:
            matrix = sp.eye_array(degree.size) - components.normalised(blocks)
            upper = np.full(len(degree), 2.0)
        matrix = sp.csr_array(matrix)
        if n > max(_DENSE_NODES, 5 * k):
            spans = (slice(b * n, (b + 1) * n) for b in range(len(null)))
            try:
                pairs = [
                    eigensolver.smallest(matrix[span, span], vector, k, bound)
                    for span, vector, bound in zip(spans, null, upper, strict=True)
                ]
                return np.stack([v for v, _ in pairs]), np.stack([p for _, p in pairs]), null
            except UsageError:  # a hub can crowd the smallest eigenvalues together
                if n > _MAX_DENSE_NODES:
                    raise
        # Not torch's solver: its rounding depends on a matrix's place in the batch, and so would
        # the signs and the bases of symmetric graphs.
        dense = components.dense_blocks(matrix, n)
        values, vectors = (part[..., 1 : k + 1] for part in np.linalg.eigh(dense))
        image = (matrix @ vectors.reshape(degree.size, k)).reshape(vectors.shape)
        residual = np.abs(image - vectors * values[:, None]).max(initial=0)
        if not residual <= 1e-9 * upper.max():
            raise ArithmeticError(f"The dense eigensolver left a residual of {residual:.1e}.")
        return values, vectors, null

    def _solve_adjacency(self, blocks: sp.csr_array, n: int) -> tuple[np.ndarray, ...]:
        """As `_solve`, with k = min(d + 1, n). A zero becomes infinity, which is left out."""
        require(
            n <= _MAX_DENSE_NODES,
            f"laplacian adjacency is limited to components of {_MAX_DENSE_NODES:,} nodes, and this "
            f"data has one of {n:,}. Use normalised.",
        )
        values, vectors = np.linalg.eigh(components.dense_blocks(blocks, n))
        order = np.argsort(-np.abs(values), axis=1, kind="stable")[:, : self.count + 1]
        values = np.take_along_axis(values, order, 1)
        vectors = np.take_along_axis(vectors, order[:, None], 2)
        null = np.full(vectors.shape[:2], n**-0.5)
        return np.where(np.abs(values) > _ZERO, values, np.inf), vectors, null

    def _merge(self, spectra: np.ndarray, owner: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Fill `values` [G, d] from the components' [C, d + 1] spectra, padded with infinity.

        Returns each candidate's slot in its graph, or d if it is left out.
        """
        component, column = np.isfinite(spectra).nonzero()
        rank = 1 / np.abs(spectra) if self.laplacian == "adjacency" else spectra
        order = np.lexsort((rank[component, column], owner[component]))
        component, column = component[order], column[order]
        value, graph = rank[component, column], owner[component]
        slot = np.arange(len(graph)) - np.searchsorted(graph, graph)
        kept = slot < self.count
        if not self.split_ties:
            first_out = np.full(len(values), np.inf)
            first_out[graph[slot == self.count]] = value[slot == self.count]
            kept &= value < first_out[graph] * (1 - _TIE)
        values[graph[kept], slot[kept]] = spectra[component, column][kept]
        slots = np.full(spectra.shape, self.count, dtype=np.int16)
        slots[component[kept], column[kept]] = slot[kept]
        return slots
