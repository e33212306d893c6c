"""Find a class by name, and have jsonargparse check and convert the options of its constructor."""

import argparse
import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pkgutil import resolve_name
from textwrap import shorten
from typing import Any, NamedTuple

import torch
from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import register_type
from pytorch_lightning import Callback
from pytorch_lightning.cli import ReduceLROnPlateau
from torch.optim import Optimizer, lr_scheduler

from datamodules import GraphDataModule
from datamodules.errors import UsageError, require, suggest
from datamodules.options import Option
from zoo import plugins
from zoo.core import migrations
from zoo.core.method import Method

_BASES: dict[str, type] = {
    "model": Method,
    "data": GraphDataModule,
    "optimizer": Optimizer,
    "lr_scheduler": lr_scheduler.LRScheduler,
}
COMPONENTS = tuple(_BASES)
"""The keys that name a class, whose options follow as `model.lr`."""
SECTIONS = (*COMPONENTS, "trainer")
RATES = ("lr", "weight_decay")
"""The optimiser's arguments that live on the model."""
# The argument that the run itself supplies.
_SUPPLIED = {"model": "spec", "optimizer": "params", "lr_scheduler": "optimizer"}
_NO_MODULE = " A class inside a function or a notebook must be passed itself, or moved to a module."
_SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Given value|Problem with given|"
    r"Expected a path but|Expected a <class 'NoneType'>|$"
)
_SOURCES = (
    ' It takes a source, such as Benchmark("Cora"), GraphFiles(nodes=table) or '
    "GraphFiles(path=graph); on the command line, --data GraphFiles --data.nodes nodes.csv."
)

# Weight averaging has a device among its options, which a stored config must be able to spell.
register_type(torch.device)


class Setting(NamedTuple):
    """One key and its value.

    Attributes:
        explicit: It is a flag or a keyword, and comes from no file.
        verbatim: The value is passed on as it is, although a parser could read it.
    """

    key: str
    value: Any
    explicit: bool = False
    verbatim: bool = False

    @property
    def option(self) -> str:
        """`logger` for `trainer.logger.name`, and `callbacks` for `trainer.callbacks+`."""
        return self.key.split(".")[1].removesuffix("+")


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
        kind = _by_name(section, choice)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        shown = choice if isinstance(choice, str | type) else f"a {type(choice).__name__}"
        hint = f" Give its class, and {section}_options." if isinstance(kind, base) else ""
        raise bad_class(section, f"{shown} is not a subclass of {base.__name__}.{hint}")
    missing = ", ".join(sorted(getattr(kind, "__abstractmethods__", ())))
    require(not missing, f"--{section}: {kind.__name__} is abstract, as it lacks {missing}.")
    return kind


def _by_name(section: str, name: str) -> Any:
    if "." in name:
        try:
            return resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            hint = _NO_MODULE if "<locals>" in name or name.startswith("__main__.") else ""
            raise bad_class(section, f"{name} cannot be imported: {error}.{hint}") from None
    if section in ("model", "data"):
        if kind := plugins.find(_BASES[section], name):
            return kind
        known: Mapping[str, Any] = plugins.models() if section == "model" else plugins.sources()
    else:
        module = torch.optim if section == "optimizer" else lr_scheduler
        known = {each: getattr(module, each) for each in module.__all__ if each[0].isupper()}
        if name in known:  # Lightning's adds the option `monitor`
            return ReduceLROnPlateau if name == "ReduceLROnPlateau" else known[name]
    raise bad_class(section, f"there is no class named {name!r}. {suggest(name, known)}")


def class_path(kind: type) -> str:
    """Return the path that a config has for a class."""
    if getattr(torch.optim, kind.__name__, None) is kind:
        return f"torch.optim.{kind.__name__}"
    return migrations.path_of(kind)


def defaults(kind: type, section: str) -> dict[str, Any]:
    """Return every option of a class with its default as a plain value, or None if it has none."""
    return _parser(kind, section, frozenset())[1]


def parse(kind: type, section: str, settings: Sequence[Setting]) -> dict[str, Any]:
    """Return all options of `kind` under the `settings`. All that were parsed are plain."""
    parser, parsed, unparsed = _parse(kind, section, settings)
    found = _dumped(parser, parsed, section) | unparsed
    return {name: found[name] for name in defaults(kind, section) if name in found} | found


def takes(kind: type, section: str, setting: Setting) -> bool:
    """Whether `kind` has this option, and this value suits it."""
    if setting.option not in defaults(kind, section):
        return False
    if setting.value is None:  # which the parser checks only as a flag's text
        setting = setting._replace(value="null")
    try:
        _parse(kind, section, [setting])
    except UsageError as error:
        return not str(error).startswith(f"--{section}.{setting.option}")  # or it lacks another
    return True


def arguments(
    kind: type, section: str, options: Mapping[str, Any], verbatim: Collection[str] = ()
) -> dict[str, Any]:
    """Return what the constructor takes: the `options`, with any classes among them built."""
    settings = [
        Setting(f"{section}.{name}", value, verbatim=name in verbatim or not is_plain(value))
        for name, value in options.items()
    ]
    parser, parsed, unparsed = _parse(kind, section, settings)
    return vars(_instantiated(parser, parsed).get(section) or Namespace()) | unparsed


def add_options(parser: ArgumentParser, options: Iterable[Option]) -> None:
    for each in options:
        kind = each.cli_type or each.type
        parser.add_argument(f"--{each.name}", type=kind, default=each.default, help=each.help)


def parse_options(declared: Mapping[str, Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values` of declared options, with each text in its option's type."""
    texts = [Setting(name, value) for name, value in values.items() if isinstance(value, str)]
    parser = ArgumentParser(exit_on_error=False)
    add_options(parser, (declared[text.key] for text in texts))
    return {**values, **vars(parse_flags(parser, texts))}


def parse_flags(parser: ArgumentParser, settings: Iterable[Setting], *more: str) -> Namespace:
    """Only as flags does jsonargparse apply values in order, and follow a nested key."""
    flags = []
    for key, value, *_ in settings:
        if key.removesuffix("+").removesuffix(".class_path") == "trainer.callbacks":
            value = _with_callback_paths(value)
        if isinstance(value, str):
            flags.append(f"--{key}={value}")
        else:  # in a config, a number or a null cannot pass for text
            flag, value = ("config", {key: value}) if key.count(".") == 1 else (key, value)
            flags.append(f"--{flag}={json.dumps(value, ensure_ascii=False)}")
    try:
        return parser.parse_args([*flags, *more])
    except argparse.ArgumentError as error:
        raise _explain(str(error)) from None


def _with_callback_paths(value: Any) -> Any:
    """jsonargparse knows the short names of imported classes only, and so no plug-in's."""
    if isinstance(value, list):
        return list(map(_with_callback_paths, value))
    if isinstance(value, dict) and "class_path" in value:
        return value | {"class_path": _with_callback_paths(value["class_path"])}
    kind = plugins.find(Callback, value) if isinstance(value, str) else None
    return value if kind is None else migrations.path_of(kind)


def _parse(
    kind: type, section: str, settings: Sequence[Setting]
) -> tuple[ArgumentParser, Namespace, dict[str, Any]]:
    """Return the parser, what it has parsed, and the verbatim options."""
    last, known = {setting.option: setting for setting in settings}, defaults(kind, section)
    verbatim = {name: setting.value for name, setting in last.items() if setting.verbatim}
    for name in sorted(last.keys() - verbatim.keys() - known.keys()):
        owner = kind.__name__ if section in _BASES else "This command"
        raise unknown(f"{section}.{name}", [f"{section}.{k}" for k in known], owner)
    parser = _parser(kind, section, frozenset(verbatim.keys() & known.keys()))[0]
    rest = [s for s in settings if not s.verbatim and s.option not in verbatim]
    # A stored config lists every default, and each flag takes the parser a millisecond.
    changed = {s.option for s in rest if s.value != known[s.option]}
    rest = [setting for setting in rest if setting.option in changed]
    # A text may name a file or a class, which has to be looked up anew. The zoo's own take none.
    ours = kind.__module__.startswith(("zoo.", "datamodules."))
    if all(type(s.value) in (bool, int, float) or (ours and is_plain(s.value)) for s in rest):
        return parser, _parsed_once(parser, json.dumps([s[:2] for s in rest])).clone(), verbatim
    return parser, parse_flags(parser, rest), verbatim


@lru_cache(maxsize=256)
def _parsed_once(parser: ArgumentParser, pairs: str) -> Namespace:
    return parse_flags(parser, (Setting(*pair) for pair in json.loads(pairs)))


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
        return {k: v for k, v in mended.items() if not str(v).startswith("Unable to serialize")}
    if isinstance(dumped, list) and isinstance(parsed, list):
        return list(map(_mended, dumped, parsed))
    return parsed if type(parsed) is str else dumped


def _instantiated(parser: ArgumentParser, parsed: Namespace) -> Namespace:
    """Let a constructor's own error through."""
    try:
        return parser.instantiate(parsed)
    except ValueError as error:
        # For an optional argument, jsonargparse reports any failure as a mismatch of types.
        cause: BaseException = error
        while not isinstance(cause, UsageError) and cause.__cause__ is not None:
            cause = cause.__cause__
        raise cause from None


def _explain(report: str) -> UsageError:
    """Boil one of jsonargparse's nested reports down to the cause and the fix."""
    keys = re.findall(r'Parser key "([^"]+)"', report)
    key = ".".join(dict.fromkeys(keys))
    if found := re.search(r"arguments are required: (.+)", report):
        names = (f"--{key}.{name}" if keys else f"--{name}" for name in found[1].split(", "))
        return UsageError(f"Give {' and '.join(names)}, for which there is no default.")
    if "is abstract" in report and keys:
        return bad_class(key, "name its class before its options.")
    if found := re.search(r"Expected a dot import path string: (.+)", report):
        hint = suggest(found[1], plugins.callbacks()) if key == "trainer.callbacks" else ""
        return UsageError(f"--{key}: {found[1]!r} is neither a class's name nor its path. {hint}")
    lines = dict.fromkeys(line.strip(" -") for line in report.splitlines())
    causes = " or ".join(line for line in lines if not _SCAFFOLDING.match(line))
    causes = re.sub(r"(?:a )?<class '([\w.]+)'>", r"\1", causes)
    causes = causes.replace(" or Expected", " or").replace("a typing.Literal", "one of ")
    return UsageError(shorten(f"--{key}: {causes}" if keys and causes else report, 400))


def unknown(key: str, known: Iterable[str], owner: str = "This command") -> UsageError:
    hint = suggest(f"--{key}", [f"--{option}" for option in known])
    return UsageError(f"{owner} has no option --{key}. {hint}")


def bad_class(section: str, problem: str) -> UsageError:
    return UsageError(f"--{section}: {problem}{_SOURCES if section == 'data' else ''}")
