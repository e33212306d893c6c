"""`zoo.fit` is the command: the same folder, scores and refusals."""

import shutil
from functools import partial
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
import torch
import yaml
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger

import zoo
from datamodules import Benchmark, GraphFiles, InMemory
from tests.support.graphs import rings_and_trees
from tests.support.helpers import (
    FILES,
    WINE,
    blobs,
    checkpoint,
    read_rows,
    result,
    run_python,
    write_files,
)

fit = partial(zoo.fit, max_epochs=3, diagnostics=0)
QUICK = "--trainer.max_epochs 3 --diagnostics 0"


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("zoo.runs.fitting.write_fit", lambda *_: None)


def config(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def assert_same_run(first, second):
    assert result(first)["scores"] == result(second)["scores"]
    for name in ("metrics.csv", "split.csv"):
        assert Path(first, name).read_text() == Path(second, name).read_text()


def frames():
    write_files()
    options = {"dtype": {"id": str, "source": str, "target": str}, "keep_default_na": False}
    return {name: pd.read_csv(f"{name}.csv", **options) for name in ("nodes", "edges")}


def test_it_makes_the_commands_folder(cli):
    flags = "--model.dropout 0.2 --seed_everything 4 --patience 7 --optimizer SGD "
    flags += "--optimizer.momentum 0.9 --lr_scheduler StepLR --lr_scheduler.step_size 2"
    cli(f"fit --model GCN {WINE} {QUICK} {flags} --run_dir a")
    run = fit(
        zoo.GCN,
        Benchmark("Wine"),
        seed=4,
        run_dir=Path("b"),
        patience=7,
        model_options={"dropout": 0.2},
        optimizer=partial(torch.optim.SGD, momentum=0.9),
        lr_scheduler="StepLR",
        lr_scheduler_options={"step_size": 2},
    )
    assert run.folder.samefile("b") and run.result == result("b")
    assert_same_run("a", "b")
    assert config("a") == config("b")
    assert (config("b")["format"], config("b")["model"]["class_path"]) == (2, "zoo.GCN")
    assert config("b")["data"]["class_path"] == "datamodules.Benchmark"


def test_either_interface_resumes_and_repeats_the_others_run(cli):
    fit("GCN", Benchmark("Wine"), max_epochs=5, run_dir="whole")
    fit("GCN", Benchmark("Wine"), run_dir="a")
    cli("fit --ckpt_path a/last.ckpt --trainer.max_epochs 5")
    cli(f"fit --model GCN {WINE} {QUICK} --run_dir b")
    zoo.fit(ckpt_path="b/last.ckpt", max_epochs=5)
    zoo.fit(config="a/config.yaml", run_dir="c")
    for folder in "abc":
        assert_same_run("whole", folder)


def test_the_seed_redraws_the_split_and_leaves_the_users_datamodule_alone():
    data = InMemory(blobs())
    train, state = data.split.train.clone(), dict(vars(data))
    for seed in (0, 1):
        fit("MLP", data, seed=seed, run_dir=f"run{seed}")
    drawn = [
        [int(row["id"]) for row in read_rows(f"run{seed}/split.csv") if row["split"] == "train"]
        for seed in (0, 1)
    ]
    assert drawn[0] == sorted(train.tolist())
    assert drawn[1] == sorted(InMemory(blobs(), seed=1).split.train.tolist()) != drawn[0]
    assert all(vars(data)[name] is value for name, value in state.items())
    fit("MLP", InMemory(blobs(), seed=0), seed=1, run_dir="pinned")
    assert read_rows("pinned/split.csv") == read_rows("run0/split.csv")


def test_dataframes_give_the_run_that_their_files_give(cli):
    fit("GCN", GraphFiles(**frames()), run_dir="a")
    cli(f"fit --model GCN {FILES} {QUICK} --run_dir b")
    assert_same_run("a", "b")


@pytest.mark.parametrize(
    "make",
    [
        lambda: GraphFiles(**frames()),
        lambda: GraphFiles(path=nx.karate_club_graph(), target="club"),
        blobs,
        lambda: rings_and_trees(20),
    ],
    ids=["DataFrames", "networkx", "Data", "list of Data"],
)
def test_data_in_memory_is_stored_and_moves_with_its_run(make, cli):
    data = make()
    fit("GCN", data, run_dir="old")
    fit("GCN", data, run_dir="whole", max_epochs=4)
    shutil.move("old", "moved")
    cli("fit --config moved/config.yaml --run_dir again")
    assert_same_run("moved", "again")
    shutil.move("moved", "hidden")
    assert zoo.load("again").test()["test"] == result("again")["test"]  # it has its own copy
    shutil.move("hidden", "moved")
    assert f"test {result('moved')['test']:.4f}" in cli("test --ckpt_path moved/best.ckpt").out
    shutil.copytree("moved", "copy")
    cli("fit --ckpt_path moved/last.ckpt --trainer.max_epochs 4")
    zoo.fit(data=data, ckpt_path="copy/last.ckpt", max_epochs=4)
    for folder in ("moved", "copy"):
        assert_same_run("whole", folder)


def test_a_refused_fit_leaves_none_of_its_data_behind():
    with pytest.raises(zoo.UsageError, match="val_check_interval"):
        fit("GCN", blobs(), run_dir="run", trainer_options={"val_check_interval": 5})
    assert not Path("run").exists()


def test_classes_without_an_import_path_fit_resume_and_fine_tune(cli):
    class Local(zoo.GCN):
        def __init__(self, spec, note: str = "", **options):
            super().__init__(spec, **options)

    class Blobs(InMemory):
        def __init__(self, size, **options):
            options.setdefault("split", "12/9")
            super().__init__(blobs(size), **options)

    fit("GCN", InMemory(blobs(60), split="12/9"), max_epochs=4, run_dir="whole")
    fit(Local, Blobs(60), model_options={"note": "007"}, run_dir="run")
    assert config("run")["model"]["init_args"]["note"] == "007"
    with pytest.raises(zoo.UsageError, match="add --trust true"):
        zoo.fit(ckpt_path="run/last.ckpt")
    assert "inside a function" in cli("test --ckpt_path run/best.ckpt --trust true", status=2).err
    run = zoo.fit(Local, Blobs(60), ckpt_path="run/last.ckpt", max_epochs=4)
    assert_same_run("whole", "run")
    assert type(run.model) is Local and len(run.predict()) == 60
    fit(Local, Blobs(30), init_from=run, freeze_encoder=True, run_dir="tuned")
    before, after = (checkpoint(f"{name}/best.ckpt")["state_dict"] for name in ("run", "tuned"))
    kept = {name for name in before if name != "seed" and before[name].equal(after[name])}
    assert kept == {name for name in before if name != "seed" and ".last." not in name}


def test_callbacks_and_loggers_may_be_objects_beside_named_ones(caplog):
    class Counter(Callback):
        epochs = 0

        def on_train_epoch_end(self, *_):
            self.epochs += 1

    options = {"callbacks": [counter := Counter(), "LearningRateMonitor"], "logger": CSVLogger("l")}
    fit("MLP", blobs(), run_dir="run", trainer_options=options)
    assert (
        counter.epochs == 3 and "lr-Adam" in read_rows("l/lightning_logs/version_0/metrics.csv")[0]
    )
    assert config("run")["trainer"]["callbacks"] == ["LearningRateMonitor"]
    assert "cannot hold the objects given as trainer.logger, trainer.callbacks" in caplog.text


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--model GCNN", {"model": "GCNN"}),
        ("--model.dropuot 0.1", {"model_options": {"dropuot": 0.1}}),
        ("--model.dropout 2", {"model_options": {"dropout": 2}}),
        ("--model.dropout much", {"model_options": {"dropout": "much"}}),
        ("--data.batch_size 8", {"data_options": {"batch_size": 8}}),
        ("--trainer.max_epoch 1", {"trainer_options": {"max_epoch": 1}}),
        ("--trainer.accelerator abacus", {"trainer_options": {"accelerator": "abacus"}}),
        ("--patience 0", {"patience": 0}),
        ("--seed_everything -1", {"seed": -1}),
        ("--ckpt_path gone.ckpt", {"ckpt_path": Path("gone.ckpt")}),
        ("--config gone.yaml", {"config": "gone.yaml"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_raises_the_commands_message(flags, keywords, cli):
    said = cli(f"fit --model GCN {WINE} {flags}", status=2).err.strip()
    with pytest.raises(zoo.UsageError) as raised:
        zoo.fit(**{"model": "GCN", "data": Benchmark("Wine")} | keywords)
    assert f"error: {raised.value}" == said and not Path("runs").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (lambda: {"model": zoo.MLP(InMemory(blobs()).spec)}, "a MLP is .* Give its class"),
        (lambda: {"model": torch.nn.Linear}, "not a subclass of Method"),
        (lambda: {"data": pd.DataFrame({"a": [1]})}, r"GraphFiles\(nodes="),
        (lambda: {"data": nx.path_graph(3)}, r"GraphFiles\(path="),
        (lambda: {"data": "nodes.csv"}, r"GraphFiles\(nodes="),
        (lambda: {"data": {"nodes": pd.DataFrame({"a": [1]})}}, r"GraphFiles\(nodes="),
        (lambda: {"data": "Cora"}, r'Benchmark\("Cora"\)'),
        (lambda: {"run_dir": "~no-such-user/x"}, "no such user"),
        (lambda: {"data": None}, "Give --data"),
        (lambda: {"model_options": "lr=1"}, "model_options must be a dict"),
        (lambda: {"lr": 0.1}, "model_options"),
        (lambda: {"patiense": 3}, "Did you mean 'patience'"),
        (lambda: {"max_epoch": 3}, "Did you mean 'max_epochs'"),
        (lambda: {"max_epochs": 1, "trainer_options": {"max_epochs": 2}}, "not both"),
        (lambda: {"data": (pd.DataFrame({"a": [1]}),) * 2}, "takes a source"),
        (lambda: {"config": "."}, "is a folder"),
        (lambda: {"trainer_options": {"callbacks": [print]}}, "is not a Callback"),
    ],
)
def test_a_mistake_that_only_python_allows(keywords, message):
    with pytest.raises(zoo.UsageError, match=message):
        zoo.fit(**{"model": "MLP", "data": blobs()} | keywords())


SCRIPT = """
import logging
import zoo
from tests.support.graphs import rings_and_trees

print("script started")
logging.getLogger("datamodules").setLevel(33)


class Mine(zoo.MLP):
    def on_train_end(self):
        assert logging.getLogger("datamodules").level == 33
        open(f"rank{self.global_rank}of{self.trainer.world_size}", "w").close()


options = {"devices": 2, "accelerator": "cpu"}
run = zoo.fit(Mine, rings_and_trees(20), max_epochs=2, diagnostics=0, trainer_options=options)
print("epochs", run.result["epochs"], type(run.model) is Mine)
"""


def test_several_devices_do_not_start_the_script_again(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("script.py").write_text(SCRIPT)
    done = run_python("script.py")
    assert done.stdout.count("script started") == 1 and "epochs 2 True" in done.stdout
    assert sorted(path.name for path in Path().glob("rank*")) == ["rank0of2", "rank1of2"]
    assert done.stderr.count("Model: Mine") == 1 and len(list(Path("runs").iterdir())) == 1
