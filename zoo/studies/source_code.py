"""Hash the code that a config takes from outside the zoo, to notice when it changes."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from pkgutil import resolve_name as find_class
from typing import Any

from datamodules.cache import fingerprint
from zoo.core.trust import class_paths

_NOT_FOLLOWED = {
    *("zoo", "datamodules", "callbacks"),
    *("torch", "torch_geometric", "pytorch_lightning", "lightning_fabric"),
    *sys.stdlib_module_names,
}


def outside_code(config: dict[str, Any]) -> str:
    """Hash the modules of the config's outside classes, or return "" if it has none.

    What they import counts too, if it is of their own package or is not installed. Comments and
    layout do not count.
    """
    waiting = [find_class(path).__module__ for path in class_paths(config)]
    packages = {name.partition(".")[0] for name in waiting}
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
    return fingerprint(*(texts[name] for name in sorted(texts)))[:16] if texts else ""


def _file_of(module: str) -> Path | None:
    """Find it without importing anything."""
    top, *inner = module.split(".")
    if not top or top in _NOT_FOLLOWED:
        return None
    try:
        spec = find_spec(top)
    except ValueError:  # a module that was made in memory, or a script
        return None
    if spec is None:
        return None
    found = [] if inner or spec.origin is None else [Path(spec.origin)]
    for folder in spec.submodule_search_locations or () if inner else ():
        place = Path(folder, *inner)
        found += [place / "__init__.py", place.with_suffix(".py")]
    return next((file for file in found if file.is_file()), None)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
