"""Write a file so that a failure, a kill or a power cut leaves the previous version whole.

The content goes to a scratch file, `.TAG-NAME`, which then takes the file's place. Meanwhile the
writer locks `.TAG-writer.lock`. The system frees the lock of a process that dies, which is how a
later writer tells a leftover from work in progress.
"""

import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from datamodules.privacy import make_folder

_TAG = 12
_NAME = 50  # only a name's end is kept, or a long one would pass the file system's limit
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SCRATCH = re.compile(rf"(\.[0-9a-f]{{{_TAG}}}-)(.+)", re.DOTALL)
_LOCK = "writer.lock"
_PAUSES = (0.01, 0.05, 0.2, 0.7)  # seconds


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
    tag = f".{uuid.uuid4().hex[:_TAG]}-"
    scratch = path.with_name(tag + name)
    with ExitStack() as held:
        with suppress(OSError):  # where nothing can be locked, nothing is cleared either
            held.enter_context(_locked(path.with_name(tag + _LOCK)))
        try:
            scratch.touch(_mode(path) & ~mask, exist_ok=False)
            yield scratch
            if durable:
                _flush(scratch, os.O_RDWR)
            _replace(scratch, path)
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


def _replace(scratch: Path, path: Path) -> None:
    """Windows refuses while the file is open, as it is for a moment under a virus scanner."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            scratch.replace(path)
            return
        time.sleep(pause)
    scratch.replace(path)


def remove_scratch(folder: Path, is_ours: Callable[[str], bool]) -> None:
    """Delete what killed writers left in `folder`, and spare the live ones' files.

    A scratch file without a lock may be another program's. `is_ours` decides, from its name's end.
    """
    try:
        names = os.listdir(folder)  # noqa: PTH208 (twice as fast in a large folder)
    except OSError:
        return
    found: dict[str, list[str]] = {}
    for match in filter(None, map(_SCRATCH.fullmatch, names)):
        found.setdefault(match[1], []).append(match[2])
    for tag, ends in found.items():
        if _LOCK in ends or any(map(is_ours, ends)):
            with suppress(OSError), _locked(folder / (tag + _LOCK)):
                for end in set(ends) - {_LOCK}:
                    (folder / (tag + end)).unlink(missing_ok=True)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Raises `TimeoutError`, an `OSError`, if another holds the lock."""
    lock = FileLock(path).acquire(timeout=0)
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            path.unlink()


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
