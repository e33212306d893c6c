"""Turn a command's arguments into its own options and the settings of a run."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args, get_origin

import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LRSchedulerTypeTuple
from torch.optim import Optimizer

from datamodules import GraphDataModule
from datamodules.errors import UsageError, require
from datamodules.options import Option, Options
from zoo import plugins
from zoo.cli import COMMANDS
from zoo.core.method import Method
from zoo.runs import parsing, resolving
from zoo.runs.config import TRAINER_DEFAULTS, Purpose, RunOptions
from zoo.runs.settings import Settings

_SHORT = {"-c": "--config", "-h": "--help"}
_STRAY = "{!r} belongs to no option. Write a list as '[a, b]'."
_LISTS = [f"data.{k}" for k in ("target", "drop", "numeric", "categorical", "text", "sources")]


def parse(
    command: str, arguments: Sequence[str], own: type[Options] | None = None
) -> tuple[Any, Settings]:
    """Return the command's `own` options, and all else as settings.

    An own option that is a list takes `a b`, `'[a, b]'`, and being given several times.
    """
    flags, declared = _flags(arguments), own.declared if own else {}
    for key, words in flags:
        if key == "help" or key.endswith(".help"):
            _show_help(command, declared, key, words)
    lists: dict[str, list[str]] = {}
    values, settings = {}, Settings()
    for key, words in flags:
        if key == "print_config":
            require(not any(words), "--print_config takes no value: it always prints every option.")
        elif key in _LISTS and key in dict(settings):
            raise UsageError(f"A second --{key} would replace the first. Write --{key} '[a, b]'.")
        elif key not in declared:
            resolving.check_key(key, declared)
            settings.append((key, _value(key, words)))
        elif _is_list(declared[key].type):
            lists[key] = [*lists.get(key, ()), *_items(key, words)]
        else:
            values[key] = _value(key, words)
    if "print_config" in dict(flags):
        purpose: Any = command if command in get_args(Purpose) else "fit"
        first = [("ckpt_path", path) for path in lists.get("ckpt_path", [])[:1]]
        config = resolving.outcome([*first, *settings], purpose)
        print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")
        raise SystemExit(0)
    return own and own(**parsing.parse_options(declared, values) | lists), settings


def _show_help(command: str, own: dict[str, Option], key: str, words: list[str]) -> None:
    """Print the help of a command or, under a key such as `model.help`, of a class. Then exit."""
    if words and (section := key.removesuffix(".help")) in parsing.COMPONENTS:  # or a plug-in
        words = [parsing.class_path(parsing.find_class(section, words[0]))]
    for base in (Method, Callback):
        plugins.built_in(base)  # the help lists the classes that have been imported
    parser = LightningArgumentParser(
        prog=f"python -m zoo {command}",
        description=COMMANDS[command],
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument("-c", "--config", action="config", help="A recipe or a file; they stack.")
    options = RunOptions.declared | own
    for name in options.keys() & resolving.IDLE.get(command, ()):
        options[name] = replace(options[name], help=argparse.SUPPRESS)
    parsing.add_options(parser, options.values())
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
    parser.add_subclass_arguments(Method, "model", fail_untyped=False, skip={"spec"})
    parser.add_subclass_arguments(GraphDataModule, "data", fail_untyped=False)
    parser.add_optimizer_args((Optimizer,))
    parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
    parsing.parse_flags(parser, [], f"--{key}", *words[:1])


def _flags(arguments: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Return each flag's key with the words that follow it."""
    flags: list[tuple[str, list[str]]] = []
    for argument in (_SHORT.get(word, word) for word in arguments):
        if argument.startswith("--"):
            key, joined, value = argument[2:].partition("=")
            flags.append((key.replace("data.init_args.", "data."), [value] if joined else []))
        else:
            require(flags, _STRAY.format(argument))
            flags[-1][1].append(argument)
    return flags


def _value(key: str, words: list[str]) -> str:
    require(words, f"--{key} lacks its value; a switch takes true or false.")
    require(len(words) == 1, _STRAY.format(words[1:] and words[1]))
    return words[0]


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) in (list, Sequence) or any(map(_is_list, get_args(annotation)))


def _items(key: str, words: list[str]) -> list[str]:
    require(words, f"--{key} needs a value or several, as in --{key} a b.")
    if not ((text := " ".join(words)).startswith("[") and text.endswith("]")):
        return words
    with suppress(yaml.YAMLError):
        items = yaml.load(text, yaml.BaseLoader)  # texts only: 007 stays a name
        if items and all(isinstance(item, str) and item for item in items):
            return items
    raise UsageError(f"--{key} {text} is not a list. Write --{key} a b.")
