"""Progress bars: one at a time in a terminal or a notebook, and plain lines anywhere else."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from tqdm import tqdm

log = logging.getLogger(__name__)

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 15.0

_hidden = ContextVar("hidden", default=False)


class _Bar(tqdm):
    monitor_interval = 0  # or tqdm leaves a thread running


# tqdm's own lock is shared with forks, and one that is killed would never release it.
_Bar.set_lock(threading.RLock())


class _Lines(_Bar):
    """Prints a line wherever a bar would be drawn."""

    disable: bool
    leave: bool

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and self.n and log.isEnabledFor(logging.INFO):
            print(self, file=sys.stderr)

    def clear(self, *_: Any, **__: Any) -> None:
        """A printed line stays."""

    def close(self) -> None:
        if not self.disable and self.leave:
            self.display()
        self.leave = False  # or tqdm adds a blank line
        super().close()


@contextmanager
def hidden_bars() -> Iterator[None]:
    """Show no progress that starts within the block."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


@contextmanager
def progress_bar(title: str, total: int | None, *, leave: bool = False) -> Iterator[tqdm]:
    """Yield a bar, and hide any that is opened within it. With `leave`, its last state stays."""
    count = "{desc} {n_fmt}/{total_fmt}" if total else "{desc} {n_fmt}"
    options = {"desc": title, "total": total, "leave": leave, "disable": _hidden.get()}
    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        bar = _Bar(
            **options,
            bar_format=count + (" |{bar:20}|" if total else "") + " {elapsed}{postfix}",
            file=sys.stdout if console.is_jupyter else sys.stderr,  # stderr is red there
            mininterval=_REDRAW_SECONDS,
            miniters=0,
            dynamic_ncols=not console.is_jupyter,
        )
    else:
        bar = _Lines(
            **options, bar_format=count + "{postfix}", mininterval=_LINE_SECONDS, miniters=0
        )
    with bar, hidden_bars():
        yield bar


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar by so many items."""
    with progress_bar(title, total) as bar:
        yield bar.update
