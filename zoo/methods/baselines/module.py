"""MLP, GCN, SAGE, GAT, GIN and GPS as methods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

from torch import Tensor, nn
from torch.optim import AdamW
from torch_geometric.data import Data

from datamodules import ReturnProbabilities, Spec, Step
from datamodules.errors import require
from zoo.core.memory import Need, Size
from zoo.core.method import Method
from zoo.core.options import DROPOUT, LOW_RATES, RATES
from zoo.core.output import Output
from zoo.core.presets import QUICK_PATIENCE
from zoo.layers.adjacency import mean_adjacency, symmetric_adjacency
from zoo.layers.exporting import exporting
from zoo.layers.memo import Memo
from zoo.layers.messages import Edges
from zoo.layers.sparse import Matrix, Pattern, compress
from zoo.methods.baselines.attention import attended_pairs
from zoo.methods.baselines.layers import GATLayer, GCNLayer, GINLayer, LinearLayer, SAGELayer
from zoo.methods.baselines.network import GPSNetwork, Stack
from zoo.methods.baselines.options import (
    LARGE_GRAPH,
    GATOptions,
    GINOptions,
    GPSOptions,
    MessagePassingOptions,
    MLPOptions,
    StackOptions,
)
from zoo.tasks.heads import Head

_PER_EDGE = "Lower --model.hidden_channels, or use GCN or SAGE, which hold no vector per edge."


class _Baseline(Method):
    """A `Stack` of one kind of layer."""

    options: StackOptions
    search_space = RATES | {
        "hidden_channels": [32, 64, 128, 256],
        "num_layers": [2, 3, 4],
        "dropout": DROPOUT,
        "input_dropout": DROPOUT,
        "norm": ["none", "layer", "batch"],
        "residual": [False, True],
    }
    uses_edge_features = False
    uses_edge_weights = False
    _layer: ClassVar[type[nn.Module]] = LinearLayer

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        self._width = self.options.hidden_channels
        if spec["level"] == "graph":
            self.settled_options["linear_head"] = True
        outputs = self._width if self.task.links else spec["num_outputs"]
        settled = replace(self.options, **self.settled_options)
        self.network = Stack(self._make_layer, self.inputs.width, outputs, settled)
        if settled.input_layer and settled.linear_head and not self.task.links:
            self.task.start_at_guess(cast(nn.Linear, self.network.last))
        self.head = self.task.head(self._width) if self.task.links else None
        self.extras = self.task.extras(self.network.embedding_channels)
        self._features: Memo[Matrix] = Memo()
        self._edges: Memo[Any] = Memo()

    def estimate_memory(self, size: Size) -> Need:
        stack = self.network
        kept = (
            1 + (stack.dropout > 0) + (self.options.norm != "none") + self.options.input_layer / 2
        )
        depth = len(stack.layers) + self.options.input_layer
        rows = size.nodes * (2 + kept * depth * size.training)
        advice = "Lower --model.hidden_channels or --model.num_layers."
        return Need(self._width * rows * bool(depth), 0, advice)

    def default_patience(self, size: Size) -> int:
        quick = self.options.preset in ("table", "words")
        return QUICK_PATIENCE if quick else super().default_patience(size)

    def head_names(self) -> set[str]:
        return self.names_under("head." if self.task.links else "network.last.", "extras.")

    def _make_layer(self, in_channels: int, out_channels: int, last: bool) -> nn.Module:
        return self._layer(in_channels, out_channels)

    def _graph(self, batch: Data) -> Any:
        return batch.edge_index

    def _adjacency(self, build: Callable[..., Matrix], batch: Data) -> Matrix:
        return self._edges(
            build, batch.edge_index, batch.edge_weight, batch.x.size(0), batch.x.dtype
        )

    def forward(self, batch: Data) -> Output:
        batch = self.inputs(batch)
        # Compressing pays only for features that come back every step.
        x = batch.x if self.spec["collection"] else self._features(compress, batch.x)
        if self.spec["level"] == "graph":
            pool = partial(self.task.read_out, batch=batch)
            logits, z = self.network(x, self._graph(batch), pool)
            return Output(logits + self.extras(pool(z), batch) if self.extras else logits, z)
        logits, embeddings = self.network(x, self._graph(batch))
        if self.head is not None:  # for links, the last layer's output is the embedding
            return Output(self.head(logits, batch), logits)
        return Output(logits.index_select(0, batch.target_index), embeddings)


class MLP(_Baseline):
    """A multilayer perceptron: what the features give without the graph."""

    options: MLPOptions
    uses_edges = False

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        self.uses_edges = self.inputs.context is not None


class GCN(_Baseline):
    """A graph convolutional network (Kipf and Welling, 2017)."""

    options: MessagePassingOptions
    uses_edge_weights = True
    _layer = GCNLayer

    def _graph(self, batch: Data) -> Matrix:
        return self._adjacency(symmetric_adjacency, batch)


class SAGE(_Baseline):
    """GraphSAGE with mean aggregation (Hamilton, Ying and Leskovec, 2017)."""

    options: MessagePassingOptions
    uses_edge_weights = True
    _layer = SAGELayer

    def _graph(self, batch: Data) -> Matrix:
        return self._adjacency(mean_adjacency, batch)


class GAT(_Baseline):
    """A graph attention network (Veličković et al., 2018)."""

    options: GATOptions

    def _make_layer(self, in_channels: int, out_channels: int, last: bool) -> nn.Module:
        heads, rate = self.options.heads, self.options.attention_dropout
        require(
            last or out_channels % heads == 0,
            f"hidden_channels ({out_channels}) must be a multiple of heads ({heads}).",
        )
        width = out_channels if last else out_channels // heads
        return GATLayer(in_channels, width, heads, concat=not last, dropout=rate)

    def _graph(self, batch: Data) -> Pattern | Tensor:
        if exporting():
            return batch.edge_index
        return self._edges(attended_pairs, batch.edge_index, batch.x.size(0))

    def estimate_memory(self, size: Size) -> Need:
        # Each layer keeps a weight for each edge and head, and its heads' inputs and outputs.
        layers = [layer for layer in self.network.modules() if isinstance(layer, GATLayer)]
        kept = [n.heads * (size.edges + size.nodes * (1 + 2 * n.out_channels)) for n in layers]
        floats = super().estimate_memory(size).floats + (sum(kept) if size.training else max(kept))
        floats += 3 * size.edges  # their numbers
        advice = "Lower --model.heads, --model.hidden_channels or --model.num_layers."
        return Need(floats, 0, advice)


class GIN(_Baseline):
    """A graph isomorphism network (Xu et al., 2019); with edge features, GINE (Hu et al., 2020)."""

    options: GINOptions
    uses_edge_features = True

    def _make_layer(self, in_channels: int, out_channels: int, last: bool) -> nn.Module:
        return GINLayer(in_channels, self._width, out_channels, self.spec["num_edge_features"])

    def _graph(self, batch: Data) -> Any:
        return self._edges(Edges, batch.edge_index, batch.x.size(0)), batch.edge_attr

    def estimate_memory(self, size: Size) -> Need:
        need, depth = super().estimate_memory(size), self.options.num_layers
        floats = need.floats + self._width * size.nodes * (3 * depth if size.training else 2)
        if not self.spec["num_edge_features"]:
            return Need(floats, 0, need.advice)
        messages = size.edges * (depth + 1 if size.training else 2)
        return Need(floats + self._width * messages, 0, _PER_EDGE)


class GPS(Method):
    """GraphGPS: message passing beside attention over all nodes (Rampášek et al., 2022)."""

    options: GPSOptions
    search_space = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "num_layers": [1, 2, 4, 6],
        "dropout": DROPOUT,
        "attention_dropout": DROPOUT,
    }
    optimizer_class = AdamW
    uses_edge_features = True
    uses_edge_weights = True

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        chosen = self.options
        self.settled_options |= {"walk_steps": chosen.walk_steps, "attention": chosen.attention}
        if chosen.performer_channels:
            self.settled_options["performer_channels"] = chosen.performer_channels
        require(
            chosen.local == "gine" or not spec["num_edge_features"],
            "local gcn cannot read this data's edge features. Use --model.local gine.",
        )
        if spec["collection"]:
            self.not_exportable = "its attention pads each batch to the largest graph in it"
        self.network = GPSNetwork(self.input_spec, chosen)
        form = chosen.head, chosen.head_layers, chosen.head_dropout
        self.head = self.task.head(chosen.hidden_channels, *form)
        if chosen.preset != "classic" and isinstance(self.head, Head):
            self.task.start_at_guess(self.head.linear)

    def forward(self, batch: Data) -> Output:
        embeddings = self.network(self.inputs(batch))
        return Output(self.head(embeddings, batch), embeddings)

    def precompute_steps(self) -> Sequence[Step]:
        walks = [ReturnProbabilities(self.options.walk_steps)] if self.options.walk_steps else []
        return [*super().precompute_steps(), *walks]

    def estimate_memory(self, size: Size) -> Need:
        width, depth = self.options.hidden_channels, self.options.num_layers
        kept = 12 + 5 * (self.options.dropout > 0)
        floats: float = width * size.nodes * (kept * depth if size.training else 6)
        per_edge = self.spec["num_edge_features"] or self.spec["has_edge_weights"]
        if per_edge and self.options.local == "gine":
            floats += width * size.edges * (depth + 1 if size.training else 2)
        advice = "Lower --model.hidden_channels or --model.num_layers, or use GCN."
        padded = self.options.heads * size.graphs * size.largest
        if channels := self.options.performer_channels:
            per_layer = 3 * padded * channels * (1 + math.log(channels))
            floats += per_layer * (depth if size.training else 0.5)
        elif size.training and self.options.attention_dropout:  # else no [n, n] is built
            floats += 3 * depth * padded * size.largest
            advice = "Set --model.attention_dropout 0, or --model.attention performer."
        return Need(floats, 0, advice)

    def default_patience(self, size: Size) -> int:
        if self.options.preset != "classic":
            return QUICK_PATIENCE
        large = size.all_graphs == 1 and size.nodes > LARGE_GRAPH
        return 50 if large else super().default_patience(size)
