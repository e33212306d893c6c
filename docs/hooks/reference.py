"""Generate the reference from what the packages export, their docstrings and their options.

mkdocstrings renders the docstrings. The tables of options are written here, from the same
declarations that the constructors and the command line read.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from io import StringIO
from types import FunctionType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import callbacks
import datamodules
import zoo
from datamodules import GraphDataModule, Step
from datamodules.options import REQUIRED, Option, options_of
from zoo.cli import COMMANDS
from zoo.cli.main import main
from zoo.cli.predict import PredictFlags
from zoo.runs.config import RunOptions
from zoo.studies.options import AutoOptions, CompareOptions, TuneOptions

Blocks = Iterator[str]
Exports = dict[str, Any]  # by dotted name, as a user imports it

FUNCTIONS = (
    "fit",
    "load",
    "auto",
    "compare",
    "tune",
    "Run",
    "Comparison",
    "Comparisons",
    "UsageError",
)
CONTRACT = ("zoo.Method", "zoo.Output", "datamodules.GraphDataModule", "datamodules.Spec")
UNEXPORTED = ("datamodules.graph.GraphData", "zoo.plugins")  # the graphs' base class, and a module
# These also have public members that only the other packages call.
MEMBERS = {
    "zoo.Comparison": "table results runs figures",
    "zoo.Comparisons": "table results",
    **{f"zoo.nn.{name}": "forward reset_parameters" for name in zoo.nn.__all__},
    "zoo.Size": "",
    "zoo.plugins": "models sources callbacks",
    "datamodules.Cache": "clear",
    "datamodules.DataOptions": "",
    "datamodules.GraphDataModule": "read graph split spec replace input_files use_spec precompute "
    "dataloader load_from_checkpoint",
    "datamodules.Step": "compute",
    "datamodules.graph.GraphData": "",
}
OWN_OPTIONS = {
    "auto": AutoOptions,
    "predict": PredictFlags,
    "compare": CompareOptions,
    "tune": TuneOptions,
}
SIMPLE = ("export", "dashboard", "list", "cache")  # the commands that describe no run


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, blocks in pages().items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(blocks)))
    return files


def pages() -> dict[str, Blocks]:
    """Give each exported name to one page. Whatever no other page takes serves extensions."""
    left: Exports = {}
    for package in (zoo, datamodules, callbacks, zoo.testing):
        for name in package.__all__:
            if (value := getattr(package, name)) not in left.values():
                left[f"{package.__name__}.{name}"] = value

    def take(names: Iterable[str]) -> Exports:
        return {name: left.pop(name) for name in list(names)}

    def subclasses(base: type) -> Exports:
        classes = {name: value for name, value in left.items() if inspect.isclass(value)}
        return take(name for name, kind in classes.items() if base in kind.__mro__[1:])

    return {
        "functions": page("Functions", take(f"zoo.{name}" for name in FUNCTIONS)),
        "commands": commands(),
        "models": configurable_page("Models", "model", zoo.Method, subclasses(zoo.Method)),
        "sources": configurable_page(
            "Sources", "data", GraphDataModule, subclasses(GraphDataModule)
        ),
        "layers": layers(),
        "steps": page("Precompute steps", take(["datamodules.Step"]) | subclasses(Step)),
        "callbacks": page("Callbacks", take(n for n in left if n.startswith("callbacks."))),
        "contract": page("Extending the zoo", [*take(CONTRACT), *left, *UNEXPORTED]),
    }


def page(title: str, names: Iterable[str]) -> Blocks:
    yield f"# {title}"
    for name in names:
        if name in MEMBERS:
            yield f"::: {name}\n    options:\n      members: {MEMBERS[name].split() or 'false'}"
        else:
            yield f"::: {name}"


def layers() -> Blocks:
    yield "# Layers"
    for name in zoo.nn.__all__:
        yield from list(page("", [f"zoo.nn.{name}"]))[1:]
        if options := getattr(zoo.nn, name).options_class.declared:
            yield options_table(options.values())


def configurable_page(title: str, prefix: str, base: type, classes: Exports) -> Blocks:
    """List the base class's options once, and under each class only what it adds or changes."""
    shared = options_of(base)
    yield f"# {title}"
    yield f"Each option is a keyword in Python, and `--{prefix}.NAME` on the command line."
    yield "## Shared options"
    yield options_table(shared.values())
    for name, kind in sorted(classes.items(), key=lambda item: item[0].lower()):
        yield f"::: {name}\n    options:\n      members: false\n      merge_init_into_class: false"
        own = [option for key, option in options_of(kind).items() if option != shared.get(key)]
        yield options_table(own)
        if issubclass(kind, zoo.Method):
            yield from model_details(name, kind)


def model_details(name: str, kind: type[zoo.Method]) -> Blocks:
    """Give a model's optimiser, its search space, and the functions that it alone has."""
    optimiser = kind.optimizer_class.__name__
    yield f"Its optimiser is {optimiser}, and [tuning](../compare.md#tune) searches this space:"
    space = yaml.safe_dump(kind.search_space, default_flow_style=None, sort_keys=False)
    yield f"```yaml\n{space}```"
    for key, member in vars(kind).items():
        documented = isinstance(member, FunctionType | classmethod) and member.__doc__
        if documented and not key.startswith("_") and not hasattr(zoo.Method, key):
            yield f"::: {name}.{key}\n    options:\n      heading_level: 3"


def commands() -> Blocks:
    yield "# Commands"
    yield table(
        ["`python -m zoo …`", "What it does"], ([f"`{n}`", text] for n, text in COMMANDS.items())
    )
    yield "## Shared options"
    yield (
        "The commands that train, score or predict take these options, where they have an effect. "
        "They also take `--config`, `--model` with [its options](models.md), `--data` with "
        "[its options](sources.md), `--optimizer`, `--lr_scheduler`, and the arguments of "
        "Lightning's Trainer as `--trainer.NAME`. See [Training](../training.md#options)."
    )
    yield options_table(RunOptions.declared.values(), "--")
    for name, options in OWN_OPTIONS.items():
        yield f"## {name}"
        yield options_table(options.declared.values(), "--")
    for name in SIMPLE:
        with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
            main([name, "--help"])
        yield f"## {name}"
        yield f"```\n{printed.getvalue()}```"


def options_table(options: Iterable[Option], prefix: str = "") -> str:
    as_flag = bool(prefix)
    return table(
        ["Option", "Default", "Meaning"],
        (
            [f"`{prefix}{o.name}`", literal(o.default), f"{o.full_help}<br>{values(o, as_flag)}"]
            for o in options
        ),
    )


def values(option: Option, as_flag: bool) -> str:
    kind = (as_flag and option.cli_type) or option.type
    allowed = ", ".join(filter(None, [type_name(kind), option.range]))
    return f"<small>{allowed}</small>"


def type_name(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        # A user never meets the classes in which the readers keep their copy of a table.
        public = [part for part in parts if not part.__module__.startswith("datamodules.files")]
        return " or ".join(dict.fromkeys(map(type_name, public)))
    if origin is Literal:
        return " or ".join(map(literal, parts))
    if origin in (list, tuple, Sequence):
        return f"list[{type_name(parts[0])}]"
    return "None" if kind is NoneType else getattr(kind, "__name__", str(kind))


def literal(value: Any) -> str:
    return "required" if value is REQUIRED else f"`{value}`"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def cell(text: str) -> str:
    """Keep the text on one line, and its bars from ending the cell."""
    return re.sub(r"`[^`]*`|\|", lambda m: r"\|" if m[0] == "|" else m[0], " ".join(text.split()))
