"""Hash the code that a run takes from outside the zoo, to notice when it changes."""

import ast
import dis
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from datamodules.cache import fingerprint

_LIBRARIES = ("torch", "torch_geometric", "pytorch_lightning", "lightning_fabric")
OURS = ("zoo", "datamodules", "callbacks")
_NOT_FOLLOWED = {*OURS, *_LIBRARIES, *sys.stdlib_module_names}


def outside_code(classes: Iterable[type]) -> str:
    """Hash the code of those classes that are not the zoo's, or return "" if all are.

    A class counts with its module and what that imports, if it is of the same package or is not
    installed. One of a notebook or a script counts with just what it uses. Comments do not count.
    """
    classes, waiting = list(classes), list[str]()
    live = list(_describe(classes, waiting, set())) if any(map(_is_live, classes)) else []
    waiting += [kind.__module__ for kind in classes]
    packages = {kind.__module__.partition(".")[0] for kind in classes}
    seen, texts = set(), {}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if (file := _file_of(name)) is None:
            continue
        installed = {"site-packages", "dist-packages"} & set(file.parts)
        if installed and name.partition(".")[0] not in packages:
            continue
        parent = name.rpartition(".")[0]
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # a compiled module
            texts[name] = file.read_bytes().hex()
            continue
        texts[name] = ast.unparse(tree)
        waiting += [parent, *_imports(tree, name if file.stem == "__init__" else parent)]
    parts = [*live, *(texts[name] for name in sorted(texts))]
    return fingerprint(*parts)[:16] if parts else ""


def _is_live(value: type | FunctionType) -> bool:
    """Whether no module's file says what it is."""
    has_file = hasattr(sys.modules.get(value.__module__), "__file__")
    return value.__module__ == "__main__" or not (has_file or value.__module__ in _NOT_FOLLOWED)


def _describe(value: Any, modules: list[str], seen: set[Any]) -> Iterator[str]:
    """Spell out a live class or function with all that it refers to. Collect the other modules."""
    inner: list[Any] = []
    if value is None or isinstance(value, int | float | str | bytes):
        yield repr(value)
    elif isinstance(value, list | tuple | dict):
        inner = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, set | frozenset):
        inner = sorted(value, key=repr)
    elif isinstance(value, CodeType):
        inner = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, staticmethod | classmethod | property):
        inner = [value.fget if isinstance(value, property) else value.__func__]
    elif isinstance(value, ModuleType):
        modules.append(value.__name__)
    elif isinstance(value, Tensor):
        yield fingerprint(value)
    elif not isinstance(value, type | FunctionType):
        settings = isinstance(value, SimpleNamespace | Namespace) or is_dataclass(value)
        inner = [type(value), getattr(value, "__dict__", None) if settings else None]
    elif value in seen or not _is_live(value):
        modules.append(value.__module__)
        yield f"{value.__module__}.{value.__qualname__}"
    elif isinstance(value, type):
        seen.add(value)
        own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        inner = [value.__bases__, sorted(own.items())]
    else:
        seen.add(value)
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        inner = [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]
    for item in inner:
        yield from _describe(item, modules, seen)


def _names(code: CodeType) -> list[str]:
    """The global names that it reads, also in its inner functions."""
    own = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    return own + [n for one in code.co_consts if isinstance(one, CodeType) for n in _names(one)]


def _file_of(module: str) -> Path | None:
    """Find it without importing anything."""
    top, *inner = module.split(".")
    if not top or top in _NOT_FOLLOWED or top == "__main__":
        return None
    try:
        spec = find_spec(top)
    except ValueError:  # a module that was made in memory
        return None
    found = [Path(spec.origin)] if spec and spec.origin and not inner else []
    if spec and inner:
        places = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
        found = [file for at in places for file in (at / "__init__.py", at.with_suffix(".py"))]
    return next(filter(Path.is_file, found), None)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
