"""The graph of a table that has none."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from datamodules.edges import clean
from datamodules.errors import require
from datamodules.precompute.step import Step

MAX_NODES = 500_000
_SCORES_AT_ONCE = 2**24


@dataclass(frozen=True)
class KNNGraph(Step):
    """Link each node to the k of highest cosine similarity, itself included. Exact: O(N² D).

    Attributes:
        k: Capped at the number of nodes.
        directed: Keep the N k edges chooser -> chosen, self-loops too. Otherwise edges go both
            ways and self-loops are dropped, as in a graph that was given.
    """

    k: int = 10
    directed: bool = False
    reads: ClassVar[tuple[str, ...]] = ("x",)

    def __post_init__(self) -> None:
        require(self.k >= 1, f"knn must be at least 1, not {self.k}.")

    def compute(self, graph: Data) -> dict[str, Tensor]:
        unit = F.normalize(graph.x, dim=1)
        size, k = len(unit), min(self.k, len(unit))
        require(
            size <= MAX_NODES,
            f"The kNN graph is limited to {MAX_NODES:,} nodes and this table has {size:,}. "
            "Give edges, or use MLP.",
        )
        nodes = torch.arange(size, device=unit.device)
        chosen = []
        for rows in nodes.split(max(1, _SCORES_AT_ONCE // size)):
            scores = unit[rows] @ unit.T
            # A node is its own first neighbour, even among duplicates or as a zero vector.
            scores[rows - rows[0], rows] = torch.inf
            chosen.append(scores.topk(k).indices.flatten())
        edge_index = torch.stack([nodes.repeat_interleave(k), torch.cat(chosen)])
        if not self.directed:
            edge_index, _ = clean(edge_index, None, size, directed=False)
        return {"edge_index": edge_index}
