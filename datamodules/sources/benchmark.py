"""Public benchmarks by name."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.base import GraphDataModule
from datamodules.benchmarks import graph_sets, raw_files
from datamodules.benchmarks.catalogue import CATALOGUE, Entry, Scaling, find_name
from datamodules.benchmarks.own_formats import PARSERS, read_reviews
from datamodules.data_options import DataOptions
from datamodules.errors import UsageError, require, suggest
from datamodules.files.formats.text_folders import read_folder
from datamodules.files.graphs.documents import from_texts
from datamodules.files.options import TextOptions
from datamodules.graph import GraphData, HeldOut
from datamodules.pyg import from_data
from datamodules.spec import Spec

_TEXT_READERS = ("reviews", "newsgroups")


class BenchmarkOptions(DataOptions):
    """The options of `Benchmark`."""

    positional = ("name",)

    name: str
    """The benchmark, in any letter case. `python -m zoo list` names them all."""
    scaling: Scaling | None = None
    """`rows` divides each node's features by their absolute sum, `columns` standardises each
    feature over all nodes, `binary` makes 1 of all but 0, and `none` leaves them. Defaults to the
    benchmark's usual one."""
    vectors: str | Path | None = None
    """For MRD and 20News, a file of word vectors, as in `Documents`."""
    max_tokens: int | None = None
    """For MRD and 20News, the tokens after which a document ends. Defaults to 1,000."""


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
        self.reads_alike = reader not in _TEXT_READERS  # whose words follow the split
        possible = reader != "ogb_links" or given.task in (None, "link")
        require(possible, f"{name} has links to predict, and no labels.")
        text = reader in _TEXT_READERS
        unscaled = given.scaling in (None, "none") and not given.directed
        require(
            unscaled or not text, f"scaling and directed do not apply to {name}, which is text."
        )
        unused = not text and self._text != TextOptions()
        require(not unused, f"vectors and max_tokens do not apply to {name}, which is not text.")

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | self._text.files()

    def read(self, spec: Spec | None) -> GraphData:
        entry = raw_files.layout(CATALOGUE[self.name])
        if entry.reader in _TEXT_READERS:
            return self._read_texts(entry, spec)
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
            graph = from_data(data, "multiclass", [str(name) for name in table.target_names])
        else:
            data = raw_files.load(self.name, entry, PARSERS.get(entry.reader, _parse_pyg))
            graph = from_data(data, "multiclass" if "y" in data else None)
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

    def _read_texts(self, entry: Entry, spec: Spec | None) -> GraphData:
        folder, seed = raw_files.locate(self.name, entry), self.split_seed
        if entry.reader == "reviews":
            texts, fields = read_reviews(folder / "mrd.txt")
        else:
            texts, fields = read_folder(folder, spec, seed, lambda path: path.read_text("latin-1"))
        fields |= {"default_split": entry.split, "metric": entry.metric}
        place = fields["ids"].__getitem__
        return from_texts(texts, place, self._text, spec, self.choose_split, public=True, **fields)


def _parse_pyg(entry: Entry, folder: Path) -> Data:
    return raw_files.read_pyg(entry, folder)[0][0]


def _scale(x: Tensor, scaling: Scaling) -> Tensor:
    if scaling == "rows":
        # In place, since a wide bag of words takes gigabytes.
        return x.div_(torch.linalg.vector_norm(x, 1, dim=1, keepdim=True).clamp_min(1e-12))
    if scaling == "binary":
        return x.ne_(0)
    if scaling == "columns":
        std, mean = torch.std_mean(x, dim=0, correction=0)
        return (x - mean) / std.where(std > 0, 1.0)
    return x
