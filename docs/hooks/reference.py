"""Generate the reference from what the packages export, their docstrings and their options.

mkdocstrings renders the docstrings. The tables of options are written here, from the same
declarations that the constructors and the command line read.
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import callbacks
import datamodules
import zoo
from datamodules import GraphDataModule, Step
from datamodules.options import REQUIRED, Option, options_of

Blocks = Iterator[str]
Exports = dict[str, Any]  # by dotted name, as a user imports it

FUNCTIONS = ("fit", "load", "compare", "tune", "Run", "Comparison", "UsageError")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, blocks in pages().items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(blocks)))
    return files


def pages() -> dict[str, Blocks]:
    """Give each exported name to one page. Whatever no other page takes serves extensions."""
    left = {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in (zoo, datamodules, callbacks, zoo.testing)
        for name in package.__all__
    }

    def take(names: Iterable[str]) -> Exports:
        return {name: left.pop(name) for name in list(names)}

    def subclasses(base: type) -> Exports:
        classes = {name: value for name, value in left.items() if inspect.isclass(value)}
        return take(name for name, kind in classes.items() if base in kind.__mro__[1:])

    return {
        "functions": page(
            "Functions", take(f"zoo.{name}" for name in FUNCTIONS if hasattr(zoo, name))
        ),
        "commands": commands(),
        "models": configurable_page("Models", "model", zoo.Method, subclasses(zoo.Method)),
        "sources": configurable_page(
            "Sources", "data", GraphDataModule, subclasses(GraphDataModule)
        ),
        "steps": page("Precompute steps", take(["datamodules.Step"]) | subclasses(Step)),
        "callbacks": page("Callbacks", take(n for n in left if n.startswith("callbacks."))),
        "contract": page("Methods and sources of your own", [*left, "zoo.plugins"]),
    }


def page(title: str, names: Iterable[str]) -> Blocks:
    yield f"# {title}"
    for name in names:
        yield f"::: {name}"


def configurable_page(title: str, prefix: str, base: type, classes: Exports) -> Blocks:
    """List the base class's options once, and under each class only what it adds or changes."""
    shared = options_of(base)
    yield f"# {title}"
    yield f"Each option is a keyword in Python, and `--{prefix}.NAME` on the command line."
    yield "## Shared options"
    yield options_table(shared.values())
    for name, kind in classes.items():
        yield f"::: {name}\n    options:\n      members: false\n      merge_init_into_class: false"
        own = [option for key, option in options_of(kind).items() if option != shared.get(key)]
        yield options_table(own)
        if space := getattr(kind, "search_space", None):
            yield "[Tuning](../compare.md#the-search-space) searches this space by default:"
            yield f"```yaml\n{yaml.safe_dump(space, default_flow_style=None, sort_keys=False)}```"


def commands() -> Blocks:
    yield "# Commands"


def options_table(options: Iterable[Option]) -> str:
    return table(
        ["Option", "Default", "Meaning"],
        (
            [f"`{option.name}`", literal(option.default), f"{option.help}<br>{values(option)}"]
            for option in options
        ),
    )


def values(option: Option) -> str:
    allowed = ", ".join(filter(None, [type_name(option.type), option.range]))
    return f"<small>{allowed}</small>"


def type_name(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(type_name, parts)))
    if origin is Literal:
        return " or ".join(map(literal, parts))
    if origin in (list, tuple):
        return f"list of {type_name(parts[0])}"
    return "None" if kind is NoneType else getattr(kind, "__name__", str(kind))


def literal(value: Any) -> str:
    return "required" if value is REQUIRED else f"`{value}`"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def cell(text: str) -> str:
    """Keep the text on one line, and its bars from ending the cell."""
    return re.sub(r"`[^`]*`|\|", lambda m: r"\|" if m[0] == "|" else m[0], " ".join(text.split()))
