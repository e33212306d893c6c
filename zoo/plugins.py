"""The models, sources and callbacks by short name: the built-in ones, then other packages'.

A package adds one through an entry point, whose name becomes the short name:

    [project.entry-points."lightning_graph_zoo.models"]   # or .sources, or .callbacks
    SGC = "my_package:SGC"

A plug-in is imported only when it is named, or when all of its kind are listed.
"""

import gc
import inspect
import logging
import re
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from textwrap import shorten
from typing import Any

from pytorch_lightning import Callback

from datamodules import GraphDataModule
from datamodules.errors import require
from zoo.core.method import Method
from zoo.core.migrations import path_of
from zoo.core.trust import paths_of

__all__ = ["callbacks", "models", "sources"]

log = logging.getLogger(__name__)

# For each base class: the package of the built-in classes, and the entry points' group.
_KINDS: dict[type, tuple[str, str]] = {
    Method: ("zoo", "lightning_graph_zoo.models"),
    GraphDataModule: ("datamodules", "lightning_graph_zoo.sources"),
    Callback: ("callbacks", "lightning_graph_zoo.callbacks"),
}


def models() -> dict[str, type[Method]]:
    """Return what `--model` takes by short name. A broken plug-in is reported and left out."""
    return _all(Method)


def sources() -> dict[str, type[GraphDataModule]]:
    """Return the same for `--data`."""
    return _all(GraphDataModule)


def callbacks() -> dict[str, type[Callback]]:
    """Return the same for `--trainer.callbacks`, which also takes Lightning's own."""
    return _all(Callback)


def built_in(base: type) -> dict[str, type]:
    """Return the project's own public, concrete classes of one kind."""
    package = import_module(_KINDS[base][0])
    # Looking at zoo's other names would import the whole Python interface.
    names = package.MODELS if base is Method else package.__all__
    members = {name: getattr(package, name) for name in names}
    return {
        name: member
        for name, member in members.items()
        if inspect.isclass(member) and issubclass(member, base) and not inspect.isabstract(member)
    }


def find(base: type, name: str) -> type | None:
    """Return the class with this short name, if any, and import no other plug-in."""
    return built_in(base).get(name) or _all(base, only=name).get(name)


def is_declared(base: type, name: str) -> bool:
    """Whether a built-in class or a plug-in, even a broken one, has this short name."""
    return name in built_in(base) or any(point.name == name for point in _declared(base))


def is_plug_in(path: str) -> bool:
    """Whether an installed package declares the class with this path."""
    points = [(point, base) for base in _KINDS for point in _declared(base)]
    if any(path == point.value.replace(":", ".") for point, _ in points):
        return True
    # It may be declared under another of its paths. Its own package is the likeliest.
    points.sort(key=lambda pair: pair[0].module.partition(".")[0] != path.partition(".")[0])
    kinds = (_load(point, base) for point, base in points)
    return any(isinstance(kind, type) and path in paths_of(kind) for kind in kinds)


def _all(base: type, only: str | None = None) -> dict[str, type]:
    """A broken plug-in is reported, or refused if it is the `only` one that is asked for."""
    found = built_in(base)
    for point in (point for point in _declared(base) if only in (None, point.name)):
        taken = found.get(point.name)
        loaded = f"its name is taken by {path_of(taken)}" if taken else _load(point, base)
        if isinstance(loaded, str):
            remedy = f"Update or uninstall {_package(point)}."
            problem = f"The plug-in {point.name} cannot be used: {loaded}. {remedy}"
            require(taken or not only, problem)
            _report(problem)
        else:
            found[point.name] = loaded
    return found


def _declared(base: type) -> list[EntryPoint]:
    points = entry_points(group=_KINDS[base][1])
    return sorted(points, key=lambda point: (point.name, _package(point), point.value))


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.value


@cache
def _load(point: EntryPoint, base: type) -> type | str:
    """Return the class, or why there is none. A failed import is not tried again."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", point.name):  # it names a folder, and is no path
        return "its name must start with a letter and hold only letters, digits, _ and -"
    try:
        kind: Any = point.load()
        if base not in getattr(kind, "__mro__", ()):
            return f"{point.value} is not a subclass of {base.__name__}"
        if missing := getattr(kind, "__abstractmethods__", None):
            return f"{point.value} lacks {', '.join(sorted(missing))}"
        # Configs and checkpoints name a class by its path.
        if "<locals>" in kind.__qualname__ or resolve_name(path_of(kind)) is not kind:
            return f"{point.value} is not defined at the top level of a module"
        return kind
    except (Exception, SystemExit) as error:
        cause = shorten(f"{type(error).__name__}: {error}", 200).rstrip(".:")
    gc.collect()  # or the parser would find the classes of the half-run module, and import it again
    return f"importing {point.value} raised {cause}"


@cache
def _report(problem: str) -> None:
    log.warning("%s", problem)
