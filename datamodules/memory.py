"""How much memory there is, the refusal of work that needs more, and the errors of running out."""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch

from datamodules.errors import require

_GROUPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# torch's CPU allocator, CUDA's libraries and C++ have no error class of their own.
_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator|[Cc]annot allocate memory|out of memory|bad_alloc|_ALLOC_FAILED|"
    r"Could not allocate|failed to map segment|MemoryError"
)
_TOLD_BY_TEXT = (RuntimeError, ImportError, torch.multiprocessing.ProcessRaisedException)


def total_memory() -> int:
    """Return the bytes that this process may use. What is free now would vary from run to run."""
    sizes = [psutil.virtual_memory().total]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # no limit is "max", or no file
            sizes.append(int(file.read_text()))
    return min(sizes)


def _limit_files() -> Iterator[Path]:
    """Those of this process's control groups, of version 1 or 2, and of all groups above them."""
    lines = _GROUPS.read_text("utf-8").splitlines() if _GROUPS.is_file() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        # In a container, the top of the mount is its own group, whatever the path says.
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            if not controllers:
                yield _MOUNT / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield _MOUNT / controllers / level / "memory.limit_in_bytes"


def require_memory(size: float, what: str, way_out: str) -> None:
    """Refuse `what` if its `size`, in bytes, is more than there is."""
    total = total_memory()
    require(
        size <= total,
        f"{what} would need about {size / 1e9:,.1f} GB, and this machine has {total / 1e9:,.1f} "
        f"GB. {way_out}",
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, also where another error has been put in front of that."""
    return any(
        isinstance(cause, MemoryError | torch.OutOfMemoryError)
        or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM)
        or (isinstance(cause, _TOLD_BY_TEXT) and bool(_NO_MEMORY.search(str(cause))))
        for cause in causes(error)
    )


def causes(error: BaseException | None) -> list[BaseException]:
    """Return an error, and those that led to it."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
