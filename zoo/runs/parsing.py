"""Find a class by name, and have jsonargparse check and convert the options of its constructor."""

import argparse
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, Literal

import torch
from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import register_type
from pytorch_lightning import Callback
from pytorch_lightning.cli import ReduceLROnPlateau
from torch.optim import Optimizer, lr_scheduler

from datamodules import GraphDataModule
from datamodules.errors import UsageError, require, suggest
from datamodules.options import Option, Options
from zoo import plugins
from zoo.core import migrations
from zoo.core.method import Method
from zoo.runs import config_errors

_BASES: dict[str, type] = {
    "model": Method,
    "data": GraphDataModule,
    "optimizer": Optimizer,
    "lr_scheduler": lr_scheduler.LRScheduler,
}
# The argument that the run itself supplies.
_SUPPLIED = {"model": "spec", "optimizer": "params", "lr_scheduler": "optimizer"}

# Weight averaging has a device among its options, which a stored config must be able to spell.
register_type(torch.device)


@dataclass(frozen=True)
class Setting:
    """One key and its value.

    Attributes:
        source: A flag or a keyword is `explicit`, and a config that the user names is a `file`.
            What is `stored` comes with a checkpoint, and so may be anyone's.
        verbatim: The value is passed on as it is, and not parsed or converted.
    """

    key: str
    value: Any
    source: Literal["explicit", "file", "stored"] = "explicit"
    verbatim: bool = False


def is_plain(value: Any) -> bool:
    """Whether YAML can hold it."""
    if type(value) is dict:
        return all(map(is_plain, [*value, *value.values()]))
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def find_class(section: str, choice: Any) -> type:
    """Return the class of a `model`, `data`, `optimizer` or `lr_scheduler`: itself, or by name."""
    base, kind = _BASES[section], choice
    if isinstance(choice, str):
        kind = _imported(section, choice) if "." in choice else _by_short_name(section, choice)
    require(
        not isinstance(kind, base),
        f"--{section} takes a name or a class, such as {type(kind).__name__}, and builds it "
        f"itself. Give its options as {section}_options.",
    )
    shown = choice if isinstance(choice, str | type) else f"a {type(choice).__name__}"
    require(
        isinstance(kind, type) and issubclass(kind, base),
        f"--{section}: {shown} is not a subclass of {base.__name__}.",
    )
    missing = ", ".join(sorted(getattr(kind, "__abstractmethods__", ())))
    require(not missing, f"--{section}: {kind.__name__} is abstract, as it lacks {missing}.")
    return kind


def _imported(section: str, path: str) -> Any:
    require(
        "<locals>" not in path,
        f"--{section}: {path} was defined inside a function, so it cannot be imported. From "
        f"Python, pass the class as {section}=; for the command line, move it into a module.",
    )
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        notebook = " It was defined in a script or a notebook: move it into a module."
        hint = notebook if path.startswith("__main__.") else ""
        raise UsageError(f"--{section}: {path} cannot be imported: {error}.{hint}") from None


def _by_short_name(section: str, name: str) -> Any:
    if section in ("model", "data"):
        if kind := plugins.find(_BASES[section], name):
            return kind
        known: Mapping[str, Any] = plugins.models() if section == "model" else plugins.sources()
    else:
        module = torch.optim if section == "optimizer" else lr_scheduler
        known = {each: getattr(module, each) for each in module.__all__ if each[0].isupper()}
        if name in known:  # Lightning's adds the option `monitor`
            return ReduceLROnPlateau if name == "ReduceLROnPlateau" else known[name]
    raise UsageError(f"--{section}: there is no class named {name!r}. {suggest(name, known)}")


def defaults(kind: type, section: str) -> dict[str, Any]:
    """Return every option of a class with its default as a plain value, or None if it has none."""
    return _parser(kind, section, frozenset())[1]


def parse(kind: type, section: str, settings: Sequence[Setting]) -> dict[str, Any]:
    """Return all options of `kind` under the `settings`. All but the verbatim ones are plain."""
    parser, parsed, verbatim = _parse(kind, section, settings)
    found = _dumped(parser, parsed, section) | verbatim
    return {name: found[name] for name in defaults(kind, section) if name in found} | found


def takes(kind: type, section: str, setting: Setting) -> bool:
    """Whether `kind` has this option, and this value suits it."""
    known, name = defaults(kind, section), option_name(setting)
    if name not in known or setting.verbatim or setting.value == known[name]:
        return name in known
    try:
        parse(kind, section, [setting])
    except UsageError as error:
        return not str(error).startswith(f"--{section}.{name}")  # or another option is missing
    return True


def arguments(
    kind: type, section: str, options: Mapping[str, Any], verbatim: Iterable[str] = ()
) -> dict[str, Any]:
    """Return what the constructor takes: the `options`, with any classes among them built."""
    usual, verbatim = defaults(kind, section), set(verbatim)
    settings = [
        Setting(f"{section}.{name}", value, "file", name in verbatim)
        for name, value in options.items()
        if name in verbatim or name not in usual or value != usual[name]
    ]
    parser, parsed, given = _parse(kind, section, settings)
    return vars(_instantiated(parser, parsed).get(section) or Namespace()) | given


def instantiate(annotation: Any, value: Any) -> Any:
    """Build what a config spells as `class_path` and `init_args`, as a value of that type."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=annotation)
    with explained():
        parsed = parser.parse_object({"value": value})
    return _instantiated(parser, parsed).value


def add_options(parser: ArgumentParser, options: Iterable[Option]) -> None:
    for each in options:
        kind = each.cli_type or each.type
        parser.add_argument(f"--{each.name}", type=kind, default=each.default, help=each.help)


def parse_options(kind: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values`, which may be text, in the types of the options of those names."""
    parser, declared = ArgumentParser(exit_on_error=False), kind.declared
    add_options(parser, (declared[name] for name in values))
    with explained():
        return vars(parser.parse_args(as_arguments(Setting(*item) for item in values.items())))


def as_arguments(settings: Iterable[Setting]) -> list[str]:
    """Only in this form does jsonargparse apply values in order, and follow a nested key.

    What is not a user's text goes as a config, in which it keeps its type.
    """
    arguments: list[Any] = []
    for setting in settings:
        key, value = setting.key, setting.value
        if key.removesuffix("+").removesuffix(".class_path") == "trainer.callbacks":
            value = _with_callback_paths(value)
        is_text = isinstance(value, str)
        if (is_text and setting.source == "explicit") or key.count(".") != 1:
            arguments.append(f"--{key}={value if is_text else _json(value)}")
        elif arguments and isinstance(arguments[-1], dict) and key not in arguments[-1]:
            arguments[-1][key] = value
        else:
            arguments.append({key: value})
    return [each if isinstance(each, str) else f"--config={_json(each)}" for each in arguments]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_callback_paths(value: Any) -> Any:
    """jsonargparse knows the short names of imported classes only, and so no plug-in's."""
    if isinstance(value, list):
        return list(map(_with_callback_paths, value))
    if isinstance(value, dict) and "class_path" in value:
        return value | {"class_path": _with_callback_paths(value["class_path"])}
    kind = plugins.find(Callback, value) if isinstance(value, str) else None
    return value if kind is None else migrations.path_of(kind)


@contextmanager
def explained() -> Iterator[None]:
    """Turn a parser's errors into short messages."""
    try:
        yield
    except argparse.ArgumentError as error:
        raise config_errors.explain(str(error)) from None


def option_name(setting: Setting) -> str:
    """Return `logger` for `trainer.logger.name`, and `callbacks` for `trainer.callbacks+`."""
    return setting.key.split(".")[1].removesuffix("+")


def _parse(
    kind: type, section: str, settings: Sequence[Setting]
) -> tuple[ArgumentParser, Namespace, dict[str, Any]]:
    texts, verbatim = list[Setting](), {}
    for setting in settings:
        name = option_name(setting)
        if setting.verbatim:
            texts, verbatim[name] = [s for s in texts if option_name(s) != name], setting.value
        else:
            texts.append(setting)
            verbatim.pop(name, None)
    known = defaults(kind, section)
    for name in (name for name in map(option_name, texts) if name not in known):
        owner = kind.__name__ if section in _BASES else "This command"
        raise config_errors.unknown(f"{section}.{name}", [f"{section}.{k}" for k in known], owner)
    parser = _parser(kind, section, frozenset(verbatim.keys() & known.keys()))[0]
    with explained():
        return parser, parser.parse_args(as_arguments(texts)), verbatim


@lru_cache(maxsize=64)
def _parser(
    kind: type, section: str, skipped: frozenset[str]
) -> tuple[ArgumentParser, dict[str, Any]]:
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    skip: set[str | int] = {*skipped, _SUPPLIED.get(section, "")}
    added = parser.add_class_arguments(
        kind, section, skip=skip, instantiate=False, fail_untyped=False, sub_configs=True
    )
    names = dict.fromkeys(key.split(".")[1] for key in added)
    return parser, names | _dumped(parser, parser.get_defaults(), section)


def _dumped(parser: ArgumentParser, parsed: Namespace, section: str) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # of what `_mended` mends
        # As JSON, which takes the enums of text that some of Lightning's defaults are.
        text = parser.dump(parsed, "json", skip_unset=False, skip_validation=True)
    return _mended(json.loads(text), parsed).get(section) or {}


def _mended(dumped: Any, parsed: Any) -> Any:
    """A dump spoils a text where a function could stand too, and a default that is an object."""
    if isinstance(dumped, dict) and isinstance(parsed, Namespace):
        mended = {key: _mended(value, vars(parsed).get(key)) for key, value in dumped.items()}
        return {key: value for key, value in mended.items() if not _is_spoilt(value)}
    if isinstance(dumped, list) and isinstance(parsed, list):
        return list(map(_mended, dumped, parsed))
    return parsed if type(parsed) is str else dumped


def _is_spoilt(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("Unable to serialize instance")


def _instantiated(parser: ArgumentParser, parsed: Namespace) -> Namespace:
    """Let a constructor's own error through."""
    try:
        return parser.instantiate(parsed)
    except ValueError as error:
        # For an optional argument, jsonargparse reports any failure as a mismatch of types.
        cause: BaseException = error
        while not isinstance(cause, UsageError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, ModuleNotFoundError):
            raise UsageError(str(cause)) from cause
        raise cause from None
