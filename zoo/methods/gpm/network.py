"""The GPM network on its fast path. `reference.py` is the same function, written literally."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import CoveringWalks
from datamodules.errors import require
from datamodules.precompute.walks import Neighbours
from zoo.layers.compiling import untraced
from zoo.layers.memo import Memo
from zoo.layers.precision import repeat_rows
from zoo.layers.resetting import Resettable
from zoo.methods.gpm.encoders import Anonymous, Inputs, SemanticSummary, SemanticTransformer, Widths
from zoo.methods.gpm.options import PatternOptions
from zoo.methods.gpm.transformer import PatternTransformer
from zoo.methods.gpm.walks import DrawnWalks, draw_walks, scale_blocks

_WALKS_AT_ONCE = 2**15  # bounds the memory of an evaluation, whatever its batch
_WALKS_IF_NONE = 32


class PatternEncoder(Resettable):
    """GPM's encoder, which embeds a node by a Transformer over the random walks from it.

    pattern = a ρ_s(walk) + b ρ_a(walk); embedding = Transformer(patterns). ρ_s reads what a walk
    met, and ρ_a where it crossed itself. An encoder whose weight is 0 is not run.

    Args:
        in_channels: The width of `x`.
        edge_channels: The width of `edge_attr`, if it is to be read.
        pe_channels: The width of `pe`, likewise.
    """

    options: PatternOptions

    def __init__(
        self,
        in_channels: int | Widths,
        hidden_channels: int = 64,
        edge_channels: int = 0,
        pe_channels: int = 0,
        **form: Any,
    ) -> None:
        super().__init__()
        self.options = options = self.parse_options(hidden_channels=hidden_channels, **form)
        if not isinstance(widths := in_channels, Widths):
            widths = Widths(widths, edge_channels, pe_channels)
        d, self.weights, self.scales = options.hidden_channels, options.weights, options.scales
        self.truncate = options.scale_mode == "truncate"
        self.read_out = options.read_out
        self.inputs = Inputs(widths, options)
        self.semantic = (
            SemanticTransformer(d, options.semantic_dropout)
            if options.semantic == "transformer"
            else SemanticSummary(d, recurrent=options.semantic == "gru")
        )
        self.anonymous = Anonymous(self.scales[-1] + 1, d, recurrent=options.anonymous == "gru")
        self.transformer = PatternTransformer(options)
        self.ends = nn.Linear(d, d, bias=False) if options.end_product else None
        self._reads_inputs = options.reads_inputs
        self._neighbours: Memo[Neighbours] = Memo()
        self._sampled: Memo[Tensor] = Memo()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        walk_choices: Tensor | None = None,
        index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        pe: Tensor | None = None,
    ) -> Tensor:
        """Shapes: x [N, D] -> [N, d]. Training draws some of each node's walks; evaluation has all.

        Args:
            x: The nodes' features.
            edge_index: [2, E].
            walk_choices: [N, k, L], as `Walks` or `CoveringWalks` attach them, with L at least the
                largest scale. If they are left out, 32 are drawn for every new `edge_index`.
            index: The numbers or the mask of the nodes to embed. The cost follows their count.
            edge_attr: [E, F].
            pe: [N, P], a positional encoding.
        """
        longest = self.scales[-1]
        if walk_choices is None:
            walk_choices = self._sampled(_sample, edge_index, len(x), longest)
        require(
            walk_choices.size(0) == len(x) and walk_choices.size(1) >= len(self.scales),
            "walk_choices needs a row for each node, and at least a walk for each scale.",
        )
        require(
            walk_choices.size(2) >= longest,
            f"The walks have {walk_choices.size(2)} steps, and the largest scale is {longest}.",
        )
        graph = Data(x, edge_index, edge_attr, pe=pe, walk_choices=walk_choices[:, :, :longest])
        rows = torch.arange(len(x), device=x.device)
        return self.embed_rows(graph, rows if index is None else rows[index])

    def embed_rows(self, batch: Data, rows: Tensor, covering: bool = True) -> Tensor:
        """Shapes: [R] nodes or graphs of a batch that has their walks -> [R, d]."""
        if not len(rows):
            return batch.x.new_zeros(0, self.options.hidden_channels)
        each = self.options.train_patterns if self.training else batch.walk_choices.size(1)
        parts = rows.split(max(1, _WALKS_AT_ONCE // each))
        return torch.cat([self.embed(batch, self.draw(batch, part, covering)) for part in parts])

    def draw(self, batch: Data, rows: Tensor, covering: bool) -> DrawnWalks:
        neighbours = self._neighbours(Neighbours.of, batch.edge_index, len(batch.x))
        count = self.options.train_patterns if self.training else None
        return untraced(draw_walks, batch, neighbours, rows, count, covering)

    def embed(self, batch: Data, walks: DrawnWalks) -> Tensor:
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


def _sample(edge_index: Tensor, size: int, length: int) -> Tensor:
    graph = Data(edge_index=edge_index, num_nodes=size)
    return CoveringWalks(_WALKS_IF_NONE, length)(graph).walk_choices
