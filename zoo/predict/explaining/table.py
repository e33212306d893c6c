"""Lay out the reasons as a table, with a row for each, and as what their picture shows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules import GraphDataModule
from zoo.core import spreading
from zoo.core.method import Method
from zoo.predict.explaining.explainer import Explainer, Reasons, scores
from zoo.predict.explaining.parts import Part
from zoo.predict.explaining.picture import Panel, sketch_of
from zoo.records.tables import Column

_ROUNDING = 1e-4  # of an item's largest effect
_LABELS = Part("labels", "training labels nearby")


class Explained(NamedTuple):
    """The table's `columns`, and a panel for each item and target."""

    columns: list[Column]
    panels: list[Panel]


def explain(
    model: Method,
    data: GraphDataModule,
    items: Tensor,
    values: Tensor,
    predicted: Sequence[Column],
    top: int,
) -> Explained:
    """Return the `top` reasons of each kind for `items`, rows [R] or pairs [R, 2].

    `values` [R, C] are their predictions, and `predicted` the table that `--output` has for them.
    """
    spec, task = model.spec, model.task
    answers = values.argmax(1, keepdim=True) if spec["classes"] else (values > 0.5).long()
    found = list(Explainer(model, data.graph).explain(items, answers))
    if (labels := _by_labels(model, data, items, values, answers)) is not None:
        found = [
            own._replace(parts=[*own.parts, _LABELS], effects=torch.cat([own.effects, extra[None]]))
            for own, extra in zip(found, labels, strict=True)
        ]
    keys, count = predicted[: items.dim()], answers.size(1)
    said = predicted[len(keys) : len(keys) + count]
    rows, panels = list[tuple[int, int, int, Part, float]](), []
    for item, reasons in enumerate(found):
        name = " – ".join(_text(column, item) for column in keys)
        for target in range(count):
            ranked = _ranked(reasons, target, top)
            rows += [(item, target, rank, *own) for rank, own in enumerate(ranked, 1)]
            what = "link" if task.links else spec["targets"][target]
            unit = what if task.kind == "regression" else "log-odds of that answer"
            title = f"{name}: {what} = {_text(said[target], item)}"
            panels.append(Panel(name, what, title, unit, ranked, sketch_of(reasons, target)))
    item_of, target_of, ranks = (np.array([row[n] for row in rows], int) for n in range(3))
    each, answer = np.arange(len(rows)), np.stack([own.values for own in said], 1)
    return Explained(
        [
            *(replace(column, values=column.values[item_of]) for column in keys),
            *[Column("explains", target_of, spec["targets"])] * (count > 1),
            replace(said[0], name="prediction", values=answer[item_of, target_of]),
            Column("rank", ranks),
            *(Column(n, each, [getattr(r[3], n) for r in rows]) for n in ("kind", "name", "value")),
            Column("effect", np.array([row[4] for row in rows], float), style=".4g"),
        ],
        panels,
    )


def _text(column: Column, row: int) -> str:
    value = column.values[row]
    return f"{value:.4g}" if column.texts is None else column.texts[value]


def _ranked(reasons: Reasons, target: int, top: int) -> list[tuple[Part, float]]:
    """Return the strongest first, whichever way they push. An item always keeps one row."""
    effects, ranked = reasons.effects[:, target], list[tuple[Part, float]]()
    for place in effects.abs().argsort(descending=True, stable=True).tolist():
        part, effect = reasons.parts[place], float(effects[place])
        if ranked and abs(effect) <= _ROUNDING * abs(ranked[0][1]):
            break
        if sum(other.kind == part.kind for other, _ in ranked) < top:
            ranked.append((part, effect + 0.0))
    return ranked or [(Part("none", ""), 0.0)]


@torch.no_grad()
def _by_labels(
    model: Method, data: GraphDataModule, nodes: Tensor, values: Tensor, answers: Tensor
) -> Tensor | None:
    """Return [R, T]: how far the spreading of the training labels has moved each score."""
    if not model.spreads_labels or model.spreader.labelled_nodes(data, scoring=False) is None:
        return None
    ascending, places = nodes.unique(return_inverse=True)
    own, task = spreading.predictions(model, data, ascending)[places], model.task
    if task.kind == "regression":
        return values - own
    both = torch.stack([values, own], 1)
    logits = both.logit(1e-15) if task.kind == "multilabel" else both.clamp_min(1e-300).log()
    moved = [scores(task, z, answer) for z, answer in zip(logits, answers, strict=True)]
    return torch.stack([after - before for after, before in moved])
