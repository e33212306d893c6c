"""Keep the precompute steps' results of an ensemble's members apart."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from datamodules import Cache, Step

_MARK = "member"


@dataclass(frozen=True)
class MemberSteps(Step):
    """Runs a member's `steps` in turn, and puts `number` before the names of their results.

    Two members may ask for the same name with other settings, and one's kNN graph is not another's.
    """

    number: int
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        steps = self.steps
        own: Any = vars(self)  # it is frozen
        own["reads"] = tuple(dict.fromkeys(name for step in steps for name in step.reads))
        own["per_graph"] = tuple(self._prefix + name for step in steps for name in step.per_graph)
        own["shared"] = tuple(self._prefix + name for step in steps for name in step.shared)
        own["graphwise"] = all(step.graphwise for step in steps)

    @property
    def parts(self) -> tuple[Step, ...]:
        return self.steps

    @property
    def _prefix(self) -> str:
        return f"{_MARK}{self.number}."

    def compute(self, graph: Data) -> dict[str, Tensor]:
        return self._in_turn(graph, lambda step, seen: step.compute_on(seen))

    def run(self, graph: Data, cache: Cache) -> dict[str, Tensor]:
        """Each step has its own entry in the cache, which the member's fit has filled."""
        return self._in_turn(graph, lambda step, seen: step.run(seen, cache))

    def view(self, batch: Data) -> Data:
        """Return the batch as the member would have been served it."""
        named = ((name, value) for name, value in batch if name.startswith(self._prefix))
        return copy(batch).update({name.removeprefix(self._prefix): v for name, v in named})

    def _in_turn(
        self, graph: Data, run: Callable[[Step, Data], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        seen, results = copy(graph), dict[str, Tensor]()
        for step in self.steps:
            results |= run(step, seen)
            seen.update(results)
        return {self._prefix + name: tensor for name, tensor in results.items()}
