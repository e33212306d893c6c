"""What the early stages make of one graph: the augmented graph Ĝ, its attention and its trees."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules import Cache, SpanningTrees
from zoo.layers.sparse import Pattern
from zoo.methods.fgl.augmentation import Augmentation
from zoo.methods.fgl.forest import WeightedForest, reverses, weigh
from zoo.methods.fgl.options import Sampling


def pattern_of(edge_index: Tensor, size: int) -> Pattern:
    return Pattern.from_sorted(edge_index[0], edge_index[1], size, size)


@dataclass(frozen=True)
class Structure:
    """Ĝ, α and the trees of one graph, on the CPU, as a checkpoint stores them."""

    key: str  # a hash of the graph's features and edges
    edge_index: Tensor  # Ĝ's [2, E], symmetric and sorted
    attention: Tensor  # [E], with α(i→j) at (i, j)
    sampling: Sampling | None = None  # None without trees
    tree_offset: Tensor | None = None  # see `SpanningTrees`
    tree_depth: Tensor | None = None

    def edges(self, device: torch.device) -> Tensor:
        return self.edge_index.to(device).long()

    def scores(self) -> Tensor:
        """s(i, j) = (α(i→j) + α(j→i)) / 2."""
        return (self.attention + self.attention[reverses(self.edge_index[1])]) / 2

    @classmethod
    def unguided(cls, edge_index: Tensor, size: int) -> "Structure":
        """Join a graph's components to its largest, and attend evenly to each node's neighbours."""
        graph = Data(torch.zeros(size, 1, device="cpu"), edge_index.cpu())
        edges = Augmentation(0).compute_on(graph)["edge_index"]
        return cls("", edges.int(), 1 / edges[0].bincount(minlength=size)[edges[0]])

    def with_trees(self, size: int, sampling: Sampling | None, seed: int) -> "Structure":
        """Return this structure with such trees, drawn through the cache unless it has them."""
        if sampling is None or sampling == self.sampling:
            return self
        count, smoothing = sampling
        weight = None if smoothing is None else self.scores()
        weighted = Data(edge_index=self.edge_index.long(), edge_weight=weight, num_nodes=size)
        step = SpanningTrees(count, smoothing or 0.0, seed)
        # Without a key it is the graph of one training step, which will not come again.
        drawn = step.run(weighted, Cache()) if self.key else step.compute_on(weighted)
        return Structure(self.key, self.edge_index, self.attention, sampling, **drawn)

    def trees(self, like: Tensor, path_weights: str) -> WeightedForest:
        """Return the trees on `like`'s device, weighted for the sweeps. `like` is [N, ...]."""
        alpha = self.attention.to(like.device, torch.promote_types(like.dtype, torch.float32))
        stored = Data(tree_offset=self.tree_offset, tree_depth=self.tree_depth).to(like.device)
        return weigh(stored, self.edges(like.device), alpha, path_weights)
