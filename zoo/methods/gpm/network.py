"""The GPM network on its fast path. `reference.py` is the same function, written literally."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from zoo.methods.gpm.bags import Bag, scale_blocks
from zoo.methods.gpm.encoders import Anonymous, Semantic
from zoo.methods.gpm.inputs import Inputs
from zoo.methods.gpm.transformer import PatternTransformer

ScaleMode = Literal["truncate", "mask"]


class Network(nn.Module):
    """pattern = a ρ_s(walk) + b ρ_a(walk); embedding = Transformer(patterns).

    Args:
        weights: a and b. An encoder whose weight is 0 is not run.
        scales: The steps that each block of a bag's walks keeps.
        scale_mode: With `mask`, the cut positions still query the semantic Transformer and enter
            its mean, and ρ_a reads the whole walk.
    """

    def __init__(
        self,
        inputs: Inputs,
        semantic: Semantic,
        anonymous: Anonymous,
        transformer: PatternTransformer,
        weights: tuple[float, float],
        scales: Sequence[int],
        scale_mode: ScaleMode,
    ) -> None:
        super().__init__()
        self.inputs, self.semantic, self.anonymous = inputs, semantic, anonymous
        self.transformer, self.weights = transformer, weights
        self.scales, self.truncate = tuple(scales), scale_mode == "truncate"

    def forward(self, batch: Data, bag: Bag) -> Tensor:
        """Returns [R, d]."""
        return self.transformer(self.patterns(batch, bag))

    def patterns(self, batch: Data, bag: Bag) -> Tensor:
        """Returns [R, m, d]."""
        (a, b), blocks = self.weights, []
        if a:
            inputs, tokens = self.inputs(batch, bag)
            table = self.semantic.table(inputs)
        for slots, kept in scale_blocks(bag.nodes.size(1), self.scales):
            read = (slice(None), slots, slice(kept if self.truncate else None))
            mixed = self.anonymous.encode(bag.nodes[read].flatten(0, 1), b) if b else None
            if a:
                met = self.semantic.encode(table, tokens[read].flatten(0, 1), kept)
                mixed = a * met if mixed is None else mixed.add_(met, alpha=a)
            assert mixed is not None
            blocks.append(mixed.unflatten(0, (len(bag.nodes), -1)))
        return torch.cat(blocks, dim=1)
