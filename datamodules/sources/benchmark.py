"""Public benchmarks by name."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.base import GraphDataModule
from datamodules.benchmarks import graph_sets, raw_files, text_sets
from datamodules.benchmarks.catalogue import CATALOGUE, Entry, Scaling, find_name
from datamodules.benchmarks.own_formats import PARSERS
from datamodules.data_options import DataOptions
from datamodules.errors import UsageError, require, suggest
from datamodules.files.options import TextOptions
from datamodules.graph import GraphData, HeldOut
from datamodules.options import REQUIRED, option
from datamodules.pyg import from_data
from datamodules.spec import Spec


class BenchmarkOptions(DataOptions):
    """The options of `Benchmark`."""

    positional = ("name",)

    name: str = option(
        REQUIRED, "The benchmark, in any letter case. `python -m zoo list` names them all."
    )
    scaling: Scaling | None = option(
        None,
        "`rows` divides each node's features by their absolute sum, `columns` standardises each "
        "feature over all nodes, and `none` leaves them. Defaults to the benchmark's usual one.",
    )
    vectors: str | Path | None = option(
        None, "For MRD and 20News, a file of word vectors, as in `Documents`."
    )
    max_tokens: int | None = option(
        None, "For MRD and 20News, the tokens after which a document ends. Defaults to 1,000."
    )


class Benchmark(GraphDataModule):
    """A public benchmark with its usual split and metric.

    Its files are kept in `ZOO_DATA_DIR`, and downloaded there if they are missing.
    """

    options: BenchmarkOptions

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        given = self.options
        if (name := find_name(given.name)) is None:
            hint = suggest(given.name, CATALOGUE)
            raise UsageError(f"There is no benchmark named {given.name!r}. {hint}")
        self.name: str = name
        reader = CATALOGUE[name].reader
        self._text = TextOptions(vectors=given.vectors, max_tokens=given.max_tokens)
        self.reads_alike = reader not in text_sets.READERS  # whose words follow the split
        require(
            reader != "ogb_links" or given.task in (None, "link"),
            f"{name} has links to predict, and no labels.",
        )
        if reader in text_sets.READERS:
            require(
                given.scaling in (None, "none") and not given.directed,
                f"scaling and directed do not apply to {name}, which is text.",
            )
        else:
            require(
                self._text == TextOptions(),
                f"vectors and max_tokens do not apply to {name}, which is not text.",
            )

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | self._text.files()

    def read(self, spec: Spec | None) -> GraphData:
        entry = raw_files.layout(CATALOGUE[self.name])
        if entry.reader in text_sets.READERS:
            split, seed = self.choose_split, self.split_seed
            return text_sets.read(self.name, entry, self._text, spec, split, seed)
        graph: GraphData
        # A model that was fitted with such scaffolds must be scored on the split that it had.
        chiral = spec is not None and not {"new_target", "achiral"} & {*spec, *spec["encoding"]}
        if entry.graphs is not None:
            graph = graph_sets.read(self.name, entry, chiral)
            require(
                self.options.scaling in (None, "none") or not graph.node_categories,
                f"scaling does not apply to {self.name}, whose features are categories.",
            )
        elif entry.reader == "sklearn":
            from sklearn import datasets

            table = getattr(datasets, entry.arguments["loader"])()
            data = Data(torch.tensor(table.data), y=torch.tensor(table.target))
            graph = from_data(data, classes=[str(name) for name in table.target_names])
        else:
            data = raw_files.load(self.name, entry, PARSERS.get(entry.reader, _parse_pyg))
            graph = from_data(data, labelled="y" in data)
            if "y" not in data:
                graph.held_out = HeldOut(*(data[name] for name in HeldOut._fields))
                graph.links_only = True
        fitted = None if spec is None else spec["encoding"].get("scaling")
        scaling = self.options.scaling or fitted or entry.scaling
        graph.x, graph.encoding = _scale(graph.x, scaling), {"scaling": scaling}
        if entry.reader == "MoleculeNet" and not chiral:
            graph.encoding["achiral"] = True
        graph.default_split, graph.metric = entry.split, entry.metric
        return graph


def _parse_pyg(entry: Entry, folder: Path) -> Data:
    return raw_files.read_pyg(entry, folder)[0][0]


def _scale(x: Tensor, scaling: Scaling) -> Tensor:
    if scaling == "rows":
        # In place, since a wide bag of words takes gigabytes.
        return x.div_(torch.linalg.vector_norm(x, 1, dim=1, keepdim=True).clamp_min(1e-12))
    if scaling == "columns":
        std, mean = torch.std_mean(x, dim=0, correction=0)
        return (x - mean) / std.where(std > 0, 1.0)
    return x
