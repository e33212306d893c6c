import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import zoo
from datamodules import GraphFiles
from datamodules.precompute.knn import KNNGraph
from tests.support.helpers import FILES, read_rows, result, write_files
from zoo.core.out_of_memory import GENERAL_ADVICE
from zoo.records.ranking import Ranking, RunRow, paired_p_value

QUICK = "--trainer.max_epochs 4 --diagnostics 0"
FAULTY = """
import os, signal, zoo

class Raises(zoo.MLP):
    def forward(self, batch):
        raise RuntimeError("no good")

class Greedy(zoo.MLP):
    def on_train_start(self):
        bytearray(2**60)

class Killed(zoo.MLP):
    def on_train_start(self):
        os.kill(os.getpid(), signal.SIGKILL)

class Unbuilt(zoo.MLP):
    def __init__(self, spec: dict):
        raise KeyError("width")

class Waits(zoo.GCN):
    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        if self.current_epoch == 3 and os.path.exists("hold"):
            open("held", "w").close()
            signal.pause()
"""


@pytest.fixture
def faulty(monkeypatch):
    Path("faulty.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("faulty", None)


def scores(folder):
    rows = read_rows(f"{folder}/results.csv")
    return [(row["model"], row["seed"], row["val"], row["test"]) for row in rows]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/*/result.json")}


def test_a_run_is_what_fit_gives_and_all_share_the_splits(cli):
    write_files()
    said = cli(f"compare --models MLP GCN --seeds 2 {FILES} {QUICK} --run_dir c").out
    assert [row[:2] for row in scores("c")] == [(m, s) for m in ("MLP", "GCN") for s in "01"]
    assert "val accuracy" in said and "peak memory" in said and "2/2" in said
    assert "compare --models MLP GCN --seeds 2" in Path("c/report.html").read_text()
    splits = [read_rows(f"c/{name}/split.csv") for name in ("MLP/seed1", "GCN/seed1", "GCN/seed0")]
    assert splits[0] == splits[1] != splits[2]
    cli(f"fit --model GCN --seed_everything 1 {FILES} {QUICK} --run_dir alone")
    assert read_rows("alone/metrics.csv") == read_rows("c/GCN/seed1/metrics.csv")
    assert Path("alone/config.yaml").read_text() == Path("c/GCN/seed1/config.yaml").read_text()
    assert scores("c")[3][2:] == tuple(str(result("alone")[part]) for part in ("val", "test"))

    cli(f"compare --models MLP GCN --seeds 2 {FILES} {QUICK} --run_dir jobs --jobs 3")
    assert scores("jobs") == scores("c")


def test_the_same_command_repeats_no_run_and_may_add_some(cli):
    write_files()
    line = f"compare --models MLP {FILES} {QUICK}"
    cli(f"{line} --seeds 1")
    [folder] = Path("runs").iterdir()
    before = stamps(folder)
    assert "1 of the 2 runs have finished" in cli(f"{line} --seeds 2").err
    cli(f"{line} --seeds 2 --models GCN --run_dir {folder}")
    assert len(stamps(folder)) == 4 and before.items() <= stamps(folder).items()

    refused = cli(f"{line} --model.lr 0.5 --run_dir {folder}", status=2).err
    assert "differ in model.lr (MLP)" in refused
    refused = cli(f"{line} --trainer.max_steps 1 --run_dir {folder}", status=2).err
    assert "differ in trainer.max_steps" in refused
    other = f"{line.replace('MLP', 'SAGE')} --data.target a --run_dir {folder}"
    assert "differ in labels" in cli(other, status=2).err
    shutil.copy(folder / "MLP/seed1/split.csv", "own.csv")
    Path(folder, "MLP/splitown.csv-seed0").mkdir()
    (note := folder / "MLP/splitown.csv-seed0/notes.txt").touch()
    cli(f"{line} --seeds 1 --splits [own.csv] --run_dir {folder}")
    assert note.exists()
    shutil.copy(folder / "MLP/seed0/split.csv", "own.csv")
    refused = cli(f"{line} --splits 50/25/25 own.csv --run_dir {folder}", status=2).err
    assert "differ in items (split own.csv)" in refused
    Path("edges.csv").write_text("\n".join(Path("edges.csv").read_text().splitlines()[:50]))
    assert "differ in data" in cli(f"{line} --run_dir {folder}", status=2).err


@pytest.mark.parametrize("task", ["", "--data.task link"])
def test_nothing_is_read_or_precomputed_again(cli, monkeypatch, task):
    def counted(kind, name):
        def method(*arguments):
            with Path(name).open("a") as file:
                file.write("x")
            return plain(*arguments)

        plain = getattr(kind, name)
        monkeypatch.setattr(kind, name, method)

    counted(GraphFiles, "read")
    counted(KNNGraph, "run")
    write_files()
    files = f"{FILES} {task}" if task else "--data GraphFiles --data.nodes nodes.csv"
    cli(f"compare --models GCN SAGE --seeds 3 {files} {QUICK} --run_dir c")
    assert Path("read").read_text() == "x"
    if task:
        assert read_rows("c/GCN/seed0/split.csv") != read_rows("c/GCN/seed1/split.csv")
    else:
        assert Path("run").read_text() == "xx"  # once for each model, the second from the cache


def test_a_run_that_fails_is_a_row(cli, faulty):
    write_files()
    models = "faulty.Raises faulty.Greedy faulty.Killed faulty.Unbuilt MLP"
    said = cli(f"compare --models {models} --seeds 1 {FILES} {QUICK} --run_dir c").out
    errors = {row["model"]: row["error"] for row in read_rows("c/results.csv")}
    for name, advice in (("Greedy", "--model.hidden_channels"), ("Killed", GENERAL_ADVICE)):
        assert "out of memory" in errors[name] and advice in errors.pop(name)
    assert errors == {
        "Raises": "RuntimeError: no good",
        "Unbuilt": "KeyError: 'width'",
        "MLP": "",
    }
    assert "MLP is the only model with a score" in said
    assert "in forward" in Path("c/Raises/seed0/error.txt").read_text()
    line = f"compare --models faulty.Raises --seeds 1 {FILES} {QUICK}"
    assert "Every run failed" in cli(line, status=2).err


def test_killed_and_started_again(cli, faulty):
    write_files()
    line = f"compare --models MLP faulty.Waits --seeds 2 {FILES} --trainer.max_epochs 8"
    cli(f"{line} --diagnostics 0 --run_dir whole")
    Path("hold").touch()
    again = f"{line} --diagnostics 0 --run_dir cut"
    process = subprocess.Popen([sys.executable, "-m", "zoo", *again.split()])
    try:
        while not Path("held").exists():
            assert process.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children()
    finally:
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
    Path("hold").unlink()
    before = stamps("cut")
    assert len(before) == 2 and Path("cut/Waits/seed0/last.ckpt").exists()
    cli(again)
    assert not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers)
    assert scores("cut") == scores("whole") and before.items() <= stamps("cut").items()
    curves = (read_rows(f"{name}/Waits/seed0/metrics.csv") for name in ("cut", "whole"))
    assert next(curves) == next(curves)


def test_by_default_every_model_that_fits(cli, monkeypatch):
    monkeypatch.setattr("zoo.plugins.models", lambda: {"EASE": zoo.EASE, "GCN": zoo.GCN})
    write_files()
    said = cli(f"compare --seeds 1 {FILES} --data.task link {QUICK} --run_dir c").err
    assert [row[0] for row in scores("c")] == ["GCN"]
    assert "EASE is left out: EASE predicts links between two kinds of node" in said


def test_recipes_and_splits(cli):
    other = yaml.safe_load((Path(zoo.__file__).parents[1] / "configs/gcn/wine.yaml").read_text())
    Path("mine.yaml").write_text(
        yaml.safe_dump(other | {"seed_everything": 7}).replace(
            "name: Wine", "name: Wine\n    scaling: none"
        )
    )
    recipes = "configs/idgl/wine.yaml configs/gcn/wine.yaml mine.yaml"
    said = cli(f"compare --recipes {recipes} --splits 10/20 random --seeds 1 {QUICK} --run_dir c")
    assert "Other features or edges than IDGL's are given to mine." in said.out
    rows = read_rows("c/results.csv")
    assert [(row["model"], row["split"], row["seed"]) for row in rows] == [
        (name, split, "0") for name in ("IDGL", "gcn-wine", "mine") for split in ("10/20", "random")
    ]
    splits = [read_rows(f"c/{row['folder']}/split.csv") for row in rows]
    assert splits[0] == splits[2] == splits[4] != splits[1] == splits[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"--models GNC {FILES}", "There is no model 'GNC'"),
        (f"--model GCN {FILES}", "compare takes --models"),
        (f"--models GCN GCN {FILES}", "both named"),
        (f"--models GCN {FILES} --seeds 0", "seeds must be at least 1"),
        (f"--models GCN {FILES} --splits all", "no standard splits"),
        (f"--models GCN {FILES} --data.split 80/0/20", "this split has none"),
        (f"--models GCN {FILES} --trainer.devices 2", "one device"),
        (f"--models GCN {FILES} --run_dir .", "holds other files"),
        (f"--models GCN {FILES} --search_space x.yaml", "needs --trials"),
        ("--models MLP GCN --data GraphFiles --data.nodes no.csv", "There is no file no.csv"),
        ("--models MLP --config configs/gcn/wine.yaml", "Give such a file to --recipes"),
        ("--recipes configs/gcn/wine.yaml configs/gcn/cancer.yaml", "differ in their labels"),
    ],
)
def test_refusals(cli, options, message):
    write_files()
    assert message in cli(f"compare {options}", status=2).err
    assert not Path("runs").exists()


def comparison(metric, **models):
    runs = [
        RunRow(
            name, seed, "", metric, "", val, None if val is None else -val, error="x" * (not val)
        )
        for name, values in models.items()
        for seed, val in enumerate(values)
    ]
    return Ranking(Path(), metric, runs, "", [])


def test_the_ranking_follows_validation_and_pairs_the_splits():
    # The splits differ by far more than the models, so only a paired test sees A's lead over B.
    models = {"B": [0.5, 0.7, 0.9], "C": [0.56, 0.66, 0.92], "A": [0.52, 0.721, 0.919]}
    ranked = comparison("accuracy", **models, D=[0.99, None, None])
    assert [one.model for one in ranked.standings] == ["A", "C", "B", "D"]
    notes = [one.note for one in ranked.standings]
    assert notes[1].startswith("within noise of A") and notes[2].startswith("behind A")
    assert "A leads on validation. Its difference from C is within noise" in ranked.verdict()
    assert "A ties" in comparison("mae", A=[1.0, 2.0], B=[2.0, 1.0]).verdict()
    assert comparison("mae", **models).standings[0].model == "B"
    assert "Use more seeds" in comparison("mae", A=[1.0], B=[2.0]).verdict()


def test_the_printed_table_is_aligned_and_keeps_text_as_it_is():
    name = "[bold]:x:表"
    lines = comparison("mae", **{name: [10.0], "B": [0.5], "C": [None]}).as_text().splitlines()
    assert lines[:4] == [
        "#  model        val mae  test mae  time  peak memory  runs  note",
        "1  B             0.5000   -0.5000                      1/1",
        "2  [bold]:x:表    10.00    -10.00                      1/1",
        "   C                                                   0/1  failed: x",
    ]


def test_no_lead_is_claimed_over_a_better_model_with_a_failed_run():
    models = {"A": [0.70, 0.71, 0.69, 0.70], "B": [0.85, 0.87, 0.84, None]}
    passed_over = "Failed runs rank B lower, despite a better mean."
    assert comparison("accuracy", **models).verdict() == f"{passed_over} That leaves A."
    three = comparison("accuracy", **models, C=[0.5, 0.52, 0.5, 0.49]).verdict()
    assert three.startswith(f"{passed_over} Of the rest, A leads on validation by more than noise")
    assert comparison("mae", **models).verdict().startswith("A leads on validation by more than")


def test_seeds_on_one_split_are_one_observation():
    def runs(*means):
        pairs = ((split, seed) for split in range(3) for seed in range(5))
        return [RunRow("", seed, str(split), "", "", means[split] + seed) for split, seed in pairs]

    expected = ttest_rel([3, 5, 1], [1, 1, 1]).pvalue
    assert paired_p_value(runs(3, 5, 1), runs(1, 1, 1)) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 99)), min_size=2, max_size=8))
def test_the_p_value_is_students(pairs):
    first, second = zip(*pairs, strict=True)
    runs = comparison("mae", A=first, B=second).runs
    found = paired_p_value(runs[: len(pairs)], runs[len(pairs) :][::-1])
    differences = {a - b for a, b in pairs}
    if len(differences) > 1:
        assert found == pytest.approx(ttest_rel(first, second).pvalue)
    else:
        assert found == (1 if differences == {0} else 2 / 2 ** len(pairs))
