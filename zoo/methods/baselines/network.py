"""The stack of layers that the message-passing baselines share."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import JumpingKnowledge

from zoo.layers.dropout import dropout
from zoo.layers.norm import NORMS
from zoo.layers.sparse import Matrix
from zoo.methods.baselines.layers import LinearLayer
from zoo.methods.baselines.options import StackOptions


class Stack(nn.Module):
    """H ← dropout(ReLU(norm(layer(H) + H W_skip))) per hidden layer, then a map to the logits.

    That map is the last of the `num_layers` layers. With `linear_head` or jumping knowledge, all
    `num_layers` are hidden and a linear map follows.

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
        *inputs, width = [in_channels, *[hidden_channels] * depth]
        self.layers = nn.ModuleList(make_layer(size, hidden_channels, False) for size in inputs)
        self.skips = nn.ModuleList(
            LinearLayer(size, hidden_channels) for size in inputs if options.residual
        )
        self.norms = nn.ModuleList(NORMS[options.norm](hidden_channels) for _ in inputs)
        self.jump = None if jumping_knowledge == "none" else JumpingKnowledge(jumping_knowledge)
        width *= depth if jumping_knowledge == "cat" else 1
        self.last = (
            LinearLayer(width, out_channels)
            if linear_head
            else make_layer(width, out_channels, True)
        )

    def forward(
        self, x: Matrix, graph: Any, pool: Callable[[Any], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Shapes: x [N, D] -> logits [N, C] and embeddings [N, H], or the logits if H is absent.

        With `pool`, which needs a linear head, the logits are those of its rows.
        """
        x, states = dropout(x, self.input_dropout, self.training), []
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            hidden = layer(x, graph)
            if self.skips:
                hidden = hidden + self.skips[depth](x)
            x = dropout(norm(hidden).relu(), self.dropout, self.training)
            states.append(x)
        if self.jump is not None:
            x = self.jump(states)
        logits = self.last(x if pool is None else pool(x), graph)
        return logits, x if states and isinstance(x, Tensor) else logits
