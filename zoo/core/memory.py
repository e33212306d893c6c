"""Refuse a model that cannot fit in memory, before its weights or its inputs are made.

The estimates err a little low, so that what fits is not refused. `benchmarks/model_memory.py`
compares them with measured peaks.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from datamodules import GraphCollection, GraphDataModule
from datamodules.errors import require
from datamodules.graph import edge_bounds
from datamodules.memory import require_memory
from datamodules.serving.loaders import GRAPHS_PER_BATCH
from zoo.core import out_of_memory


@dataclass(frozen=True)
class Size:
    """What one step of a model works on.

    Attributes:
        training: Whether the step keeps its activations for a backward pass.
        nodes: The nodes of a batch.
        edges: Its edges, counted once for each direction.
        graphs: Its graphs.
        largest: The most nodes in one of them.
        targets: The nodes, pairs or graphs that a batch scores.
        all_nodes: The nodes of the whole data.
        all_graphs: Its graphs.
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
    def of(cls, data: GraphDataModule, model: object, training: bool) -> Self:
        """Return the size of a step that `model` takes on `data`."""
        graph, chosen = data.graph, data.batch_size_for(model)
        all_nodes, items = len(graph.x), len(data.split.train) if training else graph.num_items
        usual = GRAPHS_PER_BATCH if isinstance(graph, GraphCollection) else items
        batch = max(1, min(items, chosen or usual))
        steps = math.ceil(items / batch)
        if not isinstance(graph, GraphCollection):
            nodes, edges = all_nodes, 0 if graph.edge_index is None else graph.edge_index.size(1)
            if data.sharding is not None:
                nodes, steps = data.sharding.step(all_nodes, items, chosen or 1)
                edges, batch = edges * nodes**2 // all_nodes**2, max(1, items // steps)
            return cls(training, nodes, edges, 1, nodes, batch, all_nodes, 1, steps)
        served = data.split.train if training else slice(None)
        sizes = graph.ptr.diff()[served]
        links = edge_bounds(graph.edge_index, graph.ptr).diff()[served]
        # A batch of graphs of the mean size, or the largest graph alone.
        nodes, edges = (max(int(n.max()), batch * int(n.sum()) // items) for n in (sizes, links))
        targets, largest = batch if graph.level == "graph" else nodes, int(sizes.max())
        whole = all_nodes, graph.num_items, steps
        return cls(training, nodes, edges, batch, largest, targets, *whole)


class Need(NamedTuple):
    """What one step of a model needs beside its weights.

    Attributes:
        floats: How many numbers the step holds at once.
        stored: The bytes of the precomputed inputs.
        advice: A sentence that says which options to lower, if it does not fit.
    """

    floats: float = 0
    stored: float = 0
    advice: str = ""


def general_advice(model: Any) -> str:
    """The remedy for a method that has not named one: its counts and widths, largest first."""
    counts = {name: value for name, value in model.hparams.items() if type(value) is int}
    names = sorted((name for name in counts if counts[name] > 1), key=lambda n: -counts[n])
    options = " or ".join(f"--model.{name}" for name in names[:3])
    return f"Lower {options}." if options else "Use a smaller model."


def require_weights_fit(model: nn.Module, copies: int) -> None:
    """Refuse weights that do not fit so many times. Gradients and Adam's moments are copies."""
    count = sum(parameter.numel() for parameter in model.parameters())
    what = f"{type(model).__name__}'s {count:,} parameters"
    require_memory(4 * copies * count, what, general_advice(model))


def step_floats(model: Any, size: Size) -> float:
    """Return how many numbers a `Method`'s step holds, with the rescaled copy of its inputs."""
    return model.estimate_memory(size).floats + size.nodes * model.inputs.copied_width


def require_step_fits(model: Any, size: Size, copies: int, precision: object, gpu: bool) -> None:
    """Refuse a `Method` whose weights, inputs and step do not fit together."""
    need, text = model.estimate_memory(size), str(precision)
    width = 8 if "64" in text else 2 if "16" in text else 4
    step = width * (step_floats(model, size) + copies * sum(p.numel() for p in model.parameters()))
    edges = f" and {size.edges:,} directed edges" * bool(size.edges)
    what = f"A step of {type(model).__name__} on {size.nodes:,} nodes{edges}"
    advice = need.advice or general_advice(model)
    one_graph = model.spec["level"] == "node" and not model.spec["collection"]
    if one_graph and not (model.default_batch_size or model.prepared_in_fit):
        advice += " Or take smaller subgraphs, with --data.num_neighbors or --data.num_parts."
    elif "batch_size" not in advice and not (one_graph and not model.default_batch_size):
        advice += " Or lower --data.batch_size."
    out_of_memory.advise(advice)
    require_memory(need.stored + (0 if gpu else step), what, advice)
    if gpu:
        devices = range(torch.cuda.device_count())
        total = max(torch.cuda.get_device_properties(device).total_memory for device in devices)
        sizes = f"about {step / 1e9:,.1f} GB, and the GPU has {total / 1e9:,.1f} GB"
        require(step <= total, f"{what} would need {sizes}. {advice}")
