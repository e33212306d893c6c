"""The cycle-counting benchmark, regenerated from its description. It is not the original file."""

import networkx as nx
import numpy as np
import torch
from torch_geometric.data import Data

from datamodules.cache import Cache, Tensors
from datamodules.segments import offsets

PARTS = (1500, 1000, 2500)
_SHAPES = ((10, 6), (15, 6), (20, 5), (30, 5))  # nodes, degree


def load(length: int) -> Data:
    """Return the union of the graphs, with `y` [N, 1] counting the cycles of one length."""
    tensors = Cache().fetch("Cycles", generate, version=1, parameters={"parts": PARTS}, contents=[])
    y = tensors["y"][:, length - 3, None]
    return Data(**tensors | {"x": torch.ones(len(y), 1), "y": y})


def generate() -> Tensors:
    """Draw random regular graphs and delete n edges of each. `y` [N, 3] counts 3- to 5-cycles."""
    random = np.random.RandomState(0)
    edges, counts = [], []
    sizes: list[int] = []
    for _ in range(sum(PARTS)):
        n, degree = _SHAPES[random.randint(len(_SHAPES))]
        regular = nx.random_regular_graph(degree, n, seed=int(random.randint(2**31)))
        kept = random.permutation(sorted(map(sorted, regular.edges)))[n:].T
        adjacency = np.zeros((n, n))
        adjacency[kept[0], kept[1]] = adjacency[kept[1], kept[0]] = 1
        edges.append(kept + sum(sizes))
        counts.append(count_cycles(adjacency))
        sizes.append(n)
    return {
        "ptr": offsets(torch.tensor(sizes)),
        "edge_index": torch.from_numpy(np.hstack(edges)).long(),
        "y": torch.from_numpy(np.vstack(counts)),
    }


def count_cycles(a: np.ndarray) -> np.ndarray:
    """Return [n, 3]: the simple 3-, 4- and 5-cycles through each node of the adjacency `a`.

    Each is half the closed walks of that length, less those that visit some node twice.
    """
    degree, a2 = a.sum(1), a @ a
    a3 = a2 @ a
    walks3, walks4, walks5 = a3.diagonal(), (a2 * a2).sum(1), (a2 * a3).sum(1)
    four = walks4 - degree * (degree - 1) - a @ degree
    five = walks5 - walks3 * (2 * degree - 5) - a @ walks3 - 2 * (a * a2) @ degree
    return np.stack([walks3, four, five], axis=1) / 2
