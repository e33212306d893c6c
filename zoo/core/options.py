"""Checks of a method's options, so that each refusal is worded alike."""

import logging
from collections.abc import Sequence

from pytorch_lightning.utilities import rank_zero_only

from datamodules import KNNGraph, Spec, Step, UsageError
from datamodules.errors import require, suggest

log = logging.getLogger(__name__)

# Parts of the methods' search spaces.
RATES = {
    "lr": {"low": 1e-3, "high": 0.05, "log": True},
    "weight_decay": {"low": 1e-6, "high": 0.01, "log": True},
}
LOW_RATES = RATES | {"lr": {"low": 2e-4, "high": 0.01, "log": True}}
DROPOUT = {"low": 0.0, "high": 0.7, "step": 0.1}


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r} here. {suggest(str(value), choices)}")


def require_at_least(low: float, **options: float | None) -> None:
    for name, value in options.items():
        require(value is None or value >= low, f"{name} must be at least {low}, not {value}.")


def require_rates(**options: float) -> None:
    for name, value in options.items():
        require(0 <= value < 1, f"{name} must be at least 0 and below 1, not {value}.")


def knn_steps(spec: Spec, knn: int | None, directed: bool = False) -> list[Step]:
    """Return the step that gives a table its graph, or nothing if the data has edges."""
    if spec["has_edges"]:
        require(knn is None, "knn applies only to data without edges. Set it to null.")
        return []
    return [KNNGraph(directed=directed) if knn is None else KNNGraph(knn, directed)]


@rank_zero_only
def note_unused_edges(name: str, spec: Spec, weights: bool | None, features: bool | None) -> None:
    """Say what the edges carry that a method declares it does not read."""
    carried = {
        "weights": spec["has_edge_weights"] and weights is False,
        "features": spec["num_edge_features"] and features is False,
    }
    if unused := [kind for kind, ignored in carried.items() if ignored]:
        users = "GSSC and GPS" if "features" in unused else "GCN, SAGE and IDGL, among others,"
        log.warning(
            "%s does not use the edge %s. %s do.", name, " or the edge ".join(unused), users
        )
