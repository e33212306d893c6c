"""A fitted model and a table that is unlike its training data."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import InMemory
from tests.support.helpers import blobs
from tests.support.tables import SIZE, labelled, load, noise, refusal

INCOME = (3500 + 900 * noise(seed=1)).round(2)
CITIES = ["Lyon", "Nice", "Paris"] * 20
SAID = [f"we spoke of {['cats', 'tax', 'rain'][i % 3]} for {i} hours" for i in range(SIZE)]


def table(**changes):
    return labelled(**{"income": INCOME, "city": CITIES, "said": SAID} | changes)


@pytest.fixture
def spec():
    return load(table()).spec


@pytest.mark.parametrize(
    "changes",
    [
        {"income": INCOME * 100},
        {"income": INCOME / 100},
        {"income": INCOME * 12},
        {"income": -INCOME},
        {"income": ""},
        {"income": "NA"},
        {"income": [*INCOME[:3], *[""] * 57]},
        {"city": ""},
        {"city": ["69", "06", "75"] * 20},
        {"said": ""},
        {"said": "wir sprachen über Katzen"},
    ],
)
def test_a_column_that_cannot_be_served_is_refused(spec, changes):
    [name] = changes
    said = refusal(load(table(**changes), spec))
    assert f"column {name!r}" in said and "--allow_drift true" in said and "'x'" not in said
    assert len(load(table(**changes), spec, allow_drift=True).graph.x) == SIZE


@pytest.mark.parametrize(
    "changes",
    [
        {"income": INCOME * 1.4},
        {"income": [*INCOME[:50], *INCOME[50:] * 100]},
        {"income": [*INCOME[:20], *[""] * 40]},
        {"city": [*CITIES[:-3], "Metz", "Metz", "Pau"]},
    ],
)
def test_a_milder_shift_is_named(spec, changes, caplog):
    assert not load(table(**changes), spec).graph.drift
    assert f"has shifted since training: {next(iter(changes))!r}" in caplog.text


def test_a_single_row_may_have_a_gap_where_the_training_rows_had_some(spec):
    with_gaps = load(table(income=["", "", *INCOME[2:]])).spec
    one, five = (labelled(n, income="", city=CITIES[:n], said=SAID[:n]) for n in (1, 5))
    assert load(one, with_gaps).graph.x.isfinite().all()
    assert "'income' is blank" in refusal(load(five, with_gaps))
    assert "'income' is blank" in refusal(load(one, spec))


def test_another_unit_is_refused_though_the_numbers_are_alike():
    spec = load(table(income=[f"${v}" for v in INCOME])).spec
    assert "is in €, but was in $" in refusal(load(table(income=[f"€{v}" for v in INCOME]), spec))
    assert not load(table(), spec).graph.drift


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_long_tail_does_not_hide_other_units(factor):
    views = np.exp(6 + 2 * noise(500, seed=1))
    spec = load(labelled(500, views=views)).spec
    assert "'views'" in refusal(load(labelled(500, views=views * factor), spec))


DRAWS = {
    "normal": lambda random, n: random.randn(n),
    "far from zero": lambda random, n: 1.7e9 + random.randn(n),
    "long tail": lambda random, n: random.lognormal(0, 2, n),
    "counts": lambda random, n: random.poisson(0.7, n),
    "mostly blank": lambda random, n: np.where(random.rand(n) < 0.3, random.rand(n), np.nan),
}


@given(st.sampled_from(list(DRAWS)), st.integers(0, 999), st.integers(10, 200))
def test_data_like_the_training_data_is_served(draw, seed, size):
    random = np.random.RandomState(seed)
    values = DRAWS[draw](random, 200)
    spec = load(labelled(200, v=values)).spec
    for new in (values, DRAWS[draw](random, size), [np.nanmax(values)], [np.nanmin(values)]):
        assert not load(labelled(len(new), v=new), spec, allow_drift=True).graph.drift


def test_an_older_encoding_is_judged_by_its_scaling(spec, caplog):
    older = copy.deepcopy(spec)
    for column in older["encoding"]["columns"]:
        del column["seen"]
    assert torch.equal(load(table(), older).graph.x, load(table(), spec).graph.x)
    assert "shifted" not in caplog.text
    for income in (INCOME * 100, INCOME / 100, ""):
        assert "'income'" in refusal(load(table(income=income), older))


def test_fine_tuning_takes_the_new_range(spec):
    tuned = load(table(income=INCOME * 100))
    tuned.use_encoding(spec)
    assert not load(table(income=INCOME * 100), tuned.spec).graph.drift


def test_a_tensor_in_other_units_is_refused():
    graph, spec = blobs(seed=1), InMemory(blobs()).spec
    same, other = InMemory(graph), InMemory(graph.clone().apply(lambda x: 100 * x, "x"))
    for data in (same, other):
        data.use_spec(spec)
    assert not same.graph.drift
    assert "x: column 0 lies mostly far outside" in refusal(other)
