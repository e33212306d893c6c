"""What a split does beyond the letter: duplicates, a missing validation part, and refusals."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import GraphFiles, NodeGraph, UsageError
from datamodules.graph import Split
from datamodules.splitting.rule import SplitRule
from datamodules.splitting.splits import deal
from tests.support.helpers import write_rows


def choose_split(graph, choice, seed):
    return deal(graph, SplitRule(choice, seed)).split


def graph(size=60, **fields):
    y = torch.arange(size) % 2
    return NodeGraph(x=torch.zeros(size, 1), y=y, target_kind="binary", classes="ab", **fields)


@pytest.mark.parametrize(
    ("split", "val"),
    [("60/20/20", [0, 3, 8, 9]), ("4/4", [3, 4, 5, 8]), ("fold:1/4", [1, 8, 12, 13, 17])],
)
def test_a_seed_draws_the_split_that_it_always_has(split, val):
    assert choose_split(graph(20), split, 3).val.tolist() == val


@given(
    st.lists(st.integers(30, 70), min_size=30, max_size=30),
    st.sampled_from(["random", "80/10/10", "10/10", "fold:2/5"]),
    st.integers(0, 9),
)
def test_duplicates_stay_in_one_part(others, split, seed):
    groups = torch.tensor([*range(30, 60), *others])
    chosen = choose_split(graph(groups=groups), split, seed)
    assert sorted(torch.cat(list(chosen)).tolist()) == list(range(60))
    members = [set(groups[part].tolist()) for part in chosen]
    assert all(members) and sum(map(len, members)) == len(groups.unique())


def test_shares_count_rows_and_not_groups():
    groups = torch.cat([torch.arange(200) // 10, 100 + torch.arange(200)])
    for seed in range(5):
        sizes = [len(part) for part in choose_split(graph(400, groups=groups), "random", seed)]
        assert np.abs(np.array(sizes) - [240, 80, 80]).max() < 10


def test_a_listed_duplicate_joins_its_twin_in_training():
    listed, groups = Split(*torch.arange(9).split(3)), torch.tensor([0, 1, 2, 3, 4, 5, 6, 7, 0])
    dealt = deal(graph(9, splits=[listed], groups=groups), SplitRule())
    assert dealt.split.parts(9).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 0] and dealt.overruled


def write(part, label=lambda row: "ab"[row % 2]):
    rows = [[f"n{row}", row * 7 % 13, label(row), part(row)] for row in range(50)]
    write_rows("nodes.csv", [["id", "x", "label", "split"], *rows])
    write_rows("parts.csv", [["id", "split"], *([row[0], row[3]] for row in rows)])


@pytest.mark.parametrize("split", [None, "parts.csv"])
def test_validation_is_drawn_from_the_training_rows(split):
    write(lambda row: "train" if row < 40 else "test")
    data = GraphFiles("nodes.csv", split=split)
    assert data.split.test.tolist() == list(range(40, 50))
    assert len(data.split.train) == 32 and data.graph.y[data.split.val].bincount().tolist() == [
        4,
        4,
    ]
    assert "8 are drawn from the training rows" in data.graph.notes[-1]
    assert not len(GraphFiles("nodes.csv", split="80/0/20").split.val)


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (lambda row: "ab"[row % 2 * (row >= 30)], "of one class, 'a'"),
        (lambda row: 0.5 + row * (row >= 30), "have the same label"),
    ],
)
def test_training_rows_that_teach_nothing_are_refused(label, message):
    write(lambda row: "train" if row < 30 else "val" if row < 40 else "test", label)
    with pytest.raises(UsageError, match=message):
        _ = GraphFiles("nodes.csv").spec


def test_a_split_file_names_replicates_once_or_each_in_turn():
    twice = graph(6, ids=list("aabbcd"))
    listed = [["a", "train"], ["b", "val"], ["c", "test"], ["b", "train"]]
    write_rows("parts.csv", [["id", "split"], *listed])
    assert choose_split(twice, "parts.csv", 0).parts(6).tolist() == [0, 0, 1, 0, 2, -1]
    write_rows("parts.csv", [["id", "split"], *listed, ["c", "val"]])
    with pytest.raises(UsageError, match="'c' is also on line 4"):
        choose_split(twice, "parts.csv", 0)
