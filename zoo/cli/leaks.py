"""Warn when fine-tuning scores items on which the earlier model was trained."""

import csv
import logging
from pathlib import Path
from typing import Any

from datamodules import GraphDataModule
from zoo.cli.stored import DATA_NAMES, arguments_of
from zoo.experiments.folder import RunFolder
from zoo.fine_tuning import Origin

log = logging.getLogger(__name__)


def warn_of_leaks(
    origin: Origin, path: Path, data: GraphDataModule, config: dict[str, Any]
) -> None:
    """Data is known by its arguments or its edges, so a changed copy goes unnoticed."""
    old, new = origin.spec, data.spec
    if origin.pretrained or old["split_fingerprint"] == new["split_fingerprint"]:
        return
    before, now = (_named(c) for c in (origin.checkpoint["zoo"].get("config", {}), config))
    same_edges = old["has_edges"] and old["edge_fingerprint"] == new["edge_fingerprint"]
    if not (same_edges or (before == now and old["num_nodes"] == new["num_nodes"])):
        return
    run, was_link = RunFolder(path.parent), old["level"] == "link"
    way_out = f" --data.split {run.split} keeps its split." if run.holds_a_fit() else ""
    if new["level"] == "link":
        log.warning(
            "The earlier model was trained with edges that are held out now, so the scores may be "
            "too high.%s",
            way_out if was_link else "",
        )
    elif was_link:  # it saw no label
        return
    elif not run.holds_a_fit():
        log.warning(
            "The earlier model was fitted on this data, perhaps on %s that are validated or tested "
            "now. If the two targets are related, the scores may be too high.",
            data.graph.item_name,
        )
    else:
        with run.split.open(newline="", encoding="utf-8-sig") as rows:
            trained = {row.get("id") for row in csv.DictReader(rows) if row.get("split") == "train"}
        scored = [*data.split.val.tolist(), *data.split.test.tolist()]
        if seen := sum(data.graph.ids[item] in trained for item in scored):
            log.warning(
                "The earlier model was trained on %s of the %s %s that are validated or tested "
                "now. If the two targets are related, the scores may be too high.%s",
                *(f"{seen:,}", f"{len(scored):,}", data.graph.item_name, way_out),
            )


def _named(config: dict[str, Any]) -> dict[str, Any]:
    arguments, source = arguments_of(config, "data"), config.get("data", {}).get("class_path")
    return {"source class": source} | {
        key: arguments[key] for key in DATA_NAMES if arguments.get(key)
    }
