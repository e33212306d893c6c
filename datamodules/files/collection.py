"""Regroup the rows of joined tables by the graph that each belongs to."""

from typing import Any

import numpy as np
import torch

from datamodules.files.layout import Layout
from datamodules.graph import GraphCollection, offsets
from datamodules.spec import Level


def as_collection(layout: Layout, fields: dict[str, Any], level: Level) -> GraphCollection:
    """Group the nodes and the edges by graph."""
    owner = torch.tensor(layout.owner, dtype=torch.long)
    order = owner.argsort(stable=True)
    place, by_graph = order.argsort(), owner[fields["edge_index"][0]].argsort(stable=True)
    fields |= {"x": fields["x"][order], "edge_index": place[fields["edge_index"][:, by_graph]]}
    for name in ("edge_weight", "edge_attr"):
        fields[name] = None if fields[name] is None else fields[name][by_graph]
    if level == "node":
        names = layout.node_names()
        fields |= {"y": fields["y"][order], "input_order": place}
        fields["node_ids"] = [names[node] for node in order.tolist()]
    ids = layout.graph_ids.to_pylist()
    ptr = offsets(owner.bincount(minlength=len(ids)))
    return GraphCollection(**fields, ptr=ptr, ids=ids, level=level)


def first_rows(layout: Layout, role: str) -> np.ndarray:
    """Return each graph's first row among the `nodes` or the `edges`, or −1."""
    assert layout.owner is not None and layout.edge_index is not None
    owner = layout.owner if role == "nodes" else layout.owner[layout.edge_index[0]]
    first = np.full(len(layout.graph_ids), -1)
    first[owner[::-1]] = np.arange(len(owner))[::-1]
    return first
