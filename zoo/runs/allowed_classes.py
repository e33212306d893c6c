"""Which classes a stored config may name: those that need no `--trust`, and the user's own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from zoo import plugins
from zoo.core import migrations, trust
from zoo.runs.parsing import Setting
from zoo.runs.settings import CLASS_KEYS

_FLAG = "--trust true"


class AllowedClasses:
    """What a user's `settings` let a checkpoint import."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        given = [s.value for s in settings if s.key == "trust" and s.source == "explicit"]
        # No file can vouch for itself.
        self.all = bool(given) and trust.loaded(str(given[-1])) is True
        self._named = set(_named_in(settings))

    def allows(self, path: str) -> bool:
        if self.all or path in self._named or trust.is_own(path):
            return True
        return any(path in _other_paths(own) for own in self._named) or plugins.is_plug_in(path)

    def require(self, paths: Iterable[str], holder: Path) -> None:
        if refused := [path for path in paths if not self.allows(path)]:
            raise trust.refusal(holder, refused, _FLAG)

    def require_named_in(self, stored: Sequence[Setting], holder: Path) -> None:
        """A short name imports nothing but a plug-in, and is checked for what it stands for."""
        names = (name for setting in stored for name in _class_paths(setting.key, setting.value))
        self.require((name for name in names if "." in name), holder)

    def enforced(self, holder: Path) -> AbstractContextManager[None]:
        """Within the block, the parser imports nothing else."""
        return trust.only_importing(self.allows, holder, _FLAG)


def _class_paths(key: str, value: Any) -> Iterator[str]:
    """Only keys that take a class count: `--ckpt_path model.ckpt` names no module `model`."""
    yield from trust.class_paths({key: value})
    if key.removesuffix("+") in CLASS_KEYS:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str | type):
                yield item if isinstance(item, str) else migrations.path_of(item)


def _named_in(settings: Iterable[Setting]) -> Iterator[str]:
    for setting in settings:
        key, value = setting.key, setting.value
        yield from (name for name in _class_paths(key, value) if "." in name)
        # A class, for a model that takes one.
        is_text = key.startswith("model.") and isinstance(value, str) and "." in value
        if is_text and value.rpartition(".")[2][:1].isupper():
            yield value


def _other_paths(name: str) -> set[str]:
    """A config may have another path to a class than the user gave."""
    try:
        return trust.paths_of(resolve_name(name))
    except (ImportError, AttributeError, ValueError):
        return set()
