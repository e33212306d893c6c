"""What a run understood of its data, in words."""

from torch import Tensor

from datamodules import GraphCollection, GraphDataModule
from datamodules.errors import some
from datamodules.graph import GraphData, LinkGraph
from datamodules.spec import events_of
from zoo.core.method import Method

_SHOWN = 12
_WHY = {
    "roc_auc": "a class is rare",
    "balanced_accuracy": "a class is rare",
    "normalised_mae": "the targets may differ in their units",
}


def summarise(data: GraphDataModule, model: Method) -> str:
    size = sum(parameter.numel() for parameter in model.parameters())
    weights = f" {size:,} parameters," * bool(size)
    about = f"Model: {type(model).__name__},{weights} selected on {model.monitor}"
    return "\n".join([*describe_data(data), *_defaults(model), about])


def _defaults(model: Method) -> list[str]:
    preset, context = (getattr(model.options, name, None) for name in ("preset", "context"))
    parts = [f"preset {preset}"] * (preset not in (None, "classic"))
    if context == "features" and preset is not None:
        parts.append(
            f"context of the degrees and {len(model.spec.get('table_columns', ()))} columns"
        )
    elif context in ("features", "structure"):
        parts.append(f"context of the {'degrees' if context == 'structure' else context}")
    return [f"Inputs: {', '.join(parts)}"] * bool(parts)


def describe_data(data: GraphDataModule) -> list[str]:
    """Return the source's notes, the counts, and the target in each part of the split."""
    graph, split, spec = data.graph, data.split, data.spec
    edges, target = "no edges", f"a {graph.target_kind} target per {spec['level']}"
    if graph.edge_index is not None:
        edges = f"{graph.edge_index.size(1):,} directed edges"
    exists = isinstance(graph, LinkGraph) and not events_of(spec).get("values")
    if exists:
        target = "held-out links"
    elif graph.has_classes:
        target = f"{len(graph.classes)} classes per {spec['level']}"
    graphs = f"{graph.num_items:,} graphs, " if isinstance(graph, GraphCollection) else ""
    size = f"{graphs}{len(graph.x):,} nodes, {edges}, {graph.num_features:,} features"
    if "tokens" in spec:
        size = f"{graph.num_items:,} documents, {len(graph.x):,} tokens"
    lines = [
        *graph.notes,
        f"Data: {size}, {target}; "
        f"{len(split.train):,} train, {len(split.val):,} val, {len(split.test):,} test",
    ]
    if unlabelled := int((~graph.labelled).sum()):
        lines[-1] += f", {unlabelled:,} unlabelled"
    for part, items in split._asdict().items():
        if part == "train" and exists:
            lines.append(f"  train: {len(items):,} × link, and as many other pairs each epoch")
        elif len(items):
            lines.append(f"  {part}: {_labels(graph, graph.y[graph.rows_of(items)])}")
    if not (graph.metric or data.options.metric) and (why := _WHY.get(spec["metric"])):
        lines.append(f"Score: {spec['metric']}, since {why}; --data.metric names another")
    return lines


def _labels(graph: GraphData, y: Tensor) -> str:
    if graph.has_classes:
        counts = y[y >= 0].bincount(minlength=len(graph.classes)).tolist()
        about = [f"{n:,} × {name}" for name, n in zip(graph.classes, counts, strict=True)]
        return some(about, _SHOWN)
    about = []
    for name, values in zip(graph.targets, y.T, strict=True):
        values = values[~values.isnan()]
        if graph.target_kind == "multilabel":
            about.append(f"{name} in {int(values.sum()):,} of {len(values):,}")
        elif len(values):
            about.append(f"{name} from {values.min():.6g} to {values.max():.6g}")
        else:
            about.append(f"{name} never given")
    return some(about, _SHOWN)
