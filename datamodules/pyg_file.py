"""Keep PyG graphs in a file that holds only tensors and plain values."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.errors import UsageError, require
from datamodules.memory import is_out_of_memory
from datamodules.pyg import JOINED, MASKS

Parts = Mapping[str, Any] | None
"""A split that is given as a dict of numbers or masks."""


def save_graphs(path: Path, graphs: Sequence[Data], parts: Parts) -> None:
    """Write the fields that `InMemory` uses, each as one flat tensor for all the graphs."""
    fields = {}
    for name in (*JOINED, "edge_index", *MASKS):
        values = [None if (own := graph.get(name)) is None else _dense(own) for graph in graphs]
        if flat := [own.flatten() for own in values if own is not None]:
            shapes = [None if own is None else list(own.shape) for own in values]
            fields[name] = torch.cat(flat), shapes
    sizes = [None if (size := graph.num_nodes) is None else int(size) for graph in graphs]
    # A view would bring its whole storage along.
    split = parts and {str(name): _dense(items).clone() for name, items in parts.items()}
    with path.open("wb") as file:
        torch.save({"fields": fields, "sizes": sizes, "split": split}, file)


def load_graphs(path: Path) -> tuple[list[Data], Parts]:
    """Return what `save_graphs` was given."""
    require(path.is_file(), f"There is no file {path}.")
    try:
        stored = torch.load(path, weights_only=True)
        graphs = [Data(num_nodes=size) for size in stored["sizes"]]
        for name, (flat, shapes) in stored["fields"].items():
            pieces = flat.split([0 if shape is None else math.prod(shape) for shape in shapes])
            for graph, piece, shape in zip(graphs, pieces, shapes, strict=True):
                graph[name] = None if shape is None else piece.view(shape)
        return graphs, stored["split"]
    except Exception as error:  # another file fails in many ways
        if is_out_of_memory(error):
            raise
        raise UsageError(
            f"{path} is not a file of graphs that a run has stored. To use PyG data of your own, "
            "load it in Python, and give it as InMemory(data)."
        ) from error


def _dense(values: Any) -> Tensor:
    return torch.as_tensor(values).detach().to_dense().cpu()
