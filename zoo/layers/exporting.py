"""The switch to plain operations, which `torch.export` can trace for graphs of any size.

The fast paths choose by a tensor's values and sizes, remember results, and call compiled kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

_state = SimpleNamespace(on=False)


def exporting() -> bool:
    return _state.on


@contextmanager
def plain_operations() -> Iterator[None]:
    before, _state.on = _state.on, True
    try:
        yield
    finally:
        _state.on = before
