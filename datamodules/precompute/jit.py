"""Compile with numba once, and not once in every process."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Return `function` compiled, free of the GIL, and with its machine code kept on disk.

    numba notices edits to the function's own file only, so all that it calls must stand there.
    """
    compiled = njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return compiled
