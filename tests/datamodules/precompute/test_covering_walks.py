"""Covering walks: their law, how evenly they spread, and that node numbers do not matter."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from datamodules import CoveringGraphWalks, CoveringWalks, Walks
from tests.support.graphs import any_graph, batch_of, from_nx

BIASES = st.sampled_from([(1, 1), (0.1, 10), (1e9, 1), (1e9, 1e6)])
SYMMETRIC = {
    "grid": nx.grid_2d_graph(5, 5),
    "honeycomb": nx.hexagonal_lattice_graph(3, 3),
    "triangles": nx.triangular_lattice_graph(4, 6),
    "torus": nx.grid_2d_graph(4, 6, periodic=True),
    "prism": nx.circular_ladder_graph(3),
    "dodecahedron": nx.dodecahedral_graph(),
    "cube": nx.hypercube_graph(3),
    "petersen": nx.petersen_graph(),
    "frucht": nx.frucht_graph(),  # regular, but without any symmetry
    "tree": nx.balanced_tree(3, 3),
    "star": nx.star_graph(600),
    "rings": nx.disjoint_union_all([nx.cycle_graph(n) for n in (3, 3, 6)]),
}


def data_of(graph, directed=False):
    edges = from_nx(nx.convert_node_labels_to_integers(graph)).edge_index
    return Data(edge_index=edges if directed else to_undirected(edges), num_nodes=len(graph))


def walks_of(data, step):
    data = data.clone().update(step.compute(data) | {"ptr": torch.tensor([0, data.num_nodes])})
    return Walks.decode(data, torch.arange(len(data.walk_choices)))


def seen(data, step):
    """All that a model reads of the walks: revisits, features, degrees and edge features."""
    nodes, edges = walks_of(data, step)
    parts = [nodes[..., None] == nodes[..., None, :]]
    parts.append(data.edge_index[0].bincount(minlength=data.num_nodes)[nodes])
    parts += [] if data.x is None else [data.x[nodes]]
    parts += (
        [] if data.edge_attr is None else [torch.cat([data.edge_attr, torch.zeros(1, 1)])[edges]]
    )
    return parts


def assert_order_is_idle(data, bias):
    order, shuffled = torch.randperm(data.num_nodes), torch.randperm(data.num_edges)
    other = Data(edge_index=order.argsort()[data.edge_index[:, shuffled]], num_nodes=len(order))
    other.x = None if data.x is None else data.x[order]
    other.edge_attr = None if data.edge_attr is None else data.edge_attr[shuffled]
    for kind, rows in ((CoveringWalks, order), (CoveringGraphWalks, [0])):
        step = kind(12, 6, *bias)
        for before, after in zip(seen(data, step), seen(other, step), strict=True):
            assert torch.equal(before[rows], after)


@given(any_graph(), BIASES, st.booleans(), st.booleans(), st.booleans())
def test_node_numbers_do_not_matter(graph, bias, directed, features, edge_features):
    data = data_of(graph, directed)
    data.x = torch.randint(2, (len(graph), 1)).float() if features else None
    data.edge_attr = torch.randint(2, (data.num_edges, 1)).float() if edge_features else None
    assert_order_is_idle(data, bias)


@pytest.mark.parametrize("name", SYMMETRIC)
def test_nor_do_they_where_many_nodes_look_alike(name):
    for bias in ((1, 1), (4, 0.5)):
        assert_order_is_idle(data_of(SYMMETRIC[name]), bias)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (1e-3, 1e-3), (50, 200)])
def test_step_frequencies_match_the_weights(p, q):
    # From 0 to 1, a walk may go back, to 2 (which is beside 0), or away to one of 3 to 22.
    graph = nx.Graph([(0, 1), (0, 2), *((1, node) for node in range(2, 23))])
    nodes = walks_of(data_of(graph), CoveringWalks(10_000, 2, p, q))[0][0]
    weights, third = torch.tensor([1 / p, 0, 1, *[1 / q] * 20]), nodes[nodes[:, 1] == 1, 2]
    assert len(third) == 5000
    assert (third.bincount(minlength=23) / 5000 - weights / weights.sum()).abs().max() < 0.015


def test_a_single_walk_is_uniform_over_the_seeds():
    data = data_of(nx.complete_graph(3))
    walks = torch.stack([walks_of(data, CoveringWalks(1, 3, seed=s))[0][0, 0] for s in range(400)])
    counts = walks.unique(dim=0, return_counts=True)[1]
    assert len(counts) == 8 and 30 < counts.min() <= counts.max() < 72


def test_128_walks_reach_all_128_leaves_and_so_does_each_quarter_its_share():
    data = data_of(nx.balanced_tree(2, 7, nx.DiGraph), directed=True)
    nodes = walks_of(data, CoveringWalks(128, 7))[0][0]
    assert sorted(nodes[:, 7].tolist()) == list(range(127, 255))
    assert all(len(block[:, 5].unique()) == 32 for block in nodes.chunk(4))


@given(st.integers(1, 30), st.integers(1, 20))
def test_a_graphs_nodes_take_turns_to_start(size, count):
    starts = walks_of(data_of(nx.path_graph(size)), CoveringGraphWalks(count, 2))[0][0, :, 0]
    assert len(starts[:size].unique()) == min(size, count)
    assert torch.equal(starts[size:], starts[: max(count - size, 0)])


@given(st.lists(any_graph(), min_size=2, max_size=4), BIASES)
def test_a_graphs_walks_do_not_depend_on_the_others(graphs, bias):
    graphs, steps = [from_nx(graph, 2) for graph in graphs], [CoveringGraphWalks(5, 4, *bias)]
    given, turned = batch_of(graphs, steps), batch_of([*graphs[:0:-1], graphs[0]], steps)
    for name in CoveringGraphWalks.per_graph:
        assert torch.equal(given[name][0], turned[name][-1])


def test_the_threads_and_a_rounded_feature_change_nothing(monkeypatch):
    data = data_of(nx.gnp_random_graph(60, 0.15, seed=0))
    data.x = torch.randn(60, 3)
    alone = CoveringWalks(8, 8).compute(data)["walk_choices"]
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    monkeypatch.setattr("datamodules.precompute.covering_walks._STEPS_AT_ONCE", 200)
    data.x *= 1 + 1e-6
    assert torch.equal(CoveringWalks(8, 8).compute(data)["walk_choices"], alone)
    assert not torch.equal(CoveringWalks(8, 8, seed=1).compute(data)["walk_choices"], alone)
