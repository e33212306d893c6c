import signal
import sys
from pathlib import Path

import optuna
import pytest
import yaml

from datamodules import GraphFiles, UsageError
from tests.support.events import ratings
from tests.support.helpers import FILES, read_rows, result, write_files
from tests.support.models import RECOMMENDERS
from zoo import plugins
from zoo.studies.space import checked, draw

TUNE = f"tune {FILES} --diagnostics 0"
WATCHED = """
import os, signal, time, zoo

class Watched(zoo.MLP):
    search_space = {"lr": {"low": 1e-6, "high": 0.1, "log": True}, "hidden_channels": [8, 16]}

    def on_test_start(self):
        with open("tests", "a") as file:
            file.write("x")

    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        if os.path.exists("stop") and self.trainer.default_root_dir.endswith("trial6"):
            os.remove("stop")
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(60)
"""


@pytest.fixture
def watched(monkeypatch):
    write_files()
    Path("watched.py").write_text(WATCHED)
    monkeypatch.syspath_prepend(Path.cwd())
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    yield "watched.Watched"
    signal.signal(signal.SIGINT, before)
    sys.modules.pop("watched", None)


def test_a_search_prunes_tests_once_and_survives_interruption(cli, watched):
    line = f"{TUNE} --model {watched} --trainer.max_epochs 14 --trials 12 --model.metric loss"
    said = cli(f"{line} --run_dir whole").out
    trials, found = read_rows("whole/trials.csv"), result("whole")
    assert [row["trial"] for row in trials] == [str(number) for number in range(12)]
    assert trials[0]["lr"] == "0.01" and Path("tests").read_text() == "x"
    complete = [float(row["val"]) for row in trials if row["state"] == "complete"]
    assert found["val"] == max(complete) and f"best: trial {found['trial']}" in said
    assert all(result(f"whole/trial{number}")["test"] is None for number in range(12))

    with Path("whole/best.yaml").open("a") as recipe:
        recipe.write("# mine")
    cli(f"{line} --run_dir whole --trials 1")
    assert Path("tests").read_text() == "x" and read_rows("whole/trials.csv") == trials
    assert Path("whole/best.yaml").read_text().endswith("# mine")
    assert yaml.safe_load(Path("whole/best.yaml").read_text())["data"]["init_args"]["seed"] == 0
    cli("fit --config whole/best.yaml --run_dir again")
    assert [result("again")[part] for part in ("val", "test")] == [found["val"], found["test"]]

    Path("stop").touch()
    cli(f"{line} --run_dir cut", status=130)
    first = Path("cut/trial5/result.json").stat().st_mtime_ns
    cli(f"{line} --run_dir cut")
    assert read_rows("cut/trials.csv") == trials
    assert Path("cut/trial5/result.json").stat().st_mtime_ns == first


def test_a_trial_that_lags_is_stopped(cli):
    write_files()
    space = "{lr: [1e-7, 0.05, 0.04, 0.03], hidden_channels: null, num_layers: null, norm: null}"
    line = f"{TUNE} --model MLP --trainer.max_epochs 12 --trials 14 --run_dir t --jobs 2"
    cli(line, "--search_space", space)
    trials = read_rows("t/trials.csv")
    assert "hidden_channels" not in trials[0] and len(trials) == 14
    epochs = {(row["state"], result(f"t/trial{row['trial']}")["epochs"]) for row in trials}
    assert epochs == {("complete", 12), ("pruned", 10)}


def test_flags_fix_options_and_failed_trials_are_rows(cli):
    write_files()
    Path("space.yaml").write_text("dropout: {low: 0, high: 700}")
    line = f"{TUNE} --model MLP --trainer.max_epochs 2 --model.lr 0.02 --search_space space.yaml"
    cli(f"{line} --trials 3 --run_dir t")
    trials = read_rows("t/trials.csv")
    assert [row["state"] for row in trials] == ["complete", "failed", "failed"]
    assert "." in trials[1]["dropout"] and not trials[1]["dropout"].endswith(".0")
    assert "dropout" in trials[1]["error"] and "lr" not in trials[1]
    assert yaml.safe_load(Path("t/best.yaml").read_text())["model"]["init_args"]["lr"] == 0.02


def test_compare_gives_each_model_the_budget_on_one_split(cli, watched):
    line = f"compare --models {watched} GCN {FILES} --trainer.max_epochs 3 --diagnostics 0"
    cli(f"{line} --trials 3 --seeds 2 --run_dir c", "--search_space", "{GCN: {dropout: [0.25]}}")
    assert Path("tests").read_text() == "xx"
    for name in ("Watched", "GCN"):
        trials, own = read_rows(f"c/{name}/tune/trials.csv"), result(f"c/{name}/seed0")
        assert len(trials) == 3 and own["val"] == max(float(row["val"]) for row in trials)
        assert read_rows(f"c/{name}/seed1/split.csv") == read_rows("c/GCN/tune/trial1/split.csv")
    assert {row["dropout"] for row in trials} == {"0.25"}


def test_a_comparison_reports_failed_trials_and_a_failed_search(cli):
    write_files()
    line = f"compare --models MLP GCN {FILES} --trainer.max_epochs 1 --diagnostics 0 --seeds 1"
    space = "{MLP: {dropout: {low: 0, high: 700}}, GCN: {dropout: [7]}}"
    said = cli(f"{line} --trials 2 --run_dir c", "--search_space", space).out
    assert "MLP: 1 of 2 trials failed." in said
    errors = [row["error"].partition(";")[0] for row in read_rows("c/results.csv")]
    assert errors == ["", "every trial failed"]


@pytest.mark.parametrize("name", plugins.models())
def test_every_declared_space_builds(name):
    write_files()
    kind, spec = plugins.models()[name], GraphFiles("nodes.csv", "edges.csv").spec
    if name in RECOMMENDERS:
        spec = GraphFiles(edges=ratings(), bipartite=True, split="time").spec
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(15):
        setting = draw(study.ask(), checked(kind.search_space))
        assert setting.items() <= dict(kind(spec, **setting).hparams).items()


@pytest.mark.parametrize(
    "values", [0.1, [], {"low": 1}, {"low": 2, "high": 1}, {"low": 0, "high": 1, "log": True}]
)
def test_a_space_that_is_not_one(values):
    with pytest.raises(UsageError, match="search space of lr"):
        checked({"lr": values})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--search_space", "{drpout: [0.1]}"], "no option 'drpout'"),
        (["--search_space", "{lr: [0.1]}", "--model.lr", "0.1"], "--model.lr fixes"),
        (["--search_space", "{lr: [0.1"], "not YAML"),
    ],
)
def test_refusals(cli, options, message):
    write_files()
    assert message in cli(f"{TUNE} --model MLP", *options, status=2).err
