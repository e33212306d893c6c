"""Decide whether the runs that a comparison or a search has made before still count."""

import csv
import json
import logging
import shutil
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from datamodules import GraphDataModule
from datamodules.errors import require
from zoo.core.storable import defaults_of
from zoo.records.folder import RunFolder

log = logging.getLogger(__name__)

FORMAT = 2
RECORD = "plan.json"
_OUTDATED = "outdated"
_IN_WORDS = {"labels": "labels or --data.metric"}


def read_record(folder: Path, command: str) -> dict[str, Any] | None:
    """Return the folder's `plan.json`, if it has one that `command` can resume."""
    try:
        stored = json.loads((folder / RECORD).read_bytes())
        ours = stored["command"] == command and stored["format"] <= FORMAT and stored["parts"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return stored if ours else None


def difference(known: dict[str, Any], parts: dict[str, Any]) -> str:
    """Name the first setting in which `parts` differ from the `known` ones of the same name."""
    changes = ((key, _change(known.get(key, part), part)) for key, part in parts.items())
    named = (f"{_IN_WORDS.get(change, change)} ({key})" for key, change in changes if change)
    return next(named, "")


def _change(old: Any, new: Any) -> str:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return "" if old == new else "value"
    if "init_args" in new and old.get("class_path") == new.get("class_path") is not None:
        old = old | {"init_args": _with_later_options(old.get("init_args", {}), new)}
    for key in old | new:
        if found := _change(old.get(key), new.get(key)):
            path = f"{key}.{found}".removesuffix(".value")
            return path.removeprefix("config.").replace("init_args.", "")
    return ""


def _with_later_options(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """An option that was added since counts as having had its default."""
    defaults = {
        name: default
        for name, default in defaults_of(resolve_name(new["class_path"])).items()
        if default is None or type(default) in (bool, int, float, str)
    }
    return {name: defaults.get(name, value) for name, value in new["init_args"].items()} | old


def set_aside(folder: Path, name: str, code: str) -> None:
    """Move the runs in `folder / name` out of the way. `code` is the hash that they ran under."""
    own = {RECORD, _OUTDATED}
    stale = [p for p in (folder / name).glob("*") if p.name not in own and p.name[0] != "."]
    if not stale:
        return
    place = folder / _OUTDATED / (code or "unknown") / name
    log.info(
        "The code has changed, so %s starts again. Its runs are now in %s.",
        name or "the search",
        place,
    )
    place.mkdir(parents=True, exist_ok=True)
    for path in stale:
        if (target := place / path.name).is_dir():  # the same code's results
            shutil.rmtree(target)
        path.replace(target)


def require_same_split(runs: list[RunFolder], data: GraphDataModule, group: Path) -> None:
    """Refuse runs whose seed drew another split than it does now, as an upgrade may cause."""
    with TemporaryDirectory() as scratch:
        (now := RunFolder(Path(scratch))).write_split(data)
        rows = _rows(now.split)
    for run in runs:
        require(
            _rows(run.split) == rows,
            f"{group} holds earlier runs, and the split of {run.path.relative_to(group)} is not "
            "the one that its seed gives now. Choose another --run_dir.",
        )


def _rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return sorted(csv.reader(file))
