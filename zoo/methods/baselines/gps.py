"""GraphGPS as a method."""

import logging
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, get_args

from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor, nn
from torch.backends import mha
from torch.optim import AdamW
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv, GPSConv
from torch_geometric.nn.attention import PerformerAttention
from torch_geometric.nn.attention.performer import generalized_kernel, linear_attention

from datamodules import ReturnProbabilities, Spec, Step
from datamodules.errors import require
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output
from zoo.core.options import (
    DROPOUT,
    LOW_RATES,
    knn_steps,
    require_at_least,
    require_choice,
    require_rates,
)
from zoo.layers.encoders import EdgeEncoder, NodeEncoder, walk_settings
from zoo.layers.memo import Memo
from zoo.layers.messages import Edges, gine_sum, two_layers
from zoo.layers.precision import without_float16
from zoo.tasks.heads import HeadKind

log = logging.getLogger(__name__)

Attention = Literal["multihead", "performer"]
MAX_ATTENDED_NODES = 50_000
_FULL_BY_DEFAULT = 2_000  # nodes; beyond, an epoch of full attention takes a CPU seconds
_PERFORMER_CHANNELS = 64  # PyG's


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

    def __init__(self, nodes: NodeEncoder, edges: EdgeEncoder, blocks: Sequence[GPSConv]) -> None:
        super().__init__()
        self.nodes, self.edges, self.blocks = nodes, edges, nn.ModuleList(blocks)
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


class GPS(Method):
    """GraphGPS: message passing beside attention over all nodes (Rampášek et al., 2022).

    Args:
        hidden_channels: The width.
        num_layers: The number of blocks.
        heads: Attention heads.
        attention: `multihead` takes time quadratic in a graph's nodes; `performer` is linear.
            Defaults to `performer` on a single graph of over 2,000 nodes.
        performer_channels: The width of each of its heads. Default 64; but where `attention` is
            left to its default, `hidden_channels` / `heads`, which is several times quicker.
        dropout: The rate on both branches and in the feed-forward networks.
        attention_dropout: The rate inside the attention.
        walk_steps: Return probabilities to give each node. Default 20 for many graphs, 0 for one.
        walk_channels: Their part of the width. Defaults to 7/16 of it.
        head: `linear`; `halving`, which halves the width per layer; or `normalised`.
        head_layers: The depth of a head that is not linear.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
    """

    search_space: ClassVar[dict[str, Any]] = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "num_layers": [1, 2, 4, 6],
        "dropout": DROPOUT,
        "attention_dropout": DROPOUT,
    }
    optimizer_class = AdamW
    uses_edge_features = True
    uses_edge_weights = True

    def __init__(
        self,
        spec: Spec,
        *,
        hidden_channels: int = 64,
        num_layers: int = 4,
        heads: int = 4,
        attention: Attention | None = None,
        performer_channels: int | None = None,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        walk_steps: int | None = None,
        walk_channels: int | None = None,
        head: HeadKind = "halving",
        head_layers: int = 3,
        knn: int | None = None,
        lr: float = 1e-3,
        weight_decay: float = 1e-5,
        **options: Any,
    ) -> None:
        super().__init__(spec, lr=lr, weight_decay=weight_decay, **options)
        width = hidden_channels
        require_at_least(1, hidden_channels=width, num_layers=num_layers, heads=heads)
        require_at_least(1, head_layers=head_layers, walk_channels=walk_channels)
        require_at_least(0, walk_steps=walk_steps)
        require_rates(dropout=dropout, attention_dropout=attention_dropout)
        require_at_least(2, performer_channels=performer_channels)
        if attention is None and not spec["collection"] and spec["num_nodes"] > _FULL_BY_DEFAULT:
            attention = "performer"
            performer_channels = performer_channels or max(2, width // heads)
            rank_zero_only(log.info)(
                "GPS takes performer attention, as the graph has over %s nodes. "
                "--model.attention multihead is exact, and slower.",
                f"{_FULL_BY_DEFAULT:,}",
            )
        attention = attention or "multihead"
        require(
            attention == "performer" or performer_channels is None,
            "performer_channels needs attention performer.",
        )
        require_choice("attention", attention, get_args(Attention))
        require(
            width % heads == 0, f"hidden_channels ({width}) must be a multiple of heads ({heads})."
        )
        require(
            attention == "performer"
            or spec["collection"]
            or spec["num_nodes"] <= MAX_ATTENDED_NODES,
            f"Full attention is limited to {MAX_ATTENDED_NODES:,} nodes and this graph has "
            f"{spec['num_nodes']:,}. Use --model.attention performer, or GSSC.",
        )
        walk_steps, walk_channels = walk_settings(spec, width, walk_steps, walk_channels)
        self.settled_options = {"walk_steps": walk_steps, "attention": attention}
        attending: dict[str, Any] = {"dropout": attention_dropout}
        if attention == "performer":
            attending["head_channels"] = performer_channels or _PERFORMER_CHANNELS
            self.settled_options["performer_channels"] = attending["head_channels"]
        self._steps = knn_steps(spec, knn)
        self._steps += [ReturnProbabilities(walk_steps)] if walk_steps else []
        blocks = [
            GPSConv(
                width,
                GINELayer(two_layers(width)),
                heads,
                dropout,
                norm_kwargs={"allow_single_element": True},
                attn_type=attention,
                attn_kwargs=attending,
            )
            for _ in range(num_layers)
        ]
        for block in blocks if attention == "performer" else ():
            block.attn.__class__ = MaskedPerformer  # GPSConv builds its own; the weights stay
        nodes = NodeEncoder(spec, width, walk_steps, walk_channels)
        self.network = GPSNetwork(nodes, EdgeEncoder(spec, width), blocks)
        self.head = self.task.head(width, head, head_layers)

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def estimate_memory(self, size: Size) -> Need:
        width, depth, heads = (self.hparams[k] for k in ("hidden_channels", "num_layers", "heads"))
        floats = width * size.nodes * (12 * depth if size.training else 6)
        if self.spec["num_edge_features"] or self.spec["has_edge_weights"]:
            floats += width * size.edges * (depth + 1 if size.training else 2)
        way_out = "Lower --model.hidden_channels or --model.num_layers, or use GCN."
        padded = heads * size.graphs * size.largest
        if channels := self.settled_options.get("performer_channels"):
            per_layer = 3 * padded * channels * (1 + math.log(channels))
            floats += per_layer * (depth if size.training else 0.5)
        elif size.training and self.hparams["attention_dropout"]:  # else no [n, n] is built
            floats += 3 * depth * padded * size.largest
            way_out = "Set --model.attention_dropout 0, or --model.attention performer."
        return Need(floats, 0, way_out)

    def default_patience(self, size: Size) -> int:
        large = size.all_graphs == 1 and size.nodes > _FULL_BY_DEFAULT
        return 50 if large else super().default_patience(size)

    def forward(self, batch: Data) -> Output:
        embeddings = self.network(batch)
        return Output(self.head(embeddings, batch), embeddings)
