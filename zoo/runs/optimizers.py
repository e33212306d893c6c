"""`--optimizer` and `--lr_scheduler`, reconciled with the model's own `lr` and `weight_decay`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace

from datamodules.errors import UsageError, require
from zoo.core.method import Method

_RATES = ("lr", "weight_decay")


def move_rates_to_model(config: Namespace, given: Namespace, flags: Sequence[str]) -> None:
    """Make `optimizer.lr` another spelling of `model.lr`, and likewise for `weight_decay`.

    Where both are set, a flag beats a file, and between files the optimiser's value wins.
    """
    for key in _RATES:
        value = given.get(f"optimizer.init_args.{key}")
        if value is None:
            continue
        on_model, on_optimizer = (f"--{owner}.{key}" in flags for owner in ("model", "optimizer"))
        require(
            not (on_model and on_optimizer) or value == config.model.init_args[key],
            f"--model.{key} and --optimizer.{key} disagree. Give one of them.",
        )
        if not on_model:
            config.model.init_args[key] = value


def attach(model: Method, config: dict[str, Any]) -> None:
    """Give the model the optimiser and the scheduler of a resolved config."""
    model.use_optimizer(_factory(config.get("optimizer")), _factory(config.get("lr_scheduler")))


def _factory(choice: dict[str, Any] | None) -> Callable[..., Any] | None:
    if choice is None:
        return None
    return partial(_build, choice["class_path"], choice.get("init_args", {}))


def _build(class_path: str, arguments: dict[str, Any], target: Any, **rates: float) -> Any:
    kind = resolve_name(class_path)
    if rates and "weight_decay" not in inspect.signature(kind).parameters:
        require(not rates.pop("weight_decay"), f"{class_path} needs --model.weight_decay 0.")
    try:
        return kind(target, **arguments, **rates)
    except ValueError as error:
        raise UsageError(f"{class_path}: {error}") from error
