"""Compile with numba once, and not once in every process."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from numba import njit
from numba.core import event

log = logging.getLogger(__name__)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Return `function` compiled, free of the GIL, and with its machine code kept on disk.

    numba notices edits to the function's own file only, so all that it calls must stand there.
    """
    compiled = njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return compiled


def noting_compilation(what: str) -> AbstractContextManager[object]:
    """Explain the wait, if a kernel that is called within is not yet on disk."""

    class Note(event.Listener):
        given = False

        def on_start(self, _: Any) -> None:
            if not self.given:
                log.info("Compiling %s for this CPU. That takes half a minute, once.", what)
            self.given = True

        def on_end(self, _: Any) -> None:
            pass

    return event.install_listener("numba:compile", Note())
