"""Text encodings, archives and Parquet's rarer types."""

import io
import tarfile
import uuid
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import GraphFiles, UsageError
from datamodules.files.tables import read_table
from tests.support.tables import COLUMNS, TEXT, contents

IDS = [f"é{i}" for i in range(10)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_asked_for_and_reaches_every_file(encoding):
    parts = ["train"] * 6 + ["val", "val", "test", "test"]
    tables = {
        "nodes": {"id": IDS, "x": np.arange(10) * 7 % 5 + 0.5, "label": ["sí", "no"] * 5},
        "edges": {"source": IDS[1:], "target": IDS[:-1]},
        "split": {"id": IDS, "split": parts},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False, encoding=encoding)
    with pytest.raises(UsageError, match=r"not UTF-8 text.*--data\.text_encoding"):
        _ = GraphFiles("nodes.csv", "edges.csv").graph
    data = GraphFiles("nodes.csv", "edges.csv", split="split.csv", text_encoding=encoding)
    assert (list(data.graph.ids), data.graph.classes) == (IDS, ["no", "sí"])
    assert data.graph.edge_index.size(1) == 18 and data.split.test.tolist() == [8, 9]


def test_a_wrong_encoding_is_named_with_the_line():
    Path("t.csv").write_text("id,x\n" + "a,1\n" * 5000 + "é,2\n", "cp1252")
    with pytest.raises(UsageError, match="line 5,002 is not UTF-8"):
        read_table(Path("t.csv"))
    with pytest.raises(UsageError, match="is not utf-16 text"):
        read_table(Path("t.csv"), encoding="utf-16")
    for name in ("windows", "zlib", "rot13"):
        with pytest.raises(UsageError, match="text_encoding must name an encoding"):
            GraphFiles("t.csv", text_encoding=name)


def pack(name, members):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.mkdir("export")
            for member, data in members.items():
                archive.writestr(member, data)
    else:
        with tarfile.open(name, "w:gz") as archive:
            for member, data in members.items():
                about = tarfile.TarInfo(member)
                about.size = len(data)
                archive.addfile(about, io.BytesIO(data))
    return Path(name)


@pytest.mark.parametrize("name", ["mac.zip", "may.v2.zip", "mac.tar.gz", "mac.tgz"])
def test_an_archive_is_its_one_file_whatever_the_system_adds(name):
    added = dict.fromkeys(["__MACOSX/._t.csv", "export/.DS_Store", "./._t.csv", "Thumbs.db"], b"\0")
    assert contents(read_table(pack(name, added | {"./export/t.csv": TEXT.encode()}))) == COLUMNS
    parquet = pd.DataFrame(COLUMNS).to_parquet()
    assert contents(read_table(pack(name, added | {"t.parquet": parquet}))) == COLUMNS
    with pytest.raises(UsageError, match=r"holds a\.csv, b\.csv\. Unpack it"):
        read_table(pack(name, added | dict.fromkeys(["a.csv", "b.csv"], TEXT.encode())))


def test_zstandard():
    with pa.output_stream("t.csv.zst") as file:
        file.write(TEXT.encode())
    assert contents(read_table(Path("t.csv.zst"))) == COLUMNS


def test_every_type_of_parquet_column():
    own = uuid.UUID(int=255 << 120)
    columns = {
        "uuid": pa.array([own.bytes, None], pa.uuid()),
        "bytes": pa.array([b"caf\xc3\xa9", b"\xff\x00"], pa.large_binary()),
        "coded": pa.array([b"\x01\x02", None]).dictionary_encode(),
        "band": pa.table(pd.DataFrame({"a": pd.interval_range(0, 20, 2)}))["a"],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(2, 1, 2)),
        "matrix": pa.array([[[1], [2]], None]),
        "id": pa.array([12345678901.0, 1e22]),
    }
    pq.write_table(pa.table(columns), "t.parquet")
    assert contents(read_table(Path("t.parquet"))) == {
        "uuid": [str(own), ""],
        "bytes": ["café", "ff00"],
        "coded": ["0102", ""],
        "band": ["0 to 10", "10 to 20"],
        "tensor[0]": ["0", "2"],
        "tensor[1]": ["1", "3"],
        "matrix[0]": ["1", ""],
        "matrix[1]": ["2", ""],
        "id": ["12345678901", "1e+22"],
    }


def test_a_parquet_column_that_cannot_be_read_is_named():
    pq.write_table(pa.table({"when": pa.array([1], pa.timestamp("s", "Mars/Base"))}), "t.parquet")
    with pytest.raises(UsageError, match="because of column 'when'"):
        read_table(Path("t.parquet"))


def write_sheets(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        for row in rows:
            (book[title] if title in book else book.create_sheet(title)).append(row)
    book.save("t.xlsx")
    return Path("t.xlsx")


def test_a_sheet_is_not_chosen_by_guess():
    rows, notes = [["id", "x"], ["007", 1.5], ["NA"]], [["Read me"], ["From the lab"]]
    assert contents(read_table(write_sheets(May=rows, Notes=notes))) == COLUMNS
    assert contents(read_table(write_sheets(Notes=notes * 3, Data=rows))) == COLUMNS
    for sheets in ({"May": rows, "June": rows[:2]}, {"Notes": notes, "May": rows}):
        with pytest.raises(UsageError, match=r"could each hold the table.*name that 'nodes'"):
            read_table(write_sheets(**sheets), "nodes")


def test_a_merged_cell_holds_for_each_of_its_rows():
    rows = [["id", "team"], ["a", "red"], ["b"], ["c"], ["d", "blue"]]
    book = openpyxl.load_workbook(write_sheets(data=rows))
    book["data"].merge_cells("B2:B3")
    book.save("t.xlsx")
    assert read_table(Path("t.xlsx")).column("team") == ["red", "red", "", "blue"]
