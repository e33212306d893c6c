"""Random walks that spread evenly over a graph, and do not depend on how its nodes are numbered."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.precompute import covering_kernels as kernels
from datamodules.precompute.jit import noting_compilation
from datamodules.precompute.step import ptr_of
from datamodules.precompute.walk_kernels import Array, Edges
from datamodules.precompute.walks import Neighbours, Walks
from datamodules.progress import progress

_ROUNDS = 16  # of each of three refinements
_STEPS_AT_ONCE = 2**21
_LOW = np.uint64(2**32 - 1)
_ODD = np.uint64(0xD1342543DE82EF95)


@dataclass(frozen=True)
class CoveringWalks(Walks):
    """Like `Walks`, with the same law for each walk, but a node's k walks divide evenly.

    Walks that have come the same way share out the next neighbours, so 128 of them reach all 128
    leaves of a binary tree. The random numbers follow from the graph's shape around the start, and
    features only order the neighbours that the shape leaves alike. So numbering the nodes in
    another order gives the same walks, up to the graph's symmetries. This is our extension.
    """

    reads = ("x", "edge_index", "edge_attr", "ptr")
    graphwise = True

    def compute(self, graph: Data) -> dict[str, Tensor]:
        if not graph.num_nodes:
            return super().compute(graph)
        with noting_compilation("the sampler of walks"):
            neighbours, bounds = Neighbours.of(graph.edge_index, graph.num_nodes), ptr_of(graph)
            choices = self.blank_choices(neighbours, len(bounds) - 1)
            edges = neighbours.ptr.numpy(), neighbours.targets.int().numpy()
            owner = torch.repeat_interleave(bounds.diff()).numpy()
            labels = _hashes(graph.edge_attr, len(edges[1]))[neighbours.edges.numpy()]
            features = _hashes(graph.x, graph.num_nodes)
            shapes, colours = self._colours(edges, labels, features, owner)
            ranked = _ranked(edges, labels, colours, _tied(colours, owner))
            starts, keys, phases = self._starts(shapes, colours, bounds.numpy())
            stride = max(1, _STEPS_AT_ONCE // (self.count * self.length))

            def fill(first: int) -> int:
                out, bias = choices[first : first + stride], (1 / self.p, 1 / self.q)
                whole = (np.broadcast_to(a, choices.shape[:2]) for a in (starts, keys, phases))
                own = [a[first : first + stride].flatten() for a in whole]
                kernels.sample(edges, ranked, bias, *own, out.reshape(-1, self.length))
                return len(out)

            pool = ThreadPoolExecutor(torch.get_num_threads())
            with progress("Walks", len(choices)) as advance, pool:
                for done in pool.map(fill, range(0, len(choices), stride)):
                    advance(done)
        results = {"walk_choices": torch.from_numpy(choices)}
        if self.per_graph:
            empty = (bounds.diff() == 0)[:, None]  # such a graph has borrowed another's node
            results["walk_choices"].masked_fill_(empty[..., None], 0)
            results["walk_starts"] = (torch.from_numpy(starts) - bounds[:-1, None]).int() * ~empty
        return results

    def _colours(
        self, edges: Edges, labels: Array, features: Array, owner: Array
    ) -> tuple[Array, Array]:
        """Return each node's hash of the shape around it, and one that also covers the features.

        The second has the first's upper half, so that rounding in a feature reorders little.
        """
        rounds, blank = max(_ROUNDS, self.length), np.zeros_like(labels)
        shapes = kernels.refine(edges, blank, np.full_like(features, self.seed + 1), rounds)
        colours = kernels.refine(edges, labels, shapes + features, rounds)
        colours = kernels.survey(edges, _tied(colours, owner), colours)
        return shapes, shapes & ~_LOW | kernels.refine(edges, labels, colours, rounds) & _LOW

    def _starts(self, shapes: Array, colours: Array, bounds: Array) -> tuple[Array, Array, Array]:
        """Return the walks' starts, keys and phases, which broadcast to [rows, k]."""
        # In bit-reversed order, so that each scale's block of walks is evenly spaced too.
        order = sorted(range(self.count), key=lambda slot: f"{slot:032b}"[::-1])
        return np.arange(len(shapes))[:, None], shapes[:, None], np.argsort(order) / self.count


@dataclass(frozen=True)
class CoveringGraphWalks(CoveringWalks):
    """k covering walks per graph. Its n nodes take turns, so walk j starts where walk j − n did.

    Of more than k nodes, k are taken. Attaches `walk_choices` [G, k, L], and `walk_starts` [G, k],
    numbered within each graph.
    """

    per_graph = ("walk_choices", "walk_starts")

    def _starts(self, shapes: Array, colours: Array, bounds: Array) -> tuple[Array, Array, Array]:
        sizes, slots = np.diff(bounds)[:, None], np.arange(self.count)
        owner, taken = np.arange(len(sizes)).repeat(sizes[:, 0]), sizes.clip(1, self.count)
        lap, turn = np.divmod(slots, taken)
        places = (bounds[:-1, None] + turn * sizes // taken).clip(max=len(shapes) - 1)
        starts = np.lexsort((colours, owner))[places]
        keys = shapes[starts] + _ODD * turn.astype(np.uint64)
        return starts, keys, lap / -((turn - self.count) // taken)


def _hashes(values: Tensor | None, rows: int) -> Array:
    if values is None:
        return np.zeros(rows, np.uint64)
    return kernels.hash_rows(values.float().contiguous().numpy().view(np.uint32))


def _tied(colours: Array, owner: Array) -> Array:
    keys = colours + _ODD * owner.astype(np.uint64)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


def _ranked(edges: Edges, labels: Array, colours: Array, tied: Array) -> kernels.Ranked:
    ptr, targets = edges
    source = np.arange(len(colours)).repeat(np.diff(ptr))
    keys = colours[targets] ^ labels & _LOW
    order = np.lexsort((keys, source))
    new = np.r_[True, (np.diff(keys[order]) != 0) | (np.diff(source) != 0)][: len(order)]
    bounds, run = np.r_[np.flatnonzero(new), len(order)], new.cumsum() - 1
    slots = targets[order], order - ptr[source], bounds[run], bounds[run + 1]
    return kernels.Ranked(*slots, colours, tied)
