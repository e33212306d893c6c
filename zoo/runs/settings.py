"""What a user has asked for, as an ordered list of keys and values."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader
from torch_geometric.data import Dataset
from torch_geometric.data.data import BaseData

from datamodules import GraphDataModule, InMemory
from datamodules.errors import UsageError, require
from zoo.core import migrations
from zoo.core.hyperparameters import plain
from zoo.core.options import MethodOptions
from zoo.records.folder import with_moved_inputs
from zoo.runs import parsing, recipes
from zoo.runs.parsing import Setting, is_plain

Settings = list[tuple[str, Any]]
"""Pairs such as `("config", "a.yaml")`, `("model", "GCN")` and `("model.lr", 0.1)`. Later wins."""

COMPONENTS = ("model", "data", "optimizer", "lr_scheduler")
"""The keys that name a class, whose options follow as `model.lr`."""

_OF_TRAINER = ("callbacks", "logger", "plugins", "strategy", "accelerator", "profiler")
CLASS_KEYS = (*COMPONENTS, *(f"trainer.{name}" for name in _OF_TRAINER))


def from_keywords(
    model: Any = None,
    data: Any = None,
    *,
    config: Any = None,
    seed: int | None = None,
    max_epochs: int | None = None,
    optimizer: Any = None,
    lr_scheduler: Any = None,
    **others: Any,
) -> Settings:
    """Return the settings that the keywords of `zoo.fit` stand for."""
    files = config if isinstance(config, list | tuple) else [config]
    settings = [("config", file) for file in files if file is not None]
    chosen = dict(zip(COMPONENTS, (model, data, optimizer, lr_scheduler), strict=True))
    chosen |= {"seed_everything": seed, "trainer.max_epochs": max_epochs}
    settings += [(key, value) for key, value in chosen.items() if value is not None]
    for section in (*COMPONENTS, "trainer"):
        options = others.pop(f"{section}_options", None) or {}
        require(isinstance(options, Mapping), f"{section}_options must be a dict of options.")
        settings += [(f"{section}.{name}", value) for name, value in options.items()]
    for name in others.keys() & MethodOptions.declared.keys():
        raise UsageError(f"{name} is a model's option. Give model_options={{{name!r}: ...}}.")
    return [*settings, *others.items()]


def expand(settings: Settings | Mapping[str, Any]) -> list[Setting]:
    """Read the config files, and spell out every section as its class and single options."""
    pairs = settings.items() if isinstance(settings, Mapping) else settings
    return [found for key, value in pairs for found in _expand(Setting(key, value), Path())]


def stored(config: Mapping[str, Any], folder: Path = Path()) -> list[Setting]:
    """The same for the config of a checkpoint. The files that it names lie in `folder`."""
    return [s for key, v in config.items() for s in _expand(Setting(key, v, "stored"), folder)]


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


def _expand(setting: Setting, folder: Path) -> Iterator[Setting]:
    key, value = str(setting.key), setting.value
    section, *path = key.split(".")
    if section in COMPONENTS and path[:1] in (["init_args"], ["class_path"]):
        path = path[1:]
    key = ".".join([section, *path])
    setting = replace(setting, key=key)
    if key == "data" and _is_table_or_graph(value):
        raise UsageError(
            "--data takes a source, and not the data itself. Write GraphFiles(nodes=table, "
            "edges=table) or GraphFiles(path=graph); on the command line, --data GraphFiles "
            "--data.nodes nodes.csv."
        )
    if key == "config":
        yield from _of_config(setting, folder)
    elif key == "data" and isinstance(value, GraphDataModule | BaseData | Dataset | list | tuple):
        yield from _of_datamodule(value if isinstance(value, GraphDataModule) else InMemory(value))
    elif key in COMPONENTS and isinstance(value, partial):
        yield replace(setting, value=value.func)
        yield from _of_section(setting, value.keywords, folder)
    elif section in COMPONENTS and path[:1] == ["dict_kwargs"]:
        given = {path[1]: _unfolded(value)} if path[1:] else _unfolded(value)
        require(isinstance(given, dict), f"--{key} must map names to values.")
        yield from (Setting(f"{section}.{k}", v, setting.source, True) for k, v in given.items())
    else:
        setting, folder = _with_file_read(setting, folder)
        if key in (*COMPONENTS, "trainer") and isinstance(setting.value, Mapping):
            yield from _of_section(setting, setting.value, folder)
        elif key == "trainer":
            raise UsageError("--trainer takes a file or a mapping of the trainer's options.")
        elif is_plain(value := plain(setting.value)):
            yield replace(setting, value=value)
        else:
            # Or a list could hide a class from the check of trust, behind a tensor.
            harmless = setting.source != "stored" or section == "model"
            require(harmless, f"The checkpoint is damaged: its {key} is not a plain value.")
            yield replace(setting, verbatim=True)


def _is_table_or_graph(value: Any) -> bool:
    named = isinstance(value, str | Path) and str(value).endswith((".csv", ".parquet", ".xlsx"))
    return named or type(value).__module__.startswith(("pandas", "networkx"))


def _of_config(setting: Setting, folder: Path) -> Iterator[Setting]:
    if isinstance(setting.value, Mapping):
        config = migrations.upgrade_config(dict(setting.value))
    elif (text := str(setting.value)).lstrip().startswith("{"):
        config = migrations.upgrade_config(_mapping(text, "--config"))
    else:
        file = recipes.locate(text, folder)
        config, folder = read_config(file), file.parent
        yield Setting("config", file, "file")
    for key, value in config.items():
        require(key != "config", "A config cannot name another. Give --config for each.")
        yield from _expand(Setting(key, value, "file"), folder)


def _of_section(setting: Setting, section: Mapping[str, Any], folder: Path) -> Iterator[Setting]:
    for name in sorted(section, key=lambda name: name != "class_path"):
        yield from _expand(Setting(f"{setting.key}.{name}", section[name], setting.source), folder)


def _of_datamodule(data: GraphDataModule) -> Iterator[Setting]:
    yield Setting("data", type(data), verbatim=True)
    # A subclass may choose options for its base, which the defaults must not overrule.
    usual, own = parsing.defaults(type(data), "data"), inspect.signature(type(data).__init__)
    effective = vars(data.options) | {"allow_drift": data.allow_drift}
    for name in (
        (usual.keys() & effective.keys()) - own.parameters.keys() - data.given_arguments.keys()
    ):
        if is_plain(effective[name]) and effective[name] != usual[name]:
            yield Setting(f"data.{name}", effective[name], "file", verbatim=True)
    for name, value in data.given_arguments.items():
        yield Setting(f"data.{name}", value, verbatim=True)


def _with_file_read(setting: Setting, folder: Path) -> tuple[Setting, Path]:
    """A section or a class may be given as a file of its own, or as YAML text."""
    value = setting.value
    if setting.key.removesuffix("+") not in (*CLASS_KEYS, "trainer"):
        return setting, folder
    if isinstance(value, str | Path) and isfile(file := folder / expanduser(value)):  # noqa: PTH111, PTH113 (they bear any text)
        source = "file" if setting.source == "explicit" else setting.source
        value, folder = _loaded(file.read_bytes(), file), file.parent
        setting = replace(setting, source=source)
    elif isinstance(unfolded := _unfolded(value), dict | list):
        value = unfolded
    return replace(setting, value=migrations.upgrade_config({"": value})[""]), folder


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
