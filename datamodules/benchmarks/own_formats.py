"""Parse the benchmarks that no PyG class reads."""

import json
import pickle
import re
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from datamodules.benchmarks.catalogue import Entry
from datamodules.errors import require
from datamodules.files.encoders import smiles
from datamodules.segments import offsets

_REBUILD: Any = np.empty(0).__reduce__()[0]  # what a pickled array calls


def add_masks(data: Data, parts: Sequence[Tensor], size: int) -> Data:
    for name, items in zip(("train", "val", "test"), parts, strict=True):
        data[f"{name}_mask"] = torch.zeros(size, dtype=torch.bool).index_fill_(0, items, True)
    return data


def social(entry: Entry, folder: Path) -> Data:
    """Twitch and Deezer: CSV files of edges and labels, and each node's feature numbers in JSON."""
    about = entry.arguments
    stem = folder / about["name"]
    labels = pd.read_csv(f"{stem}_target.csv").drop_duplicates(about["id"]).set_index(about["id"])
    y = torch.tensor(labels[about["label"]].loc[range(len(labels))].to_numpy(dtype=np.int64))
    listed = json.loads(Path(f"{stem}_features.json").read_text(encoding="utf-8"))
    rows = np.repeat([int(node) for node in listed], [len(own) for own in listed.values()])
    x = torch.zeros(len(y), about["features"])
    x[rows, list(chain.from_iterable(listed.values()))] = 1
    return Data(x, torch.tensor(pd.read_csv(f"{stem}_edges.csv").to_numpy()).T.contiguous(), y=y)


def citations(entry: Entry, folder: Path) -> Data:
    """A MATLAB file. A paper in several classes counts as in the first."""
    from scipy.io import loadmat

    matrices = loadmat(str(folder / f"{entry.arguments['name']}.mat"))
    x, groups, edges = (sp.coo_array(matrices[key]) for key in ("attrb", "group", "network"))
    y = np.where(groups.sum(1) > 0, groups.toarray().argmax(1), -1)
    edge_index = torch.tensor(np.stack(edges.nonzero())).long()
    return Data(torch.from_numpy(x.astype(np.float32).toarray()), edge_index, y=torch.tensor(y))


def filtered(entry: Entry, folder: Path) -> Data:
    """NumPy arrays, with each undirected edge once and a row of each mask for each split."""
    with np.load(folder / entry.files) as file:
        arrays = {key: torch.from_numpy(file[key]) for key in file}
    edges = to_undirected(arrays["edges"].T)
    masks = {f"{part}_mask": arrays[f"{part}_masks"].T for part in ("train", "val", "test")}
    return Data(arrays["node_features"], edges, y=arrays["node_labels"], **masks)


def _read_ogb(folder: Path, name: str, dtype: str = "int64") -> Tensor:
    """Read one of OGB's CSV files directly: its package unpickles, and goes online on import."""
    frame = pd.read_csv(folder / f"{name}.csv.gz", header=None, dtype=dtype)
    return torch.from_numpy(frame.to_numpy(copy=True)).contiguous()


def ogb(entry: Entry, folder: Path) -> Data:
    """One graph with labelled nodes, or a collection of molecules."""
    raw, edges = partial(_read_ogb, folder / "raw"), _read_ogb(folder, "raw/edge").T
    if entry.arguments["name"] == "products":  # undirected, with each edge stored once
        edges = torch.cat([edges, edges.flip(0)], dim=1)
    if entry.graphs is None:
        data = Data(raw("node-feat", "float32"), edges, y=raw("node-label"))
    else:
        ptr = offsets(raw("num-node-list")[:, 0])
        edges = edges + ptr[:-1].repeat_interleave(raw("num-edge-list")[:, 0])
        x, edge_attr = raw("node-feat", "uint8"), raw("edge-feat", "uint8")
        data = Data(x, edges, edge_attr, raw("graph-label", "float64"), ptr=ptr)
    split = folder / "split" / entry.arguments["split"]
    parts = [_read_ogb(split, part)[:, 0] for part in ("train", "valid", "test")]
    return add_masks(data, parts, len(data.y))


def ogb_links(entry: Entry, folder: Path) -> Data:
    """The graph holds the training edges. The later ones and their negatives are NumPy arrays."""
    data = Data(_read_ogb(folder, "raw/node-feat", "float32"), _read_ogb(folder, "raw/edge").T)
    arrays = [(_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    with torch.serialization.safe_globals([*arrays, np.ndarray, np.dtype, np.dtypes.Int64DType]):
        for part, name in (("val", "valid"), ("test", "test")):
            file = folder / "split" / entry.arguments["split"] / f"{name}.pt"
            stored = torch.load(file, weights_only=True)
            data[part] = torch.as_tensor(stored["edge"])
            data[f"{part}_negatives"] = torch.as_tensor(stored["edge_neg"])
    return data


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _REBUILD if name == "_reconstruct" else getattr(np, name)
        raise pickle.UnpicklingError(f"its split holds a {module}.{name}, not just arrays")


def peptides(entry: Entry, folder: Path) -> Data:
    """The Long Range Graph Benchmark's own layout: a table of SMILES, and a pickled split."""
    frame = pd.read_csv(folder / "raw" / "peptide_multi_class_dataset.csv.gz")
    with (folder / "splits_random_stratified_peptide.pickle").open("rb") as file:
        split = _ArraysOnly(file).load()
    y = torch.tensor([json.loads(labels) for labels in frame["labels"]])
    union = Data(**smiles.to_graphs(frame["smiles"].tolist()), y=y)
    parts = [torch.tensor(split[part].astype(np.int64)) for part in ("train", "val", "test")]
    return add_masks(union, parts, len(y))


def read_reviews(path: Path) -> tuple[list[str], dict[str, Any]]:
    """Return MRD's texts, and the fields of their collection."""
    require(path.is_file(), f"There is no file {path}.")
    with path.open(encoding="utf-8", errors="replace") as file:
        rows = [line.split("\t", 2) for line in file]
    for line, row in enumerate(rows, start=1):
        whole = len(row) == 3 and re.fullmatch(r"-?\d*\.?\d+", row[1].strip())
        require(whole, f"{path}, line {line}: expected an id, a rating and a text, between tabs.")
    y = torch.tensor([[float(rating)] for _, rating, _ in rows], dtype=torch.float64)
    fields = {"y": y, "target_kind": "regression", "targets": ["rating"]}
    return [text for _, _, text in rows], fields | {"ids": [name for name, _, _ in rows]}


PARSERS = {
    parse.__name__: parse for parse in (social, citations, filtered, ogb, ogb_links, peptides)
}
