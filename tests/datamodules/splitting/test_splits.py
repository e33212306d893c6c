import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import seed_everything
from torch_geometric.data import Data

from datamodules import Benchmark, InMemory, UsageError
from tests.support.helpers import blobs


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
    assert other.changes_since_fit()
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
