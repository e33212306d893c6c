"""Columns and rows that would make a score too good, or a checkpoint too telling."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from datamodules import InMemory, UsageError
from tests.support.tables import SIZE, labelled, load, noise, offers, refusal, used

ROWS = np.arange(SIZE)
PARTS = np.array(["train", "test", "train", "val", "train"] * 12)
THREE = np.array(["a", "b", "c"] * 20)


def parts_of(data):
    return [part.tolist() for part in data.split]


@pytest.mark.parametrize(
    "columns",
    [
        {"fold": PARTS},
        {"Model": np.char.upper(PARTS)},
        {f"{part}_mask": part == PARTS for part in ("test", "val", "train")},
        {"isTrain": (PARTS == "train") * 1, "isValid": (PARTS == "val") * 1},
        {part: (part == PARTS) * 1 for part in ("train", "val", "test")},
        {"split": PARTS, "other": PARTS[::-1], "train_mask": PARTS == "val"},
    ],
)
def test_a_split_under_any_name(columns):
    data = load(labelled(**columns))
    assert parts_of(data) == [ROWS[part == PARTS].tolist() for part in ("train", "val", "test")]
    assert used(data) == ["x"]
    assert parts_of(load(labelled(**columns), data.spec)) == parts_of(data)


@pytest.mark.parametrize(
    "columns",
    [
        {"by": ["train", "bus", "car"] * 20},
        {"on": ["dev", "test", "prod"] * 20},
        {"train": ROWS % 3 // 2, "bus": ROWS % 5 // 4},
    ],
)
def test_a_train_may_be_a_vehicle(columns):
    data = load(labelled(**columns))
    assert not data.graph.splits and used(data) == sorted([*columns, "x"])


def test_doubtful_splits_are_refused():
    two = labelled(first=PARTS, second=PARTS[::-1])
    [option] = offers(refusal(load(two)))
    assert used(load(two, **option)) == ["x"]
    lone = labelled(is_test=PARTS == "test")
    as_split, as_feature, _ = offers(refusal(load(lone)))
    assert parts_of(load(lone, **as_split))[2] == ROWS[PARTS == "test"].tolist()
    assert used(load(lone, **as_feature)) == ["is_test", "x"]
    assert "line 2" in refusal(load(labelled(train_mask=ROWS < 30, test_mask=ROWS % 7 == 0)))
    assert "line 3" in refusal(load(labelled(fold=["train", "tets", *PARTS[2:]])))
    for words in (["train", "holdout"], ["fit", "val", "test"]):
        assert "must be train, val, test" in refusal(load(labelled(fold=(words * 30)[:SIZE])))
    assert "which part is which" in refusal(load(labelled(split=ROWS % 3)))


@pytest.mark.parametrize(
    "columns",
    [
        {"copy": ROWS % 2},
        {"copy": ["stayed", "left"] * 30},
        {"copy": [1, *ROWS[1:] % 2]},
        {"copy": np.where(ROWS % 2, noise(seed=1), np.nan)},
        {"copy": ROWS % 3 * 7 % 5, "label": THREE},
        {"copy": THREE == "a", "copy 2": THREE == "b", "label": THREE},
        {"copy": noise(seed=1) * -100, "label": noise(seed=1)},
        {"copy": np.exp(noise(seed=1)).round(), "label": noise(seed=1)},
    ],
)
def test_a_copy_of_the_target_is_refused(columns):
    drop, keep = offers(refusal(load(labelled(**columns))))
    assert used(load(labelled(**columns), **drop)) == ["x"]
    assert "copy" in used(load(labelled(**columns), **keep))


def test_a_copy_of_a_graphs_target_on_its_nodes_is_refused():
    graphs = ROWS // 2
    nodes = {"id": ROWS, "graph": graphs, "x": noise(), "y": graphs % 2, "was": graphs % 2}
    edges = {"source": ROWS[::2], "target": ROWS[1::2], "graph": graphs[::2]}
    assert "'was' repeats the target" in refusal(load(nodes, edges=edges))


def test_a_copy_in_a_tensor_is_refused_unless_it_is_kept():
    x = torch.tensor(np.stack([noise(), ROWS % 2], axis=1))
    graph = Data(x, y=torch.tensor(ROWS % 2))
    with pytest.raises(UsageError, match=r"Column 1 of x repeats y.*keep=\[1\]"):
        _ = InMemory(graph).graph
    assert InMemory(graph, keep=[1]).spec["num_features"] == 2


@pytest.mark.parametrize("counter", [ROWS, ROWS + 1, 5000 - 10 * ROWS, ROWS + ROWS // 3])
@pytest.mark.parametrize("labels", [np.sort(THREE), np.sort(noise(seed=1))])
@pytest.mark.parametrize("order", [ROWS, np.random.RandomState(0).permutation(SIZE)])
def test_the_counter_of_a_sorted_table_is_left_out(counter, labels, order):
    columns = labelled(position=counter[order], label=labels[order])
    data = load(columns)
    assert used(data) == ["x"] and "  left out, as counting the rows: position" in data.graph.notes
    assert used(load(columns, numeric="position")) == ["position", "x"]


def test_a_year_is_no_counter():
    assert used(load(labelled(year=1960 + ROWS))) == ["x", "year"]


@pytest.mark.parametrize("repeats", [1, 2, 3, 6])
@pytest.mark.parametrize("pattern", ["person{}@example.com", "+44 20 7946 0{:03}"])
def test_a_spec_holds_no_contact(pattern, repeats):
    cells = [pattern.format(row // repeats) for row in range(SIZE)]
    fitted = load(labelled(owner=cells))
    assert not any(cell in str(fitted.spec) for cell in cells)
    assert fitted.graph.x.size(1) == 1 + (SIZE // repeats) * (repeats > 2)
    assert torch.equal(load(labelled(owner=cells), fitted.spec).graph.x, fitted.graph.x)


def test_a_spec_holds_no_rare_category_and_no_rows_number():
    amounts = np.exp(3 * noise()) * 1234.5678
    towns = ["Oslo"] * 28 + ["Rome"] * 29 + ["Ulm", "Ulm", "Zug"]
    data = load(labelled(town=towns, amount=amounts, once=[4321.75] + [np.nan] * 59))
    stored = str(data.spec)
    assert "'log'" in stored and "oslo" in stored and not {"ulm", "zug"} & set(stored.split("'"))
    assert not any(str(value)[:7] in stored for value in [*amounts, 4321.75])
    assert data.graph.x[:, 1:-1].sum(0).tolist() == [28, 29, 2]


def test_numbered_codes_are_categories():
    [column, _] = load(labelled(store_id=ROWS % 3 * 50)).spec["encoding"]["columns"]
    assert column["categories"] == ["0", "100", "50"]


@given(st.lists(st.integers(0, 39), min_size=1, max_size=30))
def test_repeated_rows_stay_in_one_part(repeated):
    rows = np.array([*range(40), *repeated])
    columns = {"x": noise(40)[rows], "z": rows % 3, "label": np.array(["a", "b"])[rows % 2]}
    tensor = Data(torch.tensor(columns["x"])[:, None], y=torch.tensor(rows % 2))
    for data in (load(columns), InMemory(tensor)):
        train, val, test = (set(rows[part.numpy()].tolist()) for part in data.split)
        assert len(train) + len(val) + len(test) == 40


def test_rows_that_differ_or_are_equal_by_chance_are_no_duplicates():
    twice = labelled(x=noise()[ROWS // 2])
    assert load(twice | {"position": ROWS}).graph.groups.tolist() == (ROWS // 2 * 2).tolist()
    for more in ({"id": ROWS}, {"name": [f"Ann {'e' * row}" for row in ROWS]}):
        assert load(twice | more).graph.groups is None
    assert load(twice, edges={"source": [0], "target": [5]}).graph.groups is None
    few = np.random.RandomState(0).randint(0, 4, (2, 400))
    assert load(labelled(400, x=few[0], z=few[1])).graph.groups is None


def with_summaries(*rows, at=SIZE, signed=False):
    columns = {"id": [f"n{row}" for row in ROWS]}
    for seed, name in enumerate(("a", "b", "y")):
        values = noise(seed=seed) * 10 if signed else (50 + noise(seed=seed) * 10).round(2)
        columns[name] = np.insert(values, at, [summary(values, name) for summary in rows])
    columns["id"][at:at] = ["合計", "Mittel"][: len(rows)]
    return columns


def total(values, name):
    return values.sum().round(2)


def mean(values, name):
    return values.mean().round(2)


@pytest.mark.parametrize(
    ("columns", "line"),
    [
        (with_summaries(total), 62),
        (with_summaries(total, at=0), 2),
        (with_summaries(total, at=30), 32),
        (with_summaries(total, signed=True), 62),
        (with_summaries(total, mean), 62),
        (with_summaries(mean), 62),
        (with_summaries(lambda v, name: total(v, name) if name == "y" else np.nan), 62),
        (with_summaries(lambda v, name: (total if name == "a" else mean)(v, name)), 62),
    ],
)
def test_a_summary_is_known_by_its_arithmetic(columns, line):
    assert f"line {line}: this row holds the" in refusal(load(columns))


def test_a_rule_below_the_header_is_no_row():
    assert "line 2" in refusal(load({"x": ["-", *noise()], "y": ["-", *noise(seed=1)]}))


def test_a_node_may_be_the_sum_of_the_others():
    data = load(with_summaries(total), edges={"source": ["合計"], "target": ["n1"]})
    assert data.graph.ids[-1] == "合計"


@given(st.integers(0, 2**16), st.integers(12, 80), st.integers(1, 30))
def test_ordinary_counts_have_no_summary(seed, size, width):
    random = np.random.RandomState(seed)
    columns = {f"c{i}": random.poisson(random.rand() * 5, size) for i in range(width)}
    assert len(load(columns | {"y": random.lognormal(0, 2, size)}).graph.ids) == size
