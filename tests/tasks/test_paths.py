"""The link head's paths, and the hiding of a step's own links."""

import math

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import zoo
from datamodules import InMemory, UsageError
from tests.support.graphs import any_graph, from_nx
from tests.support.helpers import blobs, trainer
from zoo.tasks.links import LinkHead
from zoo.tasks.paths import Paths, hide_own_edges


def undirected(pairs):
    return {frozenset(pair) for pair in pairs.tolist()}


@given(any_graph().filter(lambda graph: len(graph) > 1))
def test_a_pair_is_described_by_its_paths_whichever_end_comes_first(graph):
    pairs, d = torch.combinations(torch.arange(len(graph))), graph.degree
    paths = Paths(to_undirected(from_nx(graph).edge_index), len(graph))
    expected = []
    for u, v in pairs.tolist():
        common = list(nx.common_neighbors(graph, u, v))
        three = [(d[a] * d[b]) ** -0.5 for a in graph[u] for b in graph[a] if v in graph[b]]
        two = len(common), sum(1 / math.log1p(d[a]) for a in common), sum(1 / d[a] for a in common)
        expected.append([*two, sum(three), *sorted([d[u], d[v]])])
    for given_pairs in (pairs, pairs.flip(1)):
        assert_close(paths.describe(given_pairs), torch.tensor(expected).log1p())


@pytest.mark.parametrize("size", [None, 8])
def test_a_step_sees_none_of_its_own_links_and_every_other_edge(size):
    graph = blobs()
    graph.edge_weight = 1.0 + graph.edge_index.sum(0)
    whole = next(iter(InMemory(graph, task="link", batch_size=size).train_dataloader()))
    edges = undirected(whole.edge_index.T)
    batch = hide_own_edges(whole)
    own = undirected(batch.target_index[batch.y == 1])
    assert len(own) == (size or len(edges) // 4) == (batch.y == 0).sum()
    assert undirected(batch.edge_index.T) == edges - own
    assert undirected(whole.edge_index.T) == edges
    assert len((batch.edge_weight / (1 + batch.edge_index.sum(0))).round(decimals=4).unique()) == 1


@pytest.mark.parametrize("name", ["GCN", "GPM"])
@pytest.mark.parametrize("paths", [None, False])
def test_only_a_model_with_paths_has_its_links_hidden(name, paths):
    data, shown = InMemory(blobs(), task="link"), []

    def look(model, inputs):
        links = undirected(inputs[0].target_index[inputs[0].y == 1])
        shown.append(bool(links & undirected(inputs[0].edge_index.T)))

    model = getattr(zoo, name)(data.spec, link_paths=paths)
    model.register_forward_pre_hook(look)
    trainer(max_epochs=2, limit_val_batches=0).fit(model, data)
    assert set(shown) == {paths is False}


def test_the_paths_find_links_that_noisy_features_cannot():
    cliques = from_nx(nx.ring_of_cliques(30, 7))
    data, scores = InMemory(Data(torch.randn(210, 2), cliques.edge_index), task="link"), []
    for paths in (None, True):
        model, run = zoo.MLP(data.spec, link_paths=paths, lr=0.03), trainer(max_epochs=30)
        run.fit(model, data)
        scores.append(run.test(model, data, verbose=False)[0]["test/roc_auc"])
    assert scores[0] < 0.75 and scores[1] > 0.93


@given(st.sampled_from(["mlp", "dot"]))
def test_the_best_links_are_those_of_the_highest_score(kind):
    graph = nx.gnp_random_graph(12, 0.4, seed=0)
    data = Data(torch.randn(12, 4).double(), to_undirected(from_nx(graph).edge_index))
    head = LinkHead(4, kind, paths=True).double()
    best = head.best(data, data.x, data.edge_index.T, 1, None)
    for (u, _), score in zip(best.tolist(), head.score_pairs(data, data.x, best), strict=True):
        others = torch.tensor([(u, v) for v in nx.non_neighbors(graph, u)])
        assert_close(score, head.score_pairs(data, data.x, others).max())


def test_two_embeddings_alone_are_refused_with_the_way_out():
    spec, z = InMemory(blobs(), task="link").spec, torch.ones(8)
    with pytest.raises(UsageError, match="Use score_pairs, or fit with"):
        zoo.GCN(spec, hidden_channels=8).score_links(z, z)
    with pytest.raises(UsageError, match="link_paths needs"):
        zoo.GCN(InMemory(blobs()).spec, link_paths=True)


def test_a_constructor_that_does_not_take_the_option_keeps_the_plain_head():
    class Narrow(zoo.GCN):
        def __init__(self, spec, lr: float = 0.01):
            super().__init__(spec, lr=lr)

    assert Narrow(InMemory(blobs(), task="link").spec).head.paths is None
