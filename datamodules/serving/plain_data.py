"""Make a fitted model's batch of ordinary PyG data, without a datamodule."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.carried import carried_by
from datamodules.chemistry import strings
from datamodules.chemistry.codes import holds_molecules, import_rdkit
from datamodules.edges import clean_graph, degree_features
from datamodules.errors import require
from datamodules.files.encoders.smiles import check_sizes
from datamodules.graph import GraphCollection, GraphData, NodeGraph, no_labels, one_hot
from datamodules.precompute.step import Step
from datamodules.pyg import checked_edges
from datamodules.segments import offsets
from datamodules.serving.loaders import GraphCollator
from datamodules.serving.server import attach, results_in
from datamodules.spec import Spec


def batch_of(graphs: Sequence[Data], spec: Spec, steps: Sequence[Step]) -> Data:
    """Return the batch that a prediction would serve. Unless `spec` has many, it is of one graph.

    Gradients reach `x`, unless it holds codes, but not through the steps.
    """
    graphs = [copy(graph).cpu() if graph.is_cuda else graph for graph in graphs]
    texts = [graph.get("smiles") for graph in graphs]
    if holds_molecules(spec) and all(isinstance(text, str) for text in texts):
        fields = _molecules(texts, spec)  # PyG's own codes for atoms differ from ours
    else:
        fields = _joined(graphs, spec)
    if width := spec.get("num_graph_features"):
        rows = _gathered(graphs, "graph_attr").reshape(len(graphs), -1)
        fields["graph_attr"] = _as_stored(rows, "graph_attr", width, ())
    ptr, given = fields.pop("ptr"), fields["x"]
    fields["x"] = given.detach()
    fields["carried"] = carried_by(graphs, fields.get("edge_index"))[0]
    if not spec["collection"]:
        graph: GraphData = NodeGraph(**fields, **no_labels(len(given)), ids=[""])
    else:
        graph = GraphCollection(
            **fields,
            **no_labels(0),
            ptr=ptr,
            level=spec["level"],
            node_categories=spec["node_categories"],
            edge_categories=spec["edge_categories"],
        )
    if graph.edge_index is not None:
        clean_graph(graph, spec["directed"])
    batch = attach(graph, steps, cached=False)
    graph.x = batch.x = given
    if isinstance(graph, GraphCollection):
        return GraphCollator(graph, steps, None)(results_in(batch), torch.arange(len(graphs)))
    if spec["level"] != "link":
        return batch.update({"target_index": torch.arange(len(given))})
    pairs = graphs[0].get("edge_label_index")
    require(pairs is not None, "A link model scores the pairs in edge_label_index. Give those.")
    return batch.update({"target_index": pairs.T.cpu()})


def _molecules(texts: Sequence[str], spec: Spec) -> dict[str, Any]:
    import_rdkit()
    check_sizes(texts, lambda row: f"Molecule {row}")
    found = strings.encode(texts, spec["encoding"].get("cip", False), keys=False)
    for text, size in zip(texts, found["sizes"], strict=True):
        require(size, f"{text!r:.60} does not parse as SMILES.")
    x, edge_attr, ends, sizes = map(torch.from_numpy, found.values())
    return {"x": x, "edge_attr": edge_attr, "edge_index": ends.T.long(), "ptr": offsets(sizes)}


def _joined(graphs: Sequence[Data], spec: Spec) -> dict[str, Any]:
    require("tokens" not in spec, "This model reads documents. Give them to Run.predict.")
    sizes = torch.tensor([graph.num_nodes or 0 for graph in graphs])
    require(sizes.all(), f"Graph {int(sizes.argmin())} has no nodes.")
    ptr, edges = offsets(sizes), [checked_edges(graph, graph.num_nodes) for graph in graphs]
    x = torch.cat([_features(graph, spec) for graph in graphs])
    fields = {"x": _as_stored(x, "x", spec["num_features"], spec["node_categories"]), "ptr": ptr}
    linked = [own["edge_index"] is not None for own in edges]
    if not spec["has_edges"]:
        require(not any(linked), "The model was fitted without edges, so it cannot use these.")
        return fields
    require(all(linked), "The model was fitted with edges, so the data needs an edge_index.")
    shifted = [own["edge_index"] + first for own, first in zip(edges, ptr, strict=False)]
    fields["edge_index"] = torch.cat(shifted, dim=1)
    if width := spec["num_edge_features"]:
        rows = _gathered(graphs, "edge_attr")
        fields["edge_attr"] = _as_stored(rows, "edge_attr", width, spec["edge_categories"])
    if spec["has_edge_weights"]:
        fields["edge_weight"] = _gathered(graphs, "edge_weight").float()
    return fields


def _gathered(graphs: Sequence[Data], name: str) -> Tensor:
    require(all(name in graph for graph in graphs), f"The model reads {name}, so give that too.")
    return torch.cat([graph[name].detach() for graph in graphs])


def _features(graph: Data, spec: Spec) -> Tensor:
    """Without `x`, those that `InMemory` gives."""
    if graph.x is not None:
        return graph.x.to_dense()
    if spec["collection"] or graph.edge_index is None:
        return torch.ones(graph.num_nodes, 1)
    return degree_features(graph.edge_index, graph.num_nodes)


def _as_stored(values: Tensor, name: str, width: int, categories: Sequence[int]) -> Tensor:
    """Return features, or codes for `categories`, which may also be given one-hot."""
    values = values[:, None] if values.dim() == 1 else values.flatten(1)
    if categories and values.size(1) == len(categories) and not values.is_floating_point():
        inside = (values >= 0) & (values < torch.tensor(categories))
        require(inside.all(), f"{name} must hold codes below {list(categories)}.")
        return values
    found = values.size(1)
    require(found == width, f"The model was fitted on {width} columns of {name}, not {found}.")
    if categories:
        codes = torch.stack([part.argmax(1) for part in values.split(list(categories), 1)], 1)
        require(one_hot(codes, categories).equal(values.float()), f"{name} must be one-hot.")
        return codes
    values = values.float()
    # A column beside the graphs may have gaps.
    require(name == "graph_attr" or values.sum().isfinite(), f"{name} holds NaN or infinity.")
    return values
