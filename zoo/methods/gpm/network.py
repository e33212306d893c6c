"""The GPM network on its fast path. `reference.py` is the same function, written literally."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Spec
from zoo.layers.precision import repeat_rows
from zoo.methods.gpm.encoders import Anonymous, Inputs, SemanticSummary, SemanticTransformer
from zoo.methods.gpm.options import GPMOptions
from zoo.methods.gpm.transformer import PatternTransformer
from zoo.methods.gpm.walks import DrawnWalks, scale_blocks


class PatternEncoder(nn.Module):
    """pattern = a ρ_s(walk) + b ρ_a(walk); embedding = Transformer(patterns).

    An encoder whose weight is 0 is not run.
    """

    def __init__(self, spec: Spec, options: GPMOptions) -> None:
        super().__init__()
        d, self.weights, self.scales = options.hidden_channels, options.weights, options.scales
        self.truncate = options.scale_mode == "truncate"
        self.read_out = options.read_out
        self.inputs = Inputs(spec, options)
        self.semantic = (
            SemanticTransformer(d, options.semantic_dropout)
            if options.semantic == "transformer"
            else SemanticSummary(d, recurrent=options.semantic == "gru")
        )
        self.anonymous = Anonymous(self.scales[-1] + 1, d, recurrent=options.anonymous == "gru")
        self.transformer = PatternTransformer(options)
        self.ends = nn.Linear(d, d, bias=False) if options.end_product else None
        self._reads_inputs = options.reads_inputs

    def forward(self, batch: Data, walks: DrawnWalks) -> Tensor:
        """Return the embeddings of R items, [R, d]."""
        return self.transformer(self.bags(batch, walks), walks.shares)

    def bags(self, batch: Data, walks: DrawnWalks) -> Tensor:
        """Return a pattern for each of their m walks, behind any token: [R, m or 1 + m, d].

        A graph's walks start at many nodes, and its `start_node` token is their mean input.
        """
        (a, b), blocks = self.weights, []
        if self._reads_inputs:
            inputs, tokens = self.inputs(batch, walks)
        if a:
            table = self.semantic.table(inputs)
        for slots, kept in scale_blocks(walks.nodes.size(1), self.scales):
            read = (slice(None), slots, slice(kept if self.truncate else None))
            mixed = self.anonymous.encode(walks.nodes[read].flatten(0, 1), b) if b else None
            if a:
                met = self.semantic.encode(table, tokens[read].flatten(0, 1), kept)
                mixed = a * met if mixed is None else mixed.add_(met, alpha=a)
            assert mixed is not None
            if self.ends is not None:
                first, last = (tokens[:, slots, at].flatten() for at in (0, kept - 1))
                mixed = mixed + self.ends(repeat_rows(inputs, first) * repeat_rows(inputs, last))
            blocks.append(mixed.unflatten(0, (len(walks.nodes), -1)))
        if self.read_out == "class_token":
            blocks.insert(0, blocks[0].new_ones(len(walks.nodes), 1, blocks[0].size(2)))
        elif self.read_out == "start_node":
            blocks.insert(0, F.embedding_bag(tokens[:, :, 0], inputs)[:, None])
        return torch.cat(blocks, dim=1)
