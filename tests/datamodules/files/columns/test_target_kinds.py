"""What kind of target a column holds, in a file and in a tensor."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import KarateClub

from datamodules import InMemory, Split, UsageError
from tests.support import capped
from tests.support.helpers import blobs
from tests.support.tables import SIZE, load, noise, offers, refusal, used

RANDOM = np.random.RandomState(0)
RING = {"source": [f"n{i}" for i in range(SIZE)], "target": [f"n{i // 2}" for i in range(SIZE)]}


def target(cells, name="label", spec=None, **options):
    return load({"x": noise(len(cells)), name: cells}, spec, target=name, **options)


def tensor(y, spec=None, **options):
    data = InMemory(Data(torch.tensor(noise(len(y)))[:, None], y=torch.as_tensor(y)), **options)
    if spec is not None:
        data.use_spec(spec)
    return data


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("age", RANDOM.randint(20, 66, 60), "regression"),
        ("numChildren", RANDOM.randint(0, 5, 60), "regression"),
        ("age_group", RANDOM.randint(0, 5, 60), "multiclass"),
        ("quality", RANDOM.randint(3, 9, 60), "multiclass"),
        ("y", RANDOM.randint(0, 40, 900), "multiclass"),
        ("label", RANDOM.randint(0, 70, 900), "multiclass"),
        ("product code", RANDOM.randint(0, 20, 200) * 37, "multiclass"),
        ("label", RANDOM.randint(0, 3000, 60), "regression"),
        ("y", RANDOM.randint(20, 66, 200), None),
        ("rings", RANDOM.poisson(5, 2000), None),
    ],
)
def test_whole_numbers(name, values, kind):
    if kind is not None:
        assert target(values, name).graph.target_kind == kind
        return
    options = offers(refusal(target(values, name)))
    kinds = [target(values, name, **option).graph.target_kind for option in options]
    assert kinds == ["regression", "multiclass"]


@pytest.mark.parametrize("word", ["NA", "n/a", "None", "?", "unknown", "-1"])
@pytest.mark.parametrize("classes", [["no", "yes"], ["0", "1"]])
def test_a_word_for_a_gap_is_asked_about(word, classes):
    cells = [*classes, word] * 20
    as_gap, as_class = offers(refusal(target(cells)))
    assert (as_gap, as_class) == ({"missing": [word]}, {"missing": []})
    fitted = target(cells, **as_gap)
    assert (fitted.graph.classes, fitted.graph.y.tolist()) == (classes, [0, 1, -1] * 20)
    assert target(cells, spec=fitted.spec).graph.y.tolist() == [0, 1, -1] * 20
    for graph in (target(cells, **as_class).graph, target([*cells, ""]).graph):
        assert graph.classes[graph.y[2]] == word


@pytest.mark.parametrize("classes", [["+", "-"], ["-1", "1"], ["none", "some"]])
def test_one_of_two_classes_is_no_gap(classes):
    assert sorted(target(classes * 10).graph.classes) == classes


def test_a_number_that_stands_for_a_gap_among_amounts():
    cells = [-999, *np.abs(noise())]
    as_gap, as_value = offers(refusal(target(cells)))
    assert target(cells, **as_gap).graph.y[0].isnan()
    assert target(cells, **as_value).graph.y[0] == -999


def test_nodes_that_are_added_do_not_settle_what_na_is():
    nodes = {"id": RING["source"][:30], "x": noise(30), "label": ["no", "yes", "NA"] * 10}
    assert "--data.missing" in refusal(load(nodes, edges=RING, unknown_nodes="add"))


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "0", "1", "0.0", "1.0"],
        ["no", "yes", "no", "yes", "No.", "YES "],
        ["False", "True", "False", "True", "0", "1"],
        ["café noir", "thé", "café noir", "thé", "cafe\u0301  noir", "Thé"],
    ],
)
def test_spellings_are_one_class(cells):
    fitted = target(cells[:4] * 5)
    for graph in (target(cells * 5).graph, target(cells * 5, spec=fitted.spec).graph):
        assert (graph.classes, graph.y.tolist()) == (cells[:2], [0, 1] * 15)


def test_codes_that_may_differ_stay_apart_or_are_asked_about():
    assert target(["7", "007", "8"] * 5).graph.classes == ["7", "8", "007"]
    [option] = offers(refusal(target(["AA", "Aa", "aa"] * 5)))
    assert target(["AA", "Aa", "aa"] * 5, **option).graph.y.tolist() == [0, 1, 2] * 5


@pytest.mark.parametrize("names", [[f"Site {i}" for i in range(SIZE)], RING["source"]])
def test_a_display_name_is_no_target(names):
    nodes = {"Id": RING["source"], "Label": names}
    assert {"task": "link"} in offers(refusal(load(nodes, edges=RING)))
    assert used(load(nodes, edges=RING, task="link")) == []
    graph = load(nodes | {"class": ["a", "b"] * 30}, edges=RING).graph
    assert (graph.targets, graph.encoding["columns"]) == (["class"], [])


def test_a_label_that_is_the_numbered_id_is_no_amount():
    ids = 100 + 7 * np.arange(SIZE) ** 2
    data = load({"Id": ids, "Label": ids}, edges={"source": ids[1:], "target": ids[:-1]})
    assert "as a name does" in refusal(data)


def test_too_many_classes_are_refused_cheaply():
    data = target([f"c{row // 3}" for row in range(30_003)])
    assert "10,000 classes" in capped.refusal(lambda: data.graph)
    data = tensor([0, 10**12], target_kind="multiclass")
    assert "10,000 classes" in capped.refusal(lambda: data.graph)


@pytest.mark.parametrize(
    ("y", "kind", "expected"),
    [
        ([-1, 1, 1], "binary", [0, 1, 1]),
        ([-1.0, 1.0, 1.0], "binary", [0, 1, 1]),
        ([0.0, 1.0, np.nan], "binary", [0, 1, -1]),
        ([1, 2, 2], "binary", [0, 1, 1]),
        ([0.0, 50.0, 100.0], "regression", [[0], [50], [100]]),
        ([10, 20, 30], "multiclass", [0, 1, 2]),
        ([-2, -1, 0], "multiclass", [0, 1, 2]),
        ([[0, 1], [1, 1], [-1, -1]], "multilabel", [[0, 1], [1, 1], [-1, -1]]),
        ([[-1, 1], [1, 1], [-1, -1]], "multilabel", [[0, 1], [1, 1], [0, 0]]),
    ],
)
def test_a_tensor_is_read_as_a_file_is(y, kind, expected):
    y, columns = np.array(y * 5), ["p", "q"][: np.ndim(y)]
    file = load(
        {"x": noise(15), **dict(zip(columns, y.reshape(15, -1).T, strict=True))}, target=columns
    )
    for data in (file, tensor(y), tensor(y, tensor(y).spec)):
        assert data.graph.target_kind == kind
        assert data.graph.y.nan_to_num(-1).tolist() == expected * 5


@given(st.integers(2, 3000), st.integers(0, 50), st.integers(20, 300))
def test_any_integers_get_the_kind_of_a_file(span, start, size):
    y = start + np.random.RandomState(span).randint(0, span, size)

    def kind(data):
        try:
            return data.graph.target_kind
        except UsageError as error:
            return "target_kind" in str(error)

    assert kind(tensor(y)) == kind(target(y))


def test_minus_one_stays_unlabelled_where_that_is_its_reading():
    fitted = tensor([0, 1, -1] * 5)
    assert fitted.graph.y.tolist() == [0, 1, -1] * 5
    assert tensor([1, -1] * 5, fitted.spec).graph.y.tolist() == [1, -1] * 5
    amounts = tensor([-1, *range(100, 3000, 100)]).graph
    assert amounts.y[:2, 0].nan_to_num().tolist() == [0, 100]
    assert "target_kind" in refusal(tensor([[0, -1], [1, 1], [1, 0]] * 5))


def test_tensors_that_are_not_used_are_named():
    extra = {"pos": torch.rand(90, 2), "edge_type": torch.zeros(180), "walk_pe": torch.rand(90, 4)}
    assert "edge_type, pos, walk_pe" in "".join(InMemory(blobs().update(extra)).graph.notes)


def test_a_lone_mask():
    club = KarateClub()
    assert [len(part) for part in InMemory(club, split="60/20/20").split] == [20, 7, 7]
    [own] = InMemory(club).graph.splits
    assert (own.train.tolist(), len(own.test)) == ([0, 4, 8, 24], 30)


def test_a_split_as_a_dict():
    parts = [list(range(50)), list(range(50, 70)), list(range(70, 90))]
    mask = torch.arange(90) >= 70
    for split in (
        {"train": parts[0], "valid": np.array(parts[1]), "test": mask},
        Split(*map(torch.tensor, parts)),
    ):
        assert [part.tolist() for part in InMemory(blobs(), split=split).split] == parts
    for split, message in [
        ({"train": [0, 1], "test": [1]}, "overlap"),
        ({"train": [90]}, "from 0 to 89"),
        ({"train": mask.long()}, "type bool"),
        ({"fit": [0]}, "'fit'"),
    ]:
        assert message in refusal(InMemory(blobs(), split=split))


def test_hetero_data_is_refused_with_the_cause():
    graph = HeteroData({"user": {"x": torch.rand(3, 2)}})
    for given_data in (graph, [graph]):
        with pytest.raises(UsageError, match="to_homogeneous"):
            InMemory(given_data)
