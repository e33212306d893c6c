"""Tell a command's data what the fits behind its checkpoint have seen."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from datamodules import FewShot, GraphDataModule
from datamodules.errors import require, some
from datamodules.files.encoders.features import width
from zoo.core import checkpoint_format, fitted_data
from zoo.records.folder import RunFolder


def inform(
    data: GraphDataModule,
    checkpoint: dict[str, Any],
    path: Path | None,
    given: Collection[str],
    purpose: Literal["score", "resume", "fine-tune"],
) -> None:
    """Have data that is not yet read encoded and split as the checkpoint's weights need it.

    Args:
        given: The names of the data's arguments that the user set, and not the checkpoint.
    """
    tuning, spec = purpose == "fine-tune", checkpoint["hyper_parameters"]["spec"]
    if checkpoint_format.is_pretrained(checkpoint) or (tuning and isinstance(data, FewShot)):
        return
    data.history.resuming = purpose == "resume"
    (data.use_encoding if tuning else data.use_spec)(spec)
    data.use_records(fitted_data.records_of(checkpoint, path))
    before = checkpoint["zoo"].get("config", {}).get("data", {}).get("init_args", {})
    files = data.input_files()
    # A file that the run has stored in its folder is the same wherever that folder is now.
    inputs = path and RunFolder(path.absolute().parent).inputs
    same = {n for n, at in files.items() if str(at) == before.get(n) or inputs in at.parents}
    new_nodes = "nodes" not in same and ("nodes" in data.tables or bool(before.get("nodes")))
    kept_edges = "edges" not in given and bool(same & {"edges", "path"} - {*given})
    data.history.edges_kept = new_nodes and kept_edges
    parts = None if tuning or "num_parts" in given else before.get("num_parts")
    if parts and data.sharding is not None and data.sharding.num_parts == parts:
        data.sharding = replace(data.sharding, fitted_nodes=spec["num_nodes"])


def require_same_data(data: GraphDataModule, model: object, checkpoint: dict[str, Any]) -> None:
    """Refuse to resume a run on other data."""
    if checkpoint_format.is_pretrained(checkpoint):
        data.use_records(fitted_data.records_of(checkpoint))
    # A fine-tuned run has another table's scaling.
    tuned = checkpoint["zoo"].get("config", {}).get("init_from")
    if not ("known" in checkpoint["zoo"] or "few_shot" in data.spec or tuned):
        _require_same_means(data)
    fitted_data.require_same_data(data, model)


def _require_same_means(data: GraphDataModule) -> None:
    """Hold the resume of a run that has no record to what its spec knows of the features."""
    place, moved = 0, []
    for column in data.spec["encoding"].get("columns", ()):
        if "fill" in column:  # the mean of the fitted rows
            expected = (column["fill"] - column["centre"]) / column["scale"]
            if abs(data.graph.x[:, place].double().mean() - expected) > 1e-5:
                moved.append(column["name"])
        place += width(column)
    require(
        not moved,
        f"A resumed run must keep its data, but this differs in {some(moved)}. Give the fitted "
        "data, or start a new run from these weights with --init_from.",
    )
