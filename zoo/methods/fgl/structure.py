"""What the early stages make of one graph: the augmented graph Ĝ, its attention and its trees."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from datamodules import Cache, SpanningTrees
from zoo.layers.sparse import Pattern
from zoo.methods.fgl.forest import WeightedForest
from zoo.methods.fgl.options import Sampling


def _reverses(target: Tensor) -> Tensor:
    """Return where each edge's reverse stands in a symmetric, sorted list."""
    return target.int().argsort(stable=True)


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
        return (self.attention + self.attention[_reverses(self.edge_index[1])]) / 2

    def with_trees(self, size: int, sampling: Sampling | None, seed: int) -> "Structure":
        """Return this structure with such trees, drawn through the cache unless it has them."""
        if sampling is None or sampling == self.sampling:
            return self
        count, smoothing = sampling
        weight = None if smoothing is None else self.scores()
        weighted = Data(edge_index=self.edge_index.long(), edge_weight=weight, num_nodes=size)
        drawn = SpanningTrees(count, smoothing or 0.0, seed).run(weighted, Cache())
        return Structure(self.key, self.edge_index, self.attention, sampling, **drawn)

    def trees(self, like: Tensor, path_weights: str) -> WeightedForest:
        """Return the trees on `like`'s device, weighted for the sweeps. `like` is [N, ...]."""
        source, target = self.edges(like.device)
        alpha = self.attention.to(like.device, torch.promote_types(like.dtype, torch.float32))
        size = len(like)
        stored = Data(tree_offset=self.tree_offset, tree_depth=self.tree_depth)
        forest = SpanningTrees.decode(stored.to(like.device))
        if path_weights == "relative":
            alpha = alpha / scatter(alpha, source, 0, size, "max")[source]
        elif path_weights == "even":
            alpha = 1 / source.bincount()[source].to(alpha.dtype)
        elif path_weights == "none":
            alpha = torch.ones_like(alpha)
        # The padding serves a graph without edges; roots are zeroed below.
        keys, alpha = source * size + target, torch.cat([alpha, alpha.new_zeros(1)])
        # Searching in the nodes' order, and not the trees', keeps the keys in the cache.
        nodes = torch.arange(size, device=like.device)
        wanted = (stored.tree_offset.T + nodes * (size + 1)).contiguous()
        edge = torch.searchsorted(keys, wanted).gather(1, forest.node)
        reverse = F.pad(_reverses(target), (0, 1))[edge]
        up, down = (alpha[slot] * (forest.depth > 0) for slot in (edge, reverse))
        by_receiver = path_weights in ("receiver", "relative")
        return WeightedForest(forest, down, up) if by_receiver else WeightedForest(forest, up, down)
