"""One graph, from which parts can be hidden, and what a model then predicts."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules import Cache
from datamodules.cache import Tensors
from datamodules.carried import per_edge
from datamodules.chemistry.codes import ELEMENTS, holds_molecules
from datamodules.files.encoders import structure
from datamodules.graph import one_hot
from zoo.core.method import Method
from zoo.predict.explaining.columns import UserColumn

_CHARGE, _NO_CHARGE, _HYDROGENS = 3, 5, 4  # among an atom's codes
_FEATURES = ("x", "edge_attr", "graph_attr")


@dataclass(frozen=True)
class Hidden:
    """The `columns` to hide in every row, the `nodes` [n] to blank, and the `edges` [e] to cut."""

    columns: Sequence[UserColumn] = ()
    nodes: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    edges: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))


class Scene:
    """Runs any `Method` on changed copies of a graph on the CPU, by its public hooks alone.

    Attributes:
        graph: Without the steps' results, and with any codes not yet one-hot.
        whole: The batch in which nothing is hidden.
    """

    def __init__(
        self, model: Method, graph: Data, stand_ins: Mapping[str, Tensor], ids: Sequence[str] | None
    ) -> None:
        """With the nodes' `ids`, features that were made from the edges follow a cut."""
        self.model, self.graph, self._stand_ins, self._ids = model, graph, stand_ins, ids
        self._steps, self._results = model.precompute_steps(), _Results(model.spec["collection"])
        self._on_edges = per_edge(graph) if "edge_index" in graph else []
        self.whole = self._batch(copy(graph), Hidden().nodes)

    @torch.no_grad()
    def logits(self, targets: Tensor, hidden: Hidden | None = None) -> Tensor:
        """Return float64 [S, R, C]: the `targets`' logits under each of S stand-ins."""
        if hidden is None:
            batches = [copy(self.whole)]
        else:
            pairs = (self._stand_ins[c.tensor][:2, c.places] for c in hidden.columns)
            sides = (0, 1) if any((low != high).any() for low, high in pairs) else (0,)
            batches = [self._without(hidden, side) for side in sides]
        model, found = self.model, []
        for batch in batches:
            batch.target_index = targets
            found.append(model(model.cast_batch(batch.to(model.device))).logits.cpu().double())
        return torch.stack(found)

    def _without(self, hidden: Hidden, side: int) -> Data:
        graph, spec = copy(self.graph), self.model.spec
        if len(hidden.edges):
            kept = torch.ones(graph.num_edges, dtype=torch.bool).index_fill_(0, hidden.edges, False)
            graph.update({name: graph[name][kept] for name in self._on_edges})
            graph.edge_index = graph.edge_index[:, kept]
            if (made := structure.width_in(spec["encoding"])) and self._ids is not None:
                kind = spec["encoding"]["structure"]
                remade = structure.structure_features(kind, graph.edge_index, self._ids)
                graph.x = torch.cat([graph.x[:, :-made], remade], dim=1)
        for name in {column.tensor for column in hidden.columns}:
            chosen = torch.zeros(graph[name].size(1), dtype=torch.bool)
            for column in hidden.columns:
                chosen[column.places] |= column.tensor == name
            graph[name] = torch.where(chosen, self._stand_ins[name][side], graph[name])
        if len(nodes := hidden.nodes):
            graph.x = x = graph.x.clone()
            if holds_molecules(spec):  # a dummy atom, which leaves rings and bonds as they are
                x[nodes, 0], x[nodes, _CHARGE], x[nodes, _HYDROGENS] = (
                    len(ELEMENTS) - 1,
                    _NO_CHARGE,
                    0,
                )
            elif not spec["node_categories"]:  # a document's word 0 is the unknown one
                usual = self._stand_ins["x"][2] if "x" in self._stand_ins else x.new_zeros(())
                x[nodes] = usual.where(usual.isfinite(), x[nodes])
        return self._batch(graph, nodes).update({"perturbed": True})

    def _batch(self, graph: Data, blank: Tensor) -> Data:
        self._results.start([graph[name] for name in _FEATURES if name in graph])
        for step in self._steps:
            graph.update(step.run(graph, self._results))
        if categories := self.model.spec["node_categories"]:
            graph.x = one_hot(graph.x, categories).index_fill_(0, blank, 0.0)
        if "edge_attr" in graph:
            graph.edge_attr = one_hot(graph.edge_attr, self.model.spec["edge_categories"])
        return graph


class _Results(Cache):
    """Answers the steps from memory, and has them compute only what a change must reach.

    A graph of nearest rows stays, since hiding a column should not choose other neighbours. In one
    large graph, so do real numbers that follow from the edges alone, such as eigenvectors: they are
    dear, and one edge hardly moves them. Whole numbers may count edges, as a walk's choices do.
    """

    def __init__(self, small: bool) -> None:
        super().__init__()
        self._small, self._first = small, list[tuple[Sequence[Any], Tensors]]()

    def start(self, features: Sequence[Tensor]) -> None:
        """Begin a pass over the steps, on a graph with these `features`."""
        self._features, self._turn = set(map(id, features)), 0
        self._computed: dict[str, Tensors] = {}

    def fetch(self, name: str, build: Callable[[], Tensors], **key: Any) -> Tensors:
        contents, turn = key["contents"], self._turn
        self._turn += 1
        if turn == len(self._first):
            found = build() if self._small else super().fetch(name, build, **key)
            self._first.append((contents, found))
        before, first = self._first[turn]
        same = all(now is then for now, then in zip(contents, before, strict=True))
        of_edges = self._features.isdisjoint(map(id, contents))
        stays = of_edges and not self._small and all(t.is_floating_point() for t in first.values())
        if same or stays or "edge_index" in first:
            return first
        asked = repr((name, key["parameters"], [*map(id, contents)]))  # members of one ensemble
        if asked not in self._computed:
            self._computed[asked] = build()
        return self._computed[asked]
