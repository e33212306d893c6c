"""Tiny benchmarks of many graphs, in their true file formats."""

import pickle

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj, to_undirected

from datamodules.benchmarks.catalogue import CATALOGUE
from datamodules.benchmarks.raw_files import data_dir

COUNT = 24
PARTS = {"train": range(12), "val": range(12, 18), "test": range(18, COUNT)}
PEPTIDES = [f"NC{'C' * (i % 5)}C(=O)NCC(=O)O" for i in range(COUNT)]


def contents(name):
    """Return rings of 3 to 7 nodes, with the features and labels that the set's files have."""
    about, random = CATALOGUE[name].graphs, torch.Generator().manual_seed(0)
    graphs = []
    for i in range(COUNT):
        nodes = torch.arange(3 + i % 5)
        edge_index = to_undirected(torch.stack([nodes, nodes.roll(1)]))
        if about.edge_categories:
            x = (nodes[:, None] + i) % torch.tensor(about.node_categories)
            edge_attr = edge_index.sum(0)[:, None] % torch.tensor(about.edge_categories)
            edge_attr = edge_attr.clamp_min(1) if name.startswith("ZINC") else edge_attr
        else:
            x = torch.rand(len(nodes), 3, generator=random)
            edge_attr = torch.rand(edge_index.size(1), 2, generator=random)
        y = nodes % 3 if about.level == "node" else torch.tensor([i % 2])
        if about.kind == "multilabel":
            y = ((torch.arange(10) + i) % 2).float()[None]
        elif about.kind == "regression":
            y = torch.rand(1, 1 if about.targets else 11, generator=random)
        graphs.append(Data(x, edge_index, edge_attr, y))
    return graphs


def write(name):
    entry = CATALOGUE[name]
    folder = data_dir() / entry.folder
    folder.mkdir(parents=True, exist_ok=True)
    graphs = contents(name)
    WRITERS.get(entry.reader, _tu)(
        folder, name, {part: [graphs[i] for i in PARTS[part]] for part in PARTS}
    )


def write_peptide_table():
    folder = data_dir() / "peptides-functional"
    (folder / "raw").mkdir(parents=True)
    labels = [str(graph.y[0].long().tolist()) for graph in contents("Peptides-func")]
    table = pd.DataFrame({"smiles": PEPTIDES, "labels": labels})
    table.to_csv(folder / "raw" / "peptide_multi_class_dataset.csv.gz", index=False)
    split = {part: np.array(rows) for part, rows in PARTS.items()}
    (folder / "splits_random_stratified_peptide.pickle").write_bytes(pickle.dumps(split, 4))
    return folder


def _zinc(folder, name, parts):
    for part, graphs in parts.items():
        molecules = [
            {
                "atom_type": g.x[:, 0].to(torch.int8),
                "bond_type": to_dense_adj(g.edge_index, edge_attr=g.edge_attr[:, 0])[0],
                "logP_SA_cycle_normalized": g.y[0],
            }
            for g in graphs
        ]
        first = int(name == "ZINC")  # the subset leaves one molecule out
        (folder / f"{part}.pickle").write_bytes(pickle.dumps(molecules[-1:] * first + molecules))
        (folder / f"{part}.index").write_text("".join(f"{first + i}," for i in range(len(graphs))))


def _long_range(folder, name, parts):
    for part, graphs in parts.items():
        records = [(g.x, g.edge_attr, g.edge_index, g.y) for g in graphs]
        if name.endswith("SP"):
            (folder / f"{part}.pickle").write_bytes(pickle.dumps(records))
        else:
            torch.save(records, folder / f"{part}.pt")


def _gnn_benchmark(folder, name, parts):
    def record(g):
        if name in ("PATTERN", "CLUSTER"):
            return {"x": g.x, "edge_index": g.edge_index, "y": g.y}
        return g.to_dict() | {"x": g.x[:, :1], "pos": g.x[:, 1:], "edge_attr": g.edge_attr[:, 0]}

    torch.save([list(map(record, graphs)) for graphs in parts.values()], folder / f"{name}_v2.pt")


def _malnet(folder, name, parts):
    lists = folder / "split_info_tiny" / "type"
    lists.mkdir(parents=True)
    for part, graphs in parts.items():
        names = [f"type{int(g.y)}/family/{part}{i}" for i, g in enumerate(graphs)]
        (lists / f"{part}.txt").write_text("".join(f"{name}\n" for name in names))
        for name, graph in zip(names, graphs, strict=True):
            file = folder / "malnet-graphs-tiny" / f"{name}.edgelist"
            file.parent.mkdir(parents=True, exist_ok=True)
            calls = "".join(f"{s}\t{t}\n" for s, t in graph.edge_index.T.tolist() if s < t)
            file.write_text("# header\n" * 5 + calls)


def _ogb(folder, name, parts):
    graphs = [graph for graphs in parts.values() for graph in graphs]
    once = [g.edge_index[0] < g.edge_index[1] for g in graphs]
    tables = {
        "raw/node-feat": torch.cat([g.x for g in graphs]),
        "raw/edge": torch.cat([g.edge_index.T[own] for g, own in zip(graphs, once, strict=True)]),
        "raw/edge-feat": torch.cat([g.edge_attr[own] for g, own in zip(graphs, once, strict=True)]),
        "raw/graph-label": torch.cat([g.y for g in graphs]),
        "raw/num-node-list": [g.num_nodes for g in graphs],
        "raw/num-edge-list": [g.num_edges // 2 for g in graphs],
    }
    for part, rows in zip(("train", "valid", "test"), PARTS.values(), strict=True):
        tables[f"split/scaffold/{part}"] = rows
    for table, values in tables.items():
        (folder / table).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(np.asarray(values)).to_csv(
            folder / f"{table}.csv.gz", header=False, index=False
        )


def _tu(folder, name, parts):
    """The social sets, which have no features."""
    union = Batch.from_data_list([graph for graphs in parts.values() for graph in graphs])
    tables = {"A": union.edge_index.T, "graph_indicator": union.batch, "graph_labels": union.y}
    for table, values in tables.items():
        np.savetxt(folder / f"{name}_{table}.txt", values + 1, fmt="%d", delimiter=", ")


WRITERS = {
    "ZINC": _zinc,
    "LRGBDataset": _long_range,
    "GNNBenchmarkDataset": _gnn_benchmark,
    "MalNetTiny": _malnet,
    "ogb": _ogb,
}
NAMES = [name for name, entry in CATALOGUE.items() if entry.graphs and entry.reader in WRITERS]
SOCIAL = ["IMDB-BINARY", "COLLAB", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K"]
