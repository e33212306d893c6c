"""Tell a command's data what the fits behind its checkpoint have seen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules import GraphDataModule
from datamodules.errors import require, some
from datamodules.files.encoders.features import width
from zoo.core.fitted_data import records_of, with_listed_rows


def inform(
    data: GraphDataModule, checkpoint: dict[str, Any], path: Path | None, flags: Sequence[str]
) -> None:
    """Call it once the data has the checkpoint's spec or encoding, and before it is read."""
    spec = checkpoint["hyper_parameters"]["spec"]
    data._recall(with_listed_rows(records_of(checkpoint), spec, path))
    named = {flag.removeprefix("--data.") for flag in flags}
    before = checkpoint["zoo"].get("config", {}).get("data", {}).get("init_args", {})
    now = data._stored_arguments()
    kept = any(name in now and now[name] == before.get(name) for name in {"edges", "path"} - named)
    data._edges_inherited = (
        kept and "edges" not in named and now.get("nodes") != before.get("nodes")
    )


def check_unrecorded(data: GraphDataModule, checkpoint: dict[str, Any]) -> None:
    """Hold the resume of a run that has no record to what else is known of its data."""
    if "known" in checkpoint["zoo"] or "few_shot" in data.spec:
        return
    graph = data.graph
    if checkpoint["zoo"].get("config", {}).get("init_from"):  # it has another table's scaling
        return
    place, moved = 0, []
    for column in data.spec["encoding"].get("columns", ()):
        if "fill" in column:  # the mean of the fitted rows
            expected = (column["fill"] - column["centre"]) / column["scale"]
            if abs(graph.x[:, place].double().mean() - expected) > 1e-5:
                moved.append(column["name"])
        place += width(column)
    require(
        not moved,
        f"A resumed run must keep its data, but this differs in {some(moved)}. Give the fitted "
        "data, or start a new run from these weights with --init_from.",
    )
