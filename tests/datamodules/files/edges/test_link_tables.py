"""Edge tables that label or split their pairs, and graphs with two sides."""

from itertools import combinations, product
from random import Random

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from datamodules import GraphFiles, InMemory, UsageError
from datamodules.splitting.links import hold_out
from datamodules.splitting.negatives import find_sides
from datamodules.splitting.rule import SplitRule
from tests.support.helpers import write_rows

PAIRS = Random(0).sample(list(combinations([f"n{i}" for i in range(30)], 2)), 140)
BOUGHT = Random(0).sample([(f"c{c}", f"p{p}") for c, p in product(range(60), range(8))], 150)


def table(pairs=PAIRS, ends=("source", "target"), **columns):
    rows = ([*pair, *cells] for pair, *cells in zip(pairs, *columns.values(), strict=True))
    write_rows("e.csv", [[*ends, *columns], *rows])
    return "e.csv"


def as_set(pairs):
    return set(map(frozenset, pairs))


def part(data, name, label=1):
    graph, rows = data.graph, getattr(data.split, name)
    pairs = graph.pairs[rows[graph.y[rows] == label]].tolist()
    return as_set((graph.ids[u], graph.ids[v]) for u, v in pairs)


def links(data):
    return [part(data, name) for name in ("train", "val", "test")]


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [("label", 1, 0), ("Y", 1.0, 0.0), ("is_link", True, False), ("is_negative", 0, 1)],
)
def test_pairs_labelled_zero_are_negatives(name, yes, no):
    data = GraphFiles(edges=table(**{name: [yes, no] * 70}))
    assert set.union(*links(data)) == as_set(PAIRS[::2]) and data.graph.edge_attr is None
    negatives = part(data, "val", 0) | part(data, "test", 0)
    assert len(negatives) == 14 and negatives <= as_set(PAIRS[1::2])


@pytest.mark.parametrize(("name", "no"), [("label", -1), ("clicked", 0)])
def test_a_column_that_may_say_so_is_asked_about(name, no):
    edges = table(**{name: [1, no] * 70})
    with pytest.raises(UsageError, match=f"--data.link_column {name}.*--data.categorical {name}"):
        _ = GraphFiles(edges=edges).graph
    assert set.union(*links(GraphFiles(edges=edges, link_column=name))) == as_set(PAIRS[::2])
    kept = GraphFiles(edges=edges, categorical=name)
    assert set.union(*links(kept)) == as_set(PAIRS) and kept.graph.num_edge_features == 2


def test_a_gap_among_the_labels_is_refused():
    with pytest.raises(UsageError, match=r"line 2: the label must be .* not 'NaN'"):
        _ = GraphFiles(edges=table(label=["NaN", "0.0E+00", *[1, 0] * 69])).graph


def test_a_node_task_asks_about_the_edges_label():
    write_rows("n.csv", [["id", "label"], *([f"n{i}", "ab"[i % 2]] for i in range(30))])
    with pytest.raises(UsageError, match=r"--data\.link_column label"):
        _ = GraphFiles("n.csv", table(label=[1, 0] * 70)).graph
    assert GraphFiles("n.csv", "e.csv", link_column="label").graph.edge_index.size(1) == 140


@pytest.mark.parametrize("name", ["split", "Subset"])
def test_the_edges_split_is_followed(name):
    edges = table(**{name: ["train"] * 70 + ["valid"] * 20 + ["test"] * 50})
    data = GraphFiles(edges=edges)
    assert links(data) == [as_set(own) for own in (PAIRS[:70], PAIRS[70:90], PAIRS[90:])]
    assert data.graph.edge_index.size(1) == 140 and data.graph.edge_attr is None
    assert len(part(data, "test", 0) - as_set(PAIRS)) == 50
    assert list(map(len, links(GraphFiles(edges=edges, split="random")))) == [112, 7, 21]


def test_labels_and_split_together():
    parts = ["train"] * 80 + ["val"] * 20 + ["test"] * 40
    data = GraphFiles(edges=table(label=[1, 0] * 70, split=parts))
    assert part(data, "test") == as_set(PAIRS[100::2]) and part(data, "train") == as_set(
        PAIRS[:80:2]
    )
    assert part(data, "test", 0) == as_set(PAIRS[101::2])


def test_validation_is_drawn_from_training_and_a_repeat_is_not_tested():
    pairs = [*PAIRS, PAIRS[0][::-1]]
    data = GraphFiles(edges=table(pairs, split=["train"] * 100 + ["test"] * 41))
    train, val, test = links(data)
    assert (train | val, len(val), test) == (as_set(PAIRS[:100]), 6, as_set(PAIRS[100:]))
    assert "6 training links" in "".join(data.graph.notes)


def test_a_model_that_ignored_the_split_column_keeps_its_own():
    edges = table(split=["train"] * 70 + ["test"] * 70)
    drawn, again = GraphFiles(edges=edges, split="random"), GraphFiles(edges=edges)
    encoding = {k: v for k, v in drawn.spec["encoding"].items() if k != "ends"}
    again.use_spec(drawn.spec | {"encoding": encoding})
    assert links(again) == links(drawn)


@pytest.mark.parametrize(
    ("pairs", "ends"),
    [
        (BOUGHT, ("customer", "product")),
        (BOUGHT[:40], ("source", "target")),
        ([pair[:: (-1) ** row] for row, pair in enumerate(BOUGHT)], ("source", "target")),
    ],
)
def test_negatives_cross_the_sides(pairs, ends):
    data = GraphFiles(edges=table(pairs, ends))
    (batch,) = data.train_dataloader()
    for drawn in (data.graph.pairs, batch.target_index):
        kinds = as_set((data.graph.ids[u][0], data.graph.ids[v][0]) for u, v in drawn.tolist())
        assert kinds == {frozenset("cp")}
    assert not part(data, "test", 0) & as_set(pairs)
    assert GraphFiles(edges="e.csv", bipartite=False).graph.sides is None


@given(st.integers(0, 999))
def test_sides_are_found_just_where_every_cycle_is_even(seed):
    graph = nx.bipartite.gnmk_random_graph(12, 7, 60, seed=seed)
    index = torch.tensor(list(graph.to_directed().edges)).T
    sides = InMemory(Data(torch.eye(19), index), task="link").graph.sides
    assert (sides[index[0]] * sides[index[1]] == -1).all()
    one, other = list(graph[12])[:2]
    assert find_sides(torch.cat([index, torch.tensor([[one, other], [other, one]])], 1), 19) is None


def test_a_tree_has_no_sides():
    assert find_sides(torch.tensor(list(nx.path_graph(99).to_directed().edges)).T, 99) is None


def test_known_pairs_keep_their_part():
    graph = GraphFiles(edges=table()).cleaned_graph
    held = hold_out(graph, SplitRule(None, 0), lambda pairs: np.where((pairs == 0).any(1), 2, -1))
    touching = ((held.pairs == 0).any(1) & (held.y == 1)).nonzero()[:, 0]
    assert len(touching) and torch.isin(touching, held.splits[0].test).all()
