"""The stack of layers that MLP, GCN, SAGE, GAT and GIN share, and GraphGPS's blocks."""

from collections.abc import Callable
from typing import Any, cast

from torch import Tensor, nn
from torch.backends import mha
from torch_geometric.data import Data
from torch_geometric.nn import GPSConv, JumpingKnowledge

from datamodules import Spec
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.dropout import dropout
from zoo.layers.encoders import EdgeEncoder, NodeEncoder
from zoo.layers.memo import Memo
from zoo.layers.messages import Edges, two_layers
from zoo.layers.norm import NORMS
from zoo.layers.sparse import Matrix
from zoo.methods.baselines.layers import GCNLayer, GINELayer, LinearLayer, MaskedPerformer
from zoo.methods.baselines.options import GPSOptions, StackOptions

_GPS_NORMS: dict[str, dict[str, Any]] = {
    "none": {"norm": None},
    "batch": {"norm": "batch_norm", "norm_kwargs": {"allow_single_element": True}},
    "layer": {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}},
}


class Stack(nn.Module):
    """H ← dropout(ReLU(norm(layer(H) + H W_skip))) per hidden layer, then a map to the logits.

    That map is the last of the `num_layers` layers. With `linear_head` or jumping knowledge, all
    `num_layers` are hidden and a linear map follows. With `input_layer`, a linear layer of that
    form comes first, and each hidden layer then adds its result to H.

    Args:
        make_layer: (in_channels, out_channels, gives_logits) -> a layer called as (x, graph).
    """

    def __init__(
        self,
        make_layer: Callable[[int, int, bool], nn.Module],
        in_channels: int,
        out_channels: int,
        options: StackOptions,
    ) -> None:
        super().__init__()
        self.dropout, self.input_dropout = options.dropout, options.input_dropout
        hidden_channels, jumping_knowledge = options.hidden_channels, options.jumping_knowledge
        linear_head = options.linear_head or jumping_knowledge != "none"
        depth = options.num_layers if linear_head else options.num_layers - 1
        self.first = self.first_norm = None
        if options.input_layer:
            self.first = LinearLayer(in_channels, hidden_channels)
            self.first_norm, in_channels = NORMS[options.norm](hidden_channels), hidden_channels
        *inputs, width = [in_channels, *[hidden_channels] * depth]
        self.layers = nn.ModuleList(make_layer(size, hidden_channels, False) for size in inputs)
        self.skips = nn.ModuleList(
            LinearLayer(size, hidden_channels) for size in inputs if options.residual
        )
        self.norms = nn.ModuleList(NORMS[options.norm](hidden_channels) for _ in inputs)
        self.jump = None if jumping_knowledge == "none" else JumpingKnowledge(jumping_knowledge)
        width *= depth if jumping_knowledge == "cat" else 1
        self.embedding_channels = width
        if linear_head:
            self.last: nn.Module = LinearLayer(width, out_channels)
        else:
            self.last = make_layer(width, out_channels, True)

    def forward(
        self, x: Matrix, graph: Any, pool: Callable[[Any], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Shapes: x [N, D] -> logits [N, C] and embeddings [N, H], or the logits if H is absent.

        With `pool`, which needs a linear head, the logits are those of its rows.
        """
        x, states = dropout(x, self.input_dropout, self.training), []
        if self.first is not None:
            x = self._activate(self.first(x), self.first_norm)
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            hidden = layer(x, graph)
            if self.skips:
                hidden = hidden + self.skips[depth](x)
            hidden = self._activate(hidden, norm)
            x = hidden if self.first is None else hidden + cast(Tensor, x)
            states.append(x)
        if self.jump is not None:
            x = self.jump(states)
        logits = self.last(x if pool is None else pool(x), graph)
        return logits, x if (states or self.first) and isinstance(x, Tensor) else logits

    def _activate(self, hidden: Tensor, norm: Any) -> Tensor:
        return dropout(norm(hidden).relu(), self.dropout, self.training)


class GPSNetwork(nn.Module):
    """Encoders, then PyG's `GPSConv` blocks around GINE or a GCN layer. A batch -> [N, H]."""

    def __init__(self, spec: Spec, options: GPSOptions) -> None:
        super().__init__()
        width = options.hidden_channels
        blocks = [_block(options) for _ in range(options.num_layers)]
        self.nodes = NodeEncoder(spec, width, options.walk_steps, options.walk_channels or 0)
        self.edges = EdgeEncoder(spec, width) if options.local == "gine" else None
        self.blocks = nn.ModuleList(blocks)
        self._edges: Memo[Any] = Memo()

    def forward(self, batch: Data) -> Tensor:
        x, index, given = self.nodes(batch), batch.edge_index, {}
        if self.edges is None:
            edges = self._edges(
                symmetric_adjacency, index, batch.edge_weight, x.size(0), batch.x.dtype
            )
        else:
            edges, given = self._edges(Edges, index, x.size(0)), {"edge_attr": self.edges(batch)}
        # Torch's fast path for evaluation would build every head's [N, N] weights.
        fast = mha.get_fastpath_enabled()
        mha.set_fastpath_enabled(False)
        try:
            for block in self.blocks:
                x = block(x, edges, batch.batch, **given)
        finally:
            mha.set_fastpath_enabled(fast)
        return x


def _block(options: GPSOptions) -> GPSConv:
    attending: dict[str, Any] = {"dropout": options.attention_dropout}
    if options.attention == "performer":
        attending["head_channels"] = options.performer_channels
    width = options.hidden_channels
    block = GPSConv(
        width,
        GINELayer(two_layers(width)) if options.local == "gine" else GCNLayer(width, width),
        options.heads,
        options.dropout,
        **_GPS_NORMS[options.norm],
        attn_type=options.attention,
        attn_kwargs=attending,
    )
    if options.attention == "performer":
        block.attn.__class__ = MaskedPerformer  # GPSConv builds its own; the weights stay
    return block
