"""GraphGPS as a method."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from torch import Tensor, nn
from torch.optim import AdamW
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv, GPSConv

from datamodules import ReturnProbabilities, Spec, Step
from datamodules.errors import require
from zoo.layers.encoders import EdgeEncoder, NodeEncoder, walk_settings
from zoo.layers.messages import two_layers
from zoo.method import Method, Output
from zoo.options import knn_steps, require_at_least, require_choice, require_rates
from zoo.tasks.heads import HeadKind

Attention = Literal["multihead", "performer"]
MAX_ATTENDED_NODES = 50_000


class GPSNetwork(nn.Module):
    """Encoders, then PyG's `GPSConv` blocks around GINE. A batch -> [N, H]."""

    def __init__(self, nodes: NodeEncoder, edges: EdgeEncoder, blocks: Sequence[GPSConv]) -> None:
        super().__init__()
        self.nodes, self.edges, self.blocks = nodes, edges, nn.ModuleList(blocks)

    def forward(self, batch: Data) -> Tensor:
        x, e = self.nodes(batch), self.edges(batch).expand(batch.edge_index.size(1), -1)
        for block in self.blocks:
            x = block(x, batch.edge_index, batch.batch, edge_attr=e)
        return x


class GPS(Method):
    """GraphGPS: message passing beside attention over all nodes (Rampášek et al., 2022).

    Args:
        hidden_channels: The width.
        num_layers: The number of blocks.
        heads: Attention heads.
        attention: `multihead` takes time quadratic in a graph's nodes; `performer` is linear.
        dropout: The rate on both branches and in the feed-forward networks.
        attention_dropout: The rate inside the attention.
        walk_steps: Return probabilities to give each node. Default 20 for many graphs, 0 for one.
        walk_channels: Their part of the width. Defaults to 7/16 of it.
        head: `linear`; `halving`, which halves the width per layer; or `normalised`.
        head_layers: The depth of a head that is not linear.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
    """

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
        attention: Attention = "multihead",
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
        self._settled = {"walk_steps": walk_steps}
        self._steps = knn_steps(spec, knn)
        self._steps += [ReturnProbabilities(walk_steps)] if walk_steps else []
        blocks = [
            GPSConv(
                width,
                GINEConv(two_layers(width)),
                heads,
                dropout,
                norm_kwargs={"allow_single_element": True},
                attn_type=attention,
                attn_kwargs={"dropout": attention_dropout},
            )
            for _ in range(num_layers)
        ]
        nodes = NodeEncoder(spec, width, walk_steps, walk_channels)
        self.network = GPSNetwork(nodes, EdgeEncoder(spec, width), blocks)
        self.head = self.task.head(width, head, head_layers)

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def forward(self, batch: Data) -> Output:
        embeddings = self.network(batch)
        return Output(self.head(embeddings, batch), embeddings)
