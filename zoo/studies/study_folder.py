"""What `compare` and `tune` share: options, a folder that can be resumed, and progress lines."""

import argparse
import json
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from datamodules.atomic import atomic_path
from datamodules.cache import fingerprint
from datamodules.errors import UsageError, require
from zoo.cli.main import COMMANDS
from zoo.studies import earlier_runs
from zoo.studies.jobs import Fit, Plan
from zoo.studies.workers import Failure

log = logging.getLogger(__name__)


def parser_for(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m zoo {name}",
        description=COMMANDS[name],
        epilog="All other options are those of fit, and apply to every run.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--run_dir", help="The folder. By default, the same command gets the same one, under runs/."
    )
    add("--jobs", type=count, default=1, help="Runs at once. They share the CPU's threads.")
    add("--search_space", help="A YAML file that changes the options to search and their values.")
    return parser


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 10_000):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 10,000, not {text!r}")
    return int(text)


def command_line(name: str, arguments: Sequence[str]) -> str:
    return f"python -m zoo {name} {shlex.join(arguments)}"


def require_validation(plan: Plan) -> None:
    require(
        "few_shot" not in plan.model.spec,
        "FewShot has no validation labels to choose by. Use fit, or --data Benchmark.",
    )
    require(
        len(plan.datamodule.split.val) and plan.config.trainer.limit_val_batches != 0,
        "Models and settings are chosen on validation, and this split has none.",
    )


def ranking_metric(plans: Sequence[Plan]) -> str:
    """Return the score that `--data.metric` names, or else `--model.metric`, or the headline."""
    named = {plan.model._named_metric for plan in plans} - {None, "loss"}
    if len(named) == 1 and not any(plan.datamodule._metric for plan in plans):
        return str(named.pop())
    return plans[0].model.spec["metric"]


class Group(NamedTuple):
    folder: Path
    metric: str


@contextmanager
def claimed(
    name: str, run_dir: str | None, plans: Mapping[str, Plan], parts: dict[str, Any]
) -> Iterator[Group]:
    """Yield the folder, which only this process then uses, and the score that ranks its runs.

    It may hold earlier work, if the `parts` that it has in common with that are the same. `plans`
    are keyed by their subfolders; one whose code has changed starts again.
    """
    first, metric = next(iter(plans.values())), ranking_metric(list(plans.values()))
    run_dir = run_dir or first.config.run_dir
    folder = Path(run_dir).expanduser() if run_dir else _usual_folder(name, first, metric, parts)
    require(not folder.is_file(), f"{folder} is a file; run_dir must be a folder.")
    record = folder / earlier_runs.RECORD
    # A kill may have left the lock, or the record's scratch file.
    others = (path for path in folder.glob("*") if not path.name.startswith("."))
    require(
        record.is_file() or not any(others),
        f"{folder} holds other files. Choose another --run_dir.",
    )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=5)
    except Timeout:
        raise UsageError(f"Another {name} is running in {folder}.") from None
    with lock:
        stored = earlier_runs.read_record(folder, name)
        require(
            stored or not record.is_file(), f"{folder} is not a folder that this {name} can resume."
        )
        stored = stored or {"parts": {}, "metric": metric}
        if stored.get("metric") is None:  # it dates from format 1, which ranked by the headline
            metric = first.model.spec["metric"]
        change = earlier_runs.difference(stored["parts"], parts)
        if change or stored.get("metric") not in (None, metric):
            raise UsageError(
                f"{folder} holds earlier runs, which differ in "
                f"{change or 'the score that ranks them'}. Choose another --run_dir."
            )
        code = stored.get("code", {})
        for key, plan in plans.items():
            if (own := plan.code()) != code.get(key, ""):
                earlier_runs.set_aside(folder, key, code.get(key, ""))
            code[key] = own
        known = {"metric": stored.get("metric"), "code": code, "parts": stored["parts"] | parts}
        with atomic_path(record) as scratch:
            text = json.dumps({"format": earlier_runs.FORMAT, "command": name, **known}, indent=2)
            scratch.write_text(text, encoding="utf-8")
        log.info("Writing to %s", folder)
        yield Group(folder, metric)


def _usual_folder(name: str, first: Plan, metric: str, parts: dict[str, Any]) -> Path:
    """It is named for its settings. One from before an option was added has another name."""
    root = Path(first.config.trainer.default_root_dir or "runs")
    usual = root / f"{name}-{fingerprint(json.dumps(parts, sort_keys=True), metric)[:8]}"
    for folder in () if usual.exists() else sorted(root.glob(f"{name}-{'[0-9a-f]' * 8}")):
        if (stored := earlier_runs.read_record(folder, name)) is not None:
            alike = stored["parts"].keys() == parts.keys()
            ranked_by = stored.get("metric") or first.model.spec["metric"]
            if (
                alike
                and ranked_by == metric
                and not earlier_runs.difference(stored["parts"], parts)
            ):
                return folder
    return usual


class Teller:
    """Says how each run ended, and each warning once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def done(self, fit: Fit, outcome: str, warnings: Sequence[str]) -> None:
        for text in warnings:
            if text not in self._said:
                self._said.add(text)
                log.warning("%s", text)
        log.info("%s: %s", fit.name, outcome)

    def failed(self, fit: Fit, failure: Failure) -> None:
        more = ""
        if failure.details:
            fit.folder.path.mkdir(parents=True, exist_ok=True)
            (file := fit.folder.path / "error.txt").write_text(failure.details, encoding="utf-8")
            more = f" (see {file})"
        log.warning("%s failed: %s%s", fit.name, failure.reason, more)
