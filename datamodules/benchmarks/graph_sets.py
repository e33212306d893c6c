"""Read the benchmarks that are collections of graphs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import LocalDegreeProfile
from torch_geometric.utils import to_undirected

from datamodules.benchmarks import pretraining, raw_files, tree_match
from datamodules.benchmarks.catalogue import CATALOGUE, Entry
from datamodules.benchmarks.own_formats import PARSERS, add_masks
from datamodules.errors import require
from datamodules.files.columns.targets import read_labels
from datamodules.files.encoders import smiles
from datamodules.files.graphs import molecules
from datamodules.files.tables import read_table
from datamodules.graph import GraphCollection
from datamodules.pyg import from_union, join
from datamodules.splitting.listed import from_masks
from datamodules.splitting.splits import fold

_FOLDS = 10
_SOURCE_AND_ASSAYS = ("ogbg-molhiv", "ESOL", "FreeSolv", "BBBP")


def read(name: str, entry: Entry, chiral_scaffolds: bool) -> GraphCollection:
    assert entry.graphs is not None
    about = entry.graphs
    if entry.reader == "MoleculeNet":
        folder = raw_files.locate(name, entry)
        files = list(folder.glob("*.csv"))
        require(len(files) == 1, f"{folder} must hold one CSV file, not {len(files)}.")
        table = read_table(files[0])
        labels = read_labels(table, list(about.targets), about.kind, None)
        scaffolds = partial(smiles.scaffolds, chiral=chiral_scaffolds)
        parsed = molecules.parse_column(table, "smiles")
        return molecules.collect(table, "smiles", scaffolds, **parsed, **labels)
    if entry.reader == "trees":
        return tree_match.generate(entry.arguments["depth"])
    codes = {"node_categories": about.node_categories, "edge_categories": about.edge_categories}
    if entry.reader == "descriptors":
        hiv, *assays = (read(each, CATALOGUE[each], False) for each in _SOURCE_AND_ASSAYS)
        union, names = pretraining.build(hiv, assays)
        graphs = from_union(union, about.kind, None, **codes)
        graphs.targets = names
        return graphs
    if entry.reader == "cycles":
        from datamodules.benchmarks import cycles  # and with it networkx

        union = _consecutive(cycles.load(entry.arguments["length"]), cycles.PARTS)
    else:
        union = raw_files.load(name, entry, PARSERS.get(entry.reader, _parse_pyg))
    graphs = from_union(union, about.kind, None, **codes)
    graphs.targets = about.targets or graphs.targets
    if "train_mask" in union:
        graphs.splits = from_masks(union.train_mask, union.val_mask, union.test_mask)
    else:
        graphs.splits = [fold(graphs, number, _FOLDS, seed=0) for number in range(_FOLDS)]
    return graphs


def _consecutive(union: Data, sizes: Sequence[int]) -> Data:
    return add_masks(union, torch.arange(sum(sizes)).split(list(sizes)), sum(sizes))


def _parse_pyg(entry: Entry, folder: Path) -> Data:
    assert entry.graphs is not None
    parts = () if entry.reader == "TUDataset" else ("train", "val", "test")
    datasets = raw_files.read_pyg(entry, folder, parts)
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
