"""The one exception for mistakes that a user can mend."""

import re
import traceback
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class UsageError(ValueError):
    """A problem with a file or an option. The commands print its message, with no traceback."""

    def _render_traceback_(self) -> list[str]:
        """So does a notebook: IPython calls this."""
        return traceback.format_exception_only(self)


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r} here. {suggest(str(value), choices)}")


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
    known = {_bare(choice): choice for choice in choices}
    close = get_close_matches(_bare(name), known, n=1)
    if close:
        return f"Did you mean {known[close[0]]!r}?"
    return f"Choose from: {some(known.values(), 30)}."


def _bare(name: str) -> str:
    """A prefix such as `--model.` would make any two flags look alike."""
    return re.sub(r"^--(\w+\.)*", "", name).casefold()


def some(names: Iterable[str], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
