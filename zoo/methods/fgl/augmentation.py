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
from datamodules.precompute.nearest import approximate_neighbours

MAX_EXACT_NODES = 25_000
_SLACK = 2  # on a larger graph, a joining pair may be 1 + this times as far apart as the closest


@dataclass(frozen=True)
class Augmentation(Step):
    """Link each node to its k nearest in `x`, then join every other component to the largest.

    A component is joined through its closest pair. The resulting `edge_index` is connected,
    symmetric and sorted, and has no self-loops. Above 25,000 nodes both searches are approximate.
    """

    k: int
    reads: ClassVar[tuple[str, ...]] = ("x", "edge_index")
    version: ClassVar[int] = 2

    def compute(self, graph: Data) -> dict[str, Tensor]:
        size, k = graph.num_nodes, min(self.k, graph.num_nodes - 1)
        # Equal rows would all choose the same few neighbours, and make the search quadratic.
        points = graph.x.double().numpy() + np.random.RandomState(0).normal(0, 1e-9, graph.x.shape)
        ends, exact = graph.edge_index.numpy(), size <= MAX_EXACT_NODES
        workers = torch.get_num_threads()
        if k:
            if exact:  # the first is the node itself
                near = KDTree(points).query(points, k + 1, workers=workers)[1]
            else:
                near = approximate_neighbours(points, k)
            ends = np.hstack([ends, [np.arange(size).repeat(near.shape[1]), near.ravel()]])
        linked = sp.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
        count, component = connected_components(linked, directed=False)
        if count > 1:
            inside = component == np.bincount(component).argmax()
            largest, others = np.flatnonzero(inside), np.flatnonzero(~inside)
            tree, slack = KDTree(points[largest]), 0 if exact else _SLACK
            near = largest[tree.query(points[others], eps=slack, workers=workers)[1]]
            order = np.linalg.norm(points[others] - points[near], axis=1).argsort(kind="stable")
            closest = order[np.unique(component[others[order]], return_index=True)[1]]
            ends = np.hstack([ends, [others[closest], near[closest]]])
        return {"edge_index": clean(torch.from_numpy(ends), None, size, directed=False)[0]}
