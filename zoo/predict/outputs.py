"""Lay out predictions, embeddings, patterns and learned graphs in the user's own ids and labels."""

import json
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from callbacks import GraphTrace
from datamodules import GraphCollection, Spec
from datamodules.graph import GraphData
from zoo.predict import conformal
from zoo.predict.collecting import Patterns
from zoo.records.tables import Column


def input_order(graph: GraphData, rows: int) -> Tensor:
    """Return the rows of `graph.y` in the order in which the input listed them."""
    order = None
    if isinstance(graph, GraphCollection) and graph.level == "node":
        order = graph.input_order
    return torch.arange(rows) if order is None else order


def predictions(ids: Column, values: Tensor, spec: Spec) -> list[Column]:
    """`values` [R, C] are probabilities, or values in the target's units. NaN gives a blank row."""
    classes, targets, blank = spec["classes"], spec["targets"], values.isnan().any(1, keepdim=True)
    names = _per_target("prediction", spec)
    numbers = values.masked_fill(blank, torch.nan).numpy().T
    if spec["target_kind"] == "regression":
        return [ids, *map(Column, names, numbers)]
    chosen = values.argmax(1, keepdim=True) if classes else (values > 0.5).long()
    labels = zip(names, chosen.masked_fill(blank, -1).numpy().T, strict=True)
    shares = zip(classes or targets, numbers, strict=True)
    return [
        ids,
        *(Column(name, column, classes or None) for name, column in labels),
        *(Column(f"prob_{name}", column, style=".8g") for name, column in shares),
    ]


def spread(members: Tensor, spec: Spec) -> list[Column]:
    """The deviation of M models' values [M, R, C]; for classes, of the predicted one's share."""
    deviation = members.std(0)
    if spec["classes"]:
        deviation = deviation.gather(1, members.mean(0).argmax(1, keepdim=True))
    named = zip(_per_target("spread", spec), deviation.numpy().T, strict=True)
    return [Column(name, column, style=".8g") for name, column in named]


def coverage(splits: Sequence[conformal.Calibrated], mean: Tensor, spec: Spec) -> list[Column]:
    """Each target's interval, or its label set as a JSON list, which no label can confuse."""
    blank = mean.isnan().any(1).numpy()
    columns: list[Column] = []
    if spec["target_kind"] == "regression":
        for name, bounds in zip(("lower", "upper"), conformal.intervals(splits, mean), strict=True):
            numbers = np.where(blank, np.nan, bounds.numpy().T)
            columns += map(Column, _per_target(name, spec), numbers)
        return columns
    labels = spec["classes"] or (0, 1)
    sets = conformal.label_sets(splits, mean, multilabel=not spec["classes"])
    for name, kept in zip(_per_target("label_set", spec), sets.unbind(1), strict=True):
        # Only the distinct sets are spelt out.
        distinct, which = np.unique(np.packbits(kept.numpy(), 1), axis=0, return_inverse=True)
        chosen = ([labels[i] for i in np.unpackbits(bits).nonzero()[0]] for bits in distinct)
        texts = [json.dumps(each, ensure_ascii=False) for each in chosen]
        columns.append(Column(name, np.where(blank, -1, which.ravel()), texts))
    if spec["classes"]:
        columns.append(Column("set_size", np.where(blank, -1, sets.sum((1, 2)).numpy())))
    return columns


def _per_target(name: str, spec: Spec) -> list[str]:
    targets = spec["targets"]
    return [name] if len(targets) == 1 else [f"{name}_{target}" for target in targets]


def embeddings(ids: Column, z: Tensor) -> list[Column]:
    return [ids, *(Column(f"embedding_{i}", v, style=".9g") for i, v in enumerate(z.numpy().T))]


def links(ids: Sequence[str], pairs: Tensor, members: Tensor) -> list[Column]:
    """`members` [M, P] are each model's logits. Several give the logit of their mean share."""
    logits, deviation = members[0], []
    if len(members) > 1:
        logits = logsigmoid(members).logsumexp(0) - logsigmoid(-members).logsumexp(0)
        deviation = [Column("spread", members.sigmoid().std(0).numpy(), style=".8g")]
    return [
        *ends(ids, pairs.T),
        Column("prediction", (logits > 0).long().numpy()),
        Column("prob_link", logits.sigmoid().numpy(), style=".12g"),
        Column("score", logits.numpy(), style=".9g"),
        *deviation,
    ]


def learned_graph(ids: Sequence[str], trace: GraphTrace) -> list[Column]:
    names = ("weight", "input_weight", "learned_weight")
    weights = (Column(n, getattr(trace, n).cpu().double().numpy(), style=".6g") for n in names)
    return [*ends(ids, trace.edge_index), *weights]


def ends(ids: Sequence[str], edge_index: Tensor) -> list[Column]:
    source, target = edge_index.cpu().numpy()
    return [Column("source", source, ids), Column("target", target, ids)]


def patterns(ids: Column, found: Patterns, graph: GraphData) -> list[Column]:
    """A walk's nodes get a column each: their ids, or else their numbers within their graph."""
    order = np.argsort(np.argsort(ids.values)[found.rows], kind="stable")
    rows, walks = found.rows[order], found.walks[order]
    walks = walks[:, (walks >= 0).any(0)]
    # Each step's first visit names the anonymous path; only the distinct ones are spelt out.
    first = np.stack([(walks == step[:, None]).argmax(1).astype(np.int16) for step in walks.T], 1)
    first[walks < 0] = -1
    paths, path_of = np.unique(first, axis=0, return_inverse=True)
    renamed = (np.unique(path[path >= 0], return_inverse=True)[1] for path in paths)
    names = ids.texts
    if isinstance(graph, GraphCollection):
        names, ptr = graph.node_ids or None, graph.ptr.numpy()
        if names is not None:
            owner = rows if graph.level == "graph" else ptr.searchsorted(rows, side="right") - 1
            walks = np.where(walks < 0, -1, walks + ptr[owner, None])
    return [
        Column("id", rows, ids.texts),
        Column("rank", found.ranks[order]),
        Column("attention", found.attention[order], style=".6g"),
        Column("repeats", found.repeats[order]),
        # Spaced, because a spreadsheet reads 0-1-2 as a date.
        Column("anonymous", path_of, [" ".join(map(str, path)) for path in renamed]),
        *(Column(f"node_{i}", nodes, names) for i, nodes in enumerate(walks.T)),
    ]
