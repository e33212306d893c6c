"""What `compare` and `tune` share: options, a folder that can be resumed, and progress lines."""

import argparse
import json
import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from datamodules.atomic import atomic_path
from datamodules.cache import fingerprint
from datamodules.errors import UsageError, require
from zoo.cli.main import COMMANDS
from zoo.cli.members import Fit, Plan
from zoo.experiments.workers import Failure

log = logging.getLogger(__name__)

_FORMAT = 1
_RECORD = "plan.json"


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


@contextmanager
def claimed(name: str, run_dir: str | None, first: Plan, parts: dict[str, Any]) -> Iterator[Path]:
    """Yield the folder, which only this process then uses.

    It may hold earlier work, if the `parts` that it has in common with that are the same.
    """
    root = Path(first.config.trainer.default_root_dir or "runs")
    usual = root / f"{name}-{fingerprint(json.dumps(parts, sort_keys=True))[:8]}"
    run_dir = run_dir or first.config.run_dir
    folder = Path(run_dir).expanduser() if run_dir else usual
    require(not folder.is_file(), f"{folder} is a file; run_dir must be a folder.")
    record = folder / _RECORD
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
        known = _earlier(record, name)
        for key, part in parts.items():
            if change := _change(known.get(key, part), part):
                raise UsageError(
                    f"{folder} holds earlier runs, which differ in {change} ({key}). "
                    "Choose another --run_dir."
                )
        with atomic_path(record) as scratch:
            text = json.dumps(
                {"format": _FORMAT, "command": name, "parts": known | parts}, indent=2
            )
            scratch.write_text(text, encoding="utf-8")
        log.info("Writing to %s", folder)
        yield folder


def _earlier(record: Path, name: str) -> dict[str, Any]:
    if not record.is_file():
        return {}
    try:
        stored = json.loads(record.read_bytes())
        ours = stored["command"] == name and stored["format"] <= _FORMAT
    except (ValueError, KeyError, TypeError):
        ours = False
    require(ours, f"{record.parent} is not a folder that this {name} can resume.")
    return stored["parts"]


def _change(old: Any, new: Any, growing: bool = False) -> str:
    """Return the name of the first entry that differs. A later release may add arguments."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return "" if old == new else "value"
    for key in old if growing else old | new:
        if found := _change(old.get(key), new.get(key), key == "init_args"):
            path = f"{key}.{found}".removesuffix(".value")
            return path.removeprefix("config.").replace("init_args.", "")
    return ""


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
