"""Untuned, every method learns from a user's two tables."""

import numpy as np
import pandas as pd
import pytest

import zoo
from datamodules import GraphFiles
from tests.support.models import general_models


def untuned(name, nodes, ends, epochs, **options):
    nodes = pd.DataFrame(nodes).rename_axis("id").reset_index()
    edges = pd.DataFrame(ends, columns=["source", "target"])
    data = GraphFiles(nodes, edges, target="label", **options)
    # The validation loss can fall for hundreds of epochs here; the limit keeps the test short.
    return zoo.fit(name, data, max_epochs=epochs, diagnostics=0).result["test"]


@pytest.mark.parametrize("name", general_models())
def test_a_method_scores_80_percent_on_150_nodes(name):
    """Two numbers in unlike units, a useless category, and edges mostly within a class."""
    random, y = np.random.RandomState(0), np.arange(150) % 3
    x = (4 * np.eye(3, 2)[y] + random.randn(150, 2)) * [10, 0.01] + [40, 0]
    nodes = {"x0": x[:, 0], "x1": x[:, 1], "label": np.array(list("abc"))[y]}
    nodes["region"] = random.choice(["north", "south", "east"], 150)
    chance = 0.375 * np.where(y == y[:, None], 0.14, 0.01)
    assert untuned(name, nodes, np.argwhere(np.triu(random.rand(150, 150) < chance, 1)), 30) >= 0.8


@pytest.mark.parametrize("name", general_models())
def test_a_label_that_follows_from_the_neighbours_alone_is_learned(name):
    random = np.random.RandomState(0)
    x, ends = random.randn(500, 2), random.randint(500, size=(1200, 2))
    highest = np.full(500, -np.inf)
    np.maximum.at(highest, ends.ravel(), x[ends[:, ::-1].ravel(), 0])
    nodes = {"amount": np.exp(2 * x[:, 0]), "age": x[:, 1], "label": highest > 1.2}
    score = untuned(name, nodes, ends, 20, metric="roc_auc")
    assert score < 0.65 if name == "MLP" else score > 0.85
