"""Numbers as people and programs write them, and vectors in a cell."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import GraphFiles, UsageError
from datamodules.files.columns.numbers import numbers
from datamodules.files.tables import Table
from datamodules.files.tables.table import text_cells
from tests.support import capped
from tests.support.tables import SIZE, labelled, load, noise, offers, refusal, used

AMOUNTS = (noise(seed=1) * 3000).round(2)


def read(*cells):
    return numbers(Table("t", ["v"], [text_cells(cells)], range(1, len(cells) + 1)), "v").tolist()


def continental(text):
    return text.translate(str.maketrans(",.", ".,"))


DRESSES = {
    "grouped": lambda v: f"{v:,.2f}",
    "dollars": lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}",
    "accounts": lambda v: f"(${-v:,.2f})" if v < 0 else f"${v:,.2f}",
    "euros": lambda v: continental(f"{v:,.2f} €"),
    "francs": lambda v: f"CHF {v:,.2f}".replace(",", "’"),
    "spaces": lambda v: f"{v:,.2f}".replace(",", "\u202f").replace(".", ","),
    "percent": lambda v: f"{v:.2f}%",
    "minus": lambda v: f"{v:.2f}".replace("-", "−"),
    "trailing minus": lambda v: f"{abs(v):.2f}{'-' * (v < 0)}",
    "unit": lambda v: f"{v:.2f} kg",
}


@pytest.mark.parametrize("dress", DRESSES.values(), ids=DRESSES)
def test_a_dressed_column_is_the_plain_one(dress):
    cells = list(map(dress, AMOUNTS.tolist()))
    plain = load(labelled(v=AMOUNTS)).graph.x
    assert torch.equal(load(labelled(v=cells)).graph.x, plain)
    assert load({"x": noise(), "y": cells}).graph.y[:, 0].tolist() == AMOUNTS.tolist()


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from(list(DRESSES)))
def test_any_amounts_survive_their_dress(cents, dress):
    values = [amount / 100 for amount in cents]
    assert read(*map(DRESSES[dress], values)) == values


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,500", "$20", "7"], [1500, 20, 7]),
        (["1,234,567", "2,500"], [1234567, 2500]),
        (["₹12,34,567"], [1234567]),
        (["1 day", "2 days", "0"], [1, 2, 0]),
        (["１７０．４", "5"], [170.4, 5]),
        (["1.5e−3", "−2"], [0.0015, -2]),
    ],
)
def test_numbers_with_one_reading(cells, values):
    assert read(*cells) == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5 kg", "3.1 lb"], "line 2: .* '1.5 kg' and '3.1 lb'"),
        (["36%", "0.5"], "one unit"),
        (["1.2k", "700"], "one unit"),
        (["1,500 €", "20 €"], "decimal or a number of thousands"),
        (["1,234.5", "1.234,5"], "one decimal mark"),
        (["5", "(7"], "line 2"),
        (["5", "1,23,4"], "line 2"),
    ],
)
def test_numbers_with_two_readings(cells, message):
    with pytest.raises(UsageError, match=message):
        read(*cells)


def test_commas_are_thousands_in_a_file_with_decimal_points():
    counts = 7 * np.arange(SIZE) ** 2
    grouped = [f"{count:,}" for count in counts]
    assert torch.equal(load(labelled(v=grouped)).graph.x, load(labelled(v=counts)).graph.x)


@pytest.mark.parametrize("cells", [["3G", "4G", "5G"], ["1st", "2nd", "3rd"], ["1.0.2", "1.1.0"]])
def test_codes_with_digits_are_categories(cells):
    [column, _] = load(labelled(v=[c for c in cells for _ in range(SIZE // len(cells))])).spec[
        "encoding"
    ]["columns"]
    assert column["categories"] == [cell.lower() for cell in cells]


def test_a_word_in_most_rows_does_not_make_categories_of_numbers():
    def with_gaps(word):
        return labelled(v=[word if row % 5 < 3 else v for row, v in enumerate(AMOUNTS)])

    expected = load(with_gaps("")).graph.x
    assert torch.equal(load(with_gaps("Unknown")).graph.x, expected)
    option = offers(refusal(load(with_gaps("pending"))))[0]
    fitted = load(with_gaps("pending"), **option)
    assert option == {"missing": ["pending"]} and torch.equal(fitted.graph.x, expected)
    assert torch.equal(load(with_gaps("pending"), fitted.spec).graph.x, expected)


def test_one_message_names_every_column_at_fault():
    def spoilt(cell):
        return [cell, *AMOUNTS[1:]]

    nodes = labelled(id=range(SIZE), width=spoilt("wide"))
    edges = {"source": range(SIZE), "target": np.roll(range(SIZE), 1)}
    edges |= {"lanes": spoilt("['2', '3']"), "max speed": spoilt("50 mph")}
    [drop] = [own for own in offers(refusal(load(nodes, edges=edges))) if "drop" in own]
    assert drop == {"drop": ["lanes", "max speed", "width"]}
    assert used(load(nodes, edges=edges, **drop)) == ["x"]


VECTORS = noise(SIZE * 12, seed=2).reshape(SIZE, 12)
WRITERS = {
    "list": lambda v: str(v.tolist()),
    "numpy": str,
    "repr": repr,
    "scalars": lambda v: str(list(v)),
    "tuple": lambda v: str(tuple(v.tolist())),
    "postgres": lambda v: "{" + ",".join(map(str, v)) + "}",
    "commas": lambda v: ", ".join(map(str, v)),
    "semicolons": lambda v: ";".join(map(str, v)),
    "spaces": lambda v: " ".join(map(str, v)),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_vectors_in_text_are_those_of_parquet(write):
    pd.DataFrame(labelled(v=[None, *VECTORS[1:]])).to_parquet("t.parquet")
    stored, cells = GraphFiles("t.parquet"), ["", *map(write, VECTORS[1:])]
    assert stored.graph.x.size(1) == 13
    for spec in (None, stored.spec):
        assert torch.equal(load(labelled(v=cells), spec).graph.x, stored.graph.x)


def test_vectors_are_dropped_whole_and_keep_their_width():
    cells = [str(v.tolist()) for v in VECTORS]
    spec = load(labelled(v=cells)).spec
    pd.DataFrame(labelled(v=list(VECTORS))).to_parquet("t.parquet")
    assert used(load(labelled(v=cells), drop="v")) == used(GraphFiles("t.parquet", drop="v"))
    longer = labelled(v=[cell.replace("]", ", 0.5]") for cell in cells])
    assert "have 13 numbers, but the model was fitted on 12" in refusal(load(longer, spec))


@pytest.mark.parametrize(
    ("cell", "message"), [("[0.5, 1.5]", "has 2 numbers"), ("[0.5 ... 1.5]", "shortened")]
)
def test_a_faulty_vector_is_refused_with_its_line(cell, message):
    cells = [str(v.tolist()) for v in VECTORS]
    said = refusal(load(labelled(v=[*cells[:40], cell, *cells[41:]])))
    assert "line 42" in said and message in said


@pytest.mark.parametrize(
    "write", [lambda i: f"555 01{i:02} {7 * i}", lambda i: str(list(range(i, i + 1 + i % 4)))]
)
def test_other_lists_of_numbers_are_no_vectors(write):
    assert not any("[" in name for name in used(load(labelled(v=list(map(write, range(SIZE)))))))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[" + "0.5 " * 200_000 + "]", "10,000 numbers in a vector"),
        ("[" * 1_000_000 + "0.5" + "]" * 1_000_000, "no column of numbers"),
    ],
    ids=["wide", "nested"],
)
def test_a_huge_vector_is_refused_cheaply(cell, message):
    Path("t.csv").write_text(f"v,y\n{cell},a\n{cell}1,b\n")
    assert message in capped.refusal(lambda: GraphFiles("t.csv").graph)
