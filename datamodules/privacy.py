"""What is made from a private file is as private.

A mask, like a umask, holds the permissions that a new file must not have.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from datamodules.folders import role_of

_OTHERS, _ALL_BUT_OWNER = 0o007, 0o077
_mask: ContextVar[int] = ContextVar("mask", default=0)


def mask_of(inputs: Iterable[Path]) -> int:
    """Return the mask that shuts out whoever cannot read all of these files and folders."""
    mask = 0
    for path in _with_contents(inputs):
        with suppress(OSError, ValueError):  # its reader will say what is wrong
            mask |= _closed_to(path.stat())
        if mask == _ALL_BUT_OWNER:
            break
    return mask


def _closed_to(file: os.stat_result) -> int:
    if file.st_mode & stat.S_IROTH or stat.S_ISFIFO(file.st_mode):
        return 0
    # A new file gets the user's own group, which may have other members than the input's.
    same_group = file.st_mode & stat.S_IRGRP and file.st_gid == os.getegid()
    return _OTHERS if same_group else _ALL_BUT_OWNER


def _with_contents(inputs: Iterable[Path]) -> Iterator[Path]:
    for path in inputs:
        yield path
        if os.path.isdir(path):  # noqa: PTH112 (it bears any text)
            # A folder of tables may hold other things too, such as earlier runs.
            yield from list(filter(role_of, path.glob("*"))) or path.rglob("[!.]*")


@contextmanager
def like(source: Any) -> Iterator[None]:
    """Within the block, this thread's cache entries are as private as a datamodule's files."""
    own = source.privacy_mask() if hasattr(source, "privacy_mask") else 0
    token = _mask.set(_mask.get() | own)
    try:
        yield
    finally:
        _mask.reset(token)


def current_mask() -> int:
    return _mask.get()


def make_folder(path: Path, mask: int) -> None:
    """Make a folder if need be. Unlike `mkdir`, give the new folders above it the same mode."""
    if not path.parent.exists() and path.parent != path:
        make_folder(path.parent, mask)
    path.mkdir(0o777 & ~mask, exist_ok=True)


def restrict(path: Path, mask: int) -> None:
    """Take the mask's permissions from a file, if it exists and its modes are ours to change."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & mask:
            path.chmod(mode & ~mask)
