"""GraphGPS as a method."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from torch.optim import AdamW
from torch_geometric.data import Data

from datamodules import ReturnProbabilities, Spec, Step
from zoo.core.memory import Need, Size
from zoo.core.method import Method
from zoo.core.options import DROPOUT, LOW_RATES
from zoo.core.output import Output
from zoo.methods.baselines.gps.network import GPSNetwork
from zoo.methods.baselines.gps.options import LARGE_GRAPH, GPSOptions


class GPS(Method):
    """GraphGPS: message passing beside attention over all nodes (Rampášek et al., 2022)."""

    options: GPSOptions
    search_space: ClassVar[dict[str, Any]] = LOW_RATES | {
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
        self.settled_options = {"walk_steps": chosen.walk_steps, "attention": chosen.attention}
        if chosen.performer_channels:
            self.settled_options["performer_channels"] = chosen.performer_channels
        self.network = GPSNetwork(spec, chosen)
        self.head = self.task.head(chosen.hidden_channels, chosen.head, chosen.head_layers)

    def forward(self, batch: Data) -> Output:
        embeddings = self.network(batch)
        return Output(self.head(embeddings, batch), embeddings)

    def precompute_steps(self) -> Sequence[Step]:
        walks = [ReturnProbabilities(self.options.walk_steps)] if self.options.walk_steps else []
        return [*super().precompute_steps(), *walks]

    def estimate_memory(self, size: Size) -> Need:
        width, depth = self.options.hidden_channels, self.options.num_layers
        floats: float = width * size.nodes * (12 * depth if size.training else 6)
        if self.spec["num_edge_features"] or self.spec["has_edge_weights"]:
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
        large = size.all_graphs == 1 and size.nodes > LARGE_GRAPH
        return 50 if large else super().default_patience(size)
