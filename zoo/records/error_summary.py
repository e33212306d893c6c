"""Boil the test predictions down to `test_errors.json`, whose size does not grow with the data."""

from typing import Any

import torch
from torch import Tensor

from datamodules import Spec

_CLASSES = 20
_PAIRS = 10
_LABELS = 20
_TARGETS = 12
_POINTS = 500


def summarise_errors(spec: Spec, values: Tensor, y: Tensor) -> dict[str, Any]:
    """The outcome does not depend on the order of the rows, which several ranks change.

    Shapes: values [R, C] from `Task.predict`, y [R] or [R, C] with NaN for gaps.
    """
    kind, names = spec["target_kind"], spec["classes"] or spec["targets"]
    found: dict[str, Any]
    if kind == "regression":
        shown = range(min(len(names), _TARGETS))
        found = {"residuals": [_residuals(names[i], values[:, i], y[:, i]) for i in shown]}
    elif kind == "multilabel":
        found = {"labels": _labels(names, values > 0.5, y)}
    else:
        found = _confusion(names, values.argmax(1), y)
        found |= {"first_draw": True} if "few_shot" in spec else {}
    return {"items": len(y), "outputs": len(names), **found}


def _confusion(names: list[str], predicted: Tensor, y: Tensor) -> dict[str, Any]:
    """Rows are true classes. Of many, the commonest keep theirs, and the rest share a last one."""
    size = len(names)
    kept = y.bincount(minlength=size).argsort(descending=True, stable=True)[:_CLASSES].sort().values
    side = len(kept) + (size > len(kept))
    place = y.new_full((size,), side - 1)
    place[kept] = torch.arange(len(kept), device=y.device)
    matrix = (place[y] * side + place[predicted]).bincount(minlength=side**2).view(side, side)
    pairs, counts = (y * size + predicted)[y != predicted].unique(return_counts=True)
    top = counts.argsort(descending=True, stable=True)[:_PAIRS]
    return {
        "classes": [names[i] for i in kept.tolist()],
        "confusion": matrix.tolist(),
        "wrong": int(counts.sum()),
        "mistakes": [
            {"true": names[pair // size], "predicted": names[pair % size], "count": count}
            for pair, count in zip(pairs[top].tolist(), counts[top].tolist(), strict=True)
        ],
    }


def _labels(names: list[str], predicted: Tensor, y: Tensor) -> list[dict[str, Any]]:
    """Count true and false positives and negatives, for the commonest labels."""
    yes, no = y == 1, y == 0
    cells = {"tp": yes & predicted, "fn": yes & ~predicted, "fp": no & predicted}
    counts = {key: mask.sum(0) for key, mask in (cells | {"tn": no & ~predicted}).items()}
    kept = yes.sum(0).argsort(descending=True, stable=True)[:_LABELS].tolist()
    return [{"name": names[i], **{key: int(n[i]) for key, n in counts.items()}} for i in kept]


def _residuals(name: str, predicted: Tensor, y: Tensor) -> dict[str, Any]:
    """residual = true − predicted. The sample is its even quantiles, both ends included."""
    known = (y - predicted).isfinite()
    predicted, order = predicted[known].sort()
    residual, order = (y[known][order] - predicted).sort(stable=True)
    size = len(order)
    ranks = torch.arange(min(size, _POINTS), device=y.device)
    ranks = ranks * (size - 1) // max(len(ranks) - 1, 1)
    # Beside a large mean, the predictions differ in their last digits only.
    close = size and predicted[-1] - predicted[0] < 1e-4 * predicted[-1].abs()
    style = ".15g" if close else ".8g"
    return {
        "name": name,
        "items": size,
        "mae": float(residual.abs().mean()) if size else None,
        "predicted": [float(f"{value:{style}}") for value in predicted[order[ranks]].tolist()],
        "residual": [float(f"{value:.4g}") for value in residual[ranks].tolist()],
    }
