import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import LightningModule, seed_everything
from torch_geometric.data import Data
from torch_geometric.utils import contains_self_loops, is_undirected

from datamodules import Benchmark, InMemory, UsageError
from datamodules.edges import clean
from tests.support.helpers import blobs, trainer


@given(st.lists(st.integers(-1, 4), min_size=8, max_size=80), st.integers(0, 99))
def test_a_random_split_is_a_stratified_partition_of_the_labelled_nodes(labels, seed):
    y = torch.tensor([0, 1, 0, 1, 0, 1, 0, 1, *labels])
    split = InMemory(Data(torch.ones(len(y), 1), y=y), seed=seed).split
    assert sorted(torch.cat(split).tolist()) == (y >= 0).nonzero()[:, 0].tolist()
    assert len(split.train) == round(0.6 * int((y >= 0).sum()))
    assert set(y[split.train].tolist()) == set(y.tolist()) - {-1}
    expected = 0.6 * y[y >= 0].bincount()
    assert (y[split.train].bincount() - expected).abs().max() < 2


def test_the_seed_draws_the_split_and_a_fitted_spec_keeps_it():
    seed_everything(1)
    first = Benchmark("Wine")
    assert [len(part) for part in first.split] == [10, 20, 148]
    seed_everything(2)
    second = Benchmark("Wine")
    assert not torch.equal(second.split.train, first.split.train)
    second.use_spec(first.spec)
    assert torch.equal(second.split.train, first.split.train)


def test_scoring_another_split_draws_a_warning(caplog):
    other = Benchmark("Wine", seed=2)
    other.use_spec(Benchmark("Wine", seed=1).spec)
    assert not other.matches_spec()
    assert "not the split that the model was fitted on" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "50/30/30"}, "add up to 110"),
        ({"split": 3}, "no standard split"),
        ({"split": "rnadom"}, "'rnadom' is not a file"),
        ({"split": "80/20"}, "Cannot draw 80 training"),
        ({"split": "0/50/50"}, "no training nodes"),
        ({"delete_edges": 25}, "delete_edges must be at least 0 and at most 1"),
        ({"add_edges": 0.1, "directed": True}, "undirected"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UsageError, match=message):
        _ = InMemory(blobs(), **options).spec


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.tensor([[0], [90]])}, "names node"),
        ({"x": torch.full((90, 2), torch.nan)}, "NaN"),
        ({"y": torch.zeros(90, dtype=torch.long)}, "one class"),
        ({"edge_weight": -torch.ones(180)}, "positive"),
        (dict.fromkeys(["train_mask", "val_mask", "test_mask"], torch.ones(90).bool()), "overlap"),
    ],
)
def test_a_faulty_graph_is_named(change, message):
    with pytest.raises(UsageError, match=message):
        _ = InMemory(blobs().update(change)).spec


def test_a_fitted_spec_keeps_edges_directed():
    fitted, new = InMemory(blobs(), directed=True), InMemory(blobs())
    new.use_spec(fitted.spec)
    assert not is_undirected(new.graph.edge_index)


def test_direction_repeats_and_loops():
    graph = blobs(9)
    graph.edge_index, graph.edge_weight = torch.tensor([[0, 0, 2], [1, 1, 2]]), torch.arange(1, 4)
    kept, both = InMemory(graph, directed=True).graph, InMemory(graph).graph
    assert (kept.edge_index.tolist(), kept.edge_weight.tolist()) == ([[0], [1]], [2])
    assert (both.edge_index.tolist(), both.edge_weight.tolist()) == ([[0, 1], [1, 0]], [2, 2])
    assert graph.edge_index.size(1) == 3


@pytest.mark.parametrize("p", [0.25, 0.75])
def test_edge_attacks(p):
    def pairs(**options):
        edge_index = InMemory(blobs(600), **options).graph.edge_index
        assert is_undirected(edge_index) and not contains_self_loops(edge_index)
        return set(map(tuple, edge_index.T.tolist()))

    clean, fewer, more = pairs(), pairs(delete_edges=p), pairs(add_edges=p)
    assert fewer < clean < more
    assert len(fewer) / len(clean) == pytest.approx(1 - p, abs=0.04)
    assert len(more - clean) / (600 * 599 - len(clean)) == pytest.approx(p, abs=0.005)
    assert fewer == pairs(delete_edges=p) != pairs(delete_edges=p, seed=1)


def test_it_serves_anyones_lightning_module():
    class Theirs(LightningModule):
        def test_step(self, batch):
            seen.append(batch)

    seen, data = [], Benchmark("Wine")
    trainer().test(Theirs(), data, verbose=False)
    assert seen[0].x is data.graph.x and seen[0].num_edges > 0
    assert torch.equal(seen[0].y, data.graph.y[data.split.test])


@pytest.mark.parametrize("end", [-1, 3])
def test_a_sources_edge_to_no_node_is_refused(end):
    with pytest.raises(UsageError, match="from 0 to 2"):
        clean(torch.tensor([[0, end], [1, 2]]), None, 3, directed=False)
