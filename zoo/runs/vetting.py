"""Look through a stored config before the parser acts on it, for classes that need `--trust`."""

import argparse
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import ArgumentParser

from datamodules.errors import require
from zoo import plugins
from zoo.core import trust

FLAG = "--trust true"
_TAKE_CLASSES = {
    *("model", "data", "optimizer", "lr_scheduler", "class_path"),
    *("callbacks", "logger", "plugins", "strategy", "accelerator", "profiler"),
}


class Vetting:
    """What one command line allows a checkpoint to import."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._options = list(_options(arguments))
        given = [value for option, value in self._options if option == "trust"]
        # Read from the flags alone, so that no file can vouch for itself.
        self._trusting = bool(given) and trust.loaded(given[-1]) is True

    def check_name(self, name: str, holder: Path) -> None:
        if not (self._trusting or self._allows(str(name))):
            raise trust.refusal(holder, [str(name)], FLAG)

    def check_config(
        self, config: dict[str, Any] | Path, holder: Path, parser: ArgumentParser
    ) -> None:
        """Refuse a config, or its file, if `parser` would import a class that is not allowed."""
        if self._trusting:
            return
        in_file = isinstance(config, Path)
        if refused := self._refused(trust.loaded(holder.read_bytes()) if in_file else config):
            raise trust.refusal(holder, refused, FLAG)
        # A plain text may name a class too, or a file that does. Other faults are reported later.
        with trust.only_importing(self._allows, holder, FLAG), suppress(argparse.ArgumentError):
            parser.parse_args([f"--config={config if in_file else json.dumps(config)}"])

    def _refused(self, config: Any) -> list[str]:
        """A short name imports nothing but a plug-in, and the parser checks what it stands for."""
        return [
            name for name in trust.class_paths(config) if "." in name and not self._allows(name)
        ]

    def _allows(self, name: str) -> bool:
        if name in self._named or trust.is_own(name):
            return True
        return any(name in _other_paths(own) for own in self._named) or plugins.is_plug_in(name)

    @cached_property
    def _named(self) -> set[str]:
        """The classes of the flags, and of the config files that they name."""
        found = (name for option, value in self._options for name in _named_in(option, value))
        return {name for name in found if "." in name}


def check_shape(checkpoint: dict[str, Any], holder: Path) -> None:
    """Refuse a stored model or source without a class: a flag would decide what it means."""
    if (config := checkpoint["zoo"].get("config")) is not None:
        require(
            isinstance(config, dict)
            and "seed_everything" in config
            and all(_has_class(config.get(part)) for part in ("model", "data")),
            f"{holder} is not a whole checkpoint: its config lacks the seed, model or data.",
        )


def _has_class(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("class_path"), str)


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for argument, following in pairwise([*arguments, ""]):
        if argument == "-c":
            yield "config", following
        elif argument.startswith("--"):
            option, joined, value = argument[2:].partition("=")
            yield option, value if joined else following


def _named_in(option: str, value: Any, folder: Path = Path()) -> Iterator[str]:
    """Only options that take a class count: `--ckpt_path model.ckpt` names no module `model`."""
    last = option.removesuffix("+").rpartition(".")[2]
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_in(f"{option}.{key}".removeprefix("config."), item, folder)
    elif isinstance(value, list):
        for item in value:
            yield from _named_in(option, item, folder)
    elif isinstance(value, str) and last in (*_TAKE_CLASSES, "config", "trainer"):
        if os.path.isfile(file := folder / os.path.expanduser(value)):  # noqa: PTH111, PTH113
            yield from _named_in(option, trust.loaded(file.read_bytes()), file.parent)
        elif isinstance(loaded := trust.loaded(value), dict | list):
            yield from _named_in(option, loaded, folder)
        elif last in _TAKE_CLASSES:
            yield value
    elif isinstance(value, str) and option.startswith("model."):
        yield from trust.class_paths(value)
        if value.rpartition(".")[2][:1].isupper():  # a class, for a model that takes one
            yield value


def _other_paths(name: str) -> set[str]:
    """A config may have another path to a class than the user gave."""
    try:
        return trust.paths_of(resolve_name(name))
    except (ImportError, AttributeError, ValueError):
        return set()
