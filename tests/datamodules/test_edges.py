"""Cleaning edges, and attacking them."""

import pytest
import torch
from torch_geometric.utils import contains_self_loops, is_undirected

from datamodules import InMemory, UsageError
from datamodules.edges import clean
from tests.support.helpers import blobs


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


@pytest.mark.parametrize("end", [-1, 3])
def test_a_sources_edge_to_no_node_is_refused(end):
    with pytest.raises(UsageError, match="from 0 to 2"):
        clean(torch.tensor([[0, end], [1, 2]]), None, 3, directed=False)
