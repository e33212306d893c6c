"""Make Ctrl-C and SIGTERM end a command in one way: at once, briefly, and with 128 + the signal.

Neither has anything to save first, since the files must survive SIGKILL as well.
"""

import os
import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Callable
from typing import Any, ClassVar

_GRACE_SECONDS = 20.0
_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID")


class _Handler:
    """Raises `KeyboardInterrupt`, on which Lightning closes its loggers and ends its ranks."""

    active: ClassVar["_Handler | None"] = None

    def __init__(self) -> None:
        self.received: int | None = None
        self._pid, self._report = os.getpid(), sys.unraisablehook
        self._before: dict[int, Any] = {}
        self._timers: list[threading.Timer] = []

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            _Handler.active, sys.unraisablehook = self, self._raise_again
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:  # as in a shell's background job
                    self._before[number] = signal.signal(number, self)

    def __exit__(self, *_: object) -> None:
        for timer in self._timers:
            timer.cancel()
        if _Handler.active is self:
            _Handler.active, sys.unraisablehook = None, self._report
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def __call__(self, number: int, frame: object) -> None:
        if os.getpid() != self._pid and number == signal.SIGTERM:  # a fork just ends
            os._exit(128 + number)
        if self.received is None:
            self.received = number
            # Closing may wait for a rank or a server that will never answer.
            self._later(_GRACE_SECONDS, os._exit, 128 + number)
        raise KeyboardInterrupt

    def _raise_again(self, lost: Any) -> None:
        """Python drops an exception that is raised in a finaliser, or in a callback from C."""
        if self.received is not None and lost.exc_type is KeyboardInterrupt:
            self._later(0.01, interrupt_main, self.received)
        else:
            self._report(lost)

    def _later(self, seconds: float, action: Callable[[Any], None], argument: int) -> None:
        self._timers.append(timer := threading.Timer(seconds, action, [argument]))
        timer.daemon = True
        timer.start()


def run(command: Callable[[], int], advice: str) -> int:
    """Return the command's exit status. If it is interrupted, print its notes, or else `advice`."""
    handler = _Handler()
    try:
        with handler:
            return command()
    except BaseException as error:
        # It arrives as any error: Lightning exits, and a compiled extension may fail its own way.
        by_hand = any(isinstance(e, KeyboardInterrupt) for e in (error, error.__context__))
        if handler.received is None and not by_hand:
            raise
        if all(os.environ.get(name, "0") == "0" for name in _RANKS):
            print("Interrupted.", *getattr(error, "__notes__", [advice]), file=sys.stderr)
        return 128 + (handler.received or signal.SIGINT)


def interrupted() -> bool:
    """Whether the running command has had a signal."""
    return _Handler.active is not None and _Handler.active.received is not None
