"""Refuse a model that cannot fit in memory, before its weights or its inputs are made.

The estimates err low, so that nothing that fits is refused. `benchmarks/model_memory.py` compares
them with measured peaks.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from datamodules import GraphCollection, GraphDataModule
from datamodules.errors import require
from datamodules.graph import edge_bounds
from datamodules.memory import require_memory
from datamodules.serving.attaching import GRAPHS_PER_BATCH
from zoo.core import out_of_memory


@dataclass(frozen=True)
class Size:
    """What one step of a model works on.

    Attributes:
        training: Whether the step keeps its activations for a backward pass.
        nodes, edges: Those of a batch. Edges count once for each direction.
        graphs, largest: The graphs of a batch, and the most nodes in one.
        targets: The nodes, pairs or graphs that a batch scores.
        all_nodes, all_graphs: Those of the whole data.
        steps: The batches of an epoch.
    """

    training: bool
    nodes: int
    edges: int
    graphs: int
    largest: int
    targets: int
    all_nodes: int
    all_graphs: int
    steps: int

    @classmethod
    def of(cls, data: GraphDataModule, model: object, training: bool) -> "Size":
        graph, batch = data.graph, data.batch_size_for(model)
        size, count = len(graph.x), len(data.split.train) if training else graph.num_items
        many = isinstance(graph, GraphCollection)
        batch = max(1, min(count, batch or (GRAPHS_PER_BATCH if many else count)))
        steps = -(-count // batch)
        if not isinstance(graph, GraphCollection):
            edges = 0 if graph.edge_index is None else graph.edge_index.size(1)
            nodes = size
            if data._sharding is not None:
                nodes, steps = data._sharding.step(size, count, data.batch_size_for(model) or 1)
                edges, batch = edges * nodes**2 // size**2, max(1, count // steps)
            return cls(training, nodes, edges, 1, nodes, batch, size, 1, steps)
        items = data.split.train if training else slice(None)
        sizes, links = (
            b.diff()[items] for b in (graph.ptr, edge_bounds(graph.edge_index, graph.ptr))
        )
        nodes, edges = (max(int(n.max()), batch * int(n.sum()) // count) for n in (sizes, links))
        targets = batch if graph.level == "graph" else nodes
        whole = size, graph.num_items, steps
        return cls(training, nodes, edges, batch, int(sizes.max()), targets, *whole)


class Need(NamedTuple):
    """The numbers that a step holds at once, the precomputed inputs' bytes, and the remedy."""

    floats: float = 0
    stored: float = 0
    way_out: str = ""


def general_way_out(model: Any) -> str:
    """The remedy for a method that has not named one: its counts and widths, largest first."""
    counts = {name: value for name, value in model.hparams.items() if type(value) is int}
    names = sorted((name for name in counts if counts[name] > 1), key=lambda n: -counts[n])
    options = " or ".join(f"--model.{name}" for name in names[:3])
    return f"Lower {options}." if options else "Use a smaller model."


def require_weights(model: nn.Module, copies: int = 1) -> None:
    """Refuse weights that do not fit so many times. Gradients and Adam's moments are copies."""
    count = sum(parameter.numel() for parameter in model.parameters())
    require_memory(
        4 * copies * count,
        f"{type(model).__name__}'s {count:,} parameters",
        "Lower --model.hidden_channels, or whichever width or depth was raised.",
    )


def require_room(model: Any, size: Size, copies: int, precision: object, gpu: bool) -> None:
    """Refuse a `Method` whose weights, inputs and step do not fit together."""
    need, text = model.estimate_memory(size), str(precision)
    width = 8 if "64" in text else 2 if "16" in text else 4
    step = width * (need.floats + copies * sum(p.numel() for p in model.parameters()))
    edges = f" and {size.edges:,} directed edges" * bool(size.edges)
    what = f"A step of {type(model).__name__} on {size.nodes:,} nodes{edges}"
    way_out = need.way_out or general_way_out(model)
    one_graph = model.spec["level"] == "node" and not model.spec["collection"]
    if one_graph and not (model.default_batch_size or model.prepared_in_fit):
        way_out += " Or take smaller subgraphs, with --data.num_neighbors or --data.num_parts."
    elif "batch_size" not in way_out and not (one_graph and not model.default_batch_size):
        way_out += " Or lower --data.batch_size."
    out_of_memory.advise(way_out)
    require_memory(need.stored + (0 if gpu else step), what, way_out)
    if gpu:
        devices = range(torch.cuda.device_count())
        total = max(torch.cuda.get_device_properties(device).total_memory for device in devices)
        require(
            step <= total,
            f"{what} would need about {step / 1e9:,.1f} GB, and the GPU has {total / 1e9:,.1f} GB. "
            f"{way_out}",
        )
