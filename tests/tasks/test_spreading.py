"""The diffusions against dense matrices, and the weights that validation fits."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch.testing import assert_close

from zoo.tasks.spreading import Sources, _Problem
from zoo.tasks.task import Task

KINDS = ("regression", "multilabel", "multiclass")


def task_of(kind, width=2, weights=None):
    spec = {
        "level": "node",
        "target_kind": kind,
        "num_outputs": width,
        "classes": [],
        "encoding": {},
    }
    spec |= dict.fromkeys(("target_std", "target_spread"), [2.0] * width)
    spec |= {"target_mean": [5.0] * width, "class_counts": [1] * width}
    return Task(spec, weights)


def drawn(kind, seed, size=20, edges=50):
    """A directed, weighted graph, half of it labelled, with gaps where a kind can have them."""
    torch.manual_seed(seed)
    task, nodes = task_of(kind), torch.arange(0, size, 2)
    y = torch.randint(2, (len(nodes),)) if kind == "multiclass" else torch.randn(len(nodes), 2)
    if kind != "multiclass":
        y = (y > 0).double() if kind == "multilabel" else y.double()
        y[::3, 1] = torch.nan
    graph = torch.randint(size, (2, edges)), torch.rand(edges) + 0.1
    return Sources(task, *graph, size, nodes, y, task.predict(torch.randn(len(nodes), 2)))


@given(st.integers(0, 999), st.sampled_from([0, 10, 80]))
def test_the_terms_are_those_of_the_equations(seed, edges):
    found = drawn("regression", seed, edges=edges)
    (source, target), weight = found.edge_index, found.edge_weight.double()
    a = weight.new_zeros(20, 20).index_put_((target, source), weight, accumulate=True)
    symmetric = (a / (a.sum(1, keepdim=True) * a.sum(0)).sqrt()).nan_to_num()
    mean = (a / a.sum(1, keepdim=True)).nan_to_num()
    for column in range(2):
        known = ~found.y[:, column].isnan()
        y, p = (v[known, column] / 2 for v in (found.y, found.values))
        seeds, free = a.new_zeros(20, 3), a.new_ones(20, 1)
        seeds[found.nodes[known]] = torch.stack([y**0, y - y.mean(), p - p.mean()], 1)
        free[found.nodes[known]] = 0
        clamped = sum((0.9 * free * symmetric).matrix_power(k) for k in range(13))
        matrices = clamped, mean.matrix_power(2), mean.matrix_power(8)
        for matrix, terms in zip(matrices, found.terms(), strict=True):
            spread = free * (matrix @ seeds)
            expected = spread / spread[:, :1].clamp_min(1)
            assert_close(torch.stack(terms, 2)[:, column], expected.float())


@given(st.sampled_from(KINDS), st.integers(0, 999))
def test_no_node_gets_its_own_label_and_probabilities_stay_probabilities(kind, seed):
    found = drawn(kind, seed)
    task, everyone = found.task, torch.arange(20)
    weights = 5 * torch.randn(3, 3, 1 if kind == "multiclass" else 2)
    own, y = task.predict(torch.randn(20, 2)), found.y.clone()
    y[1] = 1 - y[1]
    before, after = (
        each.correction(weights).apply(task, own, everyone) for each in (found, replace(found, y=y))
    )
    assert before[2].equal(own[2]) and after[2].equal(own[2]) and not before.equal(after)
    if kind != "regression":
        assert ((before >= 0) & (before <= 1)).all()
    if kind == "multiclass":
        assert_close(before.sum(1), own.sum(1))


def test_a_node_that_no_label_reaches_keeps_its_prediction():
    found = replace(drawn("multiclass", 0), size=23)
    edges = torch.cat([found.edge_index, torch.tensor([[20, 21], [21, 0]])], 1)  # only outwards
    found, own = replace(found, edge_index=edges, edge_weight=None), torch.rand(23, 2).double()
    values = found.correction(torch.ones(3, 3, 1)).apply(found.task, own, torch.arange(23))
    assert values[20:].equal(own[20:]) and not values[:20].equal(own[:20])


def test_newtons_method_finds_what_a_logistic_regression_does():
    x = torch.randn(200, 1, 4).double()
    y = (x[:, :, 0] + torch.randn(200, 1) > 1).double()
    task = task_of("multilabel", 1)
    task.weights = torch.tensor([3.0])
    w = _Problem.of(task, 0, x, torch.zeros_like(y), y)._solve(30 * x.new_ones(4))
    other = LogisticRegression(fit_intercept=False, class_weight={0: 1, 1: 3}, tol=1e-10)
    assert np.allclose(w, other.fit(x[:, 0], y[:, 0]).coef_[0], atol=1e-3)


def ring(task, y, logits):
    """Even nodes train, and odd ones validate."""
    nodes = torch.arange(len(y))
    edges = torch.stack([nodes, nodes.roll(1)])
    values, edges = task.predict(logits), torch.cat([edges, edges.flip(0)], 1)
    found = Sources(task, edges, None, len(y), nodes[::2], y[::2], values[::2])
    return found.choose(nodes[1::2], y[1::2], values[1::2])


@pytest.mark.parametrize("sharpness", [1, 4], ids=["calibrated", "overconfident"])
def test_labels_that_say_nothing_of_their_neighbours_are_seldom_spread(sharpness):
    task, used = task_of("multiclass", 3), 0
    for _ in range(20):
        logits = torch.randn(600, 3)
        y = logits.softmax(1).multinomial(1)[:, 0]
        used += bool(ring(task, y, sharpness * logits)[0].any())
    assert used <= 2  # the draws differ between releases of torch


@pytest.mark.parametrize("sign", [1, -1], ids=["alike", "opposite"])
def test_each_target_gets_weights_of_its_own_and_of_either_sign(sign):
    place = torch.arange(1000)
    hidden = (place * torch.pi / 50).sin() * sign ** (place % 2)
    y = torch.stack([hidden, torch.randn(1000)], 1).double()
    weights, values = ring(task_of("regression"), 5 + 2 * y, torch.zeros(1000, 2))
    assert_close(values[:, 0], 5 + 2 * y[1::2, 0], atol=0.1, rtol=0)
    assert not weights[..., 1].any() and (values[:, 1] == 5).all()


def test_a_validation_nodes_error_is_taken_without_its_label():
    y = 5 + (torch.arange(400) / 20).sin().double()[:, None] + 0.1 * torch.randn(400, 1)
    changed, task = y.clone(), task_of("regression", 1)
    changed[1] += 3
    before, after = (ring(task, v, torch.zeros(400, 1))[1] for v in (y, changed))
    assert_close(before[0], after[0])
    assert (before - after).abs().max() > 1e-3
