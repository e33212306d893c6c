import bz2
import csv
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from datamodules import UsageError, edges
from datamodules.files.columns.numbers import numbers
from datamodules.files.tables import delimited, read_table
from datamodules.files.tables.hashed_ids import look_up
from datamodules.files.tables.matching import chain, positions
from datamodules.files.tables.table import text_cells
from tests.support.tables import COLUMNS, TEXT, contents


def read(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return read_table(Path(name))


cell = st.sampled_from(
    ["", "a", "1", " b ", "é\xa0", '"q"', '"a,b"', '""', '"a""b"', 'a"b', ' "s;"', '"x\ny"', '"']
)
row = st.lists(cell, min_size=3, max_size=3) | st.lists(cell, max_size=4) | st.just(["# a note"])


def by_the_csv_module(text, separator, first):
    """Return each row's line and cells, or else None if one is a mistake."""
    reader = csv.reader(
        io.StringIO(text, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows, line = [], first
    try:
        for cells in ([cell.strip() for cell in cells] for cells in reader):
            if any(cells) and cells != ["# a note"]:
                if len(cells) < 3 or any(cells[3:]):
                    return None
                rows.append((line, cells[:3]))
            line = first + reader.line_num
    except csv.Error:
        return None
    return rows


@settings(max_examples=300)
@given(
    st.sampled_from(["", "Title\n", "\ufeff", "\n# a note\n", "\ufeffTitle\n\n"]),
    st.lists(row, min_size=1, max_size=4),
    st.sampled_from(",;|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_rows_and_their_lines_are_those_of_the_csv_module(title, rows, separator, newline, ended):
    lines = map(separator.join, [["h", "i", "j"], *[["1", "2", "3"]] * 5, *rows])
    text = ("\n".join(lines) + "\n" * ended).replace("\n", newline)
    expected = by_the_csv_module(text, separator, title.count("\n") + 1)
    try:
        table = delimited.read(Path("t.csv"), (title.replace("\n", newline) + text).encode(), ())
    except UsageError:
        assert expected is None
    else:
        assert [(line, table.row(row)) for row, line in enumerate(table.lines)] == expected


@pytest.mark.parametrize(
    ("last", "message"),
    [("c,3,4", "line 5: 3 cells, but line 1 has 2"), ('"c,3\nd,4', "line 5: a quoted cell is not")],
)
def test_a_mistake_is_named_by_its_line(last, message):
    with pytest.raises(UsageError, match=message):
        read(f'id,x\n"a\nb",1\n# a, long, note\n{last}\n')


def test_rows_of_many_lines_cross_arrows_blocks(monkeypatch):
    monkeypatch.setattr("datamodules.files.tables.delimited._BLOCK", 64)
    table = read("id,x\n" + "".join(f'{n},"a\n{n},b"\n' for n in range(2000)))
    assert table.column("x") == [f"a\n{n},b" for n in range(2000)]
    assert list(table.lines) == list(range(2, 4002, 2))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".GZ"])
def test_compressed_files(suffix):
    path = Path(f"t.csv{suffix}")
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("t.csv", TEXT)
    else:
        path.write_bytes({".bz2": bz2, ".xz": lzma}.get(suffix, gzip).compress(TEXT.encode()))
    assert contents(read_table(path)) == COLUMNS
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UsageError, match="cannot be read"):
        read_table(path)


def test_the_limit_holds_for_what_a_file_unpacks_to(monkeypatch):
    monkeypatch.setattr("datamodules.limits.FILE.most", 1000)
    Path("t.csv.gz").write_bytes(gzip.compress((TEXT + "a,1\n" * 1000).encode()))
    with pytest.raises(UsageError, match="over the limit"):
        read_table(Path("t.csv.gz"))


@pytest.mark.parametrize(
    "text",
    [
        "id x\na 1\nb 2\n",
        "  id    x\n   a    1\n   b \t  2  \n",
        "id x\na\xa01\nb 2\n",
        "id x\r\na 1 \r\nb 2\r\n",
        "My nodes of May\nid x\na 1\n# a note\nb 2\n",
        '"id" "x"\n"a" 1\n"b" 2\n',
        "# made by a script, in May\nid,x\na,1\n# a note\nb,2\n",
        "# id,x\na,1\nb,2\n",
        "# id x\na 1\nb 2\n",
        '"id" "x"\n"1" "a" 1\n"2" "b" 2\n',
    ],
)
def test_spaces_and_comments(text):
    table = read(text, "t.txt")
    assert (table.column("id"), table.column("x")) == (["a", "b"], ["1", "2"])


def test_spaces_within_cells_part_nothing():
    assert read("name\nAda King\nAl Kay\n").column("name") == ["Ada King", "Al Kay"]
    assert read("full name,x\nAda King,1\n#1 fan,2\n", "t.txt").column("x") == ["1", "2"]


def test_parquet():
    frame = pd.DataFrame({"id": ["007", None], "x": [1.5, np.nan], "n": [7.0, 8.0]})
    frame["v"] = [[0.5, 1.0], [2.0, 3.0]]
    frame.set_axis(pd.RangeIndex(5, 7, name="row")).to_parquet("t.parquet")
    assert contents(read_table(Path("t.parquet"))) == {
        "row": ["5", "6"],
        "id": ["007", ""],
        "x": ["1.5", ""],
        "n": ["7", "8"],
        "v[0]": ["0.5", "2"],
        "v[1]": ["1", "3"],
    }
    frame.assign(x=[1, np.inf]).to_parquet("t.parquet")
    with pytest.raises(UsageError, match="row 2: 'inf' in column 'x'"):
        numbers(read_table(Path("t.parquet")), "x")


def test_xlsx():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Nodes")
    for cells in (["Export"], [], [None, "id", "x"], [None, 7, 1.5], [], [None, " NA "]):
        sheet.append(cells)
    sheet["B4"].number_format = "000"
    book.save("t.xlsx")
    table = read_table(Path("t.xlsx"), "nodes")
    assert (contents(table), list(table.lines)) == (COLUMNS, [4, 6])
    sheet["C6"] = "=1+1"
    book.save("t.xlsx")
    with pytest.raises(UsageError, match=r"sheet Nodes\), cell C6: the formula"):
        read_table(Path("t.xlsx"), "nodes")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls", "t.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(name):
    with pytest.raises(UsageError, match=name):
        read(TEXT, name)


@given(st.lists(st.floats(-1e30, 1e30) | st.none(), min_size=1), st.sampled_from(".,"))
def test_numbers_survive(values, mark):
    cells = ["NA" if v is None else repr(v).replace(".", mark) for v in [0.5, *values]]
    found = numbers(read("x;y\n" + "".join(f"{cell};a\n" for cell in cells)), "x")
    np.testing.assert_array_equal(found[1:], np.array(values, dtype=float))


def test_points_that_may_group_thousands_between_semicolons():
    with pytest.raises(UsageError, match=r"line 2: '1\.500' .* thousands"):
        numbers(read("x;y\n1.500;a\n950;b\n"), "x")
    assert numbers(read("x;y\n1.500;0.25\n950;1\n"), "x").tolist() == [1.5, 950]


spelling = st.sampled_from(["0", "1", "7", "12", "9" * 20, "007", "00", "+7", "-1", "0x7", "", "a"])
ids = st.lists(st.integers(0, 20).map(str), min_size=1) | st.lists(spelling, min_size=1, max_size=3)


@settings(max_examples=300)
@given(ids, ids)
def test_ids_are_matched_as_text(cells, known):
    expected = [known.index(cell) if cell in known else -1 for cell in cells]
    assert positions(text_cells(cells), text_cells(known)).tolist() == expected
    hashed = look_up(chain(text_cells(["x", *cells]).slice(1)), text_cells(known))
    assert hashed is None if len(set(known)) < len(known) else hashed.tolist() == expected


def test_many_ids_are_matched_by_their_hashes(monkeypatch):
    known = text_cells([f"é{number}" for number in range(0, 200_000, 2)])
    cells = text_cells([f"é{number}" for number in range(150_000)])
    plain = positions(cells, known)
    monkeypatch.setattr("datamodules.files.tables.matching._MANY", 1)
    np.testing.assert_array_equal(positions(cells, known), plain)
    assert positions(cells[:3], text_cells(["é2", "é2"])).tolist() == [-1, -1, 0]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6))), st.booleans())
def test_edges_are_cleaned_as_pyg_cleans_them(pairs, directed):
    index = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
    expected = (coalesce if directed else to_undirected)(remove_self_loops(index)[0], num_nodes=7)
    assert edges.clean(index, None, 7, directed)[0].tolist() == expected.tolist()
