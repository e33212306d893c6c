"""A study's folder, whose `plan.json` says what a second attempt must match."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from datamodules import GraphDataModule
from datamodules.atomic import atomic_path
from datamodules.cache import fingerprint
from datamodules.errors import UsageError, require
from zoo.core.migrations import FORMAT, upgrade_plan
from zoo.records.folder import RunFolder
from zoo.runs.building import Built, build
from zoo.runs.process import silence
from zoo.studies import identity
from zoo.studies.fits import Shelf, Study
from zoo.studies.identity import Parts

log = logging.getLogger(__name__)

_PLAN, _OUTDATED = "plan.json", "outdated"


@contextmanager
def claimed(
    command: str,
    plans: dict[str, Built],
    parts: Parts,
    shelf: Shelf,
    jobs: int,
    one_bar: bool,
    folder: Path | None = None,
) -> Iterator[Study]:
    """Yield the study in its folder, which only this process then uses.

    The folder may hold earlier work, if the `parts` that it has in common with that are the same.
    `plans` are keyed by their subfolders; one whose code has changed starts again.
    """
    first, metric = next(iter(plans.values())), _ranking_metric(plans)
    folder = folder or first.config.run_dir or _usual_folder(command, first, metric, parts)
    # A kill may have left the lock, or the plan's scratch file.
    require(
        read_plan(folder, command) or not any(folder.glob("[!.]*")),
        f"{folder} holds other files, and no {command} to go on with. Choose another --run_dir.",
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=5)
    except Timeout:
        raise UsageError(f"Another {command} is running in {folder}.") from None
    except OSError as error:
        problem = f"Cannot write to {folder}: {error.strerror}."
        raise UsageError(f"{problem} Choose another --run_dir.") from None
    with lock:
        stored = read_plan(folder, command) or {"parts": {}, "metric": metric}
        if stored.get("metric") is None:  # it dates from format 1, which ranked by the headline
            metric = first.model.spec["metric"]
        change = _change(stored, first, metric, parts)
        require(
            not change,
            f"{folder} holds earlier runs, which differ in {change}. Choose another --run_dir.",
        )
        code = stored.get("code", {})
        for name, plan in plans.items():
            if (own := identity.code(plan)) != code.get(name, ""):
                _set_aside(folder, name, code.get(name, ""))
            code[name] = own
        stored |= {"format": FORMAT, "command": command, "code": code}
        write_plan(folder, stored | {"parts": parts | stored["parts"]})
        log.info("Writing to %s", folder)
        # A file would hold only one draw of a random source, so each run then stores its own.
        inputs = {} if first.data.redraws else first.data.store_inputs(RunFolder(folder).inputs)
        files = {f"data.{name}": file for name, file in inputs.items()}
        configs = {name: plan.config.with_options(files) for name, plan in plans.items()}
        if files:  # the runs read what was stored, so that each can be repeated; forks inherit it
            shelf.clear()
            silence(True)  # all has been said of this data
            build(next(iter(configs.values())), shelf)
            silence(False)
        yield Study(folder, metric, configs, shelf, jobs, one_bar)


def read_plan(folder: Path, command: str) -> dict[str, Any]:
    """Return `plan.json` in today's format, or {} if `command` cannot resume it."""
    try:
        stored = json.loads((folder / _PLAN).read_bytes())
        return upgrade_plan(stored) if stored["command"] == command and stored["parts"] else {}
    except (OSError, ValueError, KeyError, TypeError, UsageError):
        return {}


def write_plan(folder: Path, plan: dict[str, Any]) -> None:
    with atomic_path(folder / _PLAN) as scratch:
        scratch.write_text(json.dumps(plan, indent=2), encoding="utf-8")


def _ranking_metric(plans: dict[str, Built]) -> str:
    """Return the score that `--data.metric` names, or else `--model.metric`, or the headline."""
    named = {plan.model.named_metric for plan in plans.values()} - {None, "loss"}
    if len(named) == 1 and not any(plan.data.options.metric for plan in plans.values()):
        return str(named.pop())
    return next(iter(plans.values())).model.spec["metric"]


def _change(stored: dict[str, Any], first: Built, metric: str, parts: Parts) -> str:
    """Name the first thing that keeps a stored plan's runs from being ranked with these."""
    ranked_by = stored.get("metric") or first.model.spec["metric"]
    other_score = "" if ranked_by == metric else "the score that ranks them"
    return identity.difference(stored["parts"], parts) or other_score


def _usual_folder(command: str, first: Built, metric: str, parts: Parts) -> Path:
    """It is named for its settings. One from before an option was added has another name."""
    root = Path(first.config.trainer.get("default_root_dir") or "runs")
    usual = root / f"{command}-{fingerprint(json.dumps(parts, sort_keys=True), metric)[:8]}"
    for folder in () if usual.exists() else sorted(root.glob(f"{command}-{'[0-9a-f]' * 8}")):
        same = (stored := read_plan(folder, command)).get("parts", {}).keys() == parts.keys()
        if same and not _change(stored, first, metric, parts):
            return folder
    return usual


def _set_aside(folder: Path, name: str, code: str) -> None:
    """Move the runs in `folder / name` out of the way. `code` is the hash that they ran under."""
    kept = {_PLAN, _OUTDATED, RunFolder(folder).inputs.name}
    if not (stale := [path for path in (folder / name).glob("[!.]*") if path.name not in kept]):
        return
    place, who = folder / _OUTDATED / (code or "unknown") / name, name or "the search"
    log.info("The code has changed, so %s starts again. Its runs are now in %s.", who, place)
    place.mkdir(parents=True, exist_ok=True)
    for path in stale:
        if (target := place / path.name).is_dir():  # the same code's results
            shutil.rmtree(target)
        path.replace(target)


def require_same_split(runs: Sequence[RunFolder], data: GraphDataModule, folder: Path) -> None:
    """Refuse runs whose seed drew another split than it does now, as an upgrade may cause."""
    with TemporaryDirectory() as scratch:
        (now := RunFolder(Path(scratch))).write_split(data)
        rows = sorted(now.split.read_bytes().splitlines())
    for run in runs:
        require(
            sorted(run.split.read_bytes().splitlines()) == rows,
            f"{folder} holds earlier runs, and the split of {run.path.relative_to(folder)} is not "
            "the one that its seed gives now. Choose another --run_dir.",
        )
