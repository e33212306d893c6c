"""The tables that `predict` writes: their formats and their limits."""

from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from datamodules import UsageError
from tests.support.reports import read_back
from zoo.records import tables
from zoo.records.tables import Column, write_table

TRICKY = ["007", "7", "NA", "1e5", "=1+1", "+a", "-b", "@c", "#N/A", "TRUE", ' "a",\n\tб ', "名"]
ANY_TEXT = st.text(st.characters(codec="utf-8"), min_size=1)
EXCEL_TEXT = st.text(st.characters(exclude_categories=("Cc", "Cs", "Cn")), min_size=1)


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


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_failed_write_keeps_the_old_file(suffix, monkeypatch):
    def array(self, rows):
        if rows.stop:
            raise OSError("disk full")
        return pa.array([], pa.string())

    (path := Path("n" * 240 + suffix)).write_text("old")
    monkeypatch.setattr(Column, "array", array)
    with pytest.raises(OSError, match="disk full"):
        write_table(path, [Column("id", np.array([0]), ["a"])])
    assert list(Path().iterdir()) == [path] and path.read_text() == "old"


def test_the_bytes_of_a_csv():
    columns = [
        Column("id", np.arange(3), ["007", 'a,"b"', "名"]),
        Column("p", np.float32([0.1, 1e-9, np.nan]), style=".8g"),
        Column("value", np.array([1 / 3, 2.0, 1e22])),
    ]
    write_table(Path("t.csv"), columns)
    lines = ["id,p,value", "007,0.1,0.3333333333333333", '"a,""b""",9.9999997e-10,2.0', "名,,1e+22"]
    assert Path("t.csv").read_bytes() == "".join(f"{line}\n" for line in lines).encode()
