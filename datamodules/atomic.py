"""Write a file so that a failure, a kill or a power cut leaves the previous version whole.

The content goes to a scratch file, `.TAG-NAME`, which then takes the file's place. The tag begins
with the writer's process id, which tells a leftover from work in progress.
"""

import errno
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from datamodules.privacy import make_folder

_NAME = 50  # only a name's end is kept, or a long one would pass the file system's limit
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SCRATCH = re.compile(r"\.(?P<writer>[0-9a-f]{6})[0-9a-f]{6}-(?P<name>.+)", re.DOTALL)


@contextmanager
def atomic_path(path: Path, *, mask: int = 0, durable: bool = True) -> Iterator[Path]:
    """Yield an empty scratch file that replaces `path` if the block succeeds.

    Args:
        mask: Permissions to withhold. Nor does the file get any that the old one withheld.
        durable: Wait until it is on the disk. What has a checksum and can be rebuilt need not.
    """
    make_folder(path.parent, mask)
    name = path.name[-_NAME:]
    remove_scratch(path.parent, lambda end: end == name)
    # Beside the target, because a rename is atomic only within one file system.
    scratch = path.with_name(f".{os.getpid():06x}{uuid.uuid4().hex[:6]}-{name}")
    try:
        scratch.touch(_mode(path) & ~mask, exist_ok=False)
        yield scratch
        if durable:
            _flush(scratch, os.O_RDWR)
        scratch.replace(path)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        kept = " The earlier file is kept." if path.exists() else ""
        named = OSError(f"There is no room to write {path} ({error.strerror}).{kept}")
        named.errno = error.errno
        raise named from error
    finally:
        scratch.unlink(missing_ok=True)
    if durable:
        with suppress(OSError):  # Windows and some network drives cannot flush a folder
            _flush(path.parent, os.O_RDONLY)


def remove_scratch(folder: Path, is_ours: Callable[[str], bool]) -> None:
    """Delete what killed writers left in `folder`, of the files whose names `is_ours` accepts."""
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 (twice as fast in a large folder)
        for found in filter(None, map(_SCRATCH.fullmatch, names)):
            if is_ours(found["name"]) and not psutil.pid_exists(int(found["writer"], 16)):
                (folder / found[0]).unlink(missing_ok=True)


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode & 0o066 | 0o600
    except OSError:
        return 0o666


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
