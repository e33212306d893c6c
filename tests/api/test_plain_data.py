"""A fitted model on ordinary PyG data, and a run that predicts again and again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.utils import from_smiles

import zoo
from datamodules import GraphFiles, InMemory, Molecules, UsageError
from tests.support.easy import SMALL
from tests.support.graphs import rings_and_trees
from tests.support.helpers import ROOT, blobs, trainer, write_files


def fitted(name, data):
    model = getattr(zoo, name)(data.spec, **SMALL[name])
    trainer(max_epochs=1).fit(model, data)
    return model.eval()


def predicted(model, graphs):
    parts = trainer().predict(model, InMemory(graphs, allow_drift=True))
    return torch.cat([part["prediction"] for part in parts]).float()


@pytest.mark.parametrize("name", SMALL)
def test_the_nodes_of_a_graph_and_of_a_batch(name):
    model, new = fitted(name, InMemory(blobs())), [blobs(40, seed=1), blobs(31, seed=2)]
    expected = torch.cat([predicted(model, graph) for graph in new])
    files = set(Path().rglob("*"))
    assert_close(model(Batch.from_data_list(new)), expected, atol=1e-5, rtol=1e-4)
    assert_close(model(Data(new[0].x, new[0].edge_index)), expected[:40], atol=1e-5, rtol=1e-4)
    assert set(Path().rglob("*")) == files


@pytest.mark.parametrize("name", ["GIN", "GSSC", "GPM", "IDGL", "Trees"])
def test_graphs_come_back_in_their_order(name):
    model = fitted(name, InMemory(graphs := rings_and_trees(30)))
    expected = predicted(model, graphs)
    assert_close(model(Batch.from_data_list(graphs[::-1])), expected.flip(0), atol=1e-5, rtol=1e-4)
    assert_close(model(graphs[3]), expected[3:4], atol=1e-5, rtol=1e-4)


def test_values_gradients_links_and_mistakes():
    graph = blobs().update({"y": 100.5 + blobs().x[:, :3].sum(1)})
    model, x = fitted("GCN", InMemory(graph)), graph.x.clone().requires_grad_()
    values = model(Data(x, graph.edge_index))
    assert abs(values.mean() - graph.y.mean()) < 2 and torch.autograd.grad(values[0, 0], x)[0].any()
    with pytest.raises(UsageError, match="6 columns of x, not 5"):
        model(blobs(width=5))
    links = fitted("GCN", InMemory(graph, task="link"))
    with pytest.raises(UsageError, match="edge_label_index"):
        links(graph)
    shares = links(graph.update({"edge_label_index": torch.tensor([[0, 3, 0], [3, 0, 1]])}))
    assert shares.shape == (3,) and shares[0] == shares[1] != shares[2]


def test_molecules_by_their_smiles():
    table = pd.read_csv(ROOT / "examples/molecules/compounds.csv").head(40)[["smiles"]]
    data = Molecules(table.assign(label=table.index % 2 == 0), "label")
    run = zoo.fit("GIN", data, max_epochs=1, diagnostics=0, model_options=SMALL["GIN"])
    texts = ["OCC", "c1ccccc1N"]
    expected = run.predict(pd.DataFrame({"smiles": texts})).assign(id=texts)
    pd.testing.assert_frame_equal(run.predict(texts), expected, atol=1e-6)
    found = run.model(Batch.from_data_list([from_smiles(text) for text in texts]))
    assert found[:, 1].tolist() == pytest.approx(expected.iloc[:, -1].tolist(), abs=1e-6)
    assert run.predict([*texts, "no such"]).prediction.isna().tolist() == [False, False, True]


def test_a_run_predicts_again_without_its_files_and_writes_none():
    write_files()
    data = GraphFiles("nodes.csv", "edges.csv")
    zoo.fit("GSSC", data, max_epochs=1, diagnostics=0, run_dir="run", model_options=SMALL["GSSC"])
    run, nodes, edges = (
        zoo.load("run"),
        *(pd.read_csv(f, dtype=str, keep_default_na=False) for f in ("nodes.csv", "edges.csv")),
    )
    first, new = run.predict(), GraphFiles(nodes, edges.head(100))
    for name in ("run", "cache"):
        shutil.rmtree(name)
    for name in ("nodes.csv", "edges.csv"):
        Path(name).unlink()
    other = run.predict(new)
    assert (
        run.predict().equals(first) and run.predict(new).equals(other) and not other.equals(first)
    )
    assert not list(Path().iterdir())
