"""Ĝ: the input graph, plus edges between nodes whose pseudo-labels are close."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from datamodules import Step
from datamodules.edges import clean

MAX_EXACT_NODES = 25_000
_SEARCH_WIDTH = 10
_CANDIDATES = 4  # for each neighbour that is wanted
_ENTRIES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Augmentation(Step):
    """Link each node to its k nearest in `x`, then join every other component to the largest.

    A component is joined through its closest pair. The resulting `edge_index` is connected,
    symmetric and sorted, and has no self-loops.
    """

    k: int
    reads: ClassVar[tuple[str, ...]] = ("x", "edge_index")

    def compute(self, graph: Data) -> dict[str, Tensor]:
        size, k = graph.num_nodes, min(self.k, graph.num_nodes - 1)
        # Equal rows would all choose the same few neighbours, and make the search quadratic.
        points = graph.x.double().numpy() + np.random.RandomState(0).normal(0, 1e-9, graph.x.shape)
        ends, exact = graph.edge_index.numpy(), size <= MAX_EXACT_NODES
        if k:
            near = nearest(points, points, k + 1, exact)  # the first is the node itself
            ends = np.hstack([ends, [np.arange(size).repeat(k + 1), near.ravel()]])
        linked = sp.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
        count, component = connected_components(linked, directed=False)
        if count > 1:
            inside = component == np.bincount(component).argmax()
            largest, others = np.flatnonzero(inside), np.flatnonzero(~inside)
            near = largest[nearest(points[largest], points[others], 1, exact)[:, 0]]
            order = np.linalg.norm(points[others] - points[near], axis=1).argsort(kind="stable")
            closest = order[np.unique(component[others[order]], return_index=True)[1]]
            ends = np.hstack([ends, [others[closest], near[closest]]])
        return {"edge_index": clean(torch.from_numpy(ends), None, size, directed=False)[0]}


def nearest(points: np.ndarray, queries: np.ndarray, k: int, exact: bool) -> np.ndarray:
    """Return each query's k nearest points. Shapes: [N, C], [Q, C] -> [Q, k].

    A k-d tree turns quadratic in many dimensions. Unless `exact`, it therefore only proposes
    candidates, from a random projection and with a loose bound, and the true distance chooses.
    """
    width, workers = points.shape[1], torch.get_num_threads()
    if exact:
        return KDTree(points).query(queries, k, workers=workers)[1].reshape(-1, k)
    axes = np.linalg.qr(np.random.RandomState(0).randn(width, _SEARCH_WIDTH))[0]
    tree, count = KDTree(points @ axes), min(_CANDIDATES * k, len(points))
    found = []
    for part in np.array_split(queries, 1 + queries.size * count // _ENTRIES_AT_ONCE):
        near = tree.query(part @ axes, count, eps=2, workers=workers)[1].reshape(-1, count)
        distance = np.square(points[near] - part[:, None]).sum(2)
        found.append(np.take_along_axis(near, distance.argsort(1)[:, :k], 1))
    return np.concatenate(found)
