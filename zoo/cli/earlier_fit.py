"""Tell a command's data what the fits behind its checkpoint have seen."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamodules import GraphDataModule, Spec
from datamodules.errors import require, some
from datamodules.fitted.records import Record, from_list
from datamodules.graph import Split
from datamodules.sources.features import width
from datamodules.splits import UNKNOWN
from zoo.experiments.folder import RunFolder
from zoo.fitted import records_of


def inform(
    data: GraphDataModule, checkpoint: dict[str, Any], path: Path | None, flags: Sequence[str]
) -> None:
    """Call it once the data has the checkpoint's spec or encoding, and before it is read."""
    known, spec = records_of(checkpoint), checkpoint["hyper_parameters"]["spec"]
    if known and "by_id" not in known[0] and path is not None:
        known = [_from_run(RunFolder(path.parent), spec) or known[0], *known[1:]]
    data._recall(known)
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


def _from_run(run: RunFolder, spec: Spec) -> Record | None:
    """A checkpoint without a record may still lie beside its run's list of the split."""
    if not run.holds_a_fit():
        return None
    with run.split.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file, restval="") if row.get("label") != "0"]
    ends = ("source", "target") if spec["level"] == "link" else ("id",)
    if not rows or not {*ends, "split"} <= rows[0].keys():
        return None
    number = {name: part for part, name in enumerate(Split._fields)}
    parts = np.array([number.get(row["split"], UNKNOWN) for row in rows], np.int8)
    return from_list(spec, [[row[end] for row in rows] for end in ends], parts)
