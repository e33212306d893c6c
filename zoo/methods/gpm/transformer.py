"""The Transformer over an item's patterns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers import devices
from zoo.layers.dropout import dropout, relu_dropout_
from zoo.layers.linear import Linear
from zoo.methods.gpm.options import PatternOptions

_ENTRIES_AT_ONCE = 2**19


class FeedForward(nn.Module):
    """dropout(W2 dropout(ReLU(W1 x))), of inner width 4 d."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.first, self.second = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        inner = relu_dropout_(self.first(x.flatten(0, -2)), self.dropout, self.training)
        return dropout(self.second(inner), self.dropout, self.training).view_as(x)


class Block(nn.Module):
    """FFN(P + Attn(P)) or, with `post_norm`, a standard post-norm layer."""

    def __init__(self, width: int, heads: int, dropout: float, post_norm: bool) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.value, self.output = (Linear(width, width) for _ in range(3))
        self.key = Linear(width, width, bias=False)
        self.feed_forward = FeedForward(width, dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 * post_norm))

    def forward(self, x: Tensor, rows: int | None = None) -> Tensor:
        """Shapes: [R, m, d] -> [R, m, d], or its first `rows` rows."""
        values = self._split(self.value(x))
        if self.training:
            mixed = dropout(self.attention(x, rows), self.dropout, True) @ values
        else:
            mixed = F.scaled_dot_product_attention(*self._queries_and_keys(x, rows), values)
        mixed = self.output(mixed.transpose(1, 2).flatten(2))
        x = x[:, :rows] + dropout(mixed, self.dropout, self.training)
        if not self.norms:
            return self.feed_forward(x)
        x = self.norms[0](x)
        return self.norms[1](x + self.feed_forward(x))

    def attention(self, x: Tensor, rows: int | None = None) -> Tensor:
        """Returns [R, heads, rows, m]."""
        queries, keys = self._queries_and_keys(x, rows)
        return (queries @ keys.mT * queries.size(3) ** -0.5).softmax(3)

    def _queries_and_keys(self, x: Tensor, rows: int | None) -> tuple[Tensor, Tensor]:
        return self._split(self.query(x[:, :rows])), self._split(self.key(x))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class PatternTransformer(nn.Module):
    """Blocks of P ← P + Layer(LN(P)), with one LN for all, or the paper's P ← FFN(P + Attn(P)).

    Unless the read-out is the mean, the first row is a token, and the output there is read.
    """

    def __init__(self, options: PatternOptions) -> None:
        super().__init__()
        self.has_token, released = options.read_out != "mean", options.layout == "release"
        self._rows = 1 if self.has_token else None  # what the read-out takes of the last block
        self.norm = nn.LayerNorm(options.hidden_channels) if released else None
        form = options.hidden_channels, options.heads, options.dropout, released
        self.blocks = nn.ModuleList(Block(*form) for _ in range(options.num_layers))

    def forward(self, patterns: Tensor, shares: Tensor | None = None) -> Tensor:
        """Shapes: [R, m, d], and any uneven `shares` [R, m] of their mean -> [R, d]."""
        whole = self.training or devices.is_gpu(patterns.device)
        size = len(patterns) if whole else max(1, _ENTRIES_AT_ONCE // patterns[0].numel())
        parts = map(self._before_last, patterns.split(size))
        outputs = (self._apply_block(-1, x, self._rows) for x in parts)
        if shares is None or self.has_token:
            return torch.cat([x.mean(1) for x in outputs])
        weighted = zip(outputs, shares[..., None].split(size), strict=True)
        return torch.cat([(x * share).sum(1) for x, share in weighted])

    def attention(self, patterns: Tensor) -> Tensor:
        """Return [R, m] shares of the last block's attention, over heads and the rows read out."""
        x = self._before_last(patterns)
        last: Block = self.blocks[-1]  # type: ignore[assignment]
        weights = last.attention(x if self.norm is None else self.norm(x), self._rows).mean((1, 2))
        return F.normalize(weights[:, self.has_token :].float(), 1, dim=1, eps=1e-30)

    def _before_last(self, x: Tensor) -> Tensor:
        for depth in range(len(self.blocks) - 1):
            x = self._apply_block(depth, x, None)
        return x

    def _apply_block(self, depth: int, x: Tensor, rows: int | None) -> Tensor:
        if self.norm is None:
            return self.blocks[depth](x, rows)
        return x[:, :rows] + self.blocks[depth](self.norm(x), rows)
