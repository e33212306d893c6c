"""A search space maps a model's options to a list of choices or a range: low, high, log, step."""

import math
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from jsonargparse import get_loader

from datamodules.errors import UsageError, import_extra, require, suggest
from zoo.runs.building import Built


class Space(NamedTuple):
    """Each option's `values`, and its value at the `start`, unless the user has ruled that out."""

    values: dict[str, Any]
    start: dict[str, Any]


def read_space(given: Any, flag: str = "--search_space") -> dict[str, Any]:
    """Read a search space or a grid: a dict, a YAML file, or YAML in braces."""
    if isinstance(given, str | Path):
        text = str(given)
        try:
            if not text.lstrip().startswith("{"):
                text = Path(given).expanduser().read_text("utf-8-sig")
            given = get_loader("yaml")(text)  # which, unlike PyYAML's own, reads 1e-3 as a number
        except OSError as error:
            raise UsageError(f"{flag} cannot read {given}: {error.strerror}.") from None
        except (yaml.YAMLError, ValueError) as error:
            raise UsageError(f"{flag} is not YAML: {error}") from None
        require(isinstance(given, dict), f"{flag} must map a model's options to values.")
    return {str(name): values for name, values in (given or {}).items()}


def space_for(plan: Built, changes: dict[str, Any]) -> Space:
    """Return the method's own space, less what the user has fixed, with the user's `changes`."""
    import_extra("optuna", "tune", "Tuning")
    model, given = plan.model, plan.stored_config()["model"].get("init_args", {})
    fixed = _fixed(plan)
    changes = {name.removeprefix("model."): values for name, values in changes.items()}
    for name, values in changes.items():
        require(
            name in given,
            f"{type(model).__name__} has no option {name!r} to search. {suggest(name, given)}",
        )
        if values is not None:
            require(name not in fixed, f"--model.{name} fixes what --search_space varies.")
            idle = model.idle_options.get(name)
            require(idle is None, f"{name} has no effect {idle}.")
    chosen = {name: own for name, own in (usual_space(plan) | changes).items() if own is not None}
    declared = checked(model.search_space)
    fractions = {n for n in chosen if type(given[n]) is float or is_fractional(declared.get(n))}
    space = checked(chosen, fractions)
    require(space, f"Nothing of {type(model).__name__} is left to search. Give --search_space.")
    kept = (name for name in space if name not in changes or _holds(space[name], given[name]))
    return Space(space, {name: given[name] for name in kept})


def usual_space(plan: Built) -> dict[str, Any]:
    """Return the method's own space, less what the user has fixed and what has no effect."""
    model, given = plan.model, plan.stored_config()["model"].get("init_args", {})
    closed = _fixed(plan) | model.idle_options.keys()
    return checked({k: v for k, v in model.search_space.items() if k in given and k not in closed})


def _fixed(plan: Built) -> set[str]:
    keys = (key.partition(".") for key in plan.config.explicit)
    return {name for owner, _, name in keys if owner in ("model", "optimizer")}


def checked(space: Mapping[str, Any], fractions: Container[str] = ()) -> dict[str, Any]:
    """Return it as lists and dicts. The `fractions` take any number, even between whole bounds."""
    found: dict[str, Any] = {}
    for name, given in space.items():
        values = given.tolist() if isinstance(given, np.ndarray) else given
        malformed = (
            f"The search space of {name} must be a list such as [32, 64], or a range such as "
            "{low: 0.001, high: 0.1}, which may have a step or, if low is above 0, log: true."
        )
        if isinstance(values, list | tuple | range):
            plain = (str, int, float, list, type(None))
            require(values and all(isinstance(value, plain) for value in values), malformed)
            found[name] = list(values)
            continue
        require(isinstance(values, Mapping) and {"low", "high"} <= values.keys(), malformed)
        bounds, log = {k: v for k, v in values.items() if k != "log"}, bool(values.get("log"))
        numbers = all(type(v) in (int, float) and math.isfinite(v) for v in bounds.values())
        require(numbers and bounds.keys() <= {"low", "high", "step"}, malformed)
        require(bounds["low"] <= bounds["high"] and bounds.get("step", 1) > 0, malformed)
        require(not log or (bounds["low"] > 0 and "step" not in bounds), malformed)
        if name in fractions:
            bounds["low"] = float(bounds["low"])
        found[name] = bounds | {"log": log}
    return found


def is_fractional(values: Any) -> bool:
    return isinstance(values, dict) and any(isinstance(end, float) for end in values.values())


def _holds(values: Any, value: Any) -> bool:
    if isinstance(values, list):
        return value in values
    return isinstance(value, int | float) and values["low"] <= value <= values["high"]


def draw(trial: Any, space: Mapping[str, Any]) -> dict[str, Any]:
    """Return a setting. A range is of whole numbers if both its ends are."""
    setting = {}
    for name, values in space.items():
        if isinstance(values, list):  # by place, since Optuna stores no lists as choices
            setting[name] = values[trial.suggest_categorical(name, range(len(values)))]
        elif not is_fractional(values):
            setting[name] = trial.suggest_int(name, **values)
        else:
            setting[name] = float(f"{trial.suggest_float(name, **values):.4g}")
    return setting
