"""Whether IDGL uses anchors, which ones, and whether the choice fits in memory."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from datamodules import Spec
from datamodules.errors import require
from zoo.core.memory import Need, Size
from zoo.core.options import require_at_least
from zoo.methods.idgl.settings import Settings
from zoo.methods.idgl.similarity import Similarity

log = logging.getLogger(__name__)

_AUTO_ANCHORS = 300
# Dense IDGL takes about half a second a step on one graph this large, or on a batch of these.
_AUTO_ABOVE, _AUTO_ABOVE_IN_COLLECTION = 4_000, 1_000
_REFUSED_ABOVE = 25_000
# Entries of the [heads, N, S] arrays that the RBF similarity keeps for a step: about 8 GB in all.
_MAX_RBF_ENTRIES = 2**30


@dataclass(frozen=True)
class Anchors:
    """A `count` of anchors per graph, a `share` of its nodes, or neither: dense IDGL."""

    count: int | None
    share: float | None
    max_dense_nodes: int

    @classmethod
    def choose(
        cls,
        count: int | Literal["auto"] | None,
        share: float | None,
        max_dense_nodes: int | None,
        size: int,
        many: bool,
    ) -> "Anchors":
        """Resolve the options for a graph of `size` nodes, or for `many` of at most that size."""
        require_at_least(0, max_dense_nodes=max_dense_nodes)
        if share is not None:
            require(0 < share <= 1, f"anchor_share must be above 0 and at most 1, not {share}.")
            require(count in ("auto", None), "Give either anchors or anchor_share, not both.")
            count = None
        if isinstance(count, str):
            require(count == "auto", f"anchors must be a number, auto or null, not {count!r}.")
            usual = _AUTO_ABOVE_IN_COLLECTION if many else _AUTO_ABOVE
            limit = usual if max_dense_nodes is None else max_dense_nodes
            count = _AUTO_ANCHORS if size > limit else None
            if count:
                log.info(
                    "IDGL uses %d anchors, since a graph has %s nodes, more than %s. "
                    "--model.anchors sets their number; null compares all pairs.",
                    *(count, f"{size:,}", f"{limit:,}"),
                )
        require_at_least(1, anchors=count)
        return cls(count, share, _REFUSED_ABOVE if max_dense_nodes is None else max_dense_nodes)

    def among(self, size: int) -> int | None:
        """Return the number of anchors in a graph of `size` nodes: one at least, or None."""
        if self.share is not None:
            return max(1, int(self.share * size + 1e-9))
        return None if self.count is None else min(self.count, size)

    def draw(self, x: Tensor, seed: int | None) -> Tensor | None:
        """Return [S] nodes of a single graph: a new draw, or the one that `seed` fixes."""
        if (count := self.among(len(x))) is None:
            return None
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        return torch.randperm(len(x), generator=generator)[:count].to(x.device)

    def draw_each(self, ptr: Tensor, seed: int | None) -> Tensor | None:
        """Return an [N] mask over many graphs. A `seed` and its size fix a graph's."""
        if self.among(1) is None:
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
        wanted = ptr.new_tensor([self.among(size) for size in sizes.tolist()])
        return torch.empty_like(owner, dtype=torch.bool).scatter_(0, order, place < wanted[owner])

    def require_room(self, sizes: list[int], hidden: Similarity, settings: Settings) -> None:
        """Refuse a step on graphs of these `sizes` that is too slow, or whose RBF is too large."""
        largest = max(sizes)
        require(
            self.among(1) or largest <= self.max_dense_nodes,
            f"Dense IDGL compares all {largest**2:,} pairs of these {largest:,} nodes in every "
            f"pass, and max_dense_nodes is {self.max_dense_nodes:,}. "
            "Use anchors: --model.anchors 500.",
        )
        if hidden.kind == "rbf":
            pairs = sum(map(self._pairs, sizes))
            entries = pairs * (hidden.heads + 1) * (settings.max_refinements + 1)
            require(
                entries <= _MAX_RBF_ENTRIES,
                f"The rbf similarity would hold about {8 * entries / 1e9:.0f} GB for "
                f"{sum(sizes):,} nodes. Use (fewer) anchors, as in --model.anchors 500, or the "
                "cosine similarity.",
            )

    def need(self, size: Size, hidden: Similarity, settings: Settings, spec: Spec) -> Need:
        """Estimate a step. It may stop after one refinement, so only that one is counted."""
        passes = 1 + min(settings.max_refinements, size.training)
        # A document's repeated words are one node, which leaves about half.
        nodes, largest = (n // (1 + ("tokens" in spec)) for n in (size.nodes, size.largest))
        pairs = max(self._pairs(largest), size.graphs * self._pairs(nodes // size.graphs))
        floats = nodes * hidden.in_channels * (hidden.heads + 2) * passes
        if spec["collection"]:
            floats += 3 * (pairs * passes if size.training else self._pairs(largest))
        elif self.among(1) and (settings.smoothness or settings.sparsity):
            floats += pairs  # B′ needs all of R, which tiles would otherwise bound
        elif settings.input_dropout and size.training:
            floats += pairs // 4  # the masks
        last = "--data.batch_size" if spec["collection"] else "--model.hidden_channels"
        way_out = f"Use (fewer) anchors, as in --model.anchors 100, or lower {last}."
        return Need(floats, way_out=way_out)

    def _pairs(self, size: int) -> int:
        return size * (self.among(size) or size)
