"""GraphGPS's network, built from PyG's layers."""

from typing import Any

from torch import Tensor, nn
from torch.backends import mha
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv, GPSConv
from torch_geometric.nn.attention import PerformerAttention
from torch_geometric.nn.attention.performer import generalized_kernel, linear_attention

from datamodules import Spec
from zoo.layers.encoders import EdgeEncoder, NodeEncoder
from zoo.layers.memo import Memo
from zoo.layers.messages import Edges, gine_sum, two_layers
from zoo.layers.precision import without_float16
from zoo.methods.baselines.gps.options import GPSOptions


class GINELayer(GINEConv):
    """PyG's layer on prepared `Edges`, where `edge_attr` may be one row for all edges."""

    def forward(self, x: Tensor, edges: Edges, edge_attr: Tensor) -> Tensor:
        return self.nn(gine_sum(x, edge_attr, edges))


class MaskedPerformer(PerformerAttention):
    """PyG's hides the padding's values but not its keys, which then count in the denominator."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Shapes: x [G, n, H], mask [G, n] -> [G, n, H]."""
        with without_float16(x.device):  # it sums over all of a graph's nodes
            return self._attend(x.to(self.q.weight.dtype), mask)

    def _attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None or len(x) == 1:  # no padding
            return super().forward(x, mask)
        q, k, v = (
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        fast = self.fast_attn
        q, k = (generalized_kernel(t, fast.projection_matrix, fast.kernel) for t in (q, k))
        heard = linear_attention(q, k * mask[:, None, :, None], v)
        return self.dropout(self.attn_out(heard.transpose(1, 2).flatten(2)))


class GPSNetwork(nn.Module):
    """Encoders, then PyG's `GPSConv` blocks around GINE. A batch -> [N, H]."""

    def __init__(self, spec: Spec, options: GPSOptions) -> None:
        super().__init__()
        width = options.hidden_channels
        blocks = [_block(options) for _ in range(options.num_layers)]
        self.nodes = NodeEncoder(spec, width, options.walk_steps, options.walk_channels or 0)
        self.edges, self.blocks = EdgeEncoder(spec, width), nn.ModuleList(blocks)
        self._edges: Memo[Edges] = Memo()

    def forward(self, batch: Data) -> Tensor:
        x, e = self.nodes(batch), self.edges(batch)
        edges = self._edges(Edges, batch.edge_index, len(x))
        # Torch's fast path for evaluation would build every head's [N, N] weights.
        fast = mha.get_fastpath_enabled()
        mha.set_fastpath_enabled(False)
        try:
            for block in self.blocks:
                x = block(x, edges, batch.batch, edge_attr=e)
        finally:
            mha.set_fastpath_enabled(fast)
        return x


def _block(options: GPSOptions) -> GPSConv:
    attending: dict[str, Any] = {"dropout": options.attention_dropout}
    if options.attention == "performer":
        attending["head_channels"] = options.performer_channels
    block = GPSConv(
        options.hidden_channels,
        GINELayer(two_layers(options.hidden_channels)),
        options.heads,
        options.dropout,
        norm_kwargs={"allow_single_element": True},
        attn_type=options.attention,
        attn_kwargs=attending,
    )
    if options.attention == "performer":
        block.attn.__class__ = MaskedPerformer  # GPSConv builds its own; the weights stay
    return block
