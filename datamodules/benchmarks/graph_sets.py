"""Read the benchmarks that are collections of graphs."""

import json
import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import LocalDegreeProfile
from torch_geometric.utils import to_undirected

from datamodules.benchmarks import raw_files, tree_match
from datamodules.benchmarks.catalogue import Entry
from datamodules.cache import Cache
from datamodules.errors import UsageError, require
from datamodules.files.columns.targets import read_labels
from datamodules.files.encoders import smiles
from datamodules.files.graphs import molecules
from datamodules.files.tables import read_table
from datamodules.graph import GraphCollection, offsets
from datamodules.pyg import from_union, join
from datamodules.splitting.listed import from_masks
from datamodules.splitting.splits import fold

_FOLDS = 10


def read(name: str, entry: Entry, chiral_scaffolds: bool = False) -> GraphCollection:
    assert entry.graphs is not None
    about = entry.graphs
    if entry.reader == "MoleculeNet":
        files = list(raw_files.locate(name, entry).glob("*.csv"))
        require(
            len(files) == 1, f"{raw_files.find(entry)} must hold one CSV file, not {len(files)}."
        )
        table = read_table(files[0])
        labels = read_labels(table, list(about.targets), about.kind, None)
        scaffolds = partial(smiles.scaffolds, chiral=chiral_scaffolds)
        parsed = molecules.parse_column(table, "smiles")
        return molecules.collect(table, "smiles", scaffolds, **parsed, **labels)
    if entry.reader == "trees":
        return tree_match.generate(entry.arguments["depth"])
    if entry.reader == "cycles":
        union = _cycles(entry.arguments["length"])
    else:
        parsers = {"ogb": _parse_ogb, "peptides": _parse_peptides}
        union = raw_files.load(name, entry, parsers.get(entry.reader, _parse_pyg))
    graphs = from_union(union, about.kind, None, about.node_categories, about.edge_categories)
    graphs.targets = about.targets or graphs.targets
    if "train_mask" in union:
        graphs.splits = from_masks(union.train_mask, union.val_mask, union.test_mask)
    else:
        graphs.splits = [fold(graphs, number, _FOLDS, seed=0) for number in range(_FOLDS)]
    return graphs


def _consecutive(union: Data, sizes: Sequence[int]) -> Data:
    return raw_files.add_masks(union, torch.arange(sum(sizes)).split(list(sizes)), sum(sizes))


def _cycles(length: int) -> Data:
    from datamodules.benchmarks import cycles

    parameters = {"parts": cycles.PARTS}
    tensors = Cache().fetch(
        "Cycles", cycles.generate, version=1, parameters=parameters, contents=[]
    )
    return _consecutive(cycles.as_union(tensors, length), cycles.PARTS)


def _parse_pyg(entry: Entry, folder: Path) -> Data:
    assert entry.graphs is not None
    parts = () if entry.reader == "TUDataset" else ("train", "val", "test")
    try:
        datasets = raw_files.read_pyg(entry, folder, parts)
    except KeyError:
        if entry.reader != "ZINC" or entry.arguments["subset"]:
            raise
        raise UsageError(
            f"{folder} holds only ZINC's subset. Move it away to download the full set."
        ) from None
    graphs = [graph for dataset in datasets for graph in dataset]
    union = join(graphs, entry.graphs.level)
    if graphs[0].pos is not None:  # superpixels
        union.x = torch.cat([union.x, torch.cat([graph.pos for graph in graphs])], dim=1)
    if union.x is None:
        union.x = _from_degrees(union, entry)
    elif entry.graphs.node_categories:
        union.x, union.edge_attr = (t.view(len(t), -1).byte() for t in (union.x, union.edge_attr))
    return _consecutive(union, [len(dataset) for dataset in datasets]) if parts else union


def _from_degrees(union: Data, entry: Entry) -> torch.Tensor:
    """The usual features of a graph without any: its degrees, or their local profile."""
    size = int(union.ptr[-1])
    edge_index = to_undirected(union.edge_index, num_nodes=size)
    if entry.reader == "MalNetTiny":
        return LocalDegreeProfile()(Data(edge_index=edge_index, num_nodes=size)).x.log1p()
    degrees = edge_index[0].bincount(minlength=size)
    if entry.graphs is not None and entry.graphs.node_categories:
        return degrees.clamp_max(entry.graphs.node_categories[0] - 1).short()[:, None]
    return torch.nn.functional.one_hot(degrees).float()


def _parse_ogb(entry: Entry, folder: Path) -> Data:
    table = partial(raw_files.read_ogb, folder)
    ptr, edge_counts = offsets(table("raw/num-node-list")[:, 0]), table("raw/num-edge-list")[:, 0]
    edge_index = table("raw/edge").T + ptr[:-1].repeat_interleave(edge_counts)
    x, edge_attr = table("raw/node-feat", "uint8"), table("raw/edge-feat", "uint8")
    union = Data(x, edge_index, edge_attr, table("raw/graph-label", "float64"), ptr=ptr)
    return raw_files.add_masks(union, raw_files.ogb_split(entry, folder), len(ptr) - 1)


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return np.empty(0).__reduce__()[0] if name == "_reconstruct" else getattr(np, name)
        raise pickle.UnpicklingError(f"its split holds a {module}.{name}, not just arrays")


def _parse_peptides(entry: Entry, folder: Path) -> Data:
    """The Long Range Graph Benchmark's own layout: a table of SMILES, and a pickled split."""
    import pandas as pd

    frame = pd.read_csv(folder / "raw" / "peptide_multi_class_dataset.csv.gz")
    with (folder / "splits_random_stratified_peptide.pickle").open("rb") as file:
        split = _ArraysOnly(file).load()
    y = torch.tensor([json.loads(labels) for labels in frame["labels"]])
    union = Data(**smiles.to_graphs(frame["smiles"].tolist()), y=y)
    parts = [torch.tensor(split[part].astype(np.int64)) for part in ("train", "val", "test")]
    return raw_files.add_masks(union, parts, len(y))
