"""What a user's PyG graphs carry beside the tensors that the zoo reads, on its way to a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.segments import offsets, select_runs

READ = ("x", "y", "edge_index", "edge_attr", "edge_weight", "num_nodes")
"""The fields that are not carried, because they are read."""
RESERVED = (
    *("batch", "ptr", "target_index", "row_index", "support_index", "graph_attr", "filler"),
    *("n_id", "whole_size", "whole_degree", "walk_starts", "table"),
)
"""The names under which a batch says something else."""


@dataclass(frozen=True)
class Carried:
    """One field of all graphs, joined as PyG's `DataLoader` would.

    Attributes:
        values: The graphs' rows, end to end; or a list with an object for each graph.
        ptr: [G + 1] bounds of each graph's rows.
        kind: `edges` has a row for each of the `listed` edges. `nodes` holds numbers of nodes, as
            `face` does, and is stored with its last axis first.
        listed: [2, E], the edges as they were given, in the numbers of the graphs' union.
    """

    values: Any
    ptr: Tensor
    kind: Literal["rows", "edges", "nodes", "objects"]
    listed: Tensor | None = None

    def whole(self, edge_index: Tensor | None, size: int) -> Any:
        """Return the field of one graph, or of the union, whose edges are now `edge_index`.

        An edge has the row of its first listing, or else that of its reverse, or else zeros.
        """
        if self.kind == "objects":
            return self.values if len(self.values) > 1 else self.values[0]
        if self.kind != "edges":
            return self.values.movedim(0, -1) if self.kind == "nodes" else self.values
        assert self.listed is not None and edge_index is not None
        source, target = torch.cat([self.listed, self.listed.flip(0)], dim=1)
        keys, first = (source * size + target).sort(stable=True)
        wanted = edge_index[0] * size + edge_index[1]
        place = torch.searchsorted(keys, wanted).clamp_max(len(keys) - 1)
        rows = self.values[first[place] % len(self.values)]
        return rows.index_fill(0, (keys[place] != wanted).nonzero()[:, 0], 0)

    def of(self, items: Tensor, ptr: Tensor) -> Any:
        """Return the field of a batch of these graphs, whose nodes `ptr` bounds. Not for edges."""
        if self.kind == "objects":
            return [self.values[item] for item in items.tolist()]
        rows, owner, _ = select_runs(self.ptr, items)
        values = self.values[rows]
        return values.movedim(0, -1) + ptr[owner] if self.kind == "nodes" else values


def carried_by(
    graphs: Sequence[Data], listed: Tensor | None, used: Sequence[str] = ()
) -> tuple[dict[str, Carried], list[str]]:
    """Return the other fields of `graphs`, and the names of those that cannot be batched.

    `listed` [2, E] are the edges of their union, and `used` names further fields that are read.
    """
    names = {name for graph in graphs for name in graph.to_dict()} - {*READ, *used}
    found = {name: _joined(name, graphs, listed) for name in sorted(names - {*RESERVED})}
    kept = {name: field for name, field in found.items() if field is not None}
    return kept, sorted(names - kept.keys())


def _joined(name: str, graphs: Sequence[Data], listed: Tensor | None) -> Carried | None:
    values = [graph.get(name) for graph in graphs]
    if not all(isinstance(value, Tensor | np.ndarray | int | float) for value in values):
        lacking = any(value is None for value in values)
        return None if lacking else Carried(values, torch.arange(len(values) + 1), "objects")
    try:
        tensors = [torch.atleast_1d(torch.as_tensor(v).detach().to_dense().cpu()) for v in values]
    except TypeError:  # an array of text
        return None
    numbers_nodes = ("index" in name or name == "face") and not tensors[0].is_floating_point()
    tensors = [tensor.movedim(-1, 0) for tensor in tensors] if numbers_nodes else tensors
    if len({tensor.shape[1:] for tensor in tensors}) > 1:
        return None
    counts = [len(tensor) for tensor in tensors]
    joined = torch.cat(tensors), offsets(torch.tensor(counts))
    if numbers_nodes:
        return Carried(*joined, "nodes")
    edges = [0 if graph.edge_index is None else graph.edge_index.size(1) for graph in graphs]
    by_node = counts == [graph.num_nodes for graph in graphs]
    if sum(edges) and counts == edges and ("edge" in name or not by_node):
        return Carried(*joined, "edges", listed)
    return Carried(*joined, "rows")


def fingerprinted(carried: Mapping[str, Carried]) -> list[Tensor]:
    """Return the tensors among the fields, for a hash of the data."""
    return [field.values for field in carried.values() if field.kind != "objects"]


def per_edge(batch: Data) -> list[str]:
    """Name a batch's tensors that have a row for each edge. Where sizes tie, the name decides."""
    nodes, edges, others = len(batch.x), batch.edge_index.size(1), ("edge_index", "y", *RESERVED)
    tensors = ((name, t) for name, t in batch if isinstance(t, Tensor) and name not in others)
    named = (name for name, t in tensors if t.dim() and len(t) == edges)
    return [name for name in named if "edge" in name or nodes != edges]
