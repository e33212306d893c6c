"""The benchmarks that are collections of graphs."""

import pickle
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from rdkit import Chem
from torch.testing import assert_close
from torch_geometric.data import Batch

from datamodules import Benchmark, UsageError
from datamodules.benchmarks import cycles, raw_files
from datamodules.benchmarks.catalogue import CATALOGUE
from tests.support import miniature_sets
from tests.support.graphs import any_graph
from tests.support.miniature_texts import NAMES as TEXTS

# graphs, nodes, directed edges, outputs
REAL = {
    "MUTAG": (188, 3371, 7442, 2),
    "PROTEINS": (1113, 43471, 162088, 2),
    "ENZYMES": (600, 19580, 74564, 6),
    "IMDB-BINARY": (1000, 19773, 193062, 2),
    "DD": (1178, 334925, 1686092, 2),
    "ESOL": (1128, 14991, 30856, 1),
    "FreeSolv": (642, 5600, 10770, 1),
    "BBBP": (2050, 49068, 105842, 2),
    "ogbg-molhiv": (41127, 1049163, 2259376, 2),
}
GENERATED = ("Cycles3", "Cycles4", "Cycles5", *(f"TreeNeighborsMatch{r}" for r in range(2, 8)))


def test_every_collection_is_covered():
    collections = {name for name, entry in CATALOGUE.items() if entry.graphs}
    miniatures = {*miniature_sets.NAMES, *miniature_sets.SOCIAL, *TEXTS}
    assert {*REAL, "HIV", "HIV-descriptors", *GENERATED, *miniatures} == collections


@pytest.mark.parametrize("name", REAL)
def test_real_files(name, real_data):
    if raw_files.find(CATALOGUE[name]) is None:
        pytest.skip(f"{name} is not on disk")
    data = Benchmark(name)
    graph = data.graph
    sizes = graph.num_items, len(graph.x), graph.edge_index.size(1), data.spec["num_outputs"]
    assert sizes == REAL[name]
    assert sorted(torch.cat(data.split).tolist()) == graph.ptr.diff().nonzero()[:, 0].tolist()
    if name == "ogbg-molhiv":
        assert [int(graph.y[part].sum()) for part in data.split] == [1232, 81, 130]


def test_a_sample_of_the_real_hiv_file(real_data, monkeypatch, tmp_path):
    """RDKit takes half a minute over all of it."""
    entry = CATALOGUE["HIV"]
    if (folder := raw_files.find(entry)) is None:
        pytest.skip("HIV is not on disk")
    table = pd.read_csv(folder / "HIV.csv")[::50]
    monkeypatch.setenv("ZOO_DATA_DIR", str(tmp_path))
    (tmp_path / entry.folder).mkdir(parents=True)
    table.to_csv(tmp_path / entry.folder / "HIV.csv", index=False)
    data, molecules = Benchmark("HIV"), [Chem.MolFromSmiles(text) for text in table["smiles"]]
    graph, atoms = data.graph, [m.GetNumAtoms() if m else 0 for m in molecules]
    assert graph.ptr.diff().tolist() == atoms
    assert graph.edge_index.size(1) == 2 * sum(m.GetNumBonds() for m in molecules if m)
    assert graph.y.tolist() == table["HIV_active"].tolist()
    assert sorted(torch.cat(data.split).tolist()) == np.flatnonzero(atoms).tolist()


@pytest.mark.parametrize("name", miniature_sets.NAMES)
def test_miniatures(name):
    miniature_sets.write(name)
    expected = Batch.from_data_list(miniature_sets.contents(name))
    for _ in ("parsed", "cached"):
        data = Benchmark(name, scaling="none")
        graph = data.graph
        assert_close([graph.ptr, graph.edge_index], [expected.ptr, expected.edge_index])
        assert_close(graph.y.flatten(), expected.y.flatten(), check_dtype=False)
        if name != "MalNet-Tiny":
            assert_close(graph.x, expected.x, check_dtype=False)
        if name not in ("MalNet-Tiny", "PATTERN", "CLUSTER"):
            width = 1 if name in ("MNIST", "CIFAR10") else None
            assert_close(graph.edge_attr, expected.edge_attr[:, :width], check_dtype=False)
        assert [p.tolist() for p in data.split] == [*map(list, miniature_sets.PARTS.values())]
    assert next(iter(data.train_dataloader())).x.size(1) == data.spec["num_features"]


@pytest.mark.parametrize("name", miniature_sets.SOCIAL)
def test_a_social_sets_feature_is_the_degree(name):
    miniature_sets.write(name)
    data = Benchmark(name)
    assert data.graph.y.tolist() == [0, 1] * 12 and len(data.graph.splits) == 10
    assert (next(iter(data.train_dataloader())).x.argmax(1) == 2).all()


@pytest.mark.parametrize(("depth", "count"), [(2, 96), (4, 4000)])
def test_a_trees_label_is_the_value_under_its_roots_key(depth, count):
    graph, leaves = Benchmark(f"TreeNeighborsMatch{depth}", directed=True).graph, 2**depth
    x, y = graph.x.view(count, -1, 2), graph.y.view(count, -1)
    keys, values = x[:, -leaves:].unbind(2)
    assert torch.equal(values[keys == x[:, :1, 0]].long() - 1, y[:, 0]) and (y[:, 1:] < 0).all()
    assert (values.sort().values == torch.arange(leaves) + 1).all()
    assert len(x.unique(dim=0)) == count
    tree = nx.DiGraph(graph.edge_index[:, : 2 * leaves - 2].T.tolist())
    assert nx.utils.graphs_equal(tree, nx.balanced_tree(2, depth, nx.DiGraph))


def test_the_peptides_table_and_its_pickled_split():
    split = miniature_sets.write_peptide_table() / "splits_random_stratified_peptide.pickle"
    data = Benchmark("Peptides-func")
    assert data.graph.ptr.diff()[:3].tolist() == [9, 10, 11] and data.graph.y.shape == (24, 10)
    assert data.split.val.tolist() == list(miniature_sets.PARTS["val"])
    split.write_bytes(pickle.dumps({"train": Path("not an array")}))
    with pytest.raises(UsageError, match="not just arrays"):
        _ = Benchmark("Peptides-func").graph


@given(any_graph(9))
def test_cycle_counts_equal_an_enumeration(graph):
    expected = np.zeros((len(graph), 3))
    for cycle in nx.simple_cycles(graph, length_bound=5):
        expected[cycle, len(cycle) - 3] += 1
    assert np.array_equal(cycles.count_cycles(nx.to_numpy_array(graph)), expected)


@pytest.mark.parametrize("length", [3, 4, 5])
def test_the_generated_set(length, monkeypatch):
    monkeypatch.setattr(cycles, "PARTS", (12, 4, 4))
    data = Benchmark(f"Cycles{length}")
    graph = data.graph
    assert (data.spec["level"], data.spec["metric"]) == ("node", "normalised_mae")
    assert set(graph.ptr.diff().tolist()) == {10, 15, 20, 30} and (graph.x == 1).all()
    found = nx.simple_cycles(nx.Graph(graph.edge_index.T.tolist()), length_bound=length)
    counts = Counter(node for cycle in found if len(cycle) == length for node in cycle)
    assert graph.y[:, 0].tolist() == [counts[node] for node in range(len(graph.x))]
    unit = graph.y[: graph.ptr[16]].std(correction=0)
    assert data.spec["target_spread"] == pytest.approx([float(unit)])
    assert_close(cycles.generate(), cycles.generate())
