"""The columns that describe a pair of nodes. None depends on which end comes first."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from datamodules.splitting.pairs import among, pair_keys
from zoo.methods.trees.columns import NodeColumns, rounded
from zoo.tasks.paths import MAX_HUB, PATH_NAMES, Paths

FOLDS = 10
MAX_LINKS = 100_000
_SIGNS = 128
_FEATURE_STEPS, _WALK_STEPS = (0, 1, 2, 4), (2, 4, 8)
_PAIRS_AT_ONCE = 2**13


def pair_names(nodes: NodeColumns) -> list[str]:
    steps = _FEATURE_STEPS if nodes.described or nodes.wide else ()
    return [
        *PATH_NAMES,
        *("Jaccard index", "product of the degrees"),
        *(f"similarity of the features, spread {n} steps" for n in steps),
        *(f"similarity of the walks of {n} steps" for n in _WALK_STEPS),
        *(f"{name}, {how} of the ends" for how in ("sum", "difference") for name in nodes.names),
    ]


class Pairs:
    """Describes pairs in one undirected graph on the CPU.

    With Â = D^(-1/2) (A + I) D^(-1/2), the similarities are the cosines of two rows of Âᵏ X and of
    Âᵏ R. R is the identity on up to 128 nodes, and otherwise 128 random signs for each node.
    """

    def __init__(self, graph: Data, nodes: NodeColumns, seed: int) -> None:
        self._graph, self._nodes, self._seed, size = graph, nodes, seed, len(graph.x)
        self._paths, (source, target) = Paths(graph.edge_index, size), graph.edge_index.numpy()
        self.degree, ones = self._paths.degree, np.ones(len(source), np.float32)
        weight = ones if graph.edge_weight is None else graph.edge_weight.numpy()
        looped = sp.csr_array((weight, (target, source)), shape=(size, size))
        looped += sp.eye_array(size, dtype=np.float32)
        scale = sp.diags_array(looped.sum(1) ** -0.5)
        self._spread = scale @ looped @ scale

    @cached_property
    def _ends(self) -> Tensor:
        return self._nodes(self._graph)

    @cached_property
    def _views(self) -> list[Tensor]:
        size, x = len(self._graph.x), self._nodes.compact(self._graph.x)
        x = x - x.mean(0)
        columns = x[:, : len(self._nodes.described)]
        columns /= columns.square().mean(0).sqrt().clamp_min(1e-12) * max(x.size(1), 1) ** 0.5
        signs = np.eye(size, _SIGNS, dtype=np.float32)
        if size > _SIGNS:
            signs[:] = 2 * np.random.RandomState(self._seed).randint(2, size=signs.shape) - 1
        features = self._spread_out(x.numpy(), _FEATURE_STEPS) if x.size(1) else ()
        return [*features, *self._spread_out(signs, _WALK_STEPS)]

    def _spread_out(self, values: np.ndarray, steps: tuple[int, ...]) -> Iterator[Tensor]:
        for step in range(max(steps) + 1):
            values = self._spread @ values if step else values
            if step in steps:
                yield normalize(torch.from_numpy(values), dim=1)

    def embeddings(self) -> Tensor:
        """Return [N, H] of unit rows: the features spread two steps, or else walks of four."""
        return self._views[2 if len(self._views) > len(_WALK_STEPS) else 1]

    def __call__(self, pairs: Tensor) -> Tensor:
        """Shapes: [P, 2] -> [P, F]."""
        paths = self._paths(pairs := pairs.sort(1).values)
        parts = zip(pairs.split(_PAIRS_AT_ONCE), paths.split(_PAIRS_AT_ONCE), strict=True)
        return torch.cat([self._describe(ends, counts) for ends, counts in parts])

    def _describe(self, pairs: Tensor, paths: Tensor) -> Tensor:
        u, v = pairs.T
        degree, common, first, second = self.degree, paths[:, 0], self._ends[u], self._ends[v]
        either = (degree[u] + degree[v] - common).clamp_min(1)
        cosines = [(view[u] * view[v]).sum(1) for view in self._views]
        columns = [paths, common / either, degree[u] * degree[v], *cosines]
        return rounded(torch.column_stack([*columns, first + second, (first - second).abs()]))

    def quick_scores(self) -> list[Callable[[Tensor], Tensor]]:
        """Return cheap guesses at the best partners. Each maps nodes [R] to scores [R, N]."""
        graph, degree = self._paths.adjacency, self.degree.numpy()
        shared = sp.diags_array((degree <= MAX_HUB) / degree.clip(1)) @ graph

        def by_paths(nodes: Tensor) -> Tensor:
            two = graph[nodes.numpy()] @ shared
            # The degree breaks ties, such as those of a node without neighbours.
            return torch.from_numpy((two + two @ shared).toarray() + 1e-12 * degree)

        z = self.embeddings()
        return [by_paths, lambda nodes: z[nodes] @ z.T]


def hidden_in_folds(
    graph: Data, pairs: Tensor, nodes: NodeColumns, seed: int
) -> tuple[Tensor, Tensor]:
    """Describe training pairs as held-out ones will be: in a graph that lacks their own edges.

    Each fold is described without its tenth of the edges. Folds beyond `MAX_LINKS` are left out.
    Returns the places [R] of the pairs that were kept, and their columns [R, F].
    """
    size, order = len(graph.x), np.random.RandomState(seed).permutation(len(pairs))
    folds = np.array_split(order, min(FOLDS, len(pairs)))
    folds = [fold[: 2 * MAX_LINKS] for fold in folds[: max(1, 2 * MAX_LINKS // len(folds[0]))]]
    edges, rows = pair_keys(graph.edge_index.T, size), []
    for fold in folds:
        kept = torch.from_numpy(~among(edges, np.sort(pair_keys(pairs[fold], size))))
        rest = Data(graph.x, graph.edge_index[:, kept])
        rest.update({k: graph[k][kept] for k in ("edge_weight", "edge_attr") if k in graph})
        rows.append(Pairs(rest, nodes, seed)(pairs[fold]))
    return torch.from_numpy(np.concatenate(folds)).long(), torch.cat(rows)
