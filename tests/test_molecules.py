"""A chemist's table, from SMILES to predictions."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from datamodules import Molecules, UsageError
from datamodules.sources import smiles
from tests.helpers import checkpoint, read_rows, result, run_python, write_rows
from tests.test_resume import crash

CORES = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CC1", "C1CCOC1", "c1ccsc1", "C1CCC1", "C1CCNC1"]
COMMON = [f"{'C' * n}{end}{core}" for core in CORES for n in (1, 2, 3) for end in ("", "O")]
RARE = [
    "C",
    "[He]",
    "[Na+].[Cl-]",
    "[U+6]",
    "F[Pt@SP1](Cl)(Br)I",
    "*C",
    "C/C=C/[C@H](N)O",
    "[H][H]",
]
BAD = ["C1CC", "not a molecule", "", "C(C)(C)(C)(C)C", "C CO", "CCOé"]
FIT = "fit --model GSSC --model.num_layers 1 --data Molecules --data.path m.csv --data.target logS"


def write(strings=COMMON, header=("id", "Structure", "logS")):
    rows = [[f"m{i:03}", text, 100 + len(text) / 2] for i, text in enumerate(strings)]
    write_rows("m.csv", [header, *rows])


def test_one_command_trains_and_bad_rows_stay_blank(cli):
    strings = [*COMMON[:5], *BAD, *RARE, *COMMON[5:]]
    write(strings)
    said = cli(FIT, "--trainer.max_epochs=20", "--model.lr=0.01", "--run_dir=run").err
    assert "'Structure' holds the SMILES" in said and "6 of 62 SMILES do not parse" in said
    assert "line 7 ('C1CC')" in said and "line 12 ('CCOé')" in said
    cli("predict --ckpt_path run/best.ckpt --output out.csv --embeddings z.npy")
    rows, blank = read_rows("out.csv"), [text in BAD for text in strings]
    assert [row["id"] for row in rows] == [f"m{i:03}" for i in range(62)]
    assert [not row["prediction"] for row in rows] == blank
    assert np.isnan(np.load("z.npy")).any(1).tolist() == blank
    assert all(95 < float(row["prediction"]) < 115 for row in rows if row["prediction"])
    assert not {row["id"] for row in read_rows("run/split.csv") if row["split"]} & {"m005", "m010"}

    write_rows("new.csv", [["SMILES"], [COMMON[0]]])
    cli("predict --ckpt_path run/best.ckpt --data.path new.csv --output one.csv")
    (alone,) = read_rows("one.csv")
    assert float(alone["prediction"]) == pytest.approx(float(rows[0]["prediction"]), abs=1e-4)


def test_several_labels_with_gaps(cli):
    rows = [[s, int("O" in s), "" if i % 3 else int("c" in s), 0] for i, s in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "ether", "aromatic", "never"], *rows])
    line = "fit --model GIN --data Molecules --data.path m.csv --trainer.max_epochs 2 --run_dir run"
    said = cli(line, "--data.target=[ether, aromatic, never]", "--data.split=50/25/25").err
    assert "'never'" in said and 0 <= result("run")["test"] <= 1
    cli("predict --ckpt_path run/best.ckpt --output out.csv")
    assert {"prediction_never", "prob_aromatic"} <= read_rows("out.csv")[0].keys()


def test_features_equal_ogbs(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb goes online
    smiles2graph = pytest.importorskip("ogb.utils.mol").smiles2graph
    for text in [*COMMON[::5], *RARE]:
        ours, theirs = smiles.to_graphs([text]), smiles2graph(text)
        assert np.array_equal(ours["x"], theirs["node_feat"])
        assert np.array_equal(ours["edge_index"], theirs["edge_index"][:, ::2])
        assert np.array_equal(ours["edge_attr"], theirs["edge_feat"][::2])


def test_no_scaffold_is_in_two_parts():
    write()
    split = Molecules("m.csv", "logS", split="scaffold:50/25/25").split
    assert [len(part) for part in split] == [24, 12, 12]
    assert [len((part // 6).unique()) for part in split] == [4, 2, 2]


def test_a_column_of_text_is_never_taken_for_the_smiles_by_guess():
    write_rows("m.csv", [["reactant", "product", "y"], *([s, s + "C", 1.5] for s in COMMON)])
    with pytest.raises(UsageError, match=r"reactant, product could each hold .*smiles_column"):
        _ = Molecules("m.csv").graph
    assert Molecules("m.csv", smiles_column="PRODUCT").graph.ptr[1] == 8
    write_rows("m.csv", [["name", "y"], ["water", 1.5], ["ethanol", 2.5]])
    with pytest.raises(UsageError, match="none of name, y holds"):
        _ = Molecules("m.csv").graph
    with pytest.raises(UsageError, match=r"nothing in column 'name' parses.*line 2"):
        _ = Molecules("m.csv", smiles_column="name").graph


def test_without_rdkit_the_install_line_is_given(cli, monkeypatch):
    write()
    monkeypatch.setitem(sys.modules, "rdkit.Chem.Scaffolds.MurckoScaffold", None)
    assert "pip install" in cli(FIT, status=2).err


def test_a_resumed_run_equals_an_unbroken_one(cli, monkeypatch):
    monkeypatch.setattr("zoo.experiments.recorder._SAVE_SECONDS", 0)
    write()
    line = (
        f"{FIT} --data.batch_size 8 --model.dropout 0.2 --model.eigen_channels 4 --diagnostics 0 "
        "--model.schedule cosine --model.lr_warmup_epochs 3 --trainer.max_epochs 5"
    )
    cli(line, "--run_dir=whole")
    crash(cli, f"{line} --run_dir broken", 2)
    cli("fit --ckpt_path broken/last.ckpt")
    whole, resumed = (checkpoint(f"{run}/last.ckpt")["state_dict"] for run in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert read_rows("broken/metrics.csv") == read_rows("whole/metrics.csv")


def test_two_processes_count_each_molecule_once(cli):
    write([*COMMON, "C", "bad"])
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    two = "--trainer.accelerator cpu --trainer.devices 2 --trainer.strategy ddp"
    flags = "--data.split 21/9 --data.batch_size 4 --trainer.max_epochs 2"  # uneven batch counts
    run_python("-m", "zoo", *f"{FIT} {flags} {two}".split())
    (folder,) = Path("runs").iterdir()
    cli(f"test --ckpt_path {folder}/best.ckpt --run_dir one")
    for key, value in result(folder)["scores"].items():
        assert value == pytest.approx(result("one")["scores"][key], rel=1e-4)
