"""Let the parser take the short names of `zoo.plugins` wherever it takes a class."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jsonargparse import _typehints

from datamodules import UsageError
from zoo import plugins


def expand(base: Any, name: Any) -> Any:
    """Return the class path for a short name, and anything else as it is."""
    kind = plugins.find(base, name) if isinstance(name, str) and "." not in name else None
    return name if kind is None else plugins.class_path(kind)


@contextmanager
def short_names() -> Iterator[None]:
    """jsonargparse has no hook for this: it knows imported classes only, by their `__name__`."""
    stock, refusals = _typehints.resolve_class_path_by_name, []

    def resolve(cls: Any, name: str) -> str:
        try:
            return stock(cls, expand(cls, name))
        except UsageError as error:
            refusals.append(error)  # the parser buries it in a report on types
            raise

    _typehints.resolve_class_path_by_name = resolve
    try:
        yield
    except Exception:
        if refusals:
            raise refusals[0] from None
        raise
    finally:
        _typehints.resolve_class_path_by_name = stock
