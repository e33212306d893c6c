import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import zoo
from datamodules import GraphFiles, UsageError
from tests.support.events import ratings, trust
from tests.support.helpers import trainer
from zoo.methods.recommenders import ease, options, reference


def timed(table=None, **more):
    return GraphFiles(
        edges=ratings() if table is None else table, bipartite=True, split="time", **more
    )


@given(st.integers(1, 12), st.integers(2, 12), st.sampled_from([0.5, 20.0]))
def test_ease_is_its_closed_form_either_way_round(monkeypatch, sources, targets, ridge):
    monkeypatch.setattr(ease, "_CELLS_AT_ONCE", 30)
    x, history = (np.random.RandomState(n).rand(sources, targets).round() for n in (0, 1))
    found = ease.Solution(sp.csr_array(x), ridge).scores(sp.csr_array(history))
    expected = history @ reference.ease(torch.from_numpy(x), ridge).numpy()
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_ease_climbs_to_the_ridge_that_validates_best():
    def fitted(**given):
        model, run = zoo.EASE(data.spec, **given), trainer(max_epochs=5)
        run.fit(model, data)
        assert run.global_step == 1
        return float(model.ridge), float(run.callback_metrics["val/ndcg@10"])

    data = timed(ratings(each=18, seed=1).sample(500, random_state=0))
    ridge, score = fitted()
    assert ridge != 100 and all(fitted(ridge=ridge * by)[1] <= score for by in (0.5, 2))


def test_a_half_life_lets_the_latest_links_count_most():
    late = pd.DataFrame({"user": 99, "film": [1, 4, 7, 10, 2, 5], "rating": 3, "time": range(6)})
    data = timed(pd.concat([ratings(), late]))
    spec, _ = data.spec, data.setup("predict")
    batch, graph = data.precompute(()), data.graph
    for half_life, genre in ((None, 1), (0.5, 2)):
        scorer = zoo.EASE(spec, half_life=half_life).target_scorer(batch, batch.x)
        best = scorer(torch.tensor([graph.ids.index("user:99")])).argmax()
        assert int(graph.names[graph.candidates[best]]) % 3 == genre


def test_ease_refuses_too_many_items_when_it_is_built(monkeypatch):
    monkeypatch.setattr(options, "MAX_ITEMS", 50)
    with pytest.raises(UsageError, match=r"limited to 50 items.*Use LightGCN"):
        zoo.EASE(timed().spec)


def test_light_gcn_is_its_equation_in_outputs_and_gradients():
    data = timed()
    model, batch = zoo.LightGCN(data.spec, hidden_channels=4, num_layers=3), data.precompute(())
    dense = torch.zeros(len(batch.x), len(batch.x)).index_put_(
        tuple(batch.edge_index), torch.ones(1)
    )
    both = model.node_embeddings(batch), reference.light_gcn(dense, model.embedding, 3)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(z.sin().sum(), model.embedding) for z in both))


def test_popularity_gives_the_targets_mean_value():
    rows = trust()
    data = GraphFiles(edges=rows, target="trust", directed=True, split="time")
    scores = trainer().test(zoo.Popularity(data.spec), data, verbose=False)[0]
    train, test = rows.iloc[: len(data.split.train)], rows.iloc[-len(data.split.test) :]
    means = test.target.map(train.groupby("target").trust.mean()).fillna(train.trust.mean())
    assert scores["test/mae"] == pytest.approx((test.trust - means).abs().mean(), rel=1e-5)


def test_light_gcn_resumes_exactly():
    whole = zoo.fit("LightGCN", timed(), max_epochs=2, run_dir="whole")
    zoo.fit("LightGCN", timed(), max_epochs=1, run_dir="halves")
    zoo.fit(ckpt_path="halves/last.ckpt", max_epochs=2)
    last = (torch.load(f"{folder}/last.ckpt")["state_dict"] for folder in (whole.folder, "halves"))
    torch.testing.assert_close(*last)


@pytest.mark.parametrize("name", ["Popularity", "EASE"])
def test_movielens_by_time(name, real_data):
    if not (path := real_data / "movielens_small/ratings.csv").exists():
        pytest.skip("MovieLens is not in ZOO_DATA_DIR")
    data = GraphFiles(edges=path, bipartite=True, split="time", drop="rating", structure="degrees")
    score = trainer().test(getattr(zoo, name)(data.spec), data, verbose=False)[0]["test/ndcg@10"]
    assert 0.075 < score < 0.09 if name == "Popularity" else score > 0.105
