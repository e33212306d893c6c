"""The walk sampler, and what it stores."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from datamodules import Cache, GraphWalks, UsageError, Walks
from tests.support.graphs import any_graph, batch_of, from_nx

BIASES = st.sampled_from([(1, 1), (0.1, 10), (10, 0.1)])


def sampled(graph, step):
    data = Data(edge_index=to_undirected(from_nx(graph).edge_index), num_nodes=len(graph))
    return data.update(step.compute(data))


def walks_of(data):
    return Walks.decode(data, torch.arange(len(data.walk_choices)))


@given(any_graph(), BIASES, st.booleans())
def test_walks_follow_edges_or_stay_at_a_dead_end(graph, bias, directed):
    edge_index = from_nx(graph).edge_index
    edge_index = edge_index if directed else to_undirected(edge_index)
    edge_index = edge_index[:, torch.randperm(edge_index.size(1))]
    data = Data(edge_index=edge_index, num_nodes=len(graph) + 1)  # the last node is isolated
    nodes, edges = walks_of(data.update(Walks(6, 5, *bias).compute(data)))
    assert nodes.shape == (len(graph) + 1, 6, 6) and data.walk_choices.dtype == torch.uint8
    assert (nodes[..., 0] == torch.arange(len(nodes))[:, None]).all() and (edges[..., 0] < 0).all()
    steps, edges = torch.stack([nodes[..., :-1], nodes[..., 1:]]), edges[..., 1:]
    assert torch.equal(edges >= 0, torch.isin(steps[0], edge_index[0]))
    assert torch.equal(steps[:, edges >= 0], edge_index[:, edges[edges >= 0]])
    assert torch.equal(*steps[:, edges < 0])


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (1e-3, 1e-3), (50, 200)])
def test_step_frequencies_match_the_weights(p, q):
    # From 0 to 1, a walk may go back, to 2 (which is beside 0), or away to one of 3 to 22.
    graph = nx.Graph([(0, 1), (0, 2), *((1, node) for node in range(2, 23))])
    nodes = walks_of(sampled(graph, Walks(40_000, 2, p, q)))[0][0]
    assert (nodes[:, 1] == 1).float().mean() == pytest.approx(0.5, abs=0.01)
    weights = torch.tensor([1 / p, 0, 1, *[1 / q] * 20])
    third = nodes[nodes[:, 1] == 1, 2]
    assert (third.bincount(minlength=23) / len(third) - weights / weights.sum()).abs().max() < 0.012


@pytest.mark.parametrize("bias", [(1, 1), (0.5, 3)])
def test_the_seed_decides_the_walks_and_the_threads_do_not(bias, monkeypatch):
    graph = nx.gnp_random_graph(60, 0.1, seed=0)
    alone = sampled(graph, Walks(8, 8, *bias)).walk_choices
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    monkeypatch.setattr("datamodules.precompute.walks._STEPS_AT_ONCE", 200)
    assert torch.equal(sampled(graph, Walks(8, 8, *bias)).walk_choices, alone)
    assert not torch.equal(sampled(graph, Walks(8, 8, *bias, seed=1)).walk_choices, alone)


@given(st.lists(any_graph(), min_size=2, max_size=4), BIASES, st.sampled_from([Walks, GraphWalks]))
def test_a_graphs_walks_are_the_same_alone_and_among_others(graphs, bias, kind):
    graphs, steps = [from_nx(graph) for graph in graphs], [kind(5, 4, *bias)]
    together, alone = batch_of(graphs, steps), walks_of(batch_of(graphs[-1:], steps))[0]
    assert torch.equal(walks_of(together)[0][-len(alone) :] - together.ptr[-2], alone)


def test_a_graphs_walks_start_anywhere_alike():
    batch = batch_of([from_nx(nx.star_graph(4))], [GraphWalks(20_000, 1)])
    assert (walks_of(batch)[0][0, :, 0].bincount() / 20_000 - 0.2).abs().max() < 0.012


@pytest.mark.parametrize(("degree", "dtype"), [(256, "uint8"), (257, "int16"), (40_000, "int32")])
def test_a_hub_reaches_its_last_neighbours(degree, dtype):
    data = sampled(nx.star_graph(degree), Walks(100 if degree > 300 else 3000, 2))
    assert data.walk_choices.dtype == getattr(torch, dtype)
    assert Walks.decode(data, torch.arange(200))[0][1:, :, 2].max() >= degree - degree // 1000


def test_the_cache_key_covers_the_edges_and_the_seed():
    ring, path = (sampled(make(9), Walks()) for make in (nx.cycle_graph, nx.path_graph))
    for graph, step in ((ring, Walks()), (ring, Walks()), (path, Walks()), (ring, Walks(seed=1))):
        assert torch.equal(
            *(r["walk_choices"] for r in (step.run(graph, Cache()), step.compute(graph)))
        )
    assert len(Cache().entries()) == 3


def test_limits():
    with pytest.raises(UsageError, match="the limit is 8 GB"):
        sampled(nx.path_graph(2000), Walks(10**6))
    with pytest.raises(UsageError, match="p must lie"):
        Walks(p=0)
