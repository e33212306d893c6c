"""Public benchmarks by name."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.base import GraphDataModule
from datamodules.benchmarks import graph_sets, raw_files, text_sets
from datamodules.benchmarks.catalogue import CATALOGUE, Scaling
from datamodules.benchmarks.own_formats import PARSERS
from datamodules.errors import UsageError, require, suggest
from datamodules.files.encoders.words import TextOptions
from datamodules.graph import GraphData, HeldOut
from datamodules.sources.in_memory import from_data
from datamodules.spec import Spec
from datamodules.splitting.splits import choose_split


class Benchmark(GraphDataModule):
    """A public benchmark with its usual split and metric. `python -m zoo list` names them all.

    Args:
        name: The benchmark, in any letter case.
        scaling: `rows` divides each node's features by their absolute sum, `columns` standardises
            each feature over all nodes, `none` leaves them. Defaults to the benchmark's usual one.
        vectors: For MRD and 20News, a file of word vectors, as in `Documents`.
        max_tokens: For MRD and 20News, where a document ends. Defaults to 1,000.
        **options: The options of `GraphDataModule`.
    """

    def __init__(
        self,
        name: str,
        *,
        scaling: Scaling | None = None,
        vectors: str | Path | None = None,
        max_tokens: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if (known := find_name(name)) is None:
            raise UsageError(f"There is no benchmark named {name!r}. {suggest(name, CATALOGUE)}")
        require(
            scaling in (None, "none", "rows", "columns"),
            f"scaling must be none, rows or columns, not {scaling!r}.",
        )
        self.name: str = known
        if CATALOGUE[known].reader == "ogb_links":
            require(self._task in (None, "link"), f"{known} has links to predict, and no labels.")
            self._task = "link"
        self._scaling = scaling
        self._text = TextOptions(
            None if vectors is None else Path(vectors).expanduser(), max_tokens
        )
        if CATALOGUE[known].reader in text_sets.READERS:
            require(
                scaling in (None, "none") and not self._directed,
                f"scaling and directed do not apply to {known}, which is text.",
            )
        else:
            require(
                self._text == TextOptions(),
                f"vectors and max_tokens do not apply to {known}, which is not text.",
            )

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | self._text.files()

    @property
    def _reads_alike(self) -> bool:
        return CATALOGUE[self.name].reader not in text_sets.READERS

    def read(self, spec: Spec | None) -> GraphData:
        entry = raw_files.layout(CATALOGUE[self.name])
        if entry.reader in text_sets.READERS:
            split = partial(choose_split, split=self._split_option, seed=self._seed)
            return text_sets.read(self.name, entry, self._text, spec, split, self._seed)
        graph: GraphData
        # A model that was fitted with such scaffolds must be scored on the split that it had.
        chiral = spec is not None and not {"new_target", "achiral"} & {*spec, *spec["encoding"]}
        if entry.graphs is not None:
            graph = graph_sets.read(self.name, entry, chiral)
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
            data = raw_files.load(
                self.name, entry, PARSERS.get(entry.reader, raw_files.parse_graph)
            )
            graph = from_data(data, "multiclass", labelled="y" in data)
            if "y" not in data:
                graph.held_out = HeldOut(*(data[name] for name in HeldOut._fields))
        fitted = None if spec is None else spec["encoding"].get("scaling")
        scaling = self._scaling or fitted or entry.scaling
        graph.x, graph.encoding = _scale(graph.x, scaling), {"scaling": scaling}
        if entry.reader == "MoleculeNet" and not chiral:
            graph.encoding["achiral"] = True
        graph.default_split, graph.metric = entry.split, entry.metric
        return graph


def find_name(name: str) -> str | None:
    """Return the catalogue's spelling of a benchmark's name."""
    return next((known for known in CATALOGUE if _plain(known) == _plain(name)), None)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.casefold())


def _scale(x: Tensor, scaling: Scaling) -> Tensor:
    if scaling == "rows":
        # In place, since a wide bag of words takes gigabytes.
        return x.div_(torch.linalg.vector_norm(x, 1, dim=1, keepdim=True).clamp_min(1e-12))
    if scaling == "columns":
        std, mean = torch.std_mean(x, dim=0, correction=0)
        return (x - mean) / std.where(std > 0, 1.0)
    return x
