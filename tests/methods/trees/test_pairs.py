import math

import networkx as nx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import zoo
from datamodules import GraphFiles, InMemory, UsageError
from tests.support.helpers import blobs, read_rows, trainer, write_rows
from zoo.methods.trees import module, pairs
from zoo.methods.trees.columns import NodeColumns
from zoo.methods.trees.options import TreesOptions


@pytest.fixture(scope="module")
def nodes():
    spec = InMemory(blobs(width=3), task="link").spec
    return NodeColumns(spec, TreesOptions().for_data(spec))


def as_data(graph):
    edges = torch.tensor(list(graph.edges), dtype=torch.long).view(-1, 2).T
    return Data(torch.randn(len(graph), 3), to_undirected(edges))


@settings(max_examples=10, deadline=None)
@given(seed=st.integers(0, 1000), density=st.floats(0.05, 0.6))
def test_a_pairs_columns_follow_their_equations(nodes, seed, density):
    graph = nx.gnp_random_graph(12, density, seed)
    data, ends, d = as_data(graph), torch.tensor(list(nx.non_edges(graph))), graph.degree
    describe = pairs.Pairs(data, nodes, seed=0)
    rows = describe(ends)
    assert describe(ends.flip(1)).equal(rows)
    looped = torch.tensor(nx.to_numpy_array(graph)).float() + torch.eye(12)
    spread = looped / (looped.sum(1)[:, None] * looped.sum(1)).sqrt()
    x, cosine = (data.x - data.x.mean(0)) / data.x.std(0), torch.cosine_similarity
    for (u, v), row in zip(ends.tolist(), rows, strict=True):
        common = list(nx.common_neighbors(graph, u, v))
        middles = [(a, b) for a in graph[u] for b in graph[v] if graph.has_edge(a, b)]
        expected = {
            "common neighbours": len(common),
            "Adamic–Adar index": sum(1 / math.log(1 + d[a]) for a in common),
            "resource allocation": next(nx.resource_allocation_index(graph, [(u, v)]))[2],
            "Jaccard index": next(nx.jaccard_coefficient(graph, [(u, v)]))[2],
            "paths of three edges": sum((d[a] * d[b]) ** -0.5 for a, b in middles),
            "product of the degrees": d[u] * d[v],
            "similarity of the features, spread 1 steps": cosine(*(spread @ x)[[u, v]], 0),
            "similarity of the walks of 2 steps": cosine(*(spread @ spread)[[u, v]], 0),
            "x[1], difference of the ends": abs(data.x[u, 1] - data.x[v, 1]),
            "degree, sum of the ends": math.log1p(d[u]) + math.log1p(d[v]),
        }
        found = dict(zip(pairs.pair_names(nodes), row.tolist(), strict=True))
        for name, value in expected.items():
            assert found[name] == pytest.approx(float(value), rel=1e-3, abs=1e-4), name


def test_a_hub_is_no_common_neighbour(nodes, monkeypatch):
    monkeypatch.setattr("zoo.tasks.paths.MAX_HUB", 4)
    for leaves, common in ((4, 1), (5, 0)):
        describe = pairs.Pairs(as_data(nx.star_graph(leaves)), nodes, seed=0)
        assert describe(torch.tensor([[1, 2]]))[0, 0] == common


def test_many_links_are_learned_from_some_folds_only(nodes, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_LINKS", 15)
    graph = nx.cycle_graph(100)
    links = torch.tensor(list(graph.edges))
    kept, rows = pairs.hidden_in_folds(as_data(graph), links, nodes, seed=0)
    assert len(kept.unique()) == len(rows) == 30
    assert rows[:, pairs.pair_names(nodes).index("product of the degrees")].max() == 1


def test_no_column_tells_a_training_link_in_a_random_graph():
    """Only its own edge could, as through the positions that stand in for missing features."""
    write_rows("edges.csv", [("source", "target"), *nx.gnm_random_graph(300, 1500, 0).edges])
    data = GraphFiles(edges="edges.csv", task="link")
    model = zoo.Trees(data.spec)
    batch = model.condense(data.dataloader("train", []), training=True)
    rows = torch.from_numpy(batch.table.rows)
    gap = rows[batch.y == 1].mean(0) - rows[batch.y == 0].mean(0)
    assert len(batch.y) == 2 * len(data.split.train)
    assert (gap.abs() < 0.25 * rows.std(0) + 1e-6).all()


def test_the_best_links_are_those_of_a_full_search(monkeypatch):
    data = InMemory(blobs(), task="link", batch_size=50)
    trainer(max_epochs=3).fit(model := zoo.Trees(data.spec), data)
    z = trainer().predict(model, data)[0]["embedding"]
    graph, known = next(iter(data.predict_dataloader())), data.graph.pairs[data.graph.y == 1]
    scores = model.score_pairs(graph, z, torch.cartesian_prod(*[torch.arange(90)] * 2)).view(90, 90)
    scores[*known.T] = scores[*known.flip(1).T] = -torch.inf
    best = scores.fill_diagonal_(-torch.inf).topk(2).values

    def search():
        return scores[*model.best_links(graph, z, known, 2, None).T].view(90, 2)

    assert_close(search(), best)
    monkeypatch.setattr(module, "_ALL_PAIRS", 0)
    assert (search() == best).float().mean() > 0.9
    with pytest.raises(UsageError, match="Use score_pairs"):
        model.score_links(z[0], z[1])


def test_predictions_repeat_the_fits_scores_and_join_an_ensemble(cli):
    graph = nx.bipartite.random_graph(30, 20, 0.2, seed=0)
    write_rows("edges.csv", [("source", "target"), *((f"u{u}", f"v{v}") for u, v in graph.edges)])
    fit = "fit --data GraphFiles --data.edges edges.csv --data.task link --diagnostics 0"
    for model in ("Trees", "MLP"):
        cli(f"{fit} --model {model} --trainer.max_epochs 2 --run_dir {model}")
    tested = [row for row in read_rows("Trees/split.csv") if row["split"] == "test"]
    write_rows("pairs.csv", [("source", "target"), *((r["source"], r["target"]) for r in tested)])
    runs = [zoo.load(model) for model in ("Trees", "MLP")]
    own, other = (run.predict(pairs="pairs.csv") for run in runs)
    chance = own.prob_link.where([row["label"] == "1" for row in tested], 1 - own.prob_link)
    loss = -chance.map(math.log).mean()
    assert loss == pytest.approx(runs[0].result["scores"]["test/loss"], rel=1e-5)
    cli("predict --ckpt_path MLP/best.ckpt Trees/best.ckpt --pairs pairs.csv --output both.csv")
    both = [float(row["prob_link"]) for row in read_rows("both.csv")]
    assert both == pytest.approx(list((own.prob_link + other.prob_link) / 2), abs=1e-5)
    suggested = runs[0].predict(links_top=2)
    assert len(suggested) > 90 and (suggested.source.str[0] != suggested.target.str[0]).all()
