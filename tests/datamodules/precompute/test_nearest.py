"""The approximate neighbour search, against the exact one."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from torch_geometric.data import Data

from datamodules import KNNGraph, UsageError
from datamodules.precompute import knn, nearest
from datamodules.precompute.nearest import approximate_neighbours


def recall(points, k):
    exact = KDTree(points).query(points, k + 1)[1][:, 1:]
    return (approximate_neighbours(points, k)[:, :, None] == exact[:, None]).any(2).mean()


@pytest.mark.parametrize(("width", "k"), [(1, 15), (10, 15), (32, 10), (5, 1)])
def test_it_finds_nearly_all_exact_neighbours(width, k):
    assert recall(np.random.default_rng(0).normal(size=(2000, width)), k) > 0.97


def test_the_trees_alone_would_not(monkeypatch):
    monkeypatch.setattr(nearest, "_ROUNDS", 0)
    assert recall(np.random.default_rng(0).normal(size=(2000, 32)), 10) < 0.7


def test_points_that_differ_in_the_ninth_digit_are_told_apart():
    random = np.random.default_rng(0)
    points = np.eye(3)[random.integers(3, size=1500)] + random.normal(0, 1e-9, (1500, 3))
    assert recall(points, 5) > 0.97


@given(st.integers(2, 300), st.integers(0, 150), st.sampled_from([1, 2, 1000]))
def test_lists_are_full_distinct_sorted_and_repeatable(size, k, values):
    points = np.random.default_rng(size).integers(values, size=(size, 3)).astype(float)
    found = approximate_neighbours(points, k := min(k, size - 1))
    assert all(len({u, *row}) == k + 1 for u, row in enumerate(found.tolist()))
    assert (np.diff(np.square(points[found] - points[:, None]).sum(2)) >= 0).all()
    assert np.array_equal(found, approximate_neighbours(points, k))


@pytest.mark.parametrize("k", [1, 10])
def test_a_large_tables_graph_is_nearly_the_exact_one(k, monkeypatch):
    x = torch.randn(1000, 40) * torch.rand(1000, 1)
    x[:20] = 0  # by distance alone, these would be every node's nearest
    unit, step = F.normalize(x, dim=1), KNNGraph(k, directed=True)
    exact = step.compute(Data(x))["edge_index"]
    monkeypatch.setattr(knn, "MAX_EXACT_NODES", 100)
    monkeypatch.delattr(knn, "_exact")
    quick = step.compute(Data(x))["edge_index"]
    assert torch.equal(quick[0], exact[0]) and torch.equal(quick[1, ::k], torch.arange(1000))
    assert (quick[1] == exact[1])[20 * k :].float().mean() > 0.95
    ours, best = (float(unit[edges].prod(0).sum()) for edges in (quick, exact))
    assert ours == pytest.approx(best, rel=1e-3)


def test_a_graph_that_cannot_fit_is_refused():
    with pytest.raises(UsageError, match=r"would need .* Lower --model\.knn"):
        KNNGraph(10**6).compute(Data(torch.ones(10**6, 1)))
