"""Exact resume, and more than one process."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from tests.support.crashes import crash
from tests.support.helpers import (
    FILES,
    WINE,
    checkpoint,
    read_rows,
    result,
    run_python,
    write_files,
)


@pytest.mark.parametrize("seconds", [0, 1e9], ids=["last is fresh", "last is older than best"])
@pytest.mark.parametrize(
    "model",
    [
        "GCN --model.schedule cosine --model.norm batch",
        "GCN --model.lr 0.5 --patience 4 --model.metric loss",
        "IDGL --model.anchors 30 --model.warmup_epochs 3 --model.input_dropout 0.2",
        "GCN --lr_scheduler pytorch_lightning.cli.ReduceLROnPlateau --lr_scheduler.patience 1 "
        "--lr_scheduler.monitor val/loss --lr_scheduler.mode max --lr_scheduler.factor 0.8",
    ],
    ids=["cosine", "patience", "anchors", "plateau"],
)
def test_a_resumed_run_equals_an_unbroken_one_in_a_moved_folder(model, seconds, cli, monkeypatch):
    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", seconds)
    line = f"fit --model {model} {WINE} --trainer.max_epochs 12 --diagnostics 0"
    cli(line, "--run_dir=whole")
    crash(cli, f"{line} --run_dir broken", result("whole")["epochs"] - 2)
    shutil.move("broken", "moved")
    cli("fit --ckpt_path moved/last.ckpt")
    for name in ("last.ckpt", "best.ckpt"):
        whole, moved = (checkpoint(f"{folder}/{name}") for folder in ("whole", "moved"))
        torch.testing.assert_close(moved["state_dict"], whole["state_dict"], rtol=0, atol=0)
        assert moved["lr_schedulers"] == whole["lr_schedulers"]
    torch.testing.assert_close(moved["zoo"]["calibration"], whole["zoo"]["calibration"])
    assert read_rows("moved/metrics.csv") == read_rows("whole/metrics.csv")
    for key in ("scores", "epochs", "best_epoch"):
        assert result("moved")[key] == result("whole")[key]
    assert not Path("broken").exists() and not Path("runs").exists()


def test_a_finished_run_goes_on_for_more_epochs(cli):
    line = f"fit --model GCN {WINE} --model.schedule plateau"
    cli(line, "--trainer.max_epochs=8", "--run_dir=whole")
    cli(line, "--trainer.max_epochs=4", "--run_dir=parts")
    cli("fit --ckpt_path parts/last.ckpt --trainer.max_epochs 8")
    assert read_rows("parts/metrics.csv") == read_rows("whole/metrics.csv")
    cli("fit --ckpt_path parts/last.ckpt")
    assert result("parts")["scores"] == result("whole")["scores"]


def test_a_new_rate_takes_effect_and_a_worse_model_replaces_no_best(cli, monkeypatch):
    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 1e9)
    crash(cli, f"fit --model GCN {WINE} --model.metric loss --run_dir run", 20)
    best = Path("run/best.ckpt").read_bytes()
    flags = "--model.lr 1e-6 --model.weight_decay 0.1 --trainer.max_epochs 4"
    cli(f"fit --ckpt_path run/last.ckpt {flags}")
    (group,) = checkpoint("run/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert (group["lr"], group["weight_decay"]) == pytest.approx((1e-6, 0.1))
    assert Path("run/best.ckpt").read_bytes() == best


def test_resuming_from_best_leaves_its_run_alone(cli):
    cli(f"fit --model GCN {WINE} --trainer.max_epochs 4 --run_dir run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    cli("fit --ckpt_path run/best.ckpt --trainer.max_epochs 6 --run_dir branch")
    assert [row["epoch"] for row in read_rows("branch/metrics.csv")] == list("012345")
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


@pytest.mark.parametrize(
    "flag", ["--seed_everything=9", "--optimizer=SGD", "--model.metric=loss", "--data.split=random"]
)
def test_changes_that_cannot_take_effect_are_refused(flag, cli):
    cli(f"fit --model GCN {WINE} --trainer.max_epochs 1 --run_dir run")
    assert "resume" in cli("fit --ckpt_path run/last.ckpt", flag, status=2).err


def test_another_graph_or_too_few_epochs_are_refused_and_change_nothing(cli):
    write_files()
    cli(f"fit --model GCN {FILES} --trainer.max_epochs 4 --run_dir run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert "its graph" in cli("fit --ckpt_path run/last.ckpt --data.delete_edges 0.5", status=2).err
    assert "max_epochs" in cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 1", status=2).err
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_stray_checkpoint_overwrites_nothing_beside_it(cli):
    cli(f"fit --model GCN {WINE} --trainer.max_epochs 1 --run_dir run")
    shutil.copy("run/last.ckpt", ".")
    Path("config.yaml").write_text("mine")
    cli("fit --ckpt_path last.ckpt --trainer.max_epochs 2")
    assert Path("config.yaml").read_text() == "mine" and len(list(Path("runs").iterdir())) == 1


def test_a_longer_cosine_schedule_takes_effect_at_once(cli):
    monitor = "--trainer.callbacks+=LearningRateMonitor"
    cli(
        f"fit --model GCN {WINE} --model.schedule cosine --trainer.max_epochs 2 --run_dir run",
        monitor,
    )
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 4")
    rates = [float(row["lr-Adam"]) for row in read_rows("run/metrics.csv")]
    assert rates == pytest.approx([0.01, 0.005, 0.005, 0.005 * (1 - 0.5**0.5)])


def test_two_processes_write_one_folder_and_count_each_node_once(cli):
    write_files(63)  # 11 test nodes, which two ranks cannot share evenly
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    two = "--trainer.accelerator cpu --trainer.devices 2 --trainer.strategy ddp"
    line = f"fit --model IDGL --model.anchors 20 --model.warmup_epochs 2 {FILES} {two}"
    done = run_python("-m", "zoo", *line.split(), "--trainer.max_epochs=4")
    (folder,) = Path("runs").iterdir()
    assert done.stdout.count("run folder") == 1
    assert [row["split"] for row in read_rows(folder / "split.csv")].count("test") == 11
    matrix = torch.tensor(json.loads((folder / "test_errors.json").read_text())["confusion"])
    assert matrix.sum() == 11 and matrix.trace() == round(11 * result(folder)["test"])
    assert "of 11 test items" in (folder / "report.html").read_text()
    cli(f"test --ckpt_path {folder}/best.ckpt --run_dir one")
    for key, value in result(folder)["scores"].items():
        assert value == pytest.approx(result("one")["scores"][key], rel=1e-5)
    # One member brings the errors that two ranks stored, and the other is validated again.
    stripped = checkpoint(folder / "best.ckpt")
    assert stripped["zoo"].pop("calibration")["errors"].isfinite().all()
    torch.save(stripped, "stripped.ckpt")
    predict = f"predict --ckpt_path {folder}/best.ckpt stripped.ckpt --coverage 0.9 --output"
    run_python("-m", "zoo", *f"{predict} two.csv {two}".split())
    cli(predict, "one.csv")
    for one, other in zip(read_rows("one.csv"), read_rows("two.csv"), strict=True):
        assert (one["id"], one["label_set"]) == (other["id"], other["label_set"])
        assert float(one["prob_cat"]) == pytest.approx(float(other["prob_cat"]), abs=1e-6)
