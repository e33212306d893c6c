"""Random walks, stored as the choices that they make."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.precompute import walk_kernels
from datamodules.precompute.step import Step, ptr_of, require_within
from datamodules.progress import progress

MAX_LENGTH = 64
MAX_BYTES = 2**33
_STEPS_AT_ONCE = 2**20


class Neighbours(NamedTuple):
    """Node u's edges, by ascending target, are `edges[ptr[u]:ptr[u + 1]]` of an `edge_index`."""

    ptr: Tensor
    targets: Tensor
    edges: Tensor

    @classmethod
    def of(cls, edge_index: Tensor, num_nodes: int) -> "Neighbours":
        source, target = edge_index
        edges = (source * num_nodes + target).argsort(stable=True)
        bounds = torch.arange(num_nodes + 1, device=edge_index.device)
        return cls(torch.searchsorted(source[edges], bounds), target[edges], edges)

    def follow(self, starts: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the walks' nodes [..., L + 1], and the edge that led to each, or −1 if none did.

        A choice wraps around, so that walks still follow a graph that has lost some edges.
        Shapes: starts [...], choices [..., L].
        """
        nodes, edges = [starts.long()], [torch.full_like(starts, -1, dtype=torch.long)]
        if not len(self.edges):
            length = choices.size(-1) + 1
            return torch.stack(nodes * length, -1), torch.stack(edges * length, -1)
        for choice in choices.unbind(-1):
            first = self.ptr[nodes[-1]]
            degree = self.ptr[nodes[-1] + 1] - first
            moves = degree > 0
            slot = (first + choice % degree.clamp_min(1)).clamp_max_(len(self.edges) - 1)
            nodes.append(self.targets[slot].where(moves, nodes[-1]))
            edges.append(self.edges[slot].where(moves, -1))
        return torch.stack(nodes, -1), torch.stack(edges, -1)


@dataclass(frozen=True)
class Walks(Step):
    """Walks from every node, along the edges' direction. A node without a way out repeats itself.

    Attaches `walk_choices` [N, k, L]: each step's place among the current node's neighbours, in the
    smallest integer type that fits. Batching leaves such numbers valid; `decode` turns them into
    nodes. A walk depends on the seed, its own graph's edges and its start, and on nothing else.

    Attributes:
        count: k.
        length: L.
        p: Going straight back has weight 1/p, against 1 for a neighbour of the previous node.
        q: Going further away has weight 1/q. Edge weights are ignored.
    """

    count: int = 128
    length: int = 8
    p: float = 1.0
    q: float = 1.0
    seed: int = 0
    reads: ClassVar[tuple[str, ...]] = ("edge_index", "ptr")
    graphwise = True

    def __post_init__(self) -> None:
        self._bound("count", 1)
        self._bound("length", 1, MAX_LENGTH)
        self._bound("p", 1e-9, 10**9)
        self._bound("q", 1e-9, 10**9)
        self._bound("seed", 0, 2**32 - 1)

    @staticmethod
    def decode(batch: Data, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nodes [R, k, L + 1] of some rows' walks, and the edge to each, or −1."""
        choices, starts = batch.walk_choices[rows], rows[:, None]
        if "walk_starts" in batch:
            starts = ptr_of(batch).to(rows.device)[starts] + batch.walk_starts[rows]
        neighbours = Neighbours.of(batch.edge_index, batch.num_nodes)
        return neighbours.follow(starts.expand(choices.shape[:2]), choices)

    def compute_alone(self, graph: Data) -> dict[str, Tensor]:
        # The smallest type would differ from graph to graph.
        return {name: result.int() for name, result in self.compute(graph).items()}

    def blank_choices(self, neighbours: Neighbours, graphs: int) -> np.ndarray:
        """Return zeros [rows, k, L], of the smallest type that can number any node's neighbours."""
        degree = np.diff(neighbours.ptr.numpy()).max(initial=0)
        dtype = np.dtype(np.uint8 if degree <= 2**8 else np.int16 if degree <= 2**15 else np.int32)
        rows = graphs if self.per_graph else len(neighbours.ptr) - 1
        size = rows * self.count * self.length * dtype.itemsize
        require_within(size, MAX_BYTES, f"{rows:,} × {self.count} walks")
        return np.zeros((rows, self.count, self.length), dtype)

    def compute(self, graph: Data) -> dict[str, Tensor]:
        neighbours = Neighbours.of(graph.edge_index, graph.num_nodes)
        ptr, bounds = neighbours.ptr.numpy(), ptr_of(graph).numpy()
        targets = neighbours.targets.int().numpy()  # half as many cache misses
        rows = len(choices := self.blank_choices(neighbours, len(bounds) - 1))
        starts = np.zeros((rows if self.per_graph else 0, self.count), np.int32)
        keys = walk_kernels.graph_keys(ptr, targets, bounds, self.seed)
        stride = max(1, _STEPS_AT_ONCE // (self.count * self.length))

        def fill(first: int) -> int:
            own, bias = slice(first, first + stride), (1 / self.p, 1 / self.q)
            walk_kernels.sample(
                (ptr, targets), bounds, keys, bias, first, starts[own], choices[own]
            )
            return len(choices[own])

        pool = ThreadPoolExecutor(torch.get_num_threads())
        with progress("Walks", rows) as advance, pool:
            for done in pool.map(fill, range(0, rows, stride)):
                advance(done)
        arrays = {"walk_choices": choices} | ({"walk_starts": starts} if self.per_graph else {})
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class GraphWalks(Walks):
    """k walks per graph, from nodes drawn uniformly with replacement.

    Attaches `walk_choices` [G, k, L], and `walk_starts` [G, k], numbered within each graph.
    """

    per_graph = ("walk_choices", "walk_starts")
