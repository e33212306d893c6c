"""Every link model on edge tables, from the fit to the table of suggestions."""

import pandas as pd
import pytest
from pytorch_lightning import seed_everything

import zoo
from datamodules import GraphFiles, UsageError
from tests.support.easy import SMALL
from tests.support.events import LINK_MODELS, dated_nodes, ratings, trust, write_tables
from tests.support.helpers import trainer
from tests.support.models import RECOMMENDERS
from zoo.plugins import built_in

QUICK = {"max_epochs": 1, "diagnostics": 0}


def scores_of(name, data, epochs):
    seed_everything(0)
    rate = {} if name in RECOMMENDERS else {"lr": 0.03}
    model = getattr(zoo, name)(data.spec, **LINK_MODELS[name], **rate)
    run = trainer(max_epochs=epochs, limit_val_batches=0)
    run.fit(model, data)
    return run.test(model, data, verbose=False)[0]


def test_no_model_is_left_out():
    assert LINK_MODELS.keys() == built_in(zoo.Method).keys()


@pytest.mark.parametrize("name", sorted(LINK_MODELS.keys() - {"Popularity"}))
def test_it_finds_each_users_genre(name):
    data = GraphFiles(edges=ratings(), bipartite=True, split="time")
    # Of about 52 films left, 12 are of the genre. Guessing recalls 0.38.
    assert scores_of(name, data, 25 if name == "MLP" else 3)["test/recall@20"] > 0.7


@pytest.mark.parametrize("name", SMALL)
def test_it_learns_the_values_of_directed_links(name):
    nodes = pd.DataFrame({"id": range(40), "kind": ["even", "odd"] * 20})
    data = GraphFiles(nodes, trust(), target="trust", directed=True, split="time")
    assert scores_of(name, data, 15 if name in ("MLP", "GCN", "GAT") else 8)["test/r2"] > 0.5


@pytest.mark.parametrize("name", ["FGL", "AgentGFM", "Trees"])
def test_nodes_are_fitted_by_time_and_all_predicted(name):
    data = GraphFiles(*dated_nodes(), split="time")
    run = zoo.fit(name, data, model_options=SMALL[name], **QUICK)
    assert run.result["spread_labels"] is None and len(run.predict()) == 60


@pytest.mark.parametrize("name", ["EASE", "LightGCN", "Trees", "GCN"])
def test_each_source_gets_its_best_new_targets(name):
    rows = ratings().assign(film=lambda table: table.film.map("{:03}".format))
    users = pd.DataFrame({"user": range(1, 43), "age": [20, 30, 50] * 14})
    data = GraphFiles(edges=rows, source_nodes=users, split="time")
    table = zoo.load(zoo.fit(name, data, **QUICK).folder).predict()
    assert table.groupby("source").size().to_dict() == dict.fromkeys(range(1, 43), 10)
    assert set(table.target) <= set(rows.film)
    assert table.merge(rows, left_on=["source", "target"], right_on=["user", "film"]).empty
    assert table.groupby("source").score.is_monotonic_decreasing.all()
    cold = table[table.basis == "popular"]
    counts = rows.film.value_counts()
    assert set(cold.source) == {41, 42} and cold.score.tolist() == counts.iloc[:10].tolist() * 2
    assert cold.target.map(counts).tolist() == cold.score.tolist()


def test_light_gcn_knows_its_nodes_by_id_and_serves_new_ones():
    data = GraphFiles(edges=ratings(), bipartite=True, split="time")
    run = zoo.fit("LightGCN", data, max_epochs=4, diagnostics=0)
    new = pd.DataFrame({"user": 0, "film": [1, 4, 7, 10], "rating": 3.0, "time": 10_001})
    whole = run.predict(pd.concat([new, ratings()]))
    table = run.predict(GraphFiles(edges=new), extend=True)
    assert (table.source == 0).all() and (table.target % 3 == 1).mean() >= 0.8
    assert table.target.tolist() == whole[whole.source == 0].target.tolist()
    with pytest.raises(UsageError, match="joins no rows to source_nodes"):
        run.predict(GraphFiles(edges=new, source_nodes=pd.DataFrame({"id": [0]})), extend=True)


def test_signs_are_predicted_for_pairs_and_follow_the_direction():
    rows = trust().assign(sign=lambda table: (table.trust > 0).map({True: 1, False: -1}))
    data = GraphFiles(edges=rows.drop(columns="trust"), target="sign", directed=True, split="time")
    run = zoo.fit("Trees", data, **QUICK)
    table = run.predict(pairs=pd.DataFrame({"source": [30, 31], "target": [31, 30]}))
    assert table.prediction.tolist() == [-1, 1] and run.result["test"] > 0.9
    with pytest.raises(UsageError, match="cannot yet hide the history"):
        run.explain("30")
    assert (run.predict(links_top=2).query("basis == 'model'").target % 2 == 0).all()


def test_the_commands_repeat_a_fits_score_also_from_its_split_file(cli):
    write_tables()
    data = "--data GraphFiles --data.edges ratings.csv --data.bipartite true"
    cli(f"fit --model EASE {data} --run_dir first")
    cli(f"fit --model EASE {data} --data.split first/split.csv --data.seed 5 --run_dir second")
    cli("test --ckpt_path first/best.ckpt --run_dir third")
    cli(f"fit --model Popularity {data} --run_dir popular")
    first, second, third, popular = (
        pd.read_json(f"{folder}/result.json", typ="series")
        for folder in ("first", "second", "third", "popular")
    )
    assert first.test == second.test == third.test > first.baseline == pytest.approx(popular.test)
    said = cli("test --ckpt_path first/best.ckpt --data.split time", status=2).err
    assert "links that the model was trained or selected on" in said


@pytest.mark.parametrize("name", ["EASE", "LightGCN"])
def test_a_recommender_says_where_it_does_not_apply(name):
    with pytest.raises(UsageError, match="For their values, use Trees"):
        getattr(zoo, name)(GraphFiles(edges=ratings(), bipartite=True, target="rating").spec)
    with pytest.raises(UsageError, match="two kinds of node"):
        getattr(zoo, name)(GraphFiles(edges=trust(), split="time").spec)
