import json
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import zoo
from datamodules import GraphFiles, InMemory, Molecules
from tests.support.graphs import rings_and_trees
from tests.support.helpers import FILES, blobs, checkpoint, read_rows, result, write_files
from zoo import plugins
from zoo.core import migrations
from zoo.studies.auto import running
from zoo.studies.auto.standings import Standings

QUICK = {"max_epochs": 2, "diagnostics": 0, "jobs": 1}
LINE = f"auto {FILES} --trainer.max_epochs 3 --diagnostics 0 --jobs 1 --run_dir run"


class Raises(zoo.MLP):
    def forward(self, batch):
        raise RuntimeError("no good")


class Killed(zoo.MLP):
    def forward(self, batch):
        os.kill(os.getpid(), signal.SIGKILL)


class Mine(zoo.SAGE):
    pass


def of_members(run):
    """The weighted mean, worked out from each member's own run."""
    listed = run.model.options.members
    chosen = [one for one in run.result["members"] if one["weight"]]
    assert [one["weight"] for one in chosen] == [one["weight"] for one in listed]
    return [
        (zoo.load(run.folder / one["folder"]), own) for one, own in zip(chosen, listed, strict=True)
    ]


@pytest.fixture
def everyone_counts(monkeypatch):
    def evenly(self, members):
        return dict.fromkeys(members, 1 / max(len(members), 1))

    monkeypatch.setattr(Standings, "_weights_among", evenly)


def test_the_result_is_an_ordinary_run_that_stands_alone(cli):
    write_files(120)
    said = cli(f"{LINE} --models Trees GCN --trials 5").out
    found = result("run")
    members = pd.DataFrame(found["members"])
    assert sorted(members["kind"]) == ["default", "default", "no graph", "variation", "variation"]
    assert members["weight"].sum() == pytest.approx(1) and members["test"].notna().all()
    assert "combined" in said and "the graph" in said and found["graph"]["val_without"] > 0
    page = Path("run/report.html").read_text()
    assert "What was tried" in page and "python -m zoo auto" in page
    splits = {Path("run", name, "split.csv").read_text() for name in [*members["folder"], "."]}
    assert len(splits) == 1  # or a member would have trained on another's test items

    shutil.copy("run/best.ckpt", "alone.ckpt")
    shutil.rmtree("run")
    cli("test --ckpt_path alone.ckpt --run_dir tested")
    assert result("tested")["scores"] == pytest.approx(result("tested")["scores"] | found["scores"])
    cli("predict --ckpt_path alone.ckpt --output out.csv --coverage 0.8")
    assert len(read_rows("out.csv")) == 120
    assert isinstance(zoo.Ensemble.load_from_checkpoint("alone.ckpt").members[0], zoo.Method)
    for line in ("--ckpt_path alone.ckpt", f"--model zoo.Ensemble {FILES}"):
        assert "cannot be trained" in cli(f"fit {line}", status=2).err
    stored = checkpoint("alone.ckpt")
    stored["hyper_parameters"]["members"][0]["model"] = "this.Zen"
    torch.save(stored, "other.ckpt")
    with pytest.raises(zoo.UsageError, match="no installed model"):
        zoo.Ensemble.load_from_checkpoint("other.ckpt")


@pytest.mark.parametrize(
    ("make", "models"),
    [
        (blobs, ["GSSC", "GPM", "FGL", "IDGL", "AgentGFM"]),
        (lambda: blobs().update({"edge_index": None}), ["GCN", "IDGL"]),
        (lambda: rings_and_trees(40), ["Trees", "GSSC", "GPS"]),
    ],
    ids=["nodes", "table", "graphs"],
)
def test_it_predicts_the_weighted_mean_of_its_members(make, models, everyone_counts):
    data = make()
    run = zoo.auto(InMemory(data), models=models, trials=len(models), **QUICK)
    members, one = of_members(run), data[0] if isinstance(data, list) else data
    assert len(members) == len(models)
    expected = sum(
        own["weight"] * (member.model(one).log() * own["sharpness"]).softmax(1)
        for member, own in members
    )
    assert_close(run.model(one), expected)


def test_molecules_from_a_table_in_memory(everyone_counts):
    smiles = ["C" * n + end for n in range(1, 11) for end in ("O", "N", "Cl")]
    table = pd.DataFrame({"smiles": smiles, "size": [len(text) + 0.5 for text in smiles]})
    data = Molecules(table, target="size", split="60/20/20")
    run = zoo.auto(data, models=["Trees", "GIN"], trials=2, **QUICK)
    asked = ["CCCO", "c1ccccc1"]
    each = [one.predict(asked).select_dtypes("float") for one, _ in of_members(run)]
    assert_frame_equal(zoo.load(run.folder).predict(asked).select_dtypes("float"), sum(each) / 2)


def test_links(everyone_counts):
    write_files()
    data = GraphFiles("nodes.csv", "edges.csv", task="link")
    run = zoo.auto(data, models=["Trees", "GCN"], trials=2, **QUICK)
    best = run.predict(links_top=2)
    pairs, total = best[["source", "target"]], 0
    for member, own in of_members(run):
        odds = torch.tensor(member.predict(pairs=pairs)["score"].to_numpy())
        total += own["weight"] * (own["sharpness"] * odds + own["offset"])
    assert len(best) == 120
    assert_close(torch.tensor(best["score"].to_numpy()), total, atol=1e-4, rtol=0)


def test_plug_ins_join_and_those_that_fail_are_reported(cli, monkeypatch):
    write_files()
    outside = {"Raises": Raises, "Killed": Killed, "Mine": Mine}
    monkeypatch.setattr(
        plugins,
        "built_in",
        lambda base, usual=plugins.built_in: usual(base) | (outside if base is zoo.Method else {}),
    )
    cli(f"{LINE} --models Raises Killed Mine --trials 3")
    rows = {row["model"]: row for row in result("run")["members"]}
    assert rows["Mine"]["weight"] == 1 and rows["Killed"]["weight"] == rows["Raises"]["weight"] == 0
    assert "no good" in rows["Raises"]["note"] and "memory" in rows["Killed"]["note"]
    assert "Every model failed" in cli(f"{LINE}2 --models Raises", status=2).err
    assert "plug-ins" in cli(f"{LINE}3 --models my.Net", status=2).err


def test_ctrl_c_keeps_the_best_so_far_and_the_same_command_goes_on(cli, monkeypatch):
    write_files()

    def interrupt(search):
        if search.standings.finished:
            raise KeyboardInterrupt

    line = f"{LINE} --models GCN SAGE --trials 2"
    with monkeypatch.context() as patch:
        patch.setattr(running._Search, "_check_clock", interrupt)
        assert "best so far" in cli(line, status=130).err
    assert [row["weight"] for row in result("run")["members"]] == [1, 0]
    written = Path("run/GCN/default/best.ckpt").stat().st_mtime_ns
    cli(line)
    assert all(row["val"] is not None for row in result("run")["members"])
    assert Path("run/GCN/default/best.ckpt").stat().st_mtime_ns == written
    written = Path("run/best.ckpt").stat().st_mtime_ns
    cli(line)
    assert Path("run/best.ckpt").stat().st_mtime_ns == written
    assert len(json.loads(Path("run/tried.json").read_text())["attempts"]) == 2


def test_going_on_with_other_models_or_other_code_loses_and_repeats_nothing(cli):
    write_files()
    cli(f"{LINE} --models GCN SAGE --trials 4")
    before = json.loads(Path("run/tried.json").read_text())["attempts"]
    cli(f"{LINE} --models GCN --trials 4")
    after = json.loads(Path("run/tried.json").read_text())["attempts"]
    assert all(one in after for one in before) and len({a["folder"] for a in after}) == len(after)
    shutil.rmtree("run/GCN")  # as a change of its code would move it away
    written = Path("run/best.ckpt").stat().st_mtime_ns
    cli(f"{LINE} --models GCN --trials 1")
    assert Path("run/best.ckpt").stat().st_mtime_ns > written


def test_a_later_release_migrates_the_members(monkeypatch):
    later = migrations.Migration(added={"zoo.GCN": {"dropout": 0.25}})
    monkeypatch.setitem(migrations.MIGRATIONS, migrations.FORMAT, later)
    stored = {"format": migrations.FORMAT, "members": [{"model": "zoo.GCN", "options": {}}]}
    monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + 1)
    assert migrations.upgrade_config(stored)["members"][0]["options"] == {"dropout": 0.25}


def test_too_little_time_is_said_with_what_is_needed(cli):
    write_files()
    assert "needs about --minutes 0." in cli(f"{LINE} --models GCN --minutes 0.001", status=2).err


def test_test_labels_choose_nothing():
    data, weights = blobs(), []
    split = {"train": range(40), "val": range(40, 70), "test": range(70, 90)}
    for shift in (0, 1):
        data.y[70:] = (data.y[70:] + shift) % 3
        source = InMemory(data.clone(), split={k: list(rows) for k, rows in split.items()})
        run = zoo.auto(source, models=["GCN", "SAGE"], trials=2, **QUICK)
        weights.append([(one["folder"], one["weight"]) for one in run.result["members"]])
    assert weights[0] == weights[1]
