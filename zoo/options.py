"""Checks of a method's options, so that each refusal is worded alike."""

from collections.abc import Sequence

from datamodules import KNNGraph, Spec, Step, UsageError
from datamodules.errors import require, suggest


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
