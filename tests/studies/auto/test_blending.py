import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import InMemory
from tests.support.helpers import blobs
from zoo.ensemble.mixing import mixed
from zoo.studies.auto.blending import MOST_MEMBERS, Validation, choose_weights
from zoo.tasks.task import Task


def task_of(kind):
    data = blobs()
    data.y = {"classes": data.y, "values": torch.randn(90), "labels": (data.x[:, :3] > 0).float()}[
        kind
    ]
    return Task(InMemory(data).spec)


def noisy(rows, deviations, seed=0):
    random = torch.Generator().manual_seed(seed)
    y, *errors = torch.randn(1 + len(deviations), rows, 1, generator=random, dtype=torch.float64)
    return y, [y + size * error for size, error in zip(deviations, errors, strict=True)]


def test_with_many_labels_independent_errors_are_weighted_by_their_precision():
    y, members = noisy(20_000, [1, 2**0.5, 2, 30])
    weights = choose_weights(Validation(task_of("values"), y), members)
    assert weights.tolist() == pytest.approx([4 / 7, 2 / 7, 1 / 7, 0], abs=0.02)


def test_with_few_labels_the_weights_stay_near_a_plain_mean():
    task, squares = task_of("values"), []
    for seed in range(20):
        y, members = noisy(6, [1] * 5, seed)
        squares.append(choose_weights(Validation(task, y), members).square().sum())
    # That is the error on new items. A plain mean has 0.2, and the best single member has 1.
    assert torch.stack(squares).mean() < 0.27


def test_a_rare_class_counts_as_few_labels():
    task = task_of("classes")
    even, rare = torch.arange(1000) % 2, (torch.arange(1000) < 5).long()
    assert Validation(task, rare).trust < 0.2 < 0.9 < Validation(task, even).trust


def test_an_overconfident_member_is_softened():
    logits = 2 * torch.randn(5000, 3, dtype=torch.float64)
    y = torch.distributions.Categorical(logits=logits).sample()
    found = Validation(task_of("classes"), y).calibration(4 * logits)
    assert found == pytest.approx((0.25, 0), rel=0.1)


def test_scores_of_links_on_any_scale_become_logits():
    odds = 2 * torch.randn(5000, dtype=torch.float64)
    validation = Validation(
        Task(InMemory(blobs(), task="link").spec), odds.sigmoid().bernoulli().long()
    )
    found = validation.calibration(torch.stack([0 * odds, (odds + 3) / 100], dim=1))
    assert found == pytest.approx((100, -3), rel=0.1)


@given(st.integers(1, 30), st.integers(1, 40), st.sampled_from([0.0, 1.0]), st.integers(0, 99))
def test_weights_are_shares_even_of_perfect_or_equal_members(count, rows, size, seed):
    y, members = noisy(rows, [size] * count, seed)
    y[::3] = torch.nan
    weights = choose_weights(Validation(task_of("values"), y), members)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert weights.count_nonzero() <= MOST_MEMBERS


@pytest.mark.parametrize("kind", ["classes", "values", "labels"])
def test_mixing_is_the_mean_of_the_predictions(kind):
    task = task_of(kind)
    logits = torch.randn(2, 7, task.spec["num_outputs"], dtype=torch.float64)
    weights, sharpness = torch.tensor([[0.3, 0.7], [0.5, 2.0]], dtype=torch.float64)
    each = [w * task.predict(s * z) for z, w, s in zip(logits, weights, sharpness, strict=True)]
    assert_close(task.predict(mixed(task, logits, weights, sharpness)), sum(each))
