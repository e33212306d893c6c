"""Run the checks on each task that a method takes, and report those that fail."""

import os
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import Any, get_args
from unittest.mock import patch

from datamodules.errors import UsageError, require, require_choice
from datamodules.spec import Level
from zoo.core.dry_build import quietly
from zoo.core.method import Method
from zoo.testing.checks import BY_NAME
from zoo.testing.trial import Trial

CHECKS = tuple(BY_NAME)
"""The names of the checks."""


def check_method(method: type[Method], /, *checks: str, **options: Any) -> dict[str, str]:
    """Check a method on small generated data, on the CPU, for node, link and graph classes.

    A task is left out if the constructor refuses its spec with a `UsageError`. A check is left out
    if the method's `check_exceptions` names it, with the reason.

    Args:
        method: The class.
        *checks: Some of `CHECKS`. By default, all.
        **options: Arguments for its constructor, after the spec.

    Returns:
        For each check, the tasks on which it passed, and any reason for an exception.

    Raises:
        AssertionError: With a line for each check and task that failed.
    """
    require(
        isinstance(method, type) and issubclass(method, Method),
        f"check_method takes a subclass of zoo.Method, not {method!r}.",
    )
    for name in checks:
        require_choice("A check", name, CHECKS)
    outcomes: dict[str, str] = {}
    failures: dict[tuple[str, str], Exception] = {}
    # The caller's cache, random state and terminal stay as they were.
    with (
        TemporaryDirectory() as folder,
        patch.dict(os.environ, ZOO_CACHE_DIR=folder),
        quietly(),
        warnings.catch_warnings(action="ignore"),
    ):
        trials = _trials(method, options, Path(folder))
        for name in checks or CHECKS:
            verdicts = defaultdict(list)
            for trial in trials:
                reason = trial.exceptions.get(name)
                verdicts[f"excepted ({reason})" if reason else "passed"].append(f"{trial.level}s")
                try:
                    if not reason:
                        BY_NAME[name](trial)
                except Exception as error:
                    failures[name, trial.level] = error
            outcomes[name] = "; ".join(f"{how} on {', '.join(on)}" for how, on in verdicts.items())
    if failures:
        raise AssertionError(_report(method, failures)) from next(iter(failures.values()))
    return outcomes


def _trials(method: type[Method], options: dict[str, Any], folder: Path) -> list[Trial]:
    """Return a trial for each task that the method takes."""
    trials, refusals = [], []
    for level in get_args(Level):
        trial = Trial(method, options, level, folder)
        try:
            trial.exceptions = dict(trial.build(trial.data()).check_exceptions)
        except UsageError as error:
            refusals.append(error)
            continue
        for name, reason in trial.exceptions.items():
            require_choice("A key of check_exceptions", name, CHECKS)
            require(reason, f"check_exceptions must give a reason for {name}.")
        trials.append(trial)
    if not trials:
        raise UsageError(f"{method.__name__} refuses nodes, links and graphs: {refusals[0]}")
    return trials


def _report(method: type, failures: dict[tuple[str, str], Exception]) -> str:
    lines = [f"{method.__name__} fails {', '.join(dict.fromkeys(name for name, _ in failures))}."]
    for (name, level), error in failures.items():
        kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
        lines.append(f"  {name}, on {level}s: {kind}{shorten(str(error), 300)}")
    lines.append(
        "Mend it, raise UsageError in the constructor for a task that it does not take, or give "
        "the check's name and a reason in its check_exceptions."
    )
    return "\n".join(lines)
