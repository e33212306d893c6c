"""The one exception for mistakes that a user can mend."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class UsageError(ValueError):
    """A problem with a file or an option. The commands print its message, with no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r} here. {suggest(str(value), choices)}")


def require_at_least(low: float, **options: float | None) -> None:
    for name, value in options.items():
        require(value is None or value >= low, f"{name} must be at least {low}, not {value}.")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that an extra installs, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise UsageError(
            f"{purpose} needs {package}. Run pip install '.[{extra}]' in the project's folder, or "
            f"pip install {package}."
        ) from None


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `name`, or else lists the choices."""
    known = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(name.casefold(), known, n=1)
    if close:
        return f"Did you mean {known[close[0]]!r}?"
    return f"Choose from: {some(known.values(), 30)}."


def some(names: Iterable[str], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
