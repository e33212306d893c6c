"""Ranking in blocks, and the statistics of a history, against plain twins."""

from math import log2

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import GraphFiles
from tests.support.events import ratings, trust
from zoo.tasks import history
from zoo.tasks.events import RankingHead
from zoo.tasks.history import Histories, ages
from zoo.tasks.ranking import RANKING_SCORES, hits

TABLES = [
    (ratings, {"bipartite": True}),
    (lambda: ratings(films=120), {"bipartite": True, "time_cut": "global"}),
    (trust, {"directed": True}),
    (trust, {}),
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(history, "_CELLS_AT_ONCE", 700)


@pytest.mark.parametrize(("table", "options"), TABLES)
def test_the_scores_are_those_of_sorting_each_list(table, options):
    data = GraphFiles(edges=table(), split="time", **options)
    graph, scores = data.graph, torch.rand(len(data.graph.names), len(data.graph.names))
    train, val, test = (graph.ends[rows[graph.is_link[rows]]].tolist() for rows in data.split)
    if not graph.ordered:
        train, val, test = (part + [pair[::-1] for pair in part] for part in (train, val, test))
    expected = []
    for source in {u for u, _ in test}:
        known, wanted = ({v for u, v in part if u == source} for part in (train + val, test))
        assert any(source in pair for pair in train)
        free = set(graph.candidates.tolist()) - known - {source}
        listed = sorted(free, key=lambda v: -scores[source, v])[:10]
        ranks = [rank for rank, v in enumerate(listed, 1) if v in wanted]
        ideal = sum(1 / log2(rank + 2) for rank in range(min(10, len(wanted))))
        ndcg = sum(1 / log2(rank + 1) for rank in ranks) / ideal
        expected.append([ndcg, len(ranks) / len(wanted), 1 / ranks[0] if ranks else 0])
    found = hits(lambda rows: scores[rows][:, graph.candidates], graph.ranking("test"))
    found = [float(RANKING_SCORES[f"{name}@10"](*found)) for name in ("ndcg", "recall", "mrr")]
    assert found == pytest.approx(np.mean(expected, 0)) and min(found) > 0


@pytest.mark.parametrize("kind", ["dot", "mlp"])
@pytest.mark.parametrize(("table", "options"), TABLES)
@torch.no_grad()
def test_a_row_of_scores_holds_those_of_its_pairs(table, options, kind):
    data = GraphFiles(edges=table(), split="time", **options)
    head, batch = RankingHead(4, kind, True, data.spec), data.precompute(())
    for weight in head.parameters():
        weight.normal_()
    z, sources, targets = (
        torch.randn(len(batch.x), 4),
        torch.arange(len(batch.x)),
        data.graph.candidates,
    )
    each = head.score_pairs(batch, z, torch.cartesian_prod(sources, targets)).view(len(z), -1)
    rows = head.scorer(batch, z)(sources).where(sources[:, None] != targets, each)
    torch.testing.assert_close(rows, each, atol=1e-4, rtol=1e-4)
    square = each[targets]
    assert torch.allclose(square, square.T, atol=1e-4) != data.graph.ordered


def test_paths_are_counted_as_dense_products_do():
    data = GraphFiles(edges=trust(), split="time", directed=True)
    batch, size = data.precompute(()), len(data.graph.x)
    a = torch.zeros(size, size).index_put_(tuple(batch.link_index), torch.tensor(1.0))
    either = (a + a.T).sign()
    given, received, degree = (m.clamp_min(1).rsqrt() for m in (a.sum(1), a.sum(0), either.sum(1)))
    plain = torch.stack([a * received @ a.T * given @ a, either * degree @ either, a.T])
    found = Histories(data.spec)(batch).rows(torch.arange(size))[:3]
    torch.testing.assert_close(found, plain[:, :, data.graph.candidates].log1p())


def test_a_pair_is_described_by_its_ends_means_and_its_reverse():
    data = GraphFiles(edges=trust(), split="time", directed=True, target="trust")
    batch, histories = data.precompute(()), Histories(data.spec)
    (source, target), values = batch.link_index, batch.link_value[:, 0]
    values = (values - values.mean()) / data.spec["target_std"][0]
    row = histories(batch).describe(torch.stack([target[:1], source[:1]], 1))[0].tolist()
    found, own = dict(zip(histories.form.names, row, strict=True)), values[target == target[0]]
    expected = float(own.sum() / (len(own) + 3))
    assert found["trust, mean received by the source"] == pytest.approx(expected, abs=1e-5)
    assert found["trust, mean of the reverse link"] == pytest.approx(float(values[0]), abs=1e-5)
    assert found["trust, mean of the same link, earlier"] == 0


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 0.25, 0.5, 1])), min_size=1))
def test_a_links_age_counts_its_sources_later_links(links):
    source, time = map(np.array, zip(*links, strict=True))
    own = [time[source == u] for u in source]
    plain = [(o > t).sum() + ((o == t).sum() - 1) / 2 for o, t in zip(own, time, strict=True)]
    assert ages(source, time).tolist() == plain
