"""Splits by time, of links and of nodes, and what the other cuts of an edge table keep apart."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import Context, GraphFiles, InMemory, UsageError, Walks
from datamodules.files.graphs.snapshots import parts_by_time
from tests.support.events import dated_nodes, ratings, trust
from tests.support.helpers import blobs

STEPS = (Context((0,), False, False, ()), Walks(2, 2))


def training_inputs(data):
    """Every tensor of two epochs, and all of the spec that a network is built from."""
    loader = data.dataloader("train", STEPS)
    found = {f"{epoch} {name}": value for epoch in range(2) for b in loader for name, value in b}
    found = {k: v.nan_to_num(-7).tolist() for k, v in found.items() if torch.is_tensor(v)}
    keys = "num_features", "num_edge_features", "table_columns", "target_mean", "class_counts"
    return found | {key: data.spec.get(key) for key in keys}


def typed_pairs(data, part):
    graph, rows = data.graph, getattr(data.split, part)
    ends = graph.ends[rows[graph.is_link[rows]]].tolist()
    return {(int(graph.names[u]), int(graph.names[v])) for u, v in ends}


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (ratings, {"bipartite": True}),
        (ratings, {"bipartite": True, "time_cut": "global"}),
        (ratings, {"bipartite": True, "target": "rating"}),
        (trust, {"directed": True, "target": "trust"}),
        (trust, {}),
    ],
)
def test_changing_the_rows_after_the_cut_changes_no_training_input(table, options):
    rows = table()
    data = GraphFiles(edges=rows, split="time", **options)
    source, target, value, _ = rows.columns
    trained = typed_pairs(data, "train")
    later = np.array([pair not in trained for pair in zip(rows[source], rows[target], strict=True)])
    assert 0.25 < later.mean() < 0.35
    changed = rows.copy()
    changed.loc[later, target] = 100 + np.arange(later.sum()) % 17
    changed.loc[later, value] *= -30
    changed.loc[later, "time"] += 10**6
    other = GraphFiles(edges=changed.sample(frac=1, random_state=0), split="time", **options)
    assert typed_pairs(other, "test") != typed_pairs(data, "test")
    assert training_inputs(other) == training_inputs(data)
    changed.loc[np.flatnonzero(~later)[0], value] += 1
    other = GraphFiles(edges=changed, split="time", **options)
    assert training_inputs(other) != training_inputs(data)


@pytest.mark.parametrize("structure", ["none", "positions"])
def test_changing_the_nodes_after_the_cut_changes_no_training_input(structure):
    nodes, edges = dated_nodes()
    data = GraphFiles(nodes, edges, split="time", structure=structure)
    assert [part.tolist() for part in data.split] == [
        [*range(*span)] for span in ((42,), (42, 48), (48, 60))
    ]
    nodes.loc[42:, ["a", "city", "label"]] = 1000.0, "z", 0
    edges = pd.concat([edges, pd.DataFrame({"source": range(42, 60), "target": 0})])
    other = GraphFiles(nodes, edges, split="time", structure=structure)
    assert training_inputs(other) == training_inputs(data)
    served = [next(iter(data.dataloader(part, ()))) for part in ("train", "val", "test")]
    assert [len(batch.x) for batch in served] == [42, 48, 60]


def test_a_later_edge_between_early_nodes_waits_for_its_time():
    nodes, edges = dated_nodes()
    edges["date"] = nodes.date.to_numpy()[edges.max(axis=1)]
    edges.loc[len(edges)] = 0, 1, "25/02/2020"
    data = GraphFiles(nodes.iloc[::-1], edges, split="time")
    for part, there in (("train", False), ("val", False), ("test", True)):
        batch = next(iter(data.dataloader(part, ())))
        first = len(batch.x) - 1
        assert ([first, first - 1] in batch.edge_index.T.tolist()) == there
        assert batch.row_index.sort().values.equal(getattr(data.split, part))
        assert batch.x[batch.target_index].equal(data.graph.x[batch.row_index])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=40))
def test_the_cut_follows_a_plain_count(rows):
    rows = [*rows, *((4, time) for time in range(10))]
    groups, moments = np.array(rows).T
    found = parts_by_time(moments, np.array([0.7, 0.8]), groups)
    for (group, moment), part in zip(rows, found, strict=True):
        own = [time for other, time in rows if other == group]
        before = sum(time < moment for time in own)
        assert part == sum(before >= max(1, round(end * len(own))) for end in (0.7, 0.8))


@pytest.mark.parametrize("split", ["time", "random"])
def test_negatives_keep_their_source_and_cross_the_sides(split):
    data = GraphFiles(edges=ratings(), bipartite=True, split=split)
    graph, train = data.graph, data.graph.pairs[data.split.train].tolist()
    assert {"user:1", "film:1"} <= set(graph.ids) and data.spec["metric"] == "ndcg@10"
    for part in ("train", "val", "test"):
        batch = next(iter(data.dataloader(part, ())))
        links, others = batch.target_index[batch.y == 1], batch.target_index[batch.y == 0]
        assert others[:, 0].equal(links[:, 0]) and (graph.sides[others[:, 1]] == -1).all()
        assert not any(pair in train for pair in others.tolist())
        shown = batch.edge_index.T.tolist() + batch.link_index.T.tolist()
        assert not any(pair in shown for pair in links.tolist())


@pytest.mark.parametrize("directed", [False, True])
def test_a_value_is_hidden_with_its_reverse_unless_links_are_directed(directed):
    rows = trust().drop(columns="time")
    both = pd.concat([rows, rows.rename(columns={"source": "target", "target": "source"})])
    data = GraphFiles(edges=both, target="trust", directed=directed)
    assert data.spec["num_edge_features"] == 0 and data.spec["metric"] == "mae"
    for part in ("train", "test"):
        batch = next(iter(data.dataloader(part, ())))
        shown, asked = batch.link_index.T.tolist(), batch.target_index.tolist()
        assert not any(pair in shown for pair in asked)
        assert any(pair[::-1] in shown for pair in asked) == directed


def test_the_user_is_the_source_in_any_order_of_the_columns():
    rows, options = ratings().iloc[:, ::-1], {"bipartite": True, "split": "time"}
    assert GraphFiles(edges=rows, **options).graph.encoding["ends"] == ["user", "film"]
    named = GraphFiles(edges=rows, source_column="film", **options)
    assert named.graph.encoding["ends"] == ["film", "user"]


def test_a_repeated_link_is_not_predicted_again():
    rows = ratings()
    again = rows.assign(time=rows.time + 10**5).iloc[::4]
    data = GraphFiles(edges=pd.concat([rows, again]), bipartite=True, split="time")
    train, val, test = (typed_pairs(data, part) for part in ("train", "val", "test"))
    assert not (train & val or train & test or val & test) and len(train | val | test) == len(rows)


def test_each_side_has_its_own_table():
    users = pd.DataFrame({"id": range(40, 0, -1), "age": np.arange(40.0) ** 1.5})
    films = pd.DataFrame({"film": range(1, 64), "age": ["old", "new", "new"] * 21})
    graph = GraphFiles(edges=ratings(), source_nodes=users, target_nodes=films).graph
    rows = dict(zip(graph.ids, graph.x[:, :3].tolist(), strict=True))
    assert rows["user:1"][0] > 1 > 0 > rows["user:40"][0] and rows["user:1"][1:] == [0, 0]
    assert rows["film:1"] == rows["film:61"] != rows["film:2"] and rows["film:1"][0] == 0
    assert graph.ids.index("film:63") in graph.candidates


def test_a_grown_table_tests_no_link_that_was_trained_on():
    first = GraphFiles(edges=ratings().iloc[:300], bipartite=True, split="60/20/20")
    records = first.record_fit(SimpleNamespace())
    for split in ("60/20/20", "10/10/80"):
        grown = GraphFiles(edges=ratings(), split=split)
        grown.use_spec(first.spec)
        grown.use_records(records)
        assert not typed_pairs(grown, "test") & typed_pairs(first, "train")


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda t: t.drop(columns="time"), {}, "no column of times"),
        (lambda t: t.assign(date="2020-01-01"), {}, "could be in 'time', 'date'"),
        (lambda t: t.assign(time=5), {}, "too few or too alike"),
        (lambda t: t.assign(time=t.time.where(t.index != 3)), {}, "time in column 'time' is miss"),
        (lambda t: t, {"time_column": "when"}, "no column 'when'"),
        (lambda t: t, {"split": "time:70/30"}, "three shares"),
        (lambda t: t, {"target": "film"}, "is an end of the edges"),
        (lambda t: t, {"target_nodes": pd.DataFrame({"film": ["a"], "b": 1})}, "not hold the ids"),
    ],
)
def test_a_refusal_names_its_cause(change, options, cause):
    options = {"bipartite": True, "split": "time"} | options
    with pytest.raises(UsageError, match=cause):
        _ = GraphFiles(edges=change(ratings()), **options).spec


@pytest.mark.parametrize("task", [None, "link"])
def test_data_without_times_is_refused(task):
    with pytest.raises(UsageError, match="needs GraphFiles with a column of times"):
        _ = InMemory(blobs(), task=task, split="time").spec
