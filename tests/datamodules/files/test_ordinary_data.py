"""Ordinary data that resembles a fault must fit, and a fault in other words must be found."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from datamodules import GraphFiles, Molecules
from tests.support.tables import SIZE, labelled, load, noise, offers, refusal, used

ROWS = np.arange(SIZE)
PARTS = np.array(["train", "test", "train", "val", "train"] * 12)
RANDOM = np.random.RandomState(0)
PAIRS = np.array(nx.barabasi_albert_graph(SIZE, 2, seed=0).edges)
NAMES = np.array([f"{first} {last}" for first in "ABCDEF" for last in "GHIJKLMNOP"])


def edges(rows, header=None, **options):
    pd.DataFrame(rows, columns=header).to_csv("e.csv", index=False, header=header is not None)
    return GraphFiles(edges="e.csv", **options)


def target(cells, name="y", **options):
    return load({"x": noise(len(cells)), name: cells}, target=name, **options)


@pytest.mark.parametrize(
    ("name", "values"), [("day", ROWS), ("Age", 18 + ROWS), ("dose", 5 * ROWS)]
)
@pytest.mark.parametrize("labels", [ROWS // 30, ROWS + noise(seed=1)])
def test_a_measure_in_even_steps_is_no_counter(name, values, labels):
    assert name in used(load(labelled(label=labels, **{name: values})))


def test_a_lone_counter_is_refused_with_the_way_to_keep_it():
    columns = {"n": ROWS, "y": ROWS + noise()}
    assert "--data.numeric" in refusal(load(columns))
    assert used(load(columns, numeric="n")) == ["n"]


def test_a_close_cause_is_no_copy():
    assert used(target(3 * noise(300) + 0.1 * noise(300, seed=1))) == ["x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", [1, 2, 3, 4]),
        ("degree", [0, 1, 2]),
        ("sentiment", [-1, 0, 1]),
        ("y", [1.0, 5.0]),
        ("label", [n for n in range(30) if n % 5 != 4]),
    ],
)
def test_numbered_classes(name, values):
    assert target(values * 10, name).graph.classes == list(map(str, values))


@pytest.mark.parametrize("word", ["k.A.", "N.D.", "TBD", "not available", "(blank)", "unbekannt"])
def test_other_words_for_a_gap_are_asked_about(word):
    cells = ["cat", "dog", word] * 20
    as_gap, _ = offers(refusal(target(cells)))
    assert target(cells, **as_gap).graph.y.tolist() == [0, 1, -1] * 20


@pytest.mark.parametrize(
    "form", ["{} m2", "{} sq ft", "{} lbs.", "{} кг", "{}円", "Rs. {}", "SEK {}"]
)
def test_other_units(form):
    values = 20 + ROWS // 3
    assert target([*map(form.format, values)]).graph.y[:, 0].tolist() == values.tolist()


def test_amounts_that_cannot_be_read_are_no_classes():
    cells = [f"{row // 3}.5 ± 0.{row % 2}" for row in ROWS]
    assert offers(refusal(target(cells))) == [{"target_kind": "multiclass"}]
    assert len(target([f"{row // 3} {'ab' * (row // 3)}c" for row in ROWS]).graph.classes) == 20


@pytest.mark.parametrize(
    "columns",
    [
        {"subset": [f"{part}_set" for part in PARTS]},
        {"subset": [f"{part.title()} set" for part in PARTS]},
        *(
            {form.format(part): part == PARTS for part in ("train", "val", "test")}
            for form in ("{}_idx", "split_{}", "used_for_{}")
        ),
    ],
)
def test_other_names_of_the_parts(columns):
    data = load(labelled(**columns))
    assert used(data) == ["x"] and data.split.test.tolist() == ROWS[PARTS == "test"].tolist()


def test_a_column_that_resembles_a_split_may_be_a_feature():
    columns = labelled(dept=["dev", "test", "training", "sales", "dev"] * 12)
    keep, drop = offers(refusal(load(columns)))
    assert (used(load(columns, **keep)), used(load(columns, **drop))) == (["dept", "x"], ["x"])
    assert not load(labelled(is_valid=[True] * SIZE)).graph.splits


@pytest.mark.parametrize(
    "column", [{"Set": ["Training", "Test", "External"] * 10}, {"split": ROWS[:30] % 3}]
)
def test_molecules_with_a_doubtful_split_may_draw_one(column):
    pytest.importorskip("rdkit")
    smiles = ["C" * size for size in range(1, 31)]
    pd.DataFrame({"smiles": smiles, "y": noise(30), **column}).to_csv("m.csv", index=False)
    [option] = offers(refusal(Molecules("m.csv")))
    assert [len(part) for part in Molecules("m.csv", **option).split] == [24, 3, 3]


def test_a_star_has_no_sides():
    graph = edges([(0, leaf) for leaf in range(1, 41)], ["source", "target"]).graph
    assert graph.sides is None and len(graph.ids) == 41


def test_a_self_loop_alone_does_not_suggest_two_kinds():
    assert len(edges([*PAIRS.tolist(), (3, 3)], ["x", "y"]).graph.ids) == SIZE
    mixed = {"x": [*ROWS, 3], "y": [*np.roll(ROWS, 7), 3]}
    assert load(labelled(id=ROWS), edges=mixed).graph.edge_index.size(1) == 2 * SIZE


def test_ratings_without_a_header_are_asked_about():
    rows = np.stack([RANDOM.randint(1, top, 200) for top in (40, 300, 6)], axis=1)
    rows = rows[rows[:, 0] != rows[:, 1]]
    two, one = offers(refusal(edges(rows)))
    ids = edges(rows, **two).graph.ids  # of the nodes that the training rows name
    sources, targets = (
        {i.split(":")[1] for i in ids if kind in i} for kind in ("source:", "target:")
    )
    assert sources & targets and len(sources) > 30 and len(targets) > 100
    assert len(edges(rows, **one).graph.ids) == len({*rows[:, :2].flat})


def test_a_name_at_both_ends_may_be_one_node():
    _, one = offers(refusal(edges(NAMES[PAIRS], ["investor", "company"])))
    assert len(edges(NAMES[PAIRS], ["investor", "company"], **one).graph.ids) == SIZE


def test_words_in_lower_case_above_names_are_the_header():
    assert sorted(edges(NAMES[PAIRS], ["lender", "borrower"]).graph.ids) == sorted(NAMES)


def test_triples_between_two_kinds_are_asked_about():
    rows = [(f"drug{u}", ("heilt", "macht")[v % 2], f"ill{v}") for u, v in PAIRS]
    message = refusal(edges(rows, ["Stoff", "Wirkung", "Leiden"]))
    assert "--data.source_column Stoff --data.target_column Leiden" in message


@pytest.mark.parametrize(
    ("name", "yes", "no"), [("gold", 1, 0), ("sample_type", "pos", "neg"), ("weight", 1, 0)]
)
def test_other_labels_of_links_are_asked_about(name, yes, no):
    rows = [(u, v, (yes, no)[row % 2]) for row, (u, v) in enumerate(PAIRS)]
    assert {"link_column": name} in offers(refusal(edges(rows, ["from", "to", name])))
    graph = edges(rows, ["from", "to", name], link_column=name).graph
    assert graph.y.sum() == len(PAIRS[::2])


def test_a_pair_keeps_every_relation():
    rows = [(u, "likes", v, 1.5) for u, v in PAIRS] + [(u, "pays", v, 9.5) for u, v in PAIRS[:9]]
    data = edges(rows, ["head", "relation", "tail", "amount"], split="100/0/0")
    assert data.graph.edge_attr[:, 1:].sum(0).tolist() == [2 * len(PAIRS), 18]
    assert len(data.graph.edge_attr[:, 0].unique()) == 1
    earlier = {k: v for k, v in data.spec["encoding"].items() if k != "every_relation"}
    for encoding, paying in ((data.spec["encoding"], 18), (earlier, 0)):
        again = GraphFiles(edges="e.csv", split="100/0/0")
        again.use_spec(data.spec | {"encoding": encoding})
        assert again.graph.edge_attr[:, 2].sum() == paying
