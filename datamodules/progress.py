"""A progress bar for slow preparation."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

log = logging.getLogger(__name__)

_LOG_SECONDS = 15.0


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Outside a terminal, log a line now and then."""
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task, logged_at = bar.add_task(title, total=total), time.monotonic()

    def advance(amount: int) -> None:
        nonlocal logged_at
        bar.advance(task, amount)
        if bar.disable and time.monotonic() - logged_at >= _LOG_SECONDS:
            log.info("%s: %.0f%%", title, bar.tasks[0].percentage)
            logged_at = time.monotonic()

    with bar:
        yield advance
