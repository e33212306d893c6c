"""The tables that `predict` writes: their formats, their limits and their places."""

import csv
import os
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from datamodules import UsageError
from zoo.predict import destinations
from zoo.records import tables
from zoo.records.tables import Column, write_table

TRICKY = ["007", "7", "NA", "1e5", "=1+1", "+a", "-b", "@c", "#N/A", "TRUE", ' "a",\n\tб ', "名"]
ANY_TEXT = st.text(st.characters(codec="utf-8"), min_size=1)
EXCEL_TEXT = st.text(st.characters(exclude_categories=("Cc", "Cs", "Cn")), min_size=1)


def read_back(path):
    """The header and the rows, as another program's reader sees them."""
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        table = pq.read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    if suffix == ".xlsx":  # under `data_only`, a formula would come back empty
        return list(map(list, openpyxl.load_workbook(path, data_only=True).active.values))
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if suffix == ".tsv" else ","))


def round_trip(name, texts):
    write_table(Path(name), [Column(texts[-1], np.arange(len(texts)), texts)])
    assert read_back(name) == [[text] for text in (texts[-1], *texts)]


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.Parquet"])
@given(st.lists(ANY_TEXT, min_size=1))
@example([*TRICKY, "a\rb"])
def test_any_text_comes_back_as_written(name, texts):
    round_trip(name, texts)


@given(st.lists(EXCEL_TEXT, min_size=1))
@example(TRICKY)
@example(["#REF!", "=A1"])
def test_in_xlsx_text_is_never_a_formula_or_an_error(texts):
    round_trip("t.XLSX", texts)
    assert {cell.data_type for (cell,) in openpyxl.load_workbook("t.XLSX").active} == {"s"}


@pytest.mark.parametrize("suffix", tables.SUFFIXES)
def test_numbers_are_numbers_and_gaps_are_blank(suffix, monkeypatch):
    for name in ("_CELLS_AT_ONCE", "_PARQUET_CELLS_AT_ONCE"):
        monkeypatch.setattr(tables, name, 6)
    columns = [
        Column("text", np.array([-1, 0, 0]), ["1"]),
        Column("whole", np.array([0, -1, 7])),
        Column("real", np.array([-0.125, 2.0, np.nan]), style=".2g"),
    ]
    write_table(Path(f"t{suffix}"), columns)
    typed = [[None, 0, -0.125], ["1", None, 2], ["1", 7, None]]
    plain = [["", "0", "-0.12"], ["1", "", "2"], ["1", "7", ""]]
    assert read_back(f"t{suffix}")[1:] == (plain if suffix.endswith("sv") else typed)


@pytest.mark.parametrize(("text", "risky"), [("=A1", True), ("-x", True), ("-1.5e3", False)])
def test_only_csv_warns_of_formulas(text, risky, caplog):
    columns = [Column("id", np.array([0]), [text, "@not written"])]
    write_table(Path("t.xlsx"), columns)
    assert not caplog.text
    write_table(Path("t.csv"), columns)
    assert (".xlsx" in caplog.text) == risky


@pytest.mark.parametrize(
    "columns",
    [
        [Column("n", np.zeros(2**20))],
        [Column("n", np.zeros(1))] * (2**14 + 1),
        [Column("bell\a", np.zeros(1))],
        *([Column("id", np.array([0]), [text])] for text in ("a\rb", "_x0041_", "😀" * 2**14)),
    ],
)
def test_what_excel_cannot_hold_is_refused(columns):
    with pytest.raises(UsageError, match=r"\.parquet or \.csv"):
        write_table(Path("t.xlsx"), columns)
    assert not Path("t.xlsx").exists()


def test_without_openpyxl_the_install_line_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    tables.check_format(Path("t.parquet"))
    with pytest.raises(UsageError, match=r"pip install '\.\[tables\]'"):
        tables.check_format(Path("t.XLSX"))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_failed_write_keeps_the_old_file(suffix, monkeypatch):
    def cells(self, rows):
        if rows.stop:
            raise OSError("disk full")
        return []

    (path := Path("n" * 240 + suffix)).write_text("old")
    monkeypatch.setattr(Column, "cells", cells)
    with pytest.raises(OSError, match="disk full"):
        write_table(path, [Column("id", np.array([0]), ["a"])])
    assert list(Path().iterdir()) == [path] and path.read_text() == "old"


def test_no_output_lands_on_an_input_or_where_it_cannot_be_written():
    Path("in/dir.csv").mkdir(parents=True)
    for name in ("a.csv", "in/edges.tsv", "in/earlier.csv"):
        Path(name).write_text("kept")
    Path("soft.csv").symlink_to("a.csv")
    Path("alias").symlink_to("in")
    os.link("a.csv", "hard.csv")
    os.link("in/edges.tsv", "inner.csv")
    inputs = [Path("a.csv"), Path("in"), Path("gone.csv")]

    def check(*names, by_name=True):
        destinations.check(dict(enumerate(map(Path, names))), inputs, by_name)

    check("in/earlier.csv", "new/folder/nodes.csv")
    in_use = (
        "soft.csv",
        "hard.csv",
        "inner.csv",
        "new/../hard.csv",
        "alias/Nodes.xlsx",
        "gone.csv",
    )
    for names in (*zip(in_use), ("in/b.csv", "alias/b.csv")):
        with pytest.raises(UsageError, match="would overwrite"):
            check(*names)
    # A folder of documents is read whole.
    Path("in/dir.csv/text.csv").write_text("kept")
    check("in/new.csv", by_name=False)
    for name in ("in/earlier.csv", "alias/dir.csv/text.csv"):
        with pytest.raises(UsageError, match="would overwrite"):
            check(name, by_name=False)
    for name in ("in/dir.csv", "a.csv/b.csv", "n" * 300 + ".csv"):
        with pytest.raises(UsageError, match="cannot be written"):
            check(name)
    assert not Path("new").exists()
