"""What a run understood of its data, in words."""

from datamodules import GraphCollection, GraphDataModule
from zoo.method import Method


def summarise(data: GraphDataModule, model: Method) -> str:
    graph, split = data.graph, data.split
    size = sum(parameter.numel() for parameter in model.parameters())
    edges = (
        "no edges" if graph.edge_index is None else f"{graph.edge_index.size(1):,} directed edges"
    )
    target = (
        f"{len(graph.classes)} classes" if graph.has_classes else f"a {graph.target_kind} target"
    )
    target = "held-out links" if model.task.links else f"{target} per {model.spec['level']}"
    graphs = f"{graph.num_items:,} graphs, " if isinstance(graph, GraphCollection) else ""
    return (
        f"Data: {graphs}{len(graph.x):,} nodes, {edges}, {graph.num_features:,} features, "
        f"{target}; "
        f"{len(split.train):,} train, {len(split.val):,} val, {len(split.test):,} test\n"
        f"Model: {type(model).__name__}, {size:,} parameters, selected on {model.monitor}"
    )
