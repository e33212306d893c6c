"""Describe data in the spec's terms, and check it against options and a fitted model's spec."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from datamodules.cache import fingerprint
from datamodules.errors import require, some
from datamodules.events import EventGraph, EventTable
from datamodules.files.encoders import structure
from datamodules.graph import GraphCollection, GraphData, LinkGraph, NodeGraph, Split
from datamodules.precompute.context import table_columns
from datamodules.spec import Level, Spec
from datamodules.splitting.links import fingerprint_pairs

_RARE = 0.4
"""A class is rare with at most this part of an even share: a fifth of the items, of two classes."""


def _level(graph: GraphData) -> Level:
    if isinstance(graph, GraphCollection):
        return graph.level
    return "link" if isinstance(graph, LinkGraph) else "node"


def describe(graph: GraphData, split: Split) -> dict[str, Any]:
    """Return the spec, but for the options that made the data, and the hash of its edges."""
    many = graph if isinstance(graph, GraphCollection) else None
    optional: dict[str, Any] = {"largest_graph": int(many.ptr.diff().max())} if many else {}
    coded = many and (many.node_categories or many.tokens)
    optional["table_columns"] = [] if coded else table_columns(_own_features(at_training(graph)))
    optional |= {"num_candidates": len(graph.candidates)} if isinstance(graph, EventGraph) else {}
    optional |= {"tokens": many.tokens} if many and many.tokens else {}
    optional |= {"num_graph_features": width} if (width := graph.num_graph_features) else {}
    return {
        "level": _level(graph),
        "collection": many is not None,
        "domains": isinstance(graph, NodeGraph) and graph.domains is not None,
        "target_kind": graph.target_kind,
        "metric": usual_metric(graph),
        "num_features": graph.num_features,
        "num_edge_features": graph.num_edge_features,
        "node_categories": list(many.node_categories) if many else [],
        "edge_categories": list(many.edge_categories) if many else [],
        "num_outputs": _num_outputs(graph),
        "num_nodes": len(graph.x),
        "has_edges": graph.edge_index is not None,
        "has_edge_weights": graph.edge_weight is not None,
        "targets": list(graph.targets),
        "classes": list(graph.classes),
        "encoding": graph.encoding,
        **optional,
        **_target_statistics(graph, split),
        "split_fingerprint": fingerprint_split(graph, split),
    }


def at_training(graph: GraphData) -> GraphData:
    """Return the graph that training sees. Under a split of nodes by time it is an earlier one."""
    snapshots = graph.snapshots if isinstance(graph, NodeGraph) else {}
    return snapshots["train"].graph if snapshots else graph


def _own_features(graph: GraphData) -> Tensor:
    """Leave out the features that were made from the edges, which come last."""
    return graph.x[:, : graph.num_features - structure.width_in(graph.encoding)]


def _num_outputs(graph: GraphData) -> int:
    return len(graph.classes if graph.has_classes else graph.targets)


def usual_metric(graph: GraphData) -> str:
    """Return the source's own score, or else one that neither guessing nor a large unit can win.

    It goes by all the labels, so that every split of the data has the same headline.
    """
    if graph.metric:
        return graph.metric
    if graph.target_kind == "regression":
        return "mae" if graph.y.size(1) == 1 else "normalised_mae"
    if graph.target_kind == "multilabel":
        # Guessing gets an average precision of the label's share, which is high if 0 is rare.
        zeros, known = (graph.y == 0).sum(0), (~graph.y.isnan()).sum(0)
        return "roc_auc" if _any_rare(zeros, known / 2) else "ap"
    counts = graph.y[graph.y >= 0].bincount()
    counts = counts[counts > 0]
    if not _any_rare(counts, counts.double().mean()):
        return "accuracy"
    return "roc_auc" if graph.target_kind == "binary" else "balanced_accuracy"


def _any_rare(counts: Tensor, even: Tensor) -> bool:
    return bool(((counts > 0) & (counts <= _RARE * even.double())).any())


def _target_statistics(graph: GraphData, split: Split) -> dict[str, list[Any]]:
    """Summarise the training labels. Only `target_spread`, a score's unit, also sees validation."""
    y = graph.y[graph.rows_of(split.train)]
    values = isinstance(graph, EventGraph) and graph.has_values
    if isinstance(graph, LinkGraph) and not values:  # each edge is paired with a fresh negative
        return {"class_counts": [len(y), len(y)]}
    _require_something_to_learn(graph, y)
    if graph.has_classes:
        return {"class_counts": y[y >= 0].bincount(minlength=len(graph.classes)).tolist()}
    if graph.target_kind == "multilabel":
        return {"class_counts": torch.stack([(y == 0).sum(0), (y == 1).sum(0)], dim=1).tolist()}
    mean, std = _moments(y)
    _, spread = _moments(torch.cat([y, graph.y[graph.rows_of(split.val)]]))
    return {"target_mean": mean, "target_std": std, "target_spread": spread}


def _require_something_to_learn(graph: GraphData, y: Tensor) -> None:
    items = f"training {graph.item_name}"
    way_out = "Label more of the training rows, or give --data.split random."
    if graph.has_classes:
        found = [graph.classes[label] for label in y[y >= 0].unique()[:2]]
        alike = f"All the {items} are of one class, {some(map(repr, found))}"
        require(len(found) != 1, f"{alike}, so there is nothing to learn. {way_out}")
        return
    unseen = [graph.targets[column] for column in y.isnan().all(0).nonzero()[:, 0]]
    require(
        not unseen,
        f"None of the {items} has a value for {some(unseen)}, so that cannot be learned. Leave it "
        "out of --data.target, or choose another split.",
    )
    highest, lowest = y.nan_to_num(-torch.inf).amax(0), y.nan_to_num(torch.inf).amin(0)
    alike = f"All the {items} have the same {some(graph.targets)}"
    require((highest > lowest).any(), f"{alike}, so there is nothing to learn. {way_out}")


def _moments(y: Tensor) -> tuple[list[float], list[float]]:
    mean = y.nanmean(0).nan_to_num()
    std = (y - mean).square().nanmean(0).sqrt()
    return mean.tolist(), std.where(std > 0, 1.0).tolist()


def fingerprint_edges(graph: GraphData) -> str:
    if isinstance(graph, LinkGraph):
        return graph.all_edges
    return fingerprint(graph.edge_index, graph.edge_weight)[:16]


def fingerprint_split(graph: GraphData, split: Split) -> str:
    """Hash the training and validation items. Their labels tell a re-sorted file without ids."""
    if isinstance(graph, EventGraph):  # whose nodes and rows are in the order of their ids
        rows = torch.cat([split.train, split.val[graph.is_link[split.val]]])
        held = graph.pairs[rows], graph.y[rows].nan_to_num(-1.5)
        return fingerprint("\n".join(graph.ids), str(len(split.train)), *held)[:16]
    if isinstance(graph, LinkGraph):
        return fingerprint_pairs(graph, graph.pairs[split.train], graph.pairs[split.val])
    contents: list[str | Tensor] = []
    ids = pa.array(graph.ids, pa.large_string())
    for part in (split.train, split.val):
        items = graph.in_id_order(part)
        names = ids.take(items.numpy()).to_pylist()
        contents += ["\n".join(names), graph.y[graph.rows_of(items)].nan_to_num(-1.5)]
    return fingerprint(*contents)[:16]


def check_options(graph: GraphData, task: Level | None, directed: bool, attacked: bool) -> None:
    """Refuse a datamodule's options that this data has no use for."""
    many, level = isinstance(graph, GraphCollection), _level(graph)
    edges = graph.edge_index is not None
    changed, changers = directed or attacked, "directed, delete_edges and add_edges"
    if task == "link":
        require(edges and not many, "Link prediction needs a single graph with edges.")
        require(not attacked, "delete_edges and add_edges do not apply to link prediction.")
        require(
            not directed or isinstance(graph, EventTable),
            "directed links are predicted from a table of edges. Give it to GraphFiles.",
        )
    possible = task in (None, "link", level)
    require(possible, f"task cannot be {task!r}: this data has a label for each {level}.")
    require(edges or not changed, f"{changers} need edges, and this data has none.")
    require(
        not attacked or not (many or graph.num_edge_features),
        "delete_edges and add_edges work on a single graph without edge features.",
    )


def check_fit(graph: GraphData, spec: Spec) -> None:
    level, width = _level(graph), _num_outputs(graph)
    tokens = "tokens" not in spec or getattr(graph, "tokens", None)
    require(tokens, "This model was fitted on documents. Give new ones with --data Documents.")
    require(
        level == spec["level"],
        f"The model predicts for each {spec['level']}; this data is labelled by {level}.",
    )
    for name, fitted, now in (
        ("features", spec["num_features"], graph.num_features),
        ("edge features", spec["num_edge_features"], graph.num_edge_features),
        ("features beside each graph", spec.get("num_graph_features", 0), graph.num_graph_features),
    ):
        require(now == fitted, f"The model was fitted on {fitted} {name}; this data has {now}.")
    require(
        (graph.target_kind, width) == (spec["target_kind"], spec["num_outputs"]),
        f"The model predicts a {spec['target_kind']} target of width {spec['num_outputs']}; "
        f"this data has a {graph.target_kind} target of width {width}.",
    )
    require(
        (graph.edge_index is not None) == spec["has_edges"],
        "The model was fitted with edges, so this data needs them too. Give them as --data.edges."
        if spec["has_edges"]
        else "The model was fitted without edges, so it cannot use these. Fit it again with them.",
    )
