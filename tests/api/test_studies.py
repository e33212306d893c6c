import logging
import os
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import CSVLogger

import zoo
from datamodules import GraphFiles
from tests.support.helpers import FILES, read_rows, result, write_files

QUICK = {"max_epochs": 3, "diagnostics": 0}
FLAGS = "--trainer.max_epochs 3 --diagnostics 0"
CELL = """
import zoo

class Net(zoo.MLP):
    def forward(self, batch):
        output = super().forward(batch)
        output.logits = {scale} * output.logits
        return output
"""


@pytest.fixture
def files():
    write_files()
    return GraphFiles("nodes.csv", "edges.csv")


def table(path):
    texts = dict.fromkeys(("id", "label", "source", "target"), str)
    return pd.read_csv(path, dtype=texts, keep_default_na=False, na_values=[""])


def frames():
    return GraphFiles(table("nodes.csv"), table("edges.csv"))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("best.ckpt")}


def test_a_comparison_is_the_commands_and_either_goes_on_from_the_other(files, cli):
    zoo.compare(["MLP", zoo.GCN], files, seeds=1, **QUICK)
    said = cli(f"compare --models MLP GCN --seeds 2 {FILES} {FLAGS}")
    assert "2 of the 4 runs have finished" in said.err
    before = stamps("runs")
    found = zoo.compare(["MLP", "GCN"], files, seeds=2, **QUICK)
    assert [found.folder] == list(Path("runs").absolute().iterdir()) and stamps("runs") == before
    assert said.out.startswith(repr(found)) and found.verdict in said.out

    stored = pd.read_csv(found.folder / "results.csv").drop(columns=["split", "error"])
    assert_frame_equal(found.results[stored.columns], stored, check_dtype=False)
    means = stored.groupby("model")["val"].agg(["mean", "std"]).sort_values("mean", ascending=False)
    assert list(found.table["model"]) == list(means.index) == list(found.runs)
    assert found.table[["val", "val_std"]].to_numpy() == pytest.approx(means.to_numpy())
    assert list(found.table.select_dtypes(exclude="number")) == ["model", "note"]
    tests = [run.result["test"] for run in found.runs[found.best]]
    assert sum(tests) / 2 == pytest.approx(found.table["test"][0])

    opened = zoo.load(found.folder)
    assert_frame_equal(opened.table, found.table)
    assert repr(opened) == repr(found) and opened._repr_html_() == found._repr_html_()
    assert found.verdict in found._repr_html_() and "curves/GCN" in found.figures()


def test_dataframes_are_stored_once_and_find_their_folder_again(files, cli, caplog):
    found = zoo.compare(["MLP", "GCN"], frames(), seeds=2, **QUICK)
    assert "DataFrame 'nodes'" in caplog.text and ".parquet" not in caplog.text
    assert sorted(p.name for p in Path("runs").rglob("*.parquet")) == [
        "edges.parquet",
        "nodes.parquet",
    ]
    from_files = zoo.compare(["MLP", "GCN"], files, seeds=2, run_dir="files", **QUICK)
    assert list(found.results["test"]) == list(from_files.results["test"])
    run = found.runs["GCN"][1]
    assert_frame_equal(run.predict(), from_files.runs["GCN"][1].predict())

    before = stamps("runs")
    assert zoo.compare(["MLP", "GCN"], frames(), seeds=2, **QUICK).folder == found.folder
    cli(f"compare --recipes {run.folder}/config.yaml --seeds 2 --run_dir again")
    assert [float(r["test"]) for r in read_rows("again/results.csv")] == list(
        found.results["test"][2:]
    )
    said = cli(f"compare --models GCN --seeds 2 {FILES} {FLAGS} --run_dir {found.folder}").err
    assert "2 of the 2 runs have finished" in said and stamps("runs") == before
    copies = (f"--data.{n} {found.folder}/stored_data/{n}.parquet" for n in ("nodes", "edges"))
    line = f"compare --models GCN --seeds 2 --data GraphFiles {' '.join(copies)} {FLAGS}"
    assert "2 of the 2 runs have finished" in cli(f"{line} --run_dir {found.folder}").err

    nodes, edges = table("nodes.csv"), table("edges.csv")
    for other in (nodes.assign(a=nodes["a"] ** 2), nodes.rename(columns={"a": "z"})):
        with pytest.raises(zoo.UsageError, match="differ in data"):
            data = GraphFiles(other, edges)
            zoo.compare("MLP", data, run_dir=found.folder, **QUICK)


def test_the_commands_go_on_with_a_moved_comparison_of_dataframes(files, cli):
    def line(folder):
        data = (f"--data.{n} {folder}/stored_data/{n}.parquet" for n in ("nodes", "edges"))
        return f"--models GCN MLP --data GraphFiles {' '.join(data)} {FLAGS}"

    zoo.compare("GCN", frames(), seeds=1, run_dir="first", **QUICK)
    cli(f"compare {line('first')} --seeds 1 --run_dir first")
    Path("first").rename("moved")
    recipes = "--recipes moved/GCN/seed0/config.yaml moved/MLP/seed0/config.yaml"
    for given in (line("moved"), recipes):
        said = cli(f"compare {given} --seeds 1 --run_dir moved").err
        assert "2 of the 2 runs have finished" in said
    said = cli(f"compare {recipes} --patience 7 --run_dir moved", status=2).err
    assert "differ in patience (GCN)" in said

    table("edges.csv")[:50].to_parquet("moved/stored_data/edges.parquet")
    assert "differ in data" in cli(f"compare {recipes} --run_dir moved", status=2).err


def test_a_notebooks_class_starts_again_once_its_code_has_changed(files):
    def compared(scale):
        exec(CELL.format(scale=scale), names := {"__name__": "__main__"})
        return zoo.compare(["MLP", names["Net"]], files, seeds=1, **QUICK)

    first = compared(1)
    assert first.results["test"][0] == first.results["test"][1]
    assert_frame_equal(first.runs["Net"][0].predict(), first.runs["MLP"][0].predict())
    before, earlier = stamps(first.folder), first.runs["Net"][0].result
    assert compared(1).folder == first.folder and stamps(first.folder) == before
    changed = compared(0)
    assert changed.runs["Net"][0].result["scores"]["test/roc_auc"] == 0.5
    [kept] = first.folder.glob("outdated/*/Net/seed0")
    assert result(kept) == earlier and stamps(first.folder / "MLP").items() <= before.items()


def test_a_search_returns_its_best_run_and_the_command_goes_on(files, cli):
    options = {
        "search_space": {"lr": np.array([0.001, 0.1])},
        "model_options": {"dropout": 0.1},
        **QUICK,
    }
    run = zoo.tune("MLP", frames(), trials=2, **options)
    trials = pd.read_csv(run.folder / "trials.csv")
    assert "dropout" not in trials and set(trials["lr"]) <= {0.001, 0.1}
    assert run.result["val"] == trials["val"].max() and len(run.history) == 3
    assert run.model.hparams["lr"] == trials["lr"][run.result["trial"]]
    assert zoo.load(run.folder).result == run.result

    line = f"tune --model MLP {FILES} {FLAGS} --model.dropout 0.1 --trials 3"
    cli(line, "--search_space", "{lr: [0.001, 0.1]}")
    assert_frame_equal(pd.read_csv(run.folder / "trials.csv").drop(index=2), trials)


def test_each_run_gets_its_own_copy_of_a_callback(files):
    def compared(patience):
        stop = EarlyStopping("val/loss", min_delta=100, patience=patience)
        options = {"max_epochs": 9, "diagnostics": 0, "trainer_options": {"callbacks": [stop]}}
        return list(zoo.compare("MLP", files, seeds=2, **options).results["epochs"])

    assert compared(2) == [3, 3] and compared(1) == [2, 2]


def test_a_study_shows_one_bar_and_leaves_the_process_as_it_was(files, capfd):
    def state():
        loggers = map(logging.getLogger, ("", "zoo", "optuna", "pytorch_lightning"))
        return (
            [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            (threading.enumerate(), torch.get_num_threads(), torch.get_rng_state().tolist()),
            (list(warnings.filters), dict(os.environ), optuna.logging.get_verbosity()),
        )

    os.environ["FORCE_COLOR"] = "1"
    before = state()
    zoo.compare(["MLP", "GCN"], files, seeds=2, trials=1, **QUICK)
    assert state() == before
    [line] = [line for line in capfd.readouterr().err.split("\n") if "\r" in line]
    assert "epoch" not in line and line.rpartition("\r")[2].startswith("run 6/6 ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "GNC"}, "There is no model 'GNC'"),
        ({"models": {"MLP": {"lr": 0.1}}}, "use recipes"),
        ({"model": "GCN"}, "compare takes --models"),
        ({"run_dir": "nodes.csv/runs"}, "Cannot write to nodes.csv"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"n_jobs": 2}, "n_jobs.*jobs"),
        ({"trials": 1, "search_space": "no.yaml"}, "cannot read no.yaml"),
        ({"trainer_options": {"logger": CSVLogger("logs")}}, "a logger of its own"),
    ],
)
def test_a_mistake_is_a_usage_error(options, message, files):
    with pytest.raises(zoo.UsageError, match=message):
        zoo.compare(**{"models": "MLP", "data": files} | options)
    assert not Path("runs").exists()


def test_workers_that_are_not_forked_score_the_same_and_do_not_run_the_script_again(files):
    script = f"""{CELL.format(scale=2)}
import zoo.studies.workers
from datamodules import GraphFiles

print("started", flush=True)
zoo.studies.workers.can_fork = lambda: False
zoo.compare(Net, GraphFiles("nodes.csv", "edges.csv"), seeds=2, run_dir="spawned", **{QUICK})
"""
    Path("script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    exec(CELL.format(scale=2), names := {"__name__": "__main__"})
    forked = zoo.compare(names["Net"], files, seeds=2, **QUICK).runs["Net"]
    assert [r.result["scores"] for r in zoo.load("spawned").runs["Net"]] == [
        r.result["scores"] for r in forked
    ]
