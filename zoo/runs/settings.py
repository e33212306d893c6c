"""What a user has asked for, as an ordered list of keys and values."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader
from torch_geometric.data import Dataset
from torch_geometric.data.data import BaseData

from datamodules import GraphDataModule, InMemory
from datamodules.errors import UsageError, require, suggest
from zoo.core import migrations
from zoo.core.hyperparameters import plain
from zoo.records.folder import with_moved_inputs
from zoo.runs import parsing, recipes
from zoo.runs.config import RunOptions
from zoo.runs.parsing import COMPONENTS, SECTIONS, Setting, is_plain

Settings = list[tuple[str, Any]]
"""Pairs such as `("config", "a.yaml")`, `("model", "GCN")` and `("model.lr", 0.1)`. Later wins."""

_OF_TRAINER = ("callbacks", "logger", "plugins", "strategy", "accelerator", "profiler")
CLASS_KEYS = (*COMPONENTS, *(f"trainer.{name}" for name in _OF_TRAINER))
_KEYWORDS = {section: section for section in COMPONENTS}
_KEYWORDS |= {"seed": "seed_everything", "max_epochs": "trainer.max_epochs"}


def from_keywords(
    model: Any = None, data: Any = None, *, besides: Iterable[str] = (), **keywords: Any
) -> Settings:
    """Return the settings for `zoo.fit`'s keywords. A wrong one may have meant one `besides`."""
    known = [*_KEYWORDS, "config", *(f"{s}_options" for s in SECTIONS), *RunOptions.declared]
    for name in keywords.keys() - known:
        raise UsageError(
            f"There is no keyword {name!r}. {suggest(name, [*besides, *known])} The options of a "
            "model, a source or the Trainer go in model_options, data_options or trainer_options."
        )
    for name in keywords.keys() & {"ckpt_path", "init_from"}:
        keywords[name] = getattr(keywords[name], "checkpoint", keywords[name])  # that of a `Run`
    config = keywords.pop("config", None)
    settings = [("config", c) for c in (config if isinstance(config, list | tuple) else [config])]
    keywords |= {"model": model, "data": data}
    settings += [(key, keywords.pop(name, None)) for name, key in _KEYWORDS.items()]
    settings = [(key, value) for key, value in settings if value is not None]
    for section in SECTIONS:
        options = keywords.pop(f"{section}_options", None) or {}
        require(isinstance(options, Mapping), f"{section}_options must be a dict of options.")
        settings += [(f"{section}.{name}", value) for name, value in options.items()]
    twice = [key for key, _ in settings].count("trainer.max_epochs") > 1
    require(not twice, "Give max_epochs as a keyword or in trainer_options, but not both.")
    return [*settings, *keywords.items()]


def expand(
    settings: Settings | Mapping[str, Any], folder: Path = Path(), explicit: bool = True
) -> list[Setting]:
    """Read the files, which lie in `folder`, and spell out each section's class and options."""
    pairs = settings.items() if isinstance(settings, Mapping) else settings
    return [found for key, value in pairs for found in _expand(str(key), value, explicit, folder)]


def read_config(file: Path, trusted: migrations.Trusted = lambda _: True) -> dict[str, Any]:
    """Return a config file's contents in today's format, and with a moved run's data found."""
    config = _mapping(file.read_bytes(), file)
    return with_moved_inputs(migrations.upgrade_config(config, file, trusted), file.parent)


def leaves(settings: Iterable[Setting]) -> dict[str, Any]:
    """Return each key's last value, down to `trainer.logger.name`. The text `null` is None."""
    found: dict[str, Any] = {}

    def add(key: str, value: Any) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                add(f"{key}.{name}", item)
        else:
            found[key.replace(".init_args", "").removesuffix("+")] = value

    for setting in settings:
        is_null = isinstance(setting.value, str) and setting.value == "null"
        add(setting.key, None if is_null else setting.value)
    return found


def _expand(key: str, value: Any, explicit: bool, folder: Path) -> Iterator[Setting]:
    section, *path = key.split(".")
    if section in COMPONENTS and path[:1] in (["init_args"], ["class_path"]):
        path = path[1:]
    key = ".".join([section, *path])
    if key.removesuffix("+") in (*CLASS_KEYS, "trainer"):  # may be a file of its own, or YAML text
        if isinstance(value, str | Path) and isfile(file := folder / expanduser(value)):  # noqa: PTH111, PTH113 (they bear any text)
            value, explicit, folder = _loaded(file.read_bytes(), file), False, file.parent
        elif isinstance(unfolded := _unfolded(value), dict | list):
            value = unfolded
        value = migrations.upgrade_config({key: value})[key]
    if key == "config":
        yield from _of_config(value, folder)
    elif key == "data" and (isinstance(value, GraphDataModule) or _is_pyg(value)):
        yield from _of_datamodule(value if isinstance(value, GraphDataModule) else InMemory(value))
    elif key in COMPONENTS and isinstance(value, partial):
        yield from _expand(key, {"class_path": value.func, **value.keywords}, explicit, folder)
    elif key in SECTIONS and isinstance(value, Mapping):
        names = sorted(value, key=lambda name: name != "class_path")
        yield from expand([(f"{key}.{name}", value[name]) for name in names], folder, explicit)
    elif section in COMPONENTS and path[:1] == ["dict_kwargs"]:
        given = {path[1]: _unfolded(value)} if path[1:] else _unfolded(value)
        require(isinstance(given, dict), f"--{key} must map names to values.")
        yield from (Setting(f"{section}.{k}", v, explicit, verbatim=True) for k, v in given.items())
    elif key == "trainer":
        require(value is None, "--trainer takes a file or a mapping of the trainer's options.")
    else:
        storable = is_plain(converted := plain(value))
        yield Setting(key, converted if storable else value, explicit, verbatim=not storable)


def _is_pyg(value: Any) -> bool:
    graphs = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(graph, BaseData | Dataset) for graph in graphs[:1])


def _of_config(config: Any, folder: Path) -> Iterator[Setting]:
    if isinstance(config, Mapping):
        config = migrations.upgrade_config(dict(config))
    elif str(config).lstrip().startswith("{"):
        config = migrations.upgrade_config(_mapping(config, "--config"))
    else:
        file = recipes.locate(str(config), folder)
        config, folder = read_config(file), file.parent
        yield Setting("config", file)
    require("config" not in config, "A config cannot name another. Give --config for each.")
    yield from expand(config, folder, explicit=False)


def _of_datamodule(data: GraphDataModule) -> Iterator[Setting]:
    yield Setting("data", type(data), explicit=True, verbatim=True)
    # A subclass may choose options for its base, which the defaults must not overrule.
    usual, given = parsing.defaults(type(data), "data"), data.given_arguments
    own = inspect.signature(type(data).__init__).parameters
    for name, value in (vars(data.options) | {"allow_drift": data.allow_drift}).items():
        if name not in (*own, *given) and is_plain(value) and value != usual.get(name, value):
            yield Setting(f"data.{name}", value, verbatim=True)
    for name, value in given.items():
        yield Setting(f"data.{name}", value, explicit=True, verbatim=True)


def _unfolded(value: Any) -> Any:
    try:
        return _loaded(value, "") if isinstance(value, str) else value
    except UsageError:
        return value


def _loaded(text: str | bytes, name: object) -> Any:
    try:
        return get_loader("yaml")(text if isinstance(text, str) else text.decode("utf-8-sig"))
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{name} is not YAML: {' '.join(str(error).split())}") from None


def _mapping(text: str | bytes, name: object) -> dict[str, Any]:
    config = _loaded(text, name) or {}
    require(isinstance(config, dict), f"{name} is not a config: it must map keys to values.")
    return config
