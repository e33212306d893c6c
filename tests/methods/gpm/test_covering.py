"""What GPM makes of covering walks: one answer for one graph, and a read-out of every node."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from torch.testing import assert_close

import zoo
from datamodules import Benchmark, InMemory, Molecules
from tests.support.graphs import batch_of, collection, from_nx
from tests.support.helpers import blobs, trainer
from tests.support.molecules import COMMON

SMALL = {"hidden_channels": 8, "eval_patterns": 16, "train_patterns": 8}
AWKWARD = [
    "C12C3C4C1C5C2C3C45",  # cubane
    "C12C3C1C1C2C31",  # prismane, whose atoms are alike and whose bonds are not
    "C1C2CC3CC1CC(C2)C3",  # adamantane
    "C12C3C1C1C4C2C3C14",  # a cage whose atoms all have three bonds, but are not alike
    "c1ccc(cc1)C(c1ccccc1)c1ccccc1",
    "C1CC1.C1CCCCC1",
    "C[C@H](N)C(=O)N[C@@H](Cc1ccccc1)C(=O)O",
]


def test_every_spelling_of_a_molecule_has_one_prediction():
    table = pd.DataFrame({"smiles": COMMON, "y": np.arange(len(COMMON)) + 0.5})
    run = zoo.fit("GPM", Molecules(table), max_epochs=1, diagnostics=0, run_dir="run")
    molecules = map(Chem.MolFromSmiles, [*AWKWARD, *COMMON[:10]])
    spelled = [s for m in molecules for s in Chem.MolToRandomSmilesVect(m, 6, randomSeed=1)]
    found = run.predict(Molecules(pd.DataFrame({"smiles": spelled}), allow_drift=True))
    values = found["prediction"].to_numpy().reshape(-1, 6)
    assert np.ptp(values, axis=1).max() < 1e-4 and np.ptp(values) > 0.05


@given(st.integers(1, 20), st.booleans())
def test_every_node_of_a_graph_has_the_same_share(size, training):
    graphs = [from_nx(nx.path_graph(size), 2), from_nx(nx.cycle_graph(4), 2)]
    model = zoo.GPM(collection(graphs).spec, **SMALL).train(training)
    walks = model._walks(batch_of(graphs, model.precompute_steps()), torch.tensor([0]))
    shares = walks.nodes[0, :, 0].bincount(walks.shares[0])
    met = min(size, 8 if training else 16)
    assert_close(shares[shares > 0], torch.full((met,), 1 / met))


def test_a_step_draws_a_nodes_walks_without_replacement():
    data = InMemory(blobs())
    model = zoo.GPM(data.spec, **SMALL | {"train_patterns": 16})
    batch, rows = data.precompute(model.precompute_steps()), torch.tensor([3])
    drawn, stored = (model.train(on)._walks(batch, rows).nodes[0].tolist() for on in (True, False))
    assert drawn != stored and sorted(drawn) == sorted(stored)


@pytest.mark.parametrize(("pooling", "factor"), [("mean", 1), ("sqrt", 2), ("sum", 4)])
def test_the_read_out_knows_the_size(pooling, factor):
    graphs = [from_nx(nx.empty_graph(size)) for size in (1, 4)]
    model = zoo.GPM(collection(graphs).spec, **SMALL, pooling=pooling).eval()
    output = model(batch_of(graphs, model.precompute_steps()))
    assert_close(factor * output.embeddings[0], output.embeddings[1])
    assert not torch.allclose(*output.logits, atol=1e-4)  # the default head is told the size


def test_the_product_of_a_walks_ends_finds_the_matching_leaf(monkeypatch):
    monkeypatch.setattr("datamodules.benchmarks.tree_match.TREES", 600)
    data = Benchmark("TreeNeighborsMatch3", directed=True, batch_size=32)
    form = {"semantic": "mean", "mix_weight": 0, "encoding": "none", "layout": "paper"}
    walks = {"scales": [3], "eval_patterns": 8, "train_patterns": 8, "read_out": "class_token"}
    model = zoo.GPM(data.spec, **form, **walks, end_product=True, dropout=0, lr=5e-3)
    run = trainer(max_epochs=25, limit_val_batches=0)
    run.fit(model, data)
    assert run.test(model, data, verbose=False)[0]["test/accuracy"] > 0.9


def test_consistency_leaves_the_network_training_and_its_gradients_whole():
    data = InMemory(blobs())
    model = zoo.GPM(data.spec, **SMALL, consistency=1.0)
    batch = next(iter(data.dataloader("train", model.precompute_steps())))
    with torch.autocast("cpu"):
        loss = model._consistency(model.inputs(batch), 10)
    assert all(part.training for part in model.modules())
    assert torch.autograd.grad(loss, model.network.transformer.blocks[0].value.weight)
