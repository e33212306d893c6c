"""What the processes of a ddp run tell each other, beside the gradients. Alone, all is a no-op."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from pytorch_lightning.utilities import move_data_to_device

from datamodules.errors import UsageError, require

T = TypeVar("T")

_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def several() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _patient_group() -> Any:
    """All ranks, on the CPU and with no time-out. A rank that dies still ends the others' wait."""
    world = dist.group.WORLD
    if world not in _groups:
        _groups[world] = dist.new_group(backend="gloo", timeout=timedelta(days=10_000))
    return _groups[world]


def from_all_ranks(items: list[T]) -> list[T]:
    """Join each rank's list, in rank order."""
    if not several():
        return items
    lists: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(lists, items, _patient_group())
    return [item for part in lists for item in part]


def require_agreement(value: object, message: str) -> None:
    values = from_all_ranks([value])
    with together():
        require(all(other == value for other in values), message)


class Refusals:
    """Holds one rank's refusal until all can raise it, as the others would wait for that rank."""

    def __init__(self) -> None:
        self._held: list[Exception] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, OSError) as error:
            if not several() or is_shared(error):
                raise
            self._held = self._held or [error]

    def raise_any(self) -> None:
        """Raise the first rank's refusal, if any has one. Every rank must call."""
        held, self._held = self._held, []
        for error in from_all_ranks(held):
            vars(error)["shared"] = True
            raise error

    def shares(self, counts: Sequence[int]) -> list[float]:
        """Return each count over the ranks' mean count, or `raise_any`. Every rank must call.

        With these as the weights of the ranks' mean losses, the mean of their gradients is that of
        the joined batch.
        """
        totals = torch.tensor([len(self._held), *counts])
        dist.all_reduce(totals, group=_patient_group())
        refused, *sums = totals.tolist()
        if refused:
            self.raise_any()
        ranks = dist.get_world_size()
        return [ranks * count / max(total, 1) for count, total in zip(counts, sums, strict=True)]


def is_shared(error: BaseException | None) -> bool:
    """Whether every rank raises this refusal, or the one that it rewords."""
    return error is not None and (hasattr(error, "shared") or is_shared(error.__context__))


@contextmanager
def together() -> Iterator[None]:
    """Wait for the slowest rank, however long it takes; a refusal on one is raised on all.

    The block itself must not wait for other ranks.
    """
    if several():
        _patient_group()  # made while the ranks are still in step
    refusals = Refusals()
    with refusals.held():
        yield
    refusals.raise_any()


def on_first_rank(module: torch.nn.Module, work: Callable[[], object]) -> None:
    """Let rank 0 alone do `work` on `module`, and give the others the state that results."""
    first = not several() or dist.get_rank() == 0
    with together():
        if first:
            work()
    if several():
        state = [move_data_to_device(module.state_dict(), "cpu") if first else None]
        dist.broadcast_object_list(state, 0, _patient_group())
        if not first:
            module.load_state_dict(state[0])  # type: ignore[arg-type]
