"""Public benchmarks by name."""

import re
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, require, suggest
from datamodules.graph import GraphData
from datamodules.sources import graph_sets, raw
from datamodules.sources.catalogue import CATALOGUE, Scaling
from datamodules.sources.in_memory import from_data
from datamodules.spec import Spec


class Benchmark(GraphDataModule):
    """A public benchmark with its usual split and metric. `python -m zoo list` names them all.

    Args:
        name: The benchmark, in any letter case.
        scaling: `rows` divides each node's features by their absolute sum, `columns` standardises
            each feature over all nodes, `none` leaves them. Defaults to the benchmark's usual one.
        **options: The options of `GraphDataModule`.
    """

    def __init__(self, name: str, *, scaling: Scaling | None = None, **options: Any) -> None:
        super().__init__(**options)
        known = {_plain(key): key for key in CATALOGUE}
        if _plain(name) not in known:
            raise UsageError(f"There is no benchmark named {name!r}. {suggest(name, CATALOGUE)}")
        require(
            scaling in (None, "none", "rows", "columns"),
            f"scaling must be none, rows or columns, not {scaling!r}.",
        )
        self.name: str = known[_plain(name)]
        self._scaling = scaling

    def read(self, spec: Spec | None) -> GraphData:
        entry = raw.layout(CATALOGUE[self.name])
        graph: GraphData
        if entry.graphs is not None:
            graph = graph_sets.read(self.name, entry)
            require(
                self._scaling in (None, "none") or not graph.node_categories,
                f"scaling does not apply to {self.name}, whose features are categories.",
            )
        elif entry.reader == "sklearn":
            from sklearn import datasets

            table = getattr(datasets, entry.arguments["loader"])()
            data = Data(torch.tensor(table.data), y=torch.tensor(table.target))
            graph = from_data(data, classes=[str(name) for name in table.target_names])
        else:
            graph = from_data(raw.load(self.name, entry, raw.parse_graph), "multiclass")
        fitted = None if spec is None else spec["encoding"].get("scaling")
        scaling = self._scaling or fitted or entry.scaling
        graph.x, graph.encoding = _scale(graph.x, scaling), {"scaling": scaling}
        graph.default_split, graph.metric = entry.split, entry.metric
        return graph


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.casefold())


def _scale(x: Tensor, scaling: Scaling) -> Tensor:
    if scaling == "rows":
        return x / x.abs().sum(1, keepdim=True).clamp_min(1e-12)
    if scaling == "columns":
        std, mean = torch.std_mean(x, dim=0, correction=0)
        return (x - mean) / std.where(std > 0, 1.0)
    return x
