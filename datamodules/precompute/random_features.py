"""Smoothed noise, which stands in for eigenvectors on graphs too large to solve."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.errors import require
from datamodules.precompute import components
from datamodules.precompute.step import Step
from datamodules.progress import progress

MAX_SAMPLES = 4096


@dataclass(frozen=True)
class RandomFeatures(Step):
    """Attaches `random_features` [N, K s]: f_k(L) R for K filters, side by side.

    R [n, s] has independent ±1/√s entries, so E[F_k F_kᵀ] = f_k(L)², with noise that falls as 1/√s.
    f_k(L) = (I − L/2)^t_k, on the normalised Laplacian, approximates the heat kernel exp(−t_k L/2).
    Every graph takes R's first rows, so its features do not depend on the graphs around it.

    Attributes:
        samples: s.
        times: The t_k, ascending.
    """

    samples: int = 32
    times: tuple[int, ...] = (2, 8, 32, 128)
    reads = ("edge_index", "ptr")
    graphwise = True

    def __post_init__(self) -> None:
        self._bound("samples", 1, MAX_SAMPLES)
        rising = self.times and self.times[0] >= 1 and list(self.times) == sorted(set(self.times))
        require(rising, f"times must be ascending and at least 1, not {self.times}.")

    def compute(self, graph: Data) -> dict[str, Tensor]:
        result = np.zeros((graph.num_nodes, len(self.times), self.samples), dtype=np.float32)
        with progress("Random features", len(result) * self.times[-1]) as advance:
            for slab in components.slabs(graph):
                size = len(slab.owner)
                place = np.arange(size) - np.searchsorted(slab.owner, slab.owner)
                coins = np.random.RandomState(0).random_sample((place.max() + 1, self.samples))
                features = (np.where(coins < 0.5, -1, 1) / self.samples**0.5)[place]
                lazy = (sp.eye_array(size) + components.normalised(slab.adjacency)) / 2
                for time in range(1, self.times[-1] + 1):
                    features = lazy @ features
                    if time in self.times:
                        result[slab.nodes, self.times.index(time)] = features
                    advance(size)
        return {"random_features": torch.from_numpy(result).flatten(1)}
