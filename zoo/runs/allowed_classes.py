"""Which classes a stored config may name: those that need no `--trust`, and the user's own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from datamodules.errors import require
from zoo import plugins
from zoo.core import migrations, trust
from zoo.runs.parsing import Setting, is_plain
from zoo.runs.settings import CLASS_KEYS

_FLAG = "--trust true (in Python, trust=True)"


class AllowedClasses:
    """What a user's `settings` let a checkpoint import."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        given = [s.value for s in settings if s.key == "trust" and s.explicit]
        # No file can vouch for itself.
        self.all = bool(given) and trust.loaded(str(given[-1])) is True
        self._named = {path for key, value, *_ in settings for path in _named_by_user(key, value)}

    def allows(self, path: str) -> bool:
        if self.all or path in self._named or trust.is_own(path):
            return True
        return any(path in _other_paths(own) for own in self._named) or plugins.is_plug_in(path)

    def require(self, paths: Iterable[str], holder: Path) -> None:
        if refused := [path for path in paths if not self.allows(path)]:
            raise trust.refusal(holder, refused, _FLAG)

    def vetting(self, stored: Sequence[Setting], holder: Path) -> AbstractContextManager[None]:
        """Refuse the other classes that `stored` names, or that the parser meets in the block."""
        for key, value, *_ in stored:
            harmless = key.startswith("model.") or is_plain(value)  # a tensor could hide a class
            require(harmless, f"The checkpoint is damaged: its {key} is not a plain value.")
            self.require(_class_paths(key, value), holder)
        return trust.only_importing(self.allows, holder, _FLAG)


def _class_paths(key: str, value: Any) -> Iterator[str]:
    """A short name imports nothing but a plug-in, and `--ckpt_path model.ckpt` names no module."""
    names = list(trust.class_paths({key: value}))
    if key.removesuffix("+") in CLASS_KEYS:
        names += value if isinstance(value, list) else [value]
    for name in names:
        if isinstance(name, type):
            yield migrations.path_of(name)
        elif isinstance(name, str) and "." in name:
            yield name


def _named_by_user(key: str, value: Any) -> Iterator[str]:
    yield from _class_paths(key, value)
    is_text = key.startswith("model.") and isinstance(value, str) and "." in value
    if is_text and value.rpartition(".")[2][:1].isupper():  # a class, as a model's option
        yield value


def _other_paths(name: str) -> set[str]:
    """A config may have another path to a class than the user gave."""
    try:
        return trust.paths_of(resolve_name(name))
    except (ImportError, AttributeError, ValueError):
        return set()
