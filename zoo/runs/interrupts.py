"""Make Ctrl-C and SIGTERM end a command in one way: at once, briefly, and with 128 + the signal.

Neither has anything to save first, since the files must survive SIGKILL as well.
"""

import os
import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

_GRACE_SECONDS = 20.0
_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID")


def run(command: Callable[[], object], advice: str) -> int:
    """Return 0, or the status of an interrupt. After one, print its notes, or else `advice`."""
    received: list[int] = []
    try:
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                _raise_on_signals(received, undo)
            command()
    except BaseException as error:
        # It arrives as any error: Lightning exits, and a compiled extension may fail its own way.
        by_hand = any(isinstance(e, KeyboardInterrupt) for e in (error, error.__context__))
        if not (received or by_hand):
            raise
        if all(os.environ.get(name, "0") == "0" for name in _RANKS):
            print("Interrupted.", *getattr(error, "__notes__", [advice]), file=sys.stderr)
        return 128 + (received[0] if received else signal.SIGINT)
    return 0


def _raise_on_signals(received: list[int], undo: ExitStack) -> None:
    """Raise `KeyboardInterrupt`, on which Lightning closes its loggers and ends its ranks."""
    pid, report = os.getpid(), sys.unraisablehook

    def later(seconds: float, action: Callable[[Any], None], argument: int) -> None:
        timer = threading.Timer(seconds, action, [argument])
        timer.daemon = True
        undo.callback(timer.cancel)
        timer.start()

    def on_signal(number: int, frame: object) -> None:
        if os.getpid() != pid and number == signal.SIGTERM:  # a fork just ends
            os._exit(128 + number)
        received.append(number)
        later(_GRACE_SECONDS, os._exit, 128 + number)  # a rank or a server may never answer
        raise KeyboardInterrupt

    def on_lost(lost: Any) -> None:
        """Python drops an exception that is raised in a finaliser, or in a callback from C."""
        if received and lost.exc_type is KeyboardInterrupt:
            later(0.01, interrupt_main, received[0])
        else:
            report(lost)

    sys.unraisablehook = on_lost
    undo.callback(setattr, sys, "unraisablehook", report)
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as in a shell's background job
            undo.callback(signal.signal, number, signal.signal(number, on_signal))
