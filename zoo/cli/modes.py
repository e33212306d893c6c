"""Make all that a command writes as private as what it reads.

The umask does it, since that reaches other libraries' files, W&B's service and the workers too.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from datamodules import privacy

_in_command: ContextVar[bool] = ContextVar("in_command", default=False)


@contextmanager
def command() -> Iterator[None]:
    """Let `follow` change the umask until the block ends."""
    before, token = privacy.umask(), _in_command.set(True)
    try:
        yield
    finally:
        _in_command.reset(token)
        os.umask(before)


def follow(inputs: Iterable[Path]) -> None:
    """From now on, keep new files from whoever cannot read all of `inputs`."""
    if _in_command.get():
        os.umask(privacy.umask() | privacy.mask_of(inputs))
