"""The commands, through the real entry point."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from pytorch_lightning.callbacks import ModelCheckpoint

import zoo
from datamodules import Benchmark, Cache, KNNGraph
from tests.support import miniature_pretraining, miniature_sets, miniature_texts, miniatures
from tests.support.helpers import (
    FILES,
    ROOT,
    WINE,
    checkpoint,
    read_rows,
    result,
    run_python,
    trainer,
    write_files,
    write_rows,
)
from tests.support.pages import blocks
from zoo.runs import recipes

QUICK = f"fit --model GCN {WINE} --trainer.max_epochs 3"
DRAWN = ("base", "cora", "cora-link", "wine", "wine-anchor", "zinc", "pattern", "mrd", "acm-dblp")


@pytest.mark.parametrize("recipe", [name for name in recipes.names() if name.count("/") == 2])
def test_every_recipe(recipe, cli, monkeypatch):
    monkeypatch.setattr("datamodules.benchmarks.cycles.PARTS", (8, 4, 4))
    monkeypatch.setattr("datamodules.benchmarks.tree_match.TREES", 40)
    data = yaml.safe_load((ROOT / recipe).read_text())["data"]["init_args"]
    for name in (*map(data.get, ("name", "source", "target")), *data.get("sources", ())):
        if name in miniatures.NAMES:
            miniatures.write(name)
        elif name in (*miniature_sets.NAMES, *miniature_sets.SOCIAL):
            miniature_sets.write(name)
    if text := data.get("name") in miniature_texts.NAMES:
        miniature_texts.write_benchmarks()
    idgl = "idgl" in recipe and not text
    flags = ["--model.warmup_epochs=1", "--model.max_refinements=2"] if idgl else []
    if "gpm" in recipe:
        flags = [
            "--model.eval_patterns=4",
            "--model.train_patterns=4",
            "--model.hidden_channels=32",
        ]
    if data.get("name") == "HIV-descriptors":
        miniature_pretraining.stand_in(monkeypatch)
        flags = ["--data.split=80/10/10"]
    if "fgl" in recipe:
        flags = ["--model.stage_epochs=3"]
    if "agentgfm" in recipe:
        flags = ["--model.hidden_channels=8", "--model.steps=2", "--data.draws=5"]
        flags += ["--trainer.check_val_every_n_epoch=1"]
        flags += ["--data.generated=4"] if data.get("generated") else []
    # Figures take longer than these fits, so a recipe on each kind of data draws them.
    drawn = Path(recipe).stem in DRAWN
    flags += [] if drawn else ["--diagnostics=0"]
    epochs = 2 if idgl else 1  # IDGL's first is its warm-up
    flags += [f"--trainer.max_epochs={epochs}", "--trainer.limit_train_batches=2"]
    outcome = cli(f"fit --config {recipe} --run_dir run", *flags)
    scored = result("run")
    headline = scored["scores"].get(f"test/{scored['metric']}")
    # The miniature has too few negatives for hits@50.
    assert scored["test"] == headline and (headline is None) == (scored["metric"] == "hits@50")
    asked, stored = (
        yaml.safe_load(path.read_text()) for path in (ROOT / recipe, Path("run/config.yaml"))
    )
    for part in ("model", "data"):
        for name, value in asked[part].get("init_args", {}).items():
            if not any(flag.startswith(f"--{part}.{name}=") for flag in flags):
                assert stored[part]["init_args"][name] == value, name
    assert scored["epochs"] == epochs
    assert "failed" not in outcome.err
    if not drawn:
        return
    assert Path("run/figures/graph_delta.png").exists() == idgl
    assert Path("run/figures/spectrum_gains.png").exists() == ("gssc" in recipe)
    assert Path("run/figures/attention_top_patterns.png").exists() == ("gpm" in recipe)
    assert Path("run/figures/forest_trees.png").exists() == ("fgl" in recipe)
    assert Path("run/figures/halting_steps.png").exists() == ("agentgfm" in recipe)


def test_the_run_folder_and_scoring_it_again(cli):
    outcome = cli(f"fit --model GCN {WINE} --trainer.max_epochs 60 --seed_everything 3")
    (folder,) = Path("runs").iterdir()
    names = {"config.yaml", "best.ckpt", "last.ckpt", "metrics.csv", "split.csv", "result.json"}
    assert {path.name for path in folder.iterdir()} == names | {"test_errors.json", "report.html"}
    scores, curve = result(folder), read_rows(folder / "metrics.csv")
    assert f"test {scores['test']:.4f}" in outcome.out and str(folder) in outcome.out
    assert scores["metric"] == "accuracy" and scores["seconds"] > 0 and scores["peak_memory_mb"] > 0
    assert [int(row["epoch"]) for row in curve if row["train/loss"]] == list(range(60))
    assert scores["val"] == pytest.approx(max(float(row["val/accuracy"]) for row in curve))
    assert checkpoint(folder / "last.ckpt")["global_step"] == 60

    # Another seed must not redraw the split, or training nodes would be tested.
    cli(f"test --ckpt_path {folder}/best.ckpt --run_dir again --seed_everything 4")
    assert (result("again")["val"], result("again")["test"]) == (scores["val"], scores["test"])
    assert f"val {scores['val']:.4f}" in cli(f"validate --ckpt_path {folder}/best.ckpt").out
    cli(f"fit --config {folder}/config.yaml --run_dir repeat")
    assert result("repeat")["scores"] == scores["scores"]
    cli(QUICK, f"--data.split={folder}/split.csv", "--run_dir=given")
    assert read_rows("given/split.csv") == read_rows(folder / "split.csv")


def test_no_run_is_overwritten(cli):
    cli(QUICK, "--run_dir=run")
    before = result("run")
    for line in (QUICK, "test --ckpt_path run/best.ckpt", "fit --ckpt_path run/best.ckpt"):
        assert "already holds" in cli(line, "--run_dir=run", status=2).err
    assert result("run") == before
    cli(QUICK), cli(QUICK)
    assert len(list(Path("runs").iterdir())) == 2


def test_patience_and_warm_up(cli):
    # A rate this small changes no weight, so the first epoch after the warm-up stays the best.
    cli(
        f"fit --model IDGL {WINE} --model.lr 1e-30 --model.warmup_epochs 5 --patience 3",
        "--run_dir=run",
    )
    assert (result("run")["best_epoch"], result("run")["epochs"]) == (5, 9)


def test_the_headline_metric_is_reported_whatever_selects(cli):
    cli(f"fit --model GCN {WINE} --model.metric loss --trainer.max_epochs 30 --run_dir run")
    best = min(read_rows("run/metrics.csv"), key=lambda row: float(row["val/loss"]))
    assert result("run")["best_epoch"] == int(best["epoch"])
    assert result("run")["val"] == pytest.approx(float(best["val/accuracy"]))


def test_configs_stack_and_flags_win(cli):
    Path("mine.yaml").write_text("model:\n  init_args: {heads: 3, lr: 0.5}\n")
    line = "fit --config configs/idgl/wine.yaml --config=mine.yaml --model.lr 0.2 --print_config"
    arguments = yaml.safe_load(cli(line).out)["model"]["init_args"]
    assert (arguments["knn"], arguments["heads"], arguments["lr"]) == (20, 3, 0.2)
    assert not Path("runs").exists()


def test_a_flag_beats_the_checkpoint_unless_it_changes_shapes(cli):
    cli(f"fit --model IDGL {WINE} --trainer.max_epochs 3 --run_dir run")
    cli("test --ckpt_path run/best.ckpt --model.input_share 0.1 --run_dir other")
    assert result("other")["scores"]["test/loss"] != result("run")["scores"]["test/loss"]
    assert "--model.heads" in cli("test --ckpt_path run/best.ckpt --model.heads 2", status=2).err
    assert "holds a IDGL" in cli("test --ckpt_path run/best.ckpt --model GCN", status=2).err


@pytest.mark.parametrize(
    ("flags", "rate", "key"),
    [
        ("--optimizer SGD --model.lr 0.5", 0.5, "momentum"),
        ("--optimizer SGD --optimizer.lr 0.25", 0.25, "momentum"),
        ("--lr_scheduler StepLR --lr_scheduler.step_size 1", 1e-5, "betas"),
        ("--model.schedule cosine", 0.0, "betas"),
    ],
)
def test_optimiser_flags_take_effect(flags, rate, key, cli):
    cli(f"{QUICK} --run_dir run {flags}")
    cli("fit --config run/config.yaml --run_dir repeat")
    for folder in ("run", "repeat"):
        (group,) = checkpoint(f"{folder}/last.ckpt")["optimizer_states"][0]["param_groups"]
        assert group["lr"] == pytest.approx(rate) and key in group


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fti", "Try fit"),
        (f"{QUICK} --model.dropuot 0.1", "Did you mean '--model.dropout'"),
        (f"{QUICK} --trainer.max_epoch 1", "Did you mean '--trainer.max_epochs'"),
        (f"{QUICK} --model.dropout much", "--model.dropout: Expected"),
        (f"{QUICK} --model.dropout 2", "dropout must be"),
        (f"{QUICK} --model.metric mae", "metric cannot be 'mae'"),
        (f"{QUICK} --data.name Wien", "Did you mean 'Wine'"),
        (f"{QUICK} --data.batch_size 8", "batch_size does not apply"),
        (f"{QUICK} --data.directed true", "need edges"),
        (f"{QUICK} --model GCNN", "Did you mean 'GCN'"),
        (f"{QUICK} --trainer.accelerator abacus", "abacus"),
        (f"{QUICK} --optimizer SGD --optimizer.lr 1 --model.lr 2", "disagree"),
        (f"{QUICK} --model.schedule cosine --lr_scheduler ConstantLR", "not both"),
        (
            f"fit --model IDGL {WINE} --model.anchors null --model.max_dense_nodes 100 "
            "--model.preset classic",
            "--model.anchors",
        ),
        (f"fit --model IDGL {WINE} --model.max_dense_nodes 100", "in linear time"),
        ("fit --config configs/idgl/win.yaml", "Did you mean 'configs/idgl/wine.yaml'"),
        ("fit --model GCN", "Give --data"),
        (f"fit --model GCN {FILES} --data.target lable", "Did you mean 'label'"),
        (f"fit --model GCN {FILES} --data.nodes gone.csv", "no file gone.csv"),
        (f"fit --model GCN {FILES} --data.edges stray.csv", "line 2: 'ghost' is not an id"),
        (f"fit --model GCN {FILES} --model.knn 3", "knn applies only"),
        (f"fit --model GCN {FILES} --data.drop a --data.drop b", "would replace the first"),
        (f"{QUICK} --run_dir ~no-such-user/x", "no such user"),
        (f"{QUICK} --trainer.logger CSVLogger --trainer.logger.nme a", "'nme' is not accepted"),
        (f"{QUICK} --trainer.logger.name a", "--trainer.logger: name its class"),
        ("fit --model.lr 1", "--model: name its class before its options"),
        (f"{QUICK} --data.directed", "true or false"),
        ("test --ckpt_path best.ckpt --model.lr 1", "--model.lr has no effect on test"),
        ("test", "--ckpt_path"),
        ("test --ckpt_path gone.ckpt", "no checkpoint gone.ckpt"),
        ("test --ckpt_path nodes.csv", "damaged"),
    ],
)
def test_mistakes_get_a_short_message(line, message, cli):
    write_files()
    write_rows("stray.csv", [["source", "target"], ["7", "ghost"]])
    error = cli(line, status=2).err
    assert message in error and len(error.strip().splitlines()) <= 4
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trainer.val_check_interval 5", "val_check_interval"),
        ("--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_loss", "val/loss"),
        ("--optimizer LBFGS", "--model.weight_decay 0"),
    ],
)
def test_a_fit_that_is_refused_late_frees_its_folder(flags, message, cli):
    assert message in cli(f"{QUICK} --run_dir run {flags}", status=2).err
    assert not Path("run").exists()


def test_a_nan_loss_names_the_term_and_keeps_the_best_checkpoint(cli):
    error = cli(f"fit --model tests.support.helpers.Diverging {WINE} --run_dir run", status=2).err
    assert "epoch 5: train/loss/wobble is nan" in error and "best.ckpt" in error
    assert len(read_rows("run/metrics.csv")) == 5
    assert "accuracy" in cli("test --ckpt_path run/best.ckpt").out


def test_foreign_and_future_checkpoints_are_refused(cli):
    class Trap:
        def __reduce__(self):
            return Path("sprung").touch, ()

    for content, message in [
        ({"state_dict": {}}, "not written by a zoo method"),
        ({"zoo": {"format": 99}}, "Upgrade"),
        ({"zoo": Trap()}, "was not opened"),
    ]:
        torch.save(content, "odd.ckpt")
        assert message in cli("test --ckpt_path odd.ckpt", status=2).err
    assert not Path("sprung").exists()


def test_a_plain_trainers_checkpoint_works_with_the_commands(cli):
    data, saver = Benchmark("Wine", seed=5), ModelCheckpoint(".", "plain")
    model = zoo.SAGE(data.spec, hidden_channels=8, knn=4)
    run = trainer(max_epochs=3, callbacks=saver, enable_checkpointing=True)
    run.fit(model, data)
    expected = run.test(model, data, verbose=False)[0]["test/accuracy"]
    assert f"test {expected:.4f}" in cli(f"test --ckpt_path plain.ckpt {WINE}").out


def test_predict(cli, monkeypatch, tmp_path):
    ids = write_files()
    cli(f"fit --model IDGL {FILES} --model.lr 0.05 --trainer.max_epochs 20 --run_dir run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.copy("../run/best.ckpt", "model.ckpt")
    cli("predict --ckpt_path model.ckpt --output out.csv --embeddings z.npy --learned_graph g.csv")
    rows = read_rows("out.csv")
    assert list(rows[0]) == ["id", "prediction", "prob_NA", "prob_cat", "prob_007"]
    assert [row["id"] for row in rows] == ids
    assert (
        np.mean([row["prediction"] == ["cat", "NA", "007"][i % 3] for i, row in enumerate(rows)])
        > 0.9
    )
    assert np.load("z.npy").shape == (60, 32)
    edges = {(row["source"], row["target"]): row for row in read_rows("g.csv")}
    assert all(
        float(edges[tuple(row.values())]["input_weight"]) for row in read_rows("../edges.csv")
    )
    assert any(row["input_weight"] == "0" and float(row["weight"]) for row in edges.values())
    line = "predict --ckpt_path ../run/best.ckpt --output ../run/metrics.csv"
    assert "overwrite" in cli(line, status=2).err
    assert "overwrite" in cli("predict --ckpt_path model.ckpt --output ../nodes.csv", status=2).err

    # New files: rows and columns reversed, no labels, and the training files and cache gone.
    nodes = [list(row.values())[-2::-1] for row in read_rows("../nodes.csv")]
    write_rows("new.csv", [["colour", "c", "b", "a", "id"], *nodes[::-1]])
    shutil.move("../edges.csv", "links.csv")
    (tmp_path / "nodes.csv").unlink()
    cli(
        "predict --ckpt_path model.ckpt --output new_out.csv --data.nodes new.csv",
        "--data.edges=links.csv",
    )
    for old, new in zip(rows, read_rows("new_out.csv")[::-1], strict=True):
        assert new["id"] == old["id"]
        assert float(new["prob_cat"]) == pytest.approx(float(old["prob_cat"]), abs=1e-4)


def test_predictions_of_several_targets_are_in_their_own_units(cli):
    write_rows("t.csv", [["x", "p", "q"], *([i, 1000.5 + i, -i / 2] for i in range(40))])
    line = "fit --model MLP --data GraphFiles --data.nodes t.csv --data.target [p,q] --run_dir run"
    cli(line, "--data.numeric=x", "--trainer.max_epochs=60", "--model.dropout=0")
    assert result("run")["metric"] == "normalised_mae"
    cli("predict --ckpt_path run/best.ckpt --output out.csv")
    row = read_rows("out.csv")[30]
    assert list(row) == ["id", "prediction_p", "prediction_q"]
    assert [float(value) for value in row.values()] == pytest.approx([30, 1030.5, -15], abs=1.5)
    error = cli("predict --ckpt_path run/best.ckpt --learned_graph g.csv", status=2).err
    assert "learns no graph" in error


def test_precompute_cache_and_list(cli, monkeypatch):
    assert "KNNGraph(k=20" in cli("precompute -c configs/idgl/wine.yaml --run_dir run").out
    monkeypatch.setattr(KNNGraph, "compute", None)
    cli("fit --config configs/idgl/wine.yaml --trainer.max_epochs 1")
    assert "1 entries" in cli("cache").out
    (mine := Cache().root / "mine.txt").touch()
    cli("cache --clear")
    assert not Cache().entries() and mine.exists()
    listing = cli("list").out
    for name in ("IDGL", "GraphFiles", "GraphDeltaLogger", "ogbn-arxiv", "configs/gcn/cora.yaml"):
        assert name in listing


def test_help_does_not_import_torch():
    done = run_python("-X", "importtime", "-m", "zoo", "--help")
    assert "predict" in done.stdout and "torch" not in done.stderr


def test_a_users_own_modules_beside_ours():
    Path("callbacks.py").write_text("raise SystemExit('the wrong callbacks')")
    Path("datamodules").mkdir()
    Path("datamodules/__init__.py").write_text("raise SystemExit('the wrong datamodules')")
    line = (
        "fit --model my_model.Net --model.hops 1 --data my_model.Halves --data.size 50 "
        "--trainer.callbacks+=my_model.HeaviestEdge --trainer.max_epochs 2 --run_dir run"
    )
    examples = blocks(ROOT / "docs/extending.md", "python")
    Path("my_model.py").write_text("\n".join(block for block in examples if "zoo.fit" not in block))
    run_python("-m", "zoo", *line.split())
    assert checkpoint("run/best.ckpt")["zoo"]["model"] == "my_model.Net"
    assert "train/loss/activity" in read_rows("run/metrics.csv")[0]
