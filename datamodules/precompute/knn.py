"""The graph of a table that has none."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from datamodules.edges import clean
from datamodules.errors import require
from datamodules.memory import require_memory
from datamodules.precompute.nearest import approximate_neighbours
from datamodules.precompute.step import Step

MAX_NODES = 10_000_000
MAX_EXACT_NODES = 50_000
_BYTES_PER_EDGE = 32
_SCORES_AT_ONCE = 2**24


@dataclass(frozen=True)
class KNNGraph(Step):
    """Link each node to the k of highest cosine similarity, itself included.

    Up to 50,000 nodes the search is exact, in O(N² D). Beyond, it is approximate, in about
    O(N k² D), unless k² exceeds N.

    Attributes:
        k: Capped at the number of nodes.
        directed: Keep the N k edges chooser -> chosen, self-loops too. Otherwise edges go both
            ways and self-loops are dropped, as in a graph that was given.
    """

    k: int = 10
    directed: bool = False
    reads = ("x",)
    version = 2

    def __post_init__(self) -> None:
        self._bound("k", 1)

    def forward(self, data: Data) -> Data:
        data.edge_attr = data.edge_weight = None  # those of the edges that it replaces
        return super().forward(data)

    def compute(self, graph: Data) -> dict[str, Tensor]:
        unit = F.normalize(graph.x, dim=1)
        size, k = len(unit), min(self.k, len(unit))
        require(
            size <= MAX_NODES,
            f"The kNN graph is limited to {MAX_NODES:,} nodes and this table has {size:,}. "
            "Give edges, or use MLP.",
        )
        require_memory(
            _BYTES_PER_EDGE * size * k, f"The kNN graph of {size:,} nodes", "Lower --model.knn."
        )
        exact = size <= MAX_EXACT_NODES or k**2 > size
        chosen = (_exact if exact else _approximate)(unit, k)
        choosers = torch.arange(size, device=unit.device).repeat_interleave(k)
        edge_index = torch.stack([choosers, chosen.flatten()])
        if not self.directed:
            edge_index, _ = clean(edge_index, None, size, directed=False)
        return {"edge_index": edge_index}


def _exact(unit: Tensor, k: int) -> Tensor:
    chosen, nodes = [], torch.arange(len(unit), device=unit.device)
    for rows in nodes.split(max(1, _SCORES_AT_ONCE // len(unit))):
        scores = unit[rows] @ unit.T
        # A node is its own first neighbour, even among duplicates or as a zero vector.
        scores[rows - rows[0], rows] = torch.inf
        chosen.append(scores.topk(k).indices)
    return torch.cat(chosen)


def _approximate(unit: Tensor, k: int) -> Tensor:
    # Distance ranks unit vectors as the cosine does. Zero vectors get an axis of their own.
    points = torch.column_stack([unit, ~unit.any(1)]).float().cpu()
    others = torch.from_numpy(approximate_neighbours(points.numpy(), k - 1))
    return torch.column_stack([torch.arange(len(unit)), others]).to(unit.device)
