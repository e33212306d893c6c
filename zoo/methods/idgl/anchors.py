"""Draw IDGL's anchors, and refuse a step that has too many pairs of nodes to compare."""

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import require
from zoo.methods.idgl.options import IDGLOptions

# Entries of the [heads, N, S] arrays that the RBF similarity keeps for a step: about 8 GB in all.
_MAX_RBF_ENTRIES = 2**30


def draw(options: IDGLOptions, x: Tensor, seed: int | None) -> Tensor | None:
    """Return [S] nodes of a single graph: a new draw, or the one that `seed` fixes."""
    if (count := options.anchors_among(len(x))) is None:
        return None
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    return torch.randperm(len(x), generator=generator)[:count].to(x.device)


def draw_each(options: IDGLOptions, ptr: Tensor, seed: int | None) -> Tensor | None:
    """Return an [N] mask over many graphs. A `seed` and its size fix a graph's."""
    if options.anchors_among(1) is None:
        return None
    sizes = ptr.diff()
    owner = torch.repeat_interleave(sizes)
    place = torch.arange(len(owner), device=ptr.device) - ptr[owner]
    if seed is None:
        keys = torch.rand(len(owner), device=ptr.device)
    else:
        fixed = np.random.RandomState(seed).random_sample(int(sizes.max()))
        keys = torch.from_numpy(fixed).float().to(ptr.device)[place]
    order = keys.argsort(stable=True)
    order = order[owner[order].argsort(stable=True)]
    wanted = ptr.new_tensor([options.anchors_among(size) for size in sizes.tolist()])
    return torch.empty_like(owner, dtype=torch.bool).scatter_(0, order, place < wanted[owner])


def pairs(options: IDGLOptions, size: int) -> int:
    """Return how many pairs a pass compares in a graph of `size` nodes."""
    return size * (options.anchors_among(size) or size)


def require_few_pairs(options: IDGLOptions, sizes: list[int]) -> None:
    """Refuse a step on graphs of these `sizes` that is too slow, or whose RBF is too large."""
    if not options.num_layers:
        return
    largest = max(sizes)
    require(
        options.anchors_among(1) or largest <= options.max_dense_nodes,
        f"Dense IDGL compares all {largest**2:,} pairs of these {largest:,} nodes in every pass, "
        f"and max_dense_nodes is {options.max_dense_nodes:,}. Use anchors: --model.anchors 500.",
    )
    if options.similarity == "rbf":
        arrays = (options.heads + 1) * (options.max_refinements + 1)
        entries = arrays * sum(pairs(options, size) for size in sizes)
        require(
            entries <= _MAX_RBF_ENTRIES,
            f"The rbf similarity would hold about {8 * entries / 1e9:.0f} GB for {sum(sizes):,} "
            "nodes. Use (fewer) anchors, as in --model.anchors 500, or the cosine similarity.",
        )
