"""Trade time for memory: run a layer again in the backward pass instead of keeping its steps."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint


def recomputed(layer: nn.Module, *inputs: Any) -> Any:
    """Return `layer(*inputs)`, with the same gradients and running statistics."""

    def contexts() -> tuple[Any, Any]:
        return nullcontext(), _on_spare_buffers(layer)

    return checkpoint(layer, *inputs, use_reentrant=False, context_fn=contexts)


@contextmanager
def _on_spare_buffers(layer: nn.Module) -> Iterator[None]:
    """The second pass would count the batch again in every norm's statistics."""
    kept = [(part, *own) for part in layer.modules() for own in part.named_buffers(recurse=False)]
    for part, name, buffer in kept:
        setattr(part, name, buffer.clone())
    try:
        yield
    finally:
        for part, name, buffer in kept:
            setattr(part, name, buffer)
