"""Refuse work that cannot fit in this machine's memory, before it starts."""

from pathlib import Path

import psutil

from datamodules.errors import require

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory() -> int:
    """Return the bytes that this process may use. What is free now would vary from run to run."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    total = psutil.virtual_memory().total
    return min(total, int(limit)) if limit.isdecimal() else total


def require_memory(size: float, what: str, way_out: str) -> None:
    """Refuse `what` if its `size`, in bytes, is more than there is."""
    total = total_memory()
    require(
        size <= total,
        f"{what} would need about {size / 1e9:,.1f} GB, and this machine has {total / 1e9:,.1f} "
        f"GB. {way_out}",
    )
