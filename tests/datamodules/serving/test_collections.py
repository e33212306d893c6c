"""Tasks over many graphs: batches, splits, scores and predictions."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GINConv, GINEConv
from torch_geometric.utils import to_undirected

import zoo
from datamodules import InMemory, UsageError
from datamodules.serving.loaders import Rank, Shuffler
from tests.support.graphs import any_graph, from_nx, rings_and_trees
from tests.support.helpers import trainer
from zoo.layers.messages import Edges
from zoo.methods.baselines.layers import GINLayer

MODELS = ("MLP", "GCN", "SAGE", "GAT", "GIN", "GPS", "GSSC", "GPM", "AgentGFM", "IDGL")
NO_NORM = ("GPS", "GPM", "AgentGFM", "IDGL")


def make(name, data, **options):
    options |= {"eval_patterns": 32} if name == "GPM" else {}
    options |= {"steps": 2} if name == "AgentGFM" else {"num_layers": 2}
    return getattr(zoo, name)(data.spec, hidden_channels=16, lr=0.02, **options)


def labelled(kind):
    graphs = rings_and_trees()
    for i, graph in enumerate(graphs):
        ring = float(graph.y)
        if kind == "node":
            graph.y = (graph.x[:, 0] > 0.5).long().where(torch.arange(len(graph.x)) > 0, -1)
        elif kind != "binary":
            pair = [ring, 1 - ring] if kind == "multilabel" else [1e6 + 50 * ring, -ring]
            graph.y = torch.tensor([[pair[0] if i % 7 else torch.nan, pair[1]]]).double()
    return graphs


def predictions(model, data):
    return torch.cat([batch["prediction"] for batch in trainer().predict(model, data)])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "binary") for name in MODELS),
        *(
            (name, k)
            for name in ("GIN", "GSSC", "GPM")
            for k in ("multilabel", "regression", "node")
        ),
    ],
)
def test_it_learns(name, kind):
    data = InMemory(labelled(kind), batch_size=12, split="60/20/20")
    # A norm's statistics lag behind the weights, unless the rate falls to zero.
    schedule = "constant" if name in NO_NORM else "cosine"
    model, run = make(name, data, schedule=schedule), trainer(max_epochs=15, limit_val_batches=0)
    run.fit(model, data)
    scores = run.test(model, data, verbose=False)[0]
    if kind == "regression":
        errors = (predictions(model, data) - data.graph.y)[data.split.test].abs()
        assert scores["test/r2"] > 0.7
        assert scores["test/mae"] == pytest.approx(float(errors.nanmean(0).mean()), rel=1e-4)
    else:
        assert scores["test/accuracy"] > 0.8 and scores["test/roc_auc"] > 0.9


@given(st.lists(any_graph(), min_size=2, max_size=7), st.integers(1, 4))
def test_batches_equal_pygs(graphs, size):
    graphs = [from_nx(graph, 2) for graph in graphs]
    for graph in graphs:
        graph.edge_index = to_undirected(graph.edge_index, num_nodes=len(graph.x))
        graph.edge_attr = torch.randn(graph.num_edges, 3)
    data, seen = InMemory(graphs, task="graph", split="100/0/0", batch_size=size), []
    for batch in data.train_dataloader():
        seen += (rows := batch.row_index.tolist())
        expected = Batch.from_data_list([graphs[row] for row in rows])
        for name in ("x", "edge_index", "batch", "ptr"):
            assert_close(batch[name], expected[name])
        if any(graph.num_edges for graph in graphs):
            assert_close(batch.edge_attr, expected.edge_attr)
        assert_close(zoo.MLP(data.spec).task.truth(batch.y)[:, 0].float(), expected.y)
    assert sorted(seen) == list(range(len(graphs)))


@given(st.integers(3, 30), st.integers(1, 3))
def test_the_ranks_shares_hold_every_graph_once(count, ranks):
    shares = [Shuffler(5, Rank(rank, ranks)).deal(torch.arange(count)) for rank in range(ranks)]
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert sorted(torch.cat(shares).tolist()) == list(range(count))


def test_each_epoch_has_its_own_order():
    loader = InMemory(rings_and_trees()).train_dataloader()
    first, second = (next(iter(loader)).row_index for _ in range(2))
    loader.sampler.set_epoch(0)
    assert torch.equal(next(iter(loader)).row_index, first) and not torch.equal(first, second)


@pytest.mark.parametrize("name", MODELS)
def test_a_last_batch_of_one_lone_node_trains_and_is_predicted(name):
    graphs = [from_nx(nx.empty_graph(1), 3, y=torch.tensor([i % 2])) for i in range(21)]
    graphs[0] = rings_and_trees(1)[0]
    data = InMemory(graphs, split="9/5", batch_size=4)
    model = make(name, data, **({} if name in NO_NORM else {"norm": "batch"}))
    trainer(max_epochs=2).fit(model, data)
    together = predictions(model, data)
    assert together.shape == (21, 2) and together.isfinite().all()
    assert_close(predictions(model, InMemory(graphs, batch_size=1)), together, atol=1e-5, rtol=0)


def test_a_target_with_one_class_is_named_and_left_out(caplog):
    graphs = labelled("multilabel")
    for graph in graphs:
        graph.y[0, 1] = 0
    data = InMemory(graphs, split="60/20/20")
    model, rows = make("GIN", data), data.split.test
    scores = trainer().test(model, data, verbose=False)[0]
    y, predicted = data.graph.y[rows], predictions(model, data)[rows]
    for name, score in (("roc_auc", roc_auc_score), ("ap", average_precision_score)):
        columns = [(y[:, n], predicted[:, n]) for n in range(y.size(1)) if n != 1]
        each = [score(truth[~truth.isnan()], own[~truth.isnan()]) for truth, own in columns]
        assert scores[f"test/{name}"] == pytest.approx(sum(each) / len(each))
    assert "one value in the test split: 'y1'." in caplog.text


def test_folds_are_stratified_and_test_each_graph_once():
    graphs = rings_and_trees()
    splits = [InMemory(graphs, split=f"fold:{k}/5").split for k in range(5)]
    assert sorted(torch.cat([split.test for split in splits]).tolist()) == list(range(60))
    for split in splits:
        assert sorted(torch.cat(split).tolist()) == list(range(60))
        assert [int((part % 2).sum()) for part in split] == [18, 6, 6]


def test_batch_weights_are_one_minus_the_share():
    spec, y = InMemory(rings_and_trees()).spec, torch.tensor([0, 0, 0, 1])
    logits = torch.randn(4, 2)
    expected = torch.nn.functional.cross_entropy(logits, y, torch.tensor([0.25, 0.75]))
    assert_close(zoo.MLP(spec, class_weights="batch").task.loss(logits, y), expected)


@pytest.mark.parametrize("name", ["GIN", "GPS", "GSSC"])
def test_edge_features_reach_the_output(name):
    graphs = rings_and_trees()
    model = make(name, InMemory(graphs))
    before = predictions(model, InMemory(graphs))
    graphs[3].edge_attr *= -3
    changed = (predictions(model, InMemory(graphs)) - before).abs().amax(1) > 1e-7
    assert changed.nonzero()[:, 0].tolist() == [3]


@pytest.mark.parametrize("edge_channels", [0, 2])
def test_the_gin_layer_equals_pygs(edge_channels):
    layer, index = GINLayer(3, 4, 5, edge_channels).double(), torch.randint(8, (2, 20))
    x, e = torch.randn(8, 3).double().requires_grad_(), torch.randn(20, 2).double()
    ours = layer(x, (Edges(index, 8), e))
    keep = {"nn": torch.nn.Identity()}  # PyG would draw new weights for a network that it is given
    if edge_channels:
        theirs = layer.mlp(GINEConv(**keep)(layer.project(x), index, layer.edge(e)))
    else:
        theirs = layer.mlp(layer.project(GINConv(**keep)(x, index)))
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(h.square().sum(), x) for h in (ours, theirs)))


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
@pytest.mark.parametrize("name", ["GCN", "GIN", "GPS", "GSSC"])
def test_other_precisions(name, precision):
    data = InMemory(rings_and_trees())
    run = trainer(max_epochs=2, precision=precision, gradient_clip_val=1.0)
    run.fit(make(name, data), data)
    assert run.callback_metrics["val/loss"].isfinite()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", MODELS)
def test_on_a_gpu(name):
    data = InMemory(rings_and_trees(), batch_size=12, split="60/20/20")
    model, run = make(name, data), trainer(max_epochs=15, accelerator="cuda", devices=1)
    run.fit(model, data)
    assert run.test(model, data, verbose=False)[0]["test/accuracy"] > 0.8


def test_what_does_not_suit_a_collection_is_named():
    graphs = rings_and_trees()
    with pytest.raises(UsageError, match="read from SMILES"):
        _ = InMemory(graphs, split="scaffold").split
    with pytest.raises(UsageError, match="one row of y per node"):
        _ = InMemory(graphs, task="node").spec
    with pytest.raises(UsageError, match="Graph 60: edge_index names node"):
        _ = InMemory([*graphs, Data(torch.ones(1, 3), torch.tensor([[0], [4]]), y=0)]).spec
