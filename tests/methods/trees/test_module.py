from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import ModelCheckpoint, StochasticWeightAveraging
from torch.testing import assert_close

import zoo
from callbacks import ImportanceTrace
from datamodules import GraphFiles, InMemory, UsageError
from tests.support.easy import Easy
from tests.support.helpers import FILES, blobs, checkpoint, read_rows, result, trainer, write_files

FIT = f"fit --model Trees {FILES} --diagnostics 0 --model.rounds_per_epoch 3"


def trees_of(path):
    return checkpoint(path)["state_dict"]["_extra_state"]["trees"]


def households(seed, size=400):
    """The value follows from the neighbours' incomes alone."""
    random = np.random.RandomState(seed)
    ends, income = random.randint(size, size=(2, 3 * size)), random.randn(size)
    around = sum(np.bincount(u, income[v], size) for u, v in (ends, ends[::-1]))
    value = around / np.bincount(ends.ravel(), minlength=size).clip(1)
    ids = np.array([f"{seed}-{number}" for number in range(size)])
    nodes = {"id": ids, "=$income$": income, "age": random.rand(size), "value": value}
    edges = pd.DataFrame({"source": ids[ends[0]], "target": ids[ends[1]]})
    return GraphFiles(nodes=pd.DataFrame(nodes), edges=edges, target="value"), value


@pytest.mark.draws
def test_it_learns_from_the_neighbours_says_so_and_predicts_for_a_new_graph():
    run = zoo.fit("Trees", households(0)[0], max_epochs=5, run_dir="run")
    rows = read_rows("run/figures/importance_columns.csv")
    assert rows[0]["column"] == "'=$income$, neighbours' mean" and float(rows[0]["share"]) > 0.5
    assert sum(float(row["share"]) for row in rows) == pytest.approx(1)
    logged = run.history["importance/of =$income$, neighbours' mean"].dropna().iloc[-1]
    assert logged == pytest.approx(float(rows[0]["share"]))
    assert "The columns that matter most" in Path("run/report.html").read_text(encoding="utf-8")
    new, truth = households(1)
    table = run.predict(new, coverage=0.9)
    assert np.corrcoef(table.prediction, truth)[0, 1] > 0.95
    assert 0.8 < ((table.lower <= truth) & (truth <= table.upper)).mean() < 0.97


def test_only_the_selected_trees_count_as_important():
    graph = blobs()
    graph.y = graph.y[torch.randperm(90)]
    run = zoo.fit("Trees", InMemory(graph), patience=3, run_dir="run")
    assert run.result["best_epoch"] + 1 < run.result["epochs"]
    trace = run.model.trace(ImportanceTrace, None)
    rows = read_rows("run/figures/importance_columns.csv")
    expected = {n: s for n, s in zip(trace.names, trace.shares.tolist(), strict=True) if s}
    assert {row["column"]: float(row["share"]) for row in rows} == pytest.approx(expected)


@pytest.mark.parametrize("task", [{}, {"task": "link"}, {"many": "graphs"}], ids=str)
def test_a_resumed_fit_grows_the_same_trees(task):
    def fit(epochs, **resuming):
        torch.manual_seed(bool(resuming))
        data = Easy(seed=0, **task)
        model = zoo.Trees(data.spec, rounds_per_epoch=3, num_leaves=3)
        saving = {"enable_checkpointing": True, "callbacks": ModelCheckpoint(".", "last")}
        trainer(max_epochs=epochs, **saving).fit(model, data, **resuming)
        return model.forest

    fit(2)
    resumed, whole = fit(4, ckpt_path="last.ckpt"), fit(4)
    rows = np.random.RandomState(0).randn(200, whole.width)
    assert resumed.rounds == whole.rounds == 13
    assert_close(resumed.predict(rows), whole.predict(rows))


def test_a_fit_on_separable_data_ends_by_itself():
    graph = blobs(classes=2)
    graph.x[:, 0] = 3.0 * graph.y + torch.rand(90)
    data = InMemory(graph)
    run = zoo.fit("Trees", data, max_epochs=40, diagnostics=0, model_options={"lr": 0.5})
    assert run.result["test"] == 1 and run.result["epochs"] < 40


def test_the_checkpoint_holds_the_best_epochs_trees_as_text(cli):
    write_files()
    cli(f"{FIT} --trainer.max_epochs 3 --run_dir run")
    best, last = (lightgbm.Booster(model_str=trees_of(f"run/{n}.ckpt")) for n in ("best", "last"))
    assert best.current_iteration() == 1 + 3 * (result("run")["best_epoch"] + 1)
    assert last.current_iteration() == 1 + 3 * result("run")["epochs"]

    said = cli("test --ckpt_path run/best.ckpt --model.context none", status=2).err
    assert "grown in another way. Leave out: --model.context (it was features)" in said
    assert "no encoder to keep" in cli(f"{FIT} --init_from run/best.ckpt", status=2).err
    stored = checkpoint("run/best.ckpt")
    stored["state_dict"]["_extra_state"]["trees"] = trees_of("run/best.ckpt")[:-400]
    torch.save(stored, "cut.ckpt")
    assert "trees are damaged" in cli("predict --ckpt_path cut.ckpt --output p.csv", status=2).err
    with pytest.raises(UsageError, match="trees are damaged"):
        zoo.Trees.load_from_checkpoint("cut.ckpt")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--optimizer SGD", "no --optimizer"),
        ("--model.weight_decay 0.1", "weight_decay has no effect on Trees"),
        ("--model.schedule cosine", "schedule has no effect on Trees"),
        ("--model.pooling sum", "pooling has no effect on Trees"),
        ("--trainer.gradient_clip_val 1", "gradient_clip_val needs weights"),
        ("--trainer.accelerator cpu --trainer.devices 2", "trains in one process"),
        ("--data.num_parts 2", "needs the whole graph"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(cli, flags, message):
    write_files()
    assert message in cli(f"{FIT} {flags} --run_dir run", status=2).err
    assert not Path("run").exists()


def test_a_plain_trainer_is_refused_likewise():
    data, graph = InMemory(blobs()), blobs()
    with pytest.raises(UsageError, match="Weight averaging needs weights"):
        trainer(max_epochs=2, callbacks=StochasticWeightAveraging(0.1)).fit(
            zoo.Trees(data.spec), data
        )
    del graph.edge_index
    with pytest.raises(UsageError, match="context features needs edges"):
        zoo.Trees(InMemory(graph).spec, context="features")


@pytest.mark.parametrize("task", [None, "link"])
def test_neither_the_precision_nor_bare_loaders_change_the_trees(task):
    def fit(precision, bare=False):
        torch.manual_seed(0)
        graph = blobs(width=120)
        graph.x = (graph.x > 1).float()
        data = InMemory(graph, task=task)
        model = zoo.Trees(data.spec, rounds_per_epoch=3, components=4)
        given = (data.train_dataloader(), data.val_dataloader()) if bare else (data,)
        trainer(max_epochs=2, precision=precision).fit(model, *given)
        return model.forest.text

    assert fit("32-true") == fit("64-true") == fit("bf16-mixed") == fit("bf16-true", bare=True)
