"""`predict` from a checkpoint alone, on new files, in every format."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from datamodules import Cache
from datamodules.serving import loaders
from tests.support.easy import SMALL, Easy, small_flags
from tests.support.helpers import read_rows, write_files, write_rows
from tests.support.molecules import COMMON
from tests.support.reports import read_back
from zoo.predict import collecting

BRIEF = "--trainer.max_epochs 1 --diagnostics 0 --run_dir run"
TRAINING = "--data GraphFiles --data.nodes nodes.csv --data.edges edges.csv"
PREDICT = "predict --ckpt_path run/best.ckpt"


def fit(cli, name, data):
    cli(f"fit --model {name} {small_flags(name)} {data} {BRIEF}")


def forget(*files):
    """Leave the checkpoint, and nothing else that the fit read or wrote."""
    for file in (*map(Path, files), *Path("run").iterdir()):
        if file.name != "best.ckpt":
            file.unlink()
    shutil.rmtree("cache", ignore_errors=True)


def write_new_graph():
    rows = [["purple" if i % 2 else "r", i, f"=new{i}", -i, i / 2] for i in range(12)]
    write_rows("new.csv", [["colour", "c", "id", "b", "a"], *rows])
    write_rows("links.csv", [["source", "target"], *([f"=new{i}", "=new11"] for i in range(11))])
    return [row[2] for row in rows], "--data.nodes new.csv --data.edges links.csv"


@pytest.mark.parametrize("name", SMALL)
def test_the_checkpoint_alone_predicts_new_nodes(name, cli):
    parts = zip(write_files(), ["train", "train", "val", "test"] * 15, strict=True)
    write_rows("parts.csv", [["id", "split"], *parts])
    fit(cli, name, f"{TRAINING} --data.split parts.csv")
    forget("nodes.csv", "edges.csv", "parts.csv")
    ids, new = write_new_graph()
    graph = "--learned_graph graph.parquet" * (name == "IDGL")
    cli(f"{PREDICT} {new} --output out.xlsx --embeddings z.csv {graph}")
    header, *rows = read_back("out.xlsx")
    assert header == ["id", "prediction", "prob_NA", "prob_cat", "prob_007"]
    assert [row[0] for row in rows] == [row["id"] for row in read_rows("z.csv")] == ids
    for _, label, *shares in rows:
        assert f"prob_{label}" == header[2 + np.argmax(shares)] and sum(shares) == pytest.approx(1)
    assert not graph or {row[1] for row in read_back("graph.parquet")[1:]} == set(ids)


def test_links_need_no_split_file(cli):
    write_files()
    fit(cli, "GCN", f"{TRAINING} --data.task link")
    Path("run").rename("first")
    fit(cli, "GCN", f"{TRAINING} --data.task link --data.split first/split.csv")
    forget("first/split.csv")
    write_rows("pairs.csv", [["source", "target"], ["007", "NA"]])
    assert "no split file" in cli(f"{PREDICT} --pairs pairs.csv --output out.parquet").err
    ((*ends, linked, share, _),) = read_back("out.parquet")[1:]
    assert ends == ["007", "NA"] and linked == (share > 0.5)
    assert "overwrite" in cli(f"{PREDICT} --pairs pairs.csv --output pairs.csv", status=2).err
    write_rows("pairs.csv", [["source", "target"]])
    assert "no rows" in cli(f"{PREDICT} --pairs pairs.csv --output out.csv", status=2).err


@pytest.mark.parametrize("name", ["GSSC", "AgentGFM"])
def test_the_checkpoint_alone_predicts_new_molecules(name, cli, monkeypatch):
    write_rows("m.csv", [["id", "smiles", "y"], *([i, s, i / 3] for i, s in enumerate(COMMON))])
    fit(cli, name, "--data Molecules --data.path m.csv")
    cli(f"{PREDICT} --output before.csv")
    forget("m.csv")
    rows = [["?", text, f"{i:03}"] for i, text in enumerate([*COMMON[::-1], "C1", "[U+6]"])]
    write_rows("new.csv", [["split", "SMILES", "ID"], *rows])
    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 50)
    cli(f"{PREDICT} --data.path new.csv --output out.parquet")
    ids, values = zip(*read_back("out.parquet")[1:], strict=True)
    before = [float(row["prediction"]) for row in read_rows("before.csv")]
    assert list(ids) == [row[2] for row in rows] and values[-2] is None and np.isfinite(values[-1])
    assert values[:-2] == pytest.approx(before[::-1], abs=1e-3) and not Cache().entries()


class Listed(Easy):
    """A collection whose nodes have names, and were listed in another order if `mixed`."""

    def __init__(self, mixed: bool = False, **options):
        super().__init__(many="nodes", **options)
        self.mixed = mixed

    def read(self, spec):
        graphs = super().read(spec)
        graphs.node_ids = [f"n{node}" for node in range(180)]
        graphs.input_order = torch.arange(180) * 7 % 180 if self.mixed else None
        return graphs


def test_nodes_come_back_in_input_order_in_chunks(cli, monkeypatch):
    fit(cli, "GPM", "--data tests.predict.test_predicting.Listed --data.batch_size 7")
    files = "--output {0}.csv --embeddings {0}.npy --patterns {0}.tsv --patterns_top 1"
    cli(f"{PREDICT} {files.format('plain')}")
    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 30)
    cli(f"{PREDICT} {files.format('mixed')} --data.mixed true")
    order = np.arange(180) * 7 % 180
    assert np.allclose(np.load("mixed.npy"), np.load("plain.npy")[order], atol=1e-5)
    for suffix in ("csv", "tsv"):
        plain, mixed = (np.array(read_back(f"{n}.{suffix}")[1:]) for n in ("plain", "mixed"))
        assert mixed[:, 0].tolist() == [f"n{node}" for node in order]
        assert np.allclose(mixed[:, 2].astype(float), plain[order, 2].astype(float), atol=1e-5)
    assert (mixed[:, 5] == mixed[:, 0]).all()  # each walk starts at its own node


def test_what_cannot_be_written_is_refused_before_the_work(cli, monkeypatch):
    write_files()
    fit(cli, "MLP", TRAINING)
    monkeypatch.delattr(collecting.Collector, "run")
    monkeypatch.setattr("zoo.records.tables._EXCEL_ROWS", 59)
    assert "up to 60 rows" in cli("predict --ckpt_path run/best.ckpt --output o.xlsx", status=2).err
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    os.link("run/best.ckpt", "weights.npy")
    for flags, message in {
        "--output out.XLSX": "pip install '.[tables]'",
        "--output out.npy": ".csv, .tsv, .parquet or .xlsx",
        "--embeddings weights.npy": "overwrite",
    }.items():
        assert message in cli(f"{PREDICT} {flags}", status=2).err


@pytest.mark.parametrize("level", ["graph", "node"])
def test_shuffled_tables_of_many_graphs_come_back_in_their_own_order(level, cli, monkeypatch):
    def write(folder, arrange):
        nodes = [[f"g{i // 4}", f"n{i}", i**0.5, "ab"[i % 2]] for i in range(80)]
        tables = {
            "nodes": [["graph", "id", "a", "node_label"], *arrange(nodes)],
            "edges": [["from", "to"], *arrange([[f"n{i}", f"n{i | 3}"] for i in range(80)])],
            "graphs": [["graph", "graph_label"], *arrange([[f"g{i}", i % 2] for i in range(20)])],
        }
        Path(folder).mkdir()
        for name, rows in tables.items():
            write_rows(f"{folder}/{name}.csv", rows)

    write("plain", list)
    write("mixed", np.random.RandomState(0).permutation)
    fit(cli, "GSSC", f"--data GraphFiles --data.path plain --data.target {level}_label")
    cli(f"{PREDICT} --output plain/out.csv --embeddings plain.csv")
    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 10)
    line = f"{PREDICT} --data.path mixed --data.batch_size 3"
    cli(f"{line} --output mixed/out.csv --embeddings mixed.csv")
    listed = [row.get("id", row["graph"]) for row in read_rows(f"mixed/{level}s.csv")]
    assert [row["id"] for row in read_rows("mixed/out.csv")] == listed
    plain, mixed = ({r[0]: r[1:] for r in read_back(f"{n}.csv")[1:]} for n in ("plain", "mixed"))
    assert list(mixed) == listed != list(plain)
    assert np.allclose(*(np.float64([z[i] for i in listed]) for z in (plain, mixed)), atol=1e-4)
    assert "overwrite" in cli(f"{line} --output plain/nodes.csv", status=2).err


def test_no_document_of_a_folder_is_replaced(cli):
    for i in range(20):
        (file := Path("texts", "ab"[i % 2], f"{i}.csv")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"some plain words {i}")
    fit(cli, "IDGL", "--data Documents --data.path texts")
    assert "overwrite" in cli(f"{PREDICT} --output {file}", status=2).err
    assert file.read_text() == "some plain words 19"
