"""What a method asks of its data."""

import math
from abc import abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from datamodules.cache import Cache
from datamodules.errors import require


@dataclass(frozen=True)
class Step(BaseTransform):
    """A pure function of the graph, run once and cached. Its fields are its parameters.

    A collection comes as the disjoint union of its graphs, with `ptr` [G + 1] bounding their nodes.
    A step is also a PyG transform: `Eigenpairs(8)(data)` returns a copy of `data` with the results.

    Attributes:
        reads: The graph's tensors that the step needs. It sees no others, and they are its key.
        per_graph: The results that have a row per graph.
        shared: The results that every batch gets whole. For a collection, all others must have a
            row per node.
        version: Raise it when the algorithm's output changes.
        graphwise: Whether a graph's results follow from that graph alone. A large collection is
            then predicted chunk by chunk.
    """

    reads: ClassVar[tuple[str, ...]] = ("edge_index",)
    per_graph: ClassVar[tuple[str, ...]] = ()
    shared: ClassVar[tuple[str, ...]] = ()
    version: ClassVar[int] = 1
    graphwise: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # The promise is about one `compute`, so it does not pass on to another.
        if "compute" in vars(cls) and "graphwise" not in vars(cls):
            cls.graphwise = False

    @abstractmethod
    def compute(self, graph: Data) -> dict[str, Tensor]:
        """Return the tensors to attach to every batch, by name."""

    @property
    def parts(self) -> tuple["Step", ...]:
        """The steps that it runs in turn: itself, unless it stands for several."""
        return (self,)

    def compute_on(self, graph: Data) -> dict[str, Tensor]:
        """Run `compute` on the tensors that the step `reads`."""
        inputs = {name: graph.get(name) for name in self.reads}
        return self.compute(Data(num_nodes=graph.num_nodes, **inputs))

    def forward(self, data: Data) -> Data:
        """Attach the results of each graph alone, in shapes that PyG's `DataLoader` joins rightly.

        That leaves out the `shared` ones. Nothing is cached.
        """
        if isinstance(data, Batch):
            return Batch.from_data_list([self(graph) for graph in data.to_data_list()])
        given = {name: data[name] for name in self.reads if name in data}
        device = next((tensor.device for tensor in given.values()), None)
        on_cpu = Data(**given, num_nodes=data.num_nodes).detach().cpu()
        for name, result in self.compute_alone(on_cpu).items():
            if name not in self.shared:
                data[name] = result.to(device)
        return data

    def compute_alone(self, graph: Data) -> dict[str, Tensor]:
        """`compute` for one of a user's own graphs, whose results will be joined with others'."""
        return self.compute(graph)

    def run(self, graph: Data, cache: Cache) -> dict[str, Tensor]:
        """Return the results from the cache, and compute them if they are not there."""
        kind = type(self)
        parameters = {"module": kind.__module__, "nodes": graph.num_nodes, "fields": asdict(self)}
        return cache.fetch(
            kind.__name__,
            lambda: self.compute_on(graph),
            version=self.version,
            parameters=parameters,
            contents=[graph.get(name) for name in self.reads],
        )

    def _bound(self, name: str, low: float, high: float = math.inf) -> None:
        """Refuse a field outside of these bounds."""
        allowed = f"be at least {low}" if high == math.inf else f"lie between {low} and {high}"
        value = getattr(self, name)
        require(low <= value <= high, f"{type(self).__name__}: {name} must {allowed}, not {value}.")


def ptr_of(graph: Data) -> Tensor:
    """Return the [G + 1] bounds of a collection's graphs. A single graph is a collection of one."""
    return graph.ptr if "ptr" in graph else torch.tensor([0, graph.num_nodes])


def require_within(size: int, limit: int, what: str) -> None:
    """Refuse a result of more than `limit` bytes."""
    message = f"{what} would take {size >> 30:,} GB; the limit is {limit >> 30} GB. Ask for fewer."
    require(size <= limit, message)
