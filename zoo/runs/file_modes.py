"""Make all that a command writes as private as what it reads.

The umask does it, since that reaches other libraries' files, W&B's service and the workers too.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from datamodules import GraphDataModule, privacy

_in_command: ContextVar[bool] = ContextVar("in_command", default=False)


@contextmanager
def command() -> Iterator[None]:
    """Let `follow` change the umask until the block ends."""
    before, token = _umask(), _in_command.set(True)
    try:
        yield
    finally:
        _in_command.reset(token)
        os.umask(before)


def follow(data: GraphDataModule, named: Iterable[object]) -> None:
    """From now on, keep new files from whoever cannot read the data's and the `named` files."""
    if _in_command.get():
        texts = (os.fspath(name) for name in named if name and isinstance(name, str | os.PathLike))
        paths = [Path(os.path.expanduser(text)) for text in texts]  # noqa: PTH111 (it bears ~id)
        os.umask(_umask() | privacy.mask_of([*privacy.inputs_of(data), *paths]))


def _umask() -> int:
    os.umask(before := os.umask(0o077))  # it can only be read by setting it
    return before
