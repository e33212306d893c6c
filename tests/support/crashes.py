"""Ways to end a run early."""

import resource
from contextlib import contextmanager
from pathlib import Path

import pytest


def crash(cli, line, epoch):
    """Run a fit that dies in the middle of that epoch."""
    Path("crash").write_text(str(epoch))
    with pytest.raises(RuntimeError, match="crash"):
        cli(line, "--trainer.callbacks+=tests.support.helpers.Crash")
    Path("crash").unlink()


@contextmanager
def room_for(size):
    """As if the disk were full once a file has so many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
