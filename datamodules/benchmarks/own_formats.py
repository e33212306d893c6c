"""Parse the single graphs that no PyG class reads."""

import json
from itertools import chain
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from datamodules.benchmarks import raw_files
from datamodules.benchmarks.catalogue import Entry


def social(entry: Entry, folder: Path) -> Data:
    """Twitch and Deezer: CSV files of edges and labels, and each node's feature numbers in JSON."""
    import pandas as pd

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


def ogb_links(entry: Entry, folder: Path) -> Data:
    """The graph holds the training edges. The later ones and their negatives are NumPy arrays."""
    data = Data(
        raw_files.read_ogb(folder, "raw/node-feat", "float32"),
        raw_files.read_ogb(folder, "raw/edge").T,
    )
    rebuild = np.empty(0).__reduce__()[0]
    arrays = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    with torch.serialization.safe_globals([*arrays, np.ndarray, np.dtype, np.dtypes.Int64DType]):  # type: ignore[list-item]
        for part, name in (("val", "valid"), ("test", "test")):
            file = folder / "split" / entry.arguments["split"] / f"{name}.pt"
            stored = torch.load(file, weights_only=True)
            data[part] = torch.as_tensor(stored["edge"])
            data[f"{part}_negatives"] = torch.as_tensor(stored["edge_neg"])
    return data


PARSERS = {"social": social, "citations": citations, "ogb_links": ogb_links}
