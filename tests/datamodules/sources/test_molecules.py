"""A chemist's table, from SMILES to predictions."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from datamodules import Molecules, UsageError
from datamodules.files.encoders import smiles
from tests.support.crashes import crash
from tests.support.helpers import checkpoint, read_rows, result, write_rows
from tests.support.molecules import BAD, COMMON, RARE

FIT = "fit --model GSSC --model.num_layers 1 --data Molecules --data.path m.csv --data.target logS"


def write(strings=COMMON, header=("id", "Structure", "logS")):
    rows = [[f"m{i:03}", text, 100 + len(text) / 2] for i, text in enumerate(strings)]
    write_rows("m.csv", [header, *rows])


def test_one_command_trains_and_bad_rows_stay_blank(cli):
    strings = [*COMMON[:5], *BAD, *RARE, *COMMON[5:]]
    write(strings)
    said = cli(FIT, "--trainer.max_epochs=20", "--model.lr=0.01", "--run_dir=run").err
    assert "6 of 62 SMILES do not parse" in said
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
    assert "'never'" in said
    cli("predict --ckpt_path run/best.ckpt --output out.csv")
    out, parts = (
        read_rows("out.csv"),
        {row["id"]: row["split"] for row in read_rows("run/split.csv")},
    )
    assert "prediction_never" in out[0]
    scores = []
    for place, name in ((1, "prob_ether"), (2, "prob_aromatic")):
        tested = [i for i, row in enumerate(rows) if parts[str(i)] == "test" and row[place] != ""]
        if len(set(labels := [rows[i][place] for i in tested])) > 1:
            scores.append(roc_auc_score(labels, [float(out[i][name]) for i in tested]))
    assert result("run")["test"] == pytest.approx(np.mean(scores))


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
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    assert "pip install" in cli(FIT, status=2).err


def test_a_resumed_run_equals_an_unbroken_one(cli, monkeypatch):
    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 0)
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


def test_handedness_follows_the_molecule_and_not_its_spelling():
    left, also_left, right = "N[C@@H](C)C(=O)O", "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"
    write([left, also_left, right, "C[C@H]1CC[C@@H](C)CC1"])
    graph = Molecules("m.csv", "logS", target_kind="regression").graph
    assert graph.x[graph.ptr[:-1] + 1, 1].tolist() == [2, 2, 1, 3]


def test_salts_and_stereoisomers_share_a_scaffold():
    forms = ["c1ccccc1[C@H]1CCCN1", "c1ccccc1[C@@H]1CCCN1", "c1ccccc1C1CCCN1.c1ccccc1O", "C1CC1"]
    write(forms)
    assert Molecules("m.csv", "logS").graph.scaffolds().tolist() == [0, 0, 0, 1]
    write(["C" * n for n in range(1, 20)])
    with pytest.raises(UsageError, match="too few to split by"):
        _ = Molecules("m.csv", "logS", split="scaffold").split


def test_molecules_keep_their_part_when_their_rows_move(cli):
    rows = [[text, i + 0.5] for i, text in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "logS"], *rows])
    cli(FIT, "--trainer.max_epochs=1", "--run_dir=run")
    before = cli("test --ckpt_path run/best.ckpt").out
    write_rows("m.csv", [["smiles", "logS"], *reversed(rows)])
    assert cli("test --ckpt_path run/best.ckpt").out == before
    cli("fit --ckpt_path run/last.ckpt", status=2)


def test_a_lab_table_with_replicates_bounds_and_its_own_words():
    parts = ["Training", "Training", "dev", "Testing"]
    rows = [[f"c{i // 2}", text, i + 0.5, parts[i % 4]] for i, text in enumerate(COMMON)]
    write_rows("m.csv", [["compound_id", "smiles", "y", "Split"], *rows])
    data = Molecules("m.csv")
    assert [len(part) for part in data.split] == [24, 12, 12]
    assert data.graph.ids[:3] == ["c0", "c0", "c1"]
    write_rows("m.csv", [["smiles", "y"], *([r[1], r[2] if r[2] < 9 else ">10000"] for r in rows)])
    with pytest.raises(UsageError, match="line 11: '>10000'"):
        _ = Molecules("m.csv").split


def test_a_bare_list_keeps_its_blank_lines_and_needs_no_fitted_column(cli):
    write(header=("cpd", "Structure", "logS"))
    cli(
        FIT,
        "--data.id_column=cpd",
        "--data.smiles_column=structure",
        "--trainer.max_epochs=1",
        "--run_dir=run",
    )
    Path("new.csv").write_text('smiles\nCCO\n\nCCN\n""\nCCC\n\n')
    cli("predict --ckpt_path run/best.ckpt --data.path new.csv --output out.csv")
    assert [bool(row["prediction"]) for row in read_rows("out.csv")] == [True, False] * 2 + [True]


def test_too_few_actives_for_a_ranking_still_train(cli):
    write_rows("m.csv", [["smiles", "logS"], *([s, int(i < 2)] for i, s in enumerate(COMMON))])
    outcome = cli(FIT, "--trainer.max_epochs=2", "--run_dir=run")
    assert "val undefined" in outcome.out and outcome.err.count("The loss selects") == 1


@pytest.mark.parametrize(
    "flags", ["global_branch false --model.selection true", "head linear --model.head_layers 2"]
)
def test_a_flag_that_another_switches_off_is_refused(flags, cli):
    write()
    assert "has no effect" in cli(f"{FIT} --model.{flags}", status=2).err


def test_the_notes_say_what_was_understood():
    rows = [[f"m{i}", text, "lab", 1.5] for i, text in enumerate([*COMMON, "C1"])]
    write_rows("m.csv", [["ID", "Structure", "origin", "y"], *rows])
    assert Molecules("m.csv", target_kind="regression").graph.notes[:5] == [
        "Column 'Structure' holds the SMILES.",
        "The ids are in column 'ID'.",
        "Columns that are not used: 'origin'.",
        "To learn from one, name it in --data.numeric or --data.categorical.",
        "Rows left out, as their SMILES do not parse: 1.",
    ]


def test_fine_tuning_reads_the_new_target_even_if_it_looks_like_smiles():
    write()
    spec = Molecules("m.csv", "logS").spec
    write_rows("new.csv", [["mol", "atom"], *([s, "NO"[i % 2]] for i, s in enumerate(COMMON))])
    data = Molecules("new.csv", "atom")
    data.use_encoding(spec)
    assert data.spec["classes"] == ["N", "O"] and data.spec["encoding"]["smiles_column"] == "mol"


def test_molecules_read_together_are_as_those_read_alone():
    strings = [*BAD, *RARE, *COMMON]
    alone = [smiles.to_graphs([text], keep=False, keys=True) for text in strings] * 20
    whole = smiles.to_graphs(strings * 20, keep=False, keys=True)  # in several blocks
    assert whole["ptr"].diff().tolist() == [len(own["x"]) for own in alone]
    for name in ("x", "edge_attr", "keys"):
        assert torch.equal(whole[name], torch.cat([own[name] for own in alone]))
    shifted = [own["edge_index"] + start for own, start in zip(alone, whole["ptr"], strict=False)]
    assert torch.equal(whole["edge_index"], torch.cat(shifted, dim=1))


@pytest.mark.parametrize("title", ["Screening deck\n\n", "# Exported\n# by lab 2\n", "sep=,\n"])
def test_a_title_above_a_single_column_is_no_row(title, caplog):
    write()
    Path("new.csv").write_text(f"{title}SMILES\nCCO\nC1\nCC\n")
    data = Molecules("new.csv")
    data.use_spec(Molecules("m.csv", "logS").spec)
    assert data.graph.ptr.diff().tolist() == [3, 0, 2]
    assert f"line {len(title.splitlines()) + 3} ('C1')" in caplog.text
