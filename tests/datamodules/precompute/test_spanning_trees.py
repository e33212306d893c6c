from collections import Counter
from itertools import combinations
from math import prod

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch_geometric.data import Data

from datamodules import Cache, SpanningTrees, UsageError
from tests.support.graphs import any_graph, batch_of, from_nx


def weighted(edges, size=None):
    """`edges` maps a pair to its weight."""
    index = torch.tensor(list(edges), dtype=torch.long).view(-1, 2).T
    weight = torch.tensor(list(edges.values()), dtype=torch.float64)
    return Data(edge_index=index, edge_weight=weight, num_nodes=size or int(index.max()) + 1)


def sample(graph, **options):
    return SpanningTrees.decode(Data(**SpanningTrees(**options).compute(graph)))


def edge_sets(forest):
    return [
        frozenset((min(v, p), max(v, p)) for v, p in zip(nodes, parents, strict=True) if v != p)
        for nodes, parents in zip(forest.node.tolist(), forest.parent.tolist(), strict=True)
    ]


def law(edges):
    """Every spanning tree with its probability, by enumeration."""
    size = len({node for pair in edges for node in pair})
    subsets = (s for s in combinations(edges, size - 1) if nx.is_tree(nx.Graph(s)))
    weights = {frozenset(s): prod(edges[pair] for pair in s) for s in subsets}
    return {tree: weight / sum(weights.values()) for tree, weight in weights.items()}


def assert_follows(forest, expected):
    counts, total = Counter(edge_sets(forest)), len(forest.node)
    assert counts.keys() <= expected.keys()
    frequencies = [counts[tree] for tree in expected], [total * p for p in expected.values()]
    assert chisquare(*frequencies).pvalue > 1e-3


TRIANGLE = {(0, 1): 1.0, (1, 2): 2.0, (0, 2): 3.0}
# A square with a diagonal, then a light bridge to a triangle.
HOUSES = {(0, 1): 1, (1, 2): 4, (2, 3): 2, (0, 3): 0.5, (0, 2): 1, (3, 4): 1e-12}
HOUSES |= {(4, 5): 1, (5, 6): 2, (4, 6): 3}


def test_a_triangle_omits_its_edges_as_worked_by_hand():
    trees = edge_sets(sample(weighted(TRIANGLE), count=4000))
    omitted = [sum(pair not in tree for tree in trees) / 4000 for pair in TRIANGLE]
    assert omitted == pytest.approx([6 / 11, 3 / 11, 2 / 11], abs=0.025)


def test_trees_come_in_proportion_to_the_product_of_their_weights():
    assert_follows(sample(weighted(HOUSES), count=5000), law(HOUSES))


def test_smoothing_gives_the_law_of_the_mixed_weights():
    mixed = {pair: 0.5 * weight / 4 + 0.5 * 0.5 for pair, weight in TRIANGLE.items()}
    assert_follows(sample(weighted(TRIANGLE), count=4000, smoothing=0.5), law(mixed))


def test_an_edge_is_taken_at_its_weight_times_its_effective_resistance():
    graph, random = nx.petersen_graph(), np.random.RandomState(0)
    edges = {pair: random.uniform(0.2, 3) for pair in graph.edges}
    nx.set_edge_attributes(graph, edges, "weight")
    resistance = nx.resistance_distance(graph, weight="weight", invert_weight=False)
    taken = Counter(
        pair for tree in edge_sets(sample(weighted(edges), count=4000)) for pair in tree
    )
    for (u, v), weight in edges.items():
        assert taken[u, v] / 4000 == pytest.approx(weight * resistance[u][v], abs=0.03)


def test_scaling_the_weights_changes_nothing_and_the_seed_does():
    scaled = weighted({pair: weight * 2.0**-40 for pair, weight in HOUSES.items()})
    trees = edge_sets(sample(weighted(HOUSES), count=30, smoothing=0.1))
    assert edge_sets(sample(scaled, count=30, smoothing=0.1)) == trees
    assert edge_sets(sample(scaled, count=30, smoothing=0.1, seed=1)) != trees


@given(any_graph(20), st.sampled_from([0, 0.01, 1]))
def test_each_component_is_spanned_from_its_centre_level_by_level(graph, smoothing):
    forest = sample(from_nx(graph), count=3, smoothing=smoothing)
    for edges, nodes, depths in zip(edge_sets(forest), forest.node, forest.depth, strict=True):
        tree = nx.Graph(list(edges))
        tree.add_nodes_from(graph)
        assert all(graph.has_edge(*pair) for pair in edges) and nx.is_forest(tree)
        roots = nodes[depths == 0].tolist()
        assert len(roots) == nx.number_connected_components(graph)
        for root in roots:
            assert root in nx.center(tree.subgraph(nx.node_connected_component(tree, root)))
        distances = nx.multi_source_dijkstra_path_length(tree, roots)
        assert depths.tolist() == [distances[v] for v in nodes.tolist()] == sorted(depths.tolist())


@given(st.integers(0, 99))
def test_theorem_2_no_tree_passes_the_bound_and_guidance_approaches_it(seed):
    graph = nx.connected_watts_strogatz_graph(24, 4, 0.5, seed=seed)
    label = np.random.RandomState(seed).randint(3, size=24)
    alike = nx.Graph([(u, v) for u, v in graph.edges if label[u] == label[v]])
    alike.add_nodes_from(graph)
    bound, means = 1 - (nx.number_connected_components(alike) - 1) / 23, []
    for ratio in (1, 10, 10_000):
        edges = {pair: ratio if alike.has_edge(*pair) else 1 for pair in graph.edges}
        trees = edge_sets(sample(weighted(edges), count=60))
        shares = [sum(alike.has_edge(*pair) for pair in tree) / 23 for tree in trees]
        assert max(shares) <= bound + 1e-12
        means.append(np.mean(shares))
    assert means == sorted(means) and means[-1] == pytest.approx(bound, abs=0.005)


@pytest.mark.parametrize("ratio", [1, 5])
def test_theorem_2_on_a_triangle(ratio):
    trees = edge_sets(sample(weighted({(0, 1): ratio, (1, 2): 1, (0, 2): 1}), count=3000))
    homophily = np.mean([((0, 1) in tree) / 2 for tree in trees])
    assert homophily == pytest.approx(ratio / (2 * ratio + 1), abs=0.015)


def test_a_trapped_walk_is_refused_and_smoothing_frees_it():
    edges = dict.fromkeys([*combinations(range(20), 2), *combinations(range(20, 40), 2)], 1.0)
    graph = weighted(edges | {(0, 20): 1e-12, (1, 21): 1e-12})
    with pytest.raises(UsageError, match=r"not finished in 1,000,000 steps.*Raise the smoothing"):
        sample(graph, max_steps=10**6)
    assert {len(t) for t in edge_sets(sample(graph, max_steps=10**6, smoothing=0.01))} == {39}


def test_a_long_chain_takes_no_steps():
    assert sample(from_nx(nx.path_graph(20_001)), count=1, max_steps=0).depth.max() == 10_000


def test_an_edge_of_weight_zero_is_absent():
    assert edge_sets(sample(weighted({(0, 1): 0.0, (1, 2): 1.0}), count=1)) == [{(1, 2)}]
    assert edge_sets(sample(weighted({(0, 1): 0.0}), count=1, smoothing=0.01)) == [{(0, 1)}]


@pytest.mark.parametrize("weight", [-1.0, float("nan"), float("inf")])
def test_bad_weights_are_refused(weight):
    with pytest.raises(UsageError, match="finite and not negative"):
        sample(weighted(TRIANGLE | {(0, 1): weight}))


def test_batching_keeps_a_collections_trees_valid():
    batch = batch_of([from_nx(nx.wheel_graph(n)) for n in (5, 1, 8)], [SpanningTrees(4)])
    edges = set(map(tuple, batch.edge_index.T.tolist()))
    assert all(len(t) == 11 and t <= edges for t in edge_sets(SpanningTrees.decode(batch)))


def test_the_cache_is_keyed_by_the_weights():
    for edges in (TRIANGLE, TRIANGLE, TRIANGLE | {(0, 1): 5.0}):
        SpanningTrees().run(weighted(edges), Cache())
    assert len(Cache().entries()) == 2
