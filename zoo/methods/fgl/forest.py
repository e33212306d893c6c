"""Spanning trees with a weight on each direction of each edge, laid out for the sweeps."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from datamodules import Forest, SpanningTrees


class Levels(NamedTuple):
    """All trees at once, level by level. Each tuple has one tensor for each level."""

    node: Tensor  # [T N], the levels end to end
    parent: tuple[Tensor, ...]  # where each entry's parent stands within the level above
    up: tuple[Tensor, ...]
    down: tuple[Tensor, ...]


@dataclass(frozen=True)
class WeightedForest:
    """A forest with `up` = α(v→parent) and `down` = α(parent→v): [T, N], in the forest's order.

    Both are 0 at a root, and constants: no gradient reaches them.
    """

    forest: Forest
    up: Tensor
    down: Tensor

    @cached_property
    def parent_place(self) -> Tensor:
        """[T, N]: where each entry's parent stands within its own tree's row."""
        node = self.forest.node
        places = torch.arange(node.size(1), device=node.device).expand_as(node)
        return torch.empty_like(node).scatter_(1, node, places).gather(1, self.forest.parent)

    @cached_property
    def levels(self) -> Levels:
        count, size = self.forest.node.shape
        depth, order = self.forest.depth.flatten().sort(stable=True)
        within = order.argsort() - torch.searchsorted(depth, self.forest.depth.flatten())
        parent = within.view(count, size).gather(1, self.parent_place)
        sizes = depth.bincount().tolist()
        parts = (values.flatten()[order].split(sizes) for values in (parent, self.up, self.down))
        return Levels(self.forest.node.flatten()[order], *parts)

    @cached_property
    def jumps(self) -> tuple[list[Tensor], Tensor]:
        """For k = 0, 1, …, where the ancestors 2ᵏ edges up stand; and `up` and `down` as [2, M].

        Each is in the order of `levels.node`, and has only the last entries: those deep enough.
        """
        node, parents, up, down = self.levels
        starts = [0, *accumulate(map(len, parents))]
        # Roots point to themselves.
        above = [torch.arange(starts[1], device=node.device)]
        above += [parent + start for parent, start in zip(parents[1:], starts, strict=False)]
        pointer, ancestors = torch.cat(above), []
        for k in range((len(parents) - 1).bit_length()):
            ancestors.append(pointer[starts[2**k] :].int())
            pointer = pointer[pointer]
        return ancestors, torch.stack([torch.cat(up), torch.cat(down)])[:, starts[1] :]


def reverses(target: Tensor) -> Tensor:
    """Return where each edge's reverse stands in a symmetric, sorted list."""
    return target.int().argsort(stable=True)


def weigh(stored: Data, edge_index: Tensor, alpha: Tensor, path_weights: str) -> WeightedForest:
    """Weigh what `SpanningTrees` has `stored` by α [E] of a symmetric, sorted `edge_index`."""
    (source, target), size = edge_index, len(stored.tree_offset)
    forest = SpanningTrees.decode(stored)
    if path_weights == "relative":
        alpha = alpha / scatter(alpha, source, 0, size, "max")[source]
    elif path_weights == "even":
        alpha = 1 / source.bincount()[source].to(alpha.dtype)
    elif path_weights == "none":
        alpha = torch.ones_like(alpha)
    # The padding serves a graph without edges; roots are zeroed below.
    keys, alpha = source * size + target, torch.cat([alpha, alpha.new_zeros(1)])
    # Searching in the nodes' order, and not the trees', keeps the keys in the cache.
    nodes = torch.arange(size, device=alpha.device)
    wanted = (stored.tree_offset.T + nodes * (size + 1)).contiguous()
    edge = torch.searchsorted(keys, wanted).gather(1, forest.node)
    reverse = F.pad(reverses(target), (0, 1))[edge]
    up, down = (alpha[slot] * (forest.depth > 0) for slot in (edge, reverse))
    by_receiver = path_weights in ("receiver", "relative")
    return WeightedForest(forest, down, up) if by_receiver else WeightedForest(forest, up, down)
