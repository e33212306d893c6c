"""Input beyond a limit is refused quickly, in little memory, and in plain words."""

import bz2
import gzip
import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import Documents, Molecules, limits
from datamodules.files.formats.word_vectors import read_vectors
from datamodules.files.tables import read_table
from tests.support.capped import refusal

MB = limits.MB


def write(name, *parts):
    Path(name).write_bytes(b"".join(p.encode() if isinstance(p, str) else p for p in parts))
    return Path(name)


def packed(name, start, unit, megabytes, codec=gzip):
    """Compressed streams may be chained, so a gigabyte takes no time to write."""
    return write(name, codec.compress(start), codec.compress(unit * (MB // len(unit))) * megabytes)


def sparse(name, size):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("wb") as file:
        file.truncate(size)
    return Path(name)


def workbook(rows, stated=None):
    """`stated` is the unpacked size that the archive gives for its sheet."""
    openpyxl.Workbook().save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(
                name,
                old.read(name)
                .replace(b"<sheetData>", f"<sheetData>{rows}".encode())
                .replace(b"<sheetData/>", f"<sheetData>{rows}</sheetData>".encode()),
            )
        if stated:
            new.getinfo("xl/worksheets/sheet1.xml").file_size = stated
    return Path("t.xlsx")


def parquet(column, times=1, **options):
    table = pa.table({"a": column})
    with pq.ParquetWriter(
        "t.parquet", table.schema, compression="zstd", store_schema=False, **options
    ) as file:
        for _ in range(times):
            file.write_table(table)
    return Path("t.parquet")


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [text])


def nested(depth):
    return pa.list_(nested(depth - 1)) if depth else pa.int8()


def many_entries():
    with zipfile.ZipFile("t.zip", "w") as archive:
        for number in range(10_001):
            archive.writestr(f".{number}", "")
    return Path("t.zip")


def huge_member():
    member = tarfile.TarInfo("t.csv")
    member.size = 2**40
    return write("t.tar.gz", gzip.compress(member.tobuf() + bytes(10_240)))


TABLES = {
    "large file": ("FILE", lambda: sparse("t.csv", 4097 * MB)),
    "large file in a tar": ("FILE", huge_member),
    "compressed cell": ("LINE", lambda: packed("t.csv.gz", b"id,x\n1,", b"a", 1024)),
    "plain cell": ("LINE", lambda: sparse("t.csv", 1024 * MB)),
    "compressed rows": ("PACKING", lambda: packed("t.csv.gz", b"a,b\n", b"1,2\n", 600)),
    "cell of many lines": (
        "PACKING",
        lambda: packed("t.csv.bz2", b'a,b\n1,"', b"a" * 63 + b"\n", 300, bz2),
    ),
    "entries": ("ARCHIVE_MEMBERS", many_entries),
    "long cell": ("CELL", lambda: write("t.csv", "id,x\n1,", "a" * (2**24 + 1))),
    "long cell between spaces": (
        "CELL",
        lambda: write("t.txt", "id x\n0 a\n1 ", "a" * (2**24 + 1)),
    ),
    "columns": ("COLUMNS", lambda: write("t.csv", ("12," * 10**6 + "\n") * 5)),
    "columns between spaces": ("COLUMNS", lambda: write("t.txt", ('"a" ' * 10**6 + "\n") * 3)),
    "long attributes": (
        "EDGE_ATTRIBUTES",
        lambda: write("t.txt", "a b {'w': [", "1," * 10**6, "]}"),
    ),
    "deep attributes": ("NESTING", lambda: write("t.txt", "a b {'w': ", "[" * 999, "]" * 999, "}")),
    "workbook": ("WORKBOOK", lambda: workbook("", 1025 * MB)),
    "packed workbook": ("PACKING", lambda: workbook("", 1000 * MB)),
    "far row": ("SHEET_ROWS", lambda: workbook('<row r="9999999999"><c><v>1</v></c></row>')),
    "far cells": (
        "SHEET_CELLS",
        lambda: workbook(
            '<row><c r="XFD1"><v>1</v></c></row>' + "<row><c><v>1</v></c></row>" * 9999
        ),
    ),
    "cell in Parquet": ("CELL", lambda: parquet(repeated("a" * (2**24 + 1), 1))),
    "repeats in Parquet": ("FILE", lambda: parquet(repeated("a" * 10**5, 10**5))),
    "vectors in Parquet": ("COLUMNS", lambda: parquet(pa.array([np.ones(10**6)]))),
    "depth in Parquet": ("NESTING", lambda: parquet(pa.nulls(1, nested(200)))),
}


@pytest.mark.parametrize("case", TABLES)
def test_tables(case):
    if case == "depth in Parquet" and pa.__version__.startswith("20."):
        pytest.skip("this release of Arrow reads it")
    limit, make = TABLES[case]
    path = make()
    said = refusal(lambda: read_table(path))
    assert f"over the limit of {getattr(limits, limit)}" in said


@pytest.mark.parametrize("limit", ["ROWS", "CELLS", "COLUMNS"])
def test_parquet_is_refused_by_its_description_alone(limit, monkeypatch):
    """The limit is lowered, since even a file of nothing but gaps takes long to write."""
    pq.write_table(pa.table({"a": range(5), "b": range(5)}), "t.parquet")
    monkeypatch.setattr(getattr(limits, limit), "most", 1)
    monkeypatch.delattr(pq.ParquetFile, "read")
    assert str(getattr(limits, limit)) in refusal(lambda: read_table(Path("t.parquet")))


V3000 = "\n\n\n  0  0  0  0  0  0  0  0  0  0999 V3000\nM  V30 BEGIN CTAB\nM  V30 COUNTS {} 0 0 0\n"


@pytest.mark.parametrize(
    ("limit", "name", "text"),
    [
        ("SMILES", "m.csv", "smiles,y\nC,1.5\n" + "C" * 10**6 + ",2"),
        ("ATOMS", "m.csv", "compound,y\nC,1.5\n" + "C" * 5001 + ",2"),
        ("RINGS", "m.smi", "smiles y\nC 1.5\n" + "C1CC1" * 501 + " 2"),
        ("ATOMS", "m.sdf", V3000.format("2000000000 0")),
        ("RINGS", "m.sdf", V3000.format("9 2000000000")),
    ],
    ids=range(5),
)
def test_molecules(limit, name, text):
    data = Molecules(write(name, text))
    assert f"over the limit of {getattr(limits, limit)}" in refusal(lambda: data.graph)


def test_a_document():
    sparse("mail/a/1.txt", 1024 * MB)
    assert str(limits.DOCUMENT) in refusal(lambda: Documents("mail").graph)


@pytest.mark.parametrize(("limit", "megabytes"), [("VECTOR_WIDTH", 8), ("LINE", 1024)])
def test_word_vectors(limit, megabytes):
    path = packed("v.txt.gz", b"cat", b" 1", megabytes)
    assert str(getattr(limits, limit)) in refusal(lambda: read_vectors(path, ["cat"]))


def test_what_is_just_within_a_limit_is_read(monkeypatch):
    assert len(read_table(write("t.csv", "id,x\n1,", "a" * 2**24)).cell("x", 0)) == 2**24
    assert Molecules(write("m.csv", "smiles,y\nC,1.5\n", "C" * 5000, ",2")).graph.ptr[-1] == 5001
    monkeypatch.setattr("datamodules.files.tables.opening._HELD", 10)  # so the file is read twice
    assert len(read_table(packed("t.csv.gz", b"a,b\n", b"1,2\n", 1))) == MB // 4


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[3] / "docs/limits.md").read_text(encoding="utf-8")
    stated = [own for own in vars(limits).values() if isinstance(own, limits.Limit)]
    assert not [str(limit) for limit in stated if str(limit) not in page]
