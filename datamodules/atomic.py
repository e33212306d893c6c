"""Write a file so that a failure leaves the previous version whole."""

import errno
import glob
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_TAG = 12
_NAME = 50  # only a name's end is kept, or a long one would pass the file system's limit
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SCRATCH = f".{'[0-9a-f]' * _TAG}-"
"""A glob for the start of every scratch file's name."""


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    scratch = path.with_name(f".{uuid.uuid4().hex[:_TAG]}-{path.name[-_NAME:]}")
    try:
        yield scratch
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


def remove_scratch(path: Path) -> None:
    """Delete what killed writers of `path` left. The caller makes sure that none is at work."""
    for scratch in path.parent.glob(SCRATCH + glob.escape(path.name[-_NAME:])):
        scratch.unlink(missing_ok=True)
