"""The random forest against scikit-learn's own predictions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from torch.testing import assert_close

import zoo
from datamodules import InMemory, UsageError
from tests.support.easy import Easy
from tests.support.helpers import blobs
from zoo.methods.trees import bagging
from zoo.methods.trees.boosting import Loss
from zoo.methods.trees.forest import Forest
from zoo.methods.trees.options import TreesOptions

FOREST = {"ensemble": "forest", "rounds_per_epoch": 5}


@given(st.integers(1, 60), st.sampled_from(["squared", "sigmoid"]), st.integers(0, 99))
def test_the_stored_trees_predict_as_scikit_learns(size, kind, seed):
    random = np.random.RandomState(seed)
    rows, new = random.randn(2, size, 6).round(1).astype(np.float32)
    y = rows[:, 0].astype(float) if kind == "squared" else (rows[:, 0] > 0).astype(float)
    loss, options = Loss(kind, y[:, None], np.ones((size, 1))), TreesOptions(**FOREST)
    grown = bagging.bag(rows, Forest(6, 1), loss, options, seed, 0)
    shared = {"min_samples_leaf": 2, "random_state": np.random.RandomState([seed, 0])}
    if kind == "squared":
        theirs = RandomForestRegressor(5, max_features=1 / 3, **shared)
        expected = theirs.fit(rows, y, np.ones(size)).predict(new)
    else:
        theirs = RandomForestClassifier(5, criterion="entropy", **shared)
        expected = theirs.fit(rows, y, np.ones(size)).predict_proba(new) @ theirs.classes_
    stored = Forest(6, 1).with_text(grown.text)
    assert_close(stored.predict(new)[:, 0], y.mean() + 5 * expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("task", [{}, {"task": "link"}, {"many": "graphs"}], ids=str)
def test_a_forest_beats_guessing_and_its_checkpoint_stays_a_forest(task):
    run = zoo.fit("Trees", Easy(**task), max_epochs=3, model_options=FOREST, diagnostics=0)
    assert run.result["test"] > (run.result["baseline"] or 0.5)
    assert zoo.load(run.folder).model.forest.rounds == 1 + 5 * (run.result["best_epoch"] + 1)
    with pytest.raises(UsageError, match="it was forest"):
        zoo.Trees.load_from_checkpoint(run.folder / "best.ckpt", ensemble="boosted")


def test_gaps_in_a_target_teach_it_nothing():
    graph = blobs(200)
    graph.y = torch.stack([graph.x[:, 0] + 50, graph.x[:, 1]], dim=1)
    graph.y[::2, 0] = torch.nan
    run = zoo.fit(
        "Trees", InMemory(graph, keep=[0, 1]), max_epochs=2, model_options=FOREST, diagnostics=0
    )
    assert run.result["test"] < run.result["baseline"] / 2


def test_absolute_error_is_refused():
    with pytest.raises(UsageError, match="needs ensemble boosted"):
        zoo.Trees(Easy().spec, ensemble="forest", regression_loss="mae")
