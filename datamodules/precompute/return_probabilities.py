"""The chance that a random walk is back where it began."""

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

MAX_STEPS = 256
MAX_WORK = 10**11  # nodes × directed edges of one component
_ENTRIES_AT_ONCE = 2**17  # two powers of this size stay in the processor's cache
_COLUMNS = 256


@dataclass(frozen=True)
class ReturnProbabilities(Step):
    """Attaches `return_probabilities` [N, T]: diag((D⁻¹A)^t) for t = 1..T, 0 at isolated nodes.

    Edges count as undirected and unweighted. With S = D^(-1/2) A D^(-1/2), diag(S^(i+j)) is the
    column sum of S^i ⊙ S^j, so T/2 sparse products suffice. A component costs O(T n E).

    Attributes:
        steps: T.
    """

    steps: int = 20
    reads = ("edge_index", "ptr")
    graphwise = True

    def __post_init__(self) -> None:
        self._bound("steps", 1, MAX_STEPS)

    def compute(self, graph: Data) -> dict[str, Tensor]:
        result = np.zeros((graph.num_nodes, self.steps), dtype=np.float32)
        with progress("Return probabilities", len(result)) as advance:
            for slab in components.slabs(graph):
                walk = components.normalised(slab.adjacency).astype(np.float32)
                for nodes, blocks in components.by_size(walk, _ENTRIES_AT_ONCE):
                    n = nodes.shape[1]
                    require(
                        n * blocks.nnz // len(nodes) <= MAX_WORK,
                        f"Return probabilities are limited to {MAX_WORK:.0e} nodes × edges; this "
                        f"graph has {n:,} × {blocks.nnz:,}. Set --model.walk_steps 0 or, for GPM, "
                        "--model.encoding none.",
                    )
                    for first in range(0, n, _COLUMNS):
                        starts = nodes[:, first : first + _COLUMNS]
                        result[slab.nodes][starts] = self._diagonals(blocks, n, first)
                        advance(starts.size)
        return {"return_probabilities": torch.from_numpy(result)}

    def _diagonals(self, blocks: sp.csr_array, n: int, first: int) -> np.ndarray:
        """Return [B, w, T] for the w walks per component that start from its node `first` on."""
        identity = np.eye(n, min(_COLUMNS, n - first), -first, dtype=np.float32)
        power = np.tile(identity, (blocks.shape[0] // n, 1, 1))
        diagonals: list[np.ndarray] = []
        while len(diagonals) < self.steps:
            following = (blocks @ power.reshape(-1, power.shape[2])).reshape(power.shape)
            diagonals += [np.einsum("bvu,bvu->bu", p, following) for p in (power, following)]
            power = following
        return np.stack(diagonals[: self.steps], axis=2)
