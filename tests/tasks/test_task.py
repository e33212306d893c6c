"""The losses, the predictions and the heads, against values worked out by hand."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import zoo
from datamodules import InMemory, UsageError
from tests.support.easy import Easy
from tests.support.helpers import blobs
from zoo.tasks.heads import read_out
from zoo.tasks.links import LinkHead
from zoo.tasks.task import Task


def test_balanced_weights_give_each_class_the_same_say():
    spec = InMemory(blobs()).spec | {"class_counts": [6, 3, 1]}
    y, logits = torch.tensor([0] * 6 + [1] * 3 + [2]), torch.randn(10, 3)
    each = torch.nn.functional.cross_entropy(logits, y, reduction="none")
    expected = sum(each[y == k].mean() for k in range(3)) / 3
    assert_close(zoo.MLP(spec, class_weights="balanced").task.loss(logits, y), expected)
    assert_close(zoo.MLP(spec, class_weights=[1, 2, 6]).task.loss(logits, y), expected)
    with pytest.raises(UsageError, match="3 positive numbers"):
        zoo.MLP(spec, class_weights=[1, 2])


def test_batch_weights_are_one_minus_each_class_s_share():
    task, y = Task(Easy().spec, "batch"), torch.tensor([0, 0, 0, 1])
    logits = torch.tensor([[0.0, 0, 0]] * 3 + [[0, math.log(2), 0]])
    expected = (3 * 0.25 * math.log(3) + 0.75 * math.log(2)) / (3 * 0.25 + 0.75)
    assert float(task.loss(logits, y)) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "loss"), [("mse", (1 + 9) / 3), ("mae", (1 + 3) / 3)])
def test_a_gap_in_the_targets_adds_nothing_to_the_loss(name, loss):
    task, y = Task(Easy("value").spec, regression_loss=name), torch.tensor([[1], [torch.nan], [-3]])
    assert float(task.loss(torch.zeros(3, 1), y)) == pytest.approx(loss)


def test_values_are_predicted_in_the_targets_units():
    task = Task(Easy("value").spec | {"target_mean": [100.0], "target_std": [8.0]})
    assert task.predict(torch.tensor([[-0.5], [2.0]])).tolist() == [[96], [116]]


@pytest.mark.parametrize(
    ("pooling", "rows"), [("mean", [7, 2]), ("sum", [7, 4]), ("sqrt", [7, 8**0.5]), ("max", [7, 3])]
)
def test_pooling_gives_the_target_graphs_in_their_order(pooling, rows):
    batch = Data(batch=torch.tensor([0, 0, 1]), ptr=torch.tensor([0, 2, 3]))
    batch.target_index = torch.tensor([1, 0])
    found = read_out(torch.tensor([[1.0], [3], [7]]), batch, pooling)
    assert found[:, 0].tolist() == pytest.approx(rows)


def test_a_dot_head_scales_the_product_by_the_root_of_the_width():
    z = torch.tensor([[1.0, 2, 0, 0], [3, 1, 5, 0]])
    assert LinkHead(4, "dot")(z, Data(target_index=torch.tensor([[0, 1]]))).tolist() == [[0, 2.5]]
