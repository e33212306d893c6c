"""AgentGFM through the commands: pretraining, the shipped weights, and labelled data."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.testing import assert_close
from torch_geometric.data import Data

from datamodules import FewShot, InMemory, UsageError
from tests.support import miniature_sets, miniatures
from tests.support.graphs import rings_and_trees
from tests.support.helpers import (
    FILES,
    ROOT,
    blobs,
    checkpoint,
    read_rows,
    result,
    trainer,
    write_files,
    write_folder,
    write_rows,
)
from zoo import AgentGFM
from zoo.core import checkpoint_format

SMALL = "--model AgentGFM --model.hidden_channels 16 --model.steps 3"
PRETRAIN = f"fit {SMALL} --data FewShot --data.sources [a,b] --data.target c --data.draws 10"
BASE = "--ckpt_path agentgfm-base"
MINE = "--data GraphFiles --data.nodes mine/nodes.csv --data.edges mine/edges.csv"


@pytest.fixture
def folders():
    for name, size, width in (("a", 30, 3), ("b", 60, 70), ("c", 45, 6), ("d", 90, 4)):
        write_folder(name, size, width)


def share_right(file):
    rows = read_rows(file)
    return np.mean([row["prediction"] == "xyz"[i % 3] for i, row in enumerate(rows)])


@pytest.mark.draws
def test_pretraining_logs_each_loss_and_its_checkpoint_scores_any_target(folders, cli):
    outcome = cli(f"{PRETRAIN} --model.lr 0.01 --trainer.max_epochs 12 --run_dir run")
    assert "over the draws" in outcome.out and "failed" not in outcome.err
    curve, scores = read_rows("run/metrics.csv"), result("run")
    names = "reconstruction", "prediction", "reception", "strength", "activity"
    assert {f"{part}/loss/{name}" for name in names for part in ("train", "val")} < curve[0].keys()
    assert float(curve[-1]["val/loss"]) < float(curve[0]["val/loss"])
    assert scores["metric"] == "accuracy" and min(scores["val"], scores["test"]) > 0.6
    assert Path("run/figures/halting_steps.png").exists()
    page = Path("run/report.html").read_text()
    assert "of 42 test items, with the first draw" in page and "When the nodes halt" in page

    assert "never saw" in cli("test --ckpt_path run/best.ckpt --data.target a", status=2).err
    shutil.move("a", "renamed")
    flags = "--data.target renamed --data.sources []"
    assert "never saw" in cli(f"test --ckpt_path run/best.ckpt {flags}", status=2).err
    cli("test --ckpt_path run/best.ckpt --run_dir again")  # needs no source
    assert result("again")["test"] == scores["test"]
    cli("predict --ckpt_path run/best.ckpt --data.target d --output d.csv")
    assert len(read_rows("d.csv")) == 90 and share_right("d.csv") > 0.6


def test_neither_the_target_nor_a_resume_changes_the_weights(folders, cli):
    cli(f"{PRETRAIN} --data.piece_nodes 20 --trainer.max_epochs 4 --run_dir whole")
    other = PRETRAIN.replace("target c", "target d")
    cli(f"{other} --data.piece_nodes 20 --trainer.max_epochs 2 --run_dir parts")
    cli("fit --ckpt_path parts/last.ckpt --trainer.max_epochs 4")
    for name in ("best", "last"):
        whole, parts = (
            checkpoint(f"{run}/{name}.ckpt")["state_dict"] for run in ("whole", "parts")
        )
        assert whole.pop("_extra_state") == parts.pop("_extra_state")
        assert_close(whole, parts, atol=0, rtol=0)
    refusal = cli("fit --ckpt_path whole/last.ckpt --data.sources [d]", status=2)
    assert "--data.sources cannot change" in refusal.err


def test_how_it_was_pretrained_does_not_bind_other_data(folders, cli):
    flags = "--data.batch_size 2 --model.metric accuracy --trainer.max_epochs 1"
    cli(f"{PRETRAIN} {flags} --run_dir run")
    files = {"nodes": "d/nodes.csv", "edges": "d/edges.csv", "target": "f000", "drop": "label"}
    Path("my.yaml").write_text(
        yaml.dump({"data": {"class_path": "GraphFiles", "init_args": files}})
    )
    assert "mae: val" in cli("test --ckpt_path run/best.ckpt --config my.yaml").out
    write_folder("mine", 90, 3, labelled=3)
    cli(f"predict {BASE} --data.target mine --output out.csv")
    assert share_right("out.csv") > 0.8
    assert "never predicted: x" in cli(f"test {BASE} {MINE}").err


def test_a_pretrained_model_keeps_no_labels_between_calls():
    graph = blobs()
    graph.y = torch.randint(3, (90,))
    data = InMemory(graph)
    model = AgentGFM.from_pretrained(data.spec)
    before = trainer().test(model, data, verbose=False)
    trainer().predict(model, data)  # takes the test labels as examples too
    assert trainer().test(model, data, verbose=False) == before
    with pytest.raises(UsageError, match="rounds"):
        AgentGFM.from_pretrained(data.spec, rounds=3)
    with pytest.raises(UsageError, match="from_pretrained"):
        trainer().test(
            AgentGFM.load_from_checkpoint(checkpoint_format.locate("agentgfm-base")), data
        )


@pytest.mark.parametrize("flip", [True, False])
def test_signs_are_flipped_in_training_only(flip, folders):
    data, seen = FewShot(["b"], "c"), []
    (batch,), model = data.train_dataloader(), AgentGFM(data.spec, steps=1, flip_signs=flip)
    model.encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model.train()._encode(batch), model.eval()._encode(batch)
    signs = seen[0] / batch.x
    assert (signs == signs[0]).all() and signs.unique().tolist() == [-1] * flip + [1]
    assert torch.equal(seen[1], batch.x)


def test_sources_need_no_labels(cli):
    for name, size in (("a", 30), ("b", 33), ("c", 36)):
        write_folder(name, size, labelled=name == "c")
    assert "--model.metric loss" in cli(PRETRAIN, status=2).err
    cli(f"{PRETRAIN} --model.metric loss --trainer.max_epochs 2 --run_dir run")
    assert result("run")["test"] > 0.5


@pytest.mark.parametrize("width", [0, 3, 200])
def test_the_shipped_weights_label_a_graph_from_one_example_a_class(width, cli):
    ids = write_folder("mine", 90, width, labelled=3)
    outcome = cli(f"predict {BASE} {MINE} --output out.csv --embeddings out.npy")
    rows = read_rows("out.csv")
    assert "from 3 labelled nodes" in outcome.err and [row["id"] for row in rows] == ids
    assert list(rows[0]) == ["id", "prediction", "prob_x", "prob_y", "prob_z"]
    assert np.isfinite(np.load("out.npy")).all() and np.load("out.npy").shape == (90, 128)
    assert [row["prediction"] for row in rows[:3]] == ["x", "y", "z"] or not width
    assert share_right("out.csv") > 0.8 if width == 3 else len({r["prob_x"] for r in rows}) > 9


def test_the_shipped_weights_never_take_a_test_label_as_an_example():
    def predicted():
        data = InMemory(graph)
        return trainer().predict(AgentGFM.from_pretrained(data.spec), data)[0]["prediction"]

    graph, part = blobs(), torch.arange(90) // 30
    graph.train_mask, graph.val_mask, graph.test_mask = (part == k for k in range(3))
    before = predicted()
    graph.y[graph.test_mask] = 0
    assert torch.equal(predicted(), before)
    graph.y[graph.val_mask] = 0
    assert not torch.equal(predicted(), before)


def test_the_shipped_weights_on_benchmarks(cli):
    miniature_sets.write("MUTAG")
    for name in ("Cora", "CiteSeer"):
        miniatures.write(name)
    for flags in ("--data.target Cora", "--data.target MUTAG", "--model.variant two_hop"):
        assert "accuracy: test" in cli(f"test {BASE} --data FewShot {flags}").out
    assert "never saw" in cli(f"test {BASE} --data FewShot --data.target CiteSeer", status=2).err
    assert "accuracy: val" in cli(f"test {BASE} --data Benchmark --data.name Wine").out


def test_the_shipped_weights_come_from_their_recipe_and_name_no_path():
    stored = checkpoint_format.load(checkpoint_format.locate("agentgfm-base"))
    recipe = yaml.safe_load((ROOT / "configs/agentgfm/base.yaml").read_text())
    config, seen = stored["zoo"]["config"], set(stored["state_dict"]["_extra_state"]["sources"])
    for part in ("model", "data"):
        assert recipe[part].get("init_args", {}).items() <= config[part]["init_args"].items()
    assert recipe["trainer"].items() <= config["trainer"].items() and "/" not in str(config)
    assert seen == set(recipe["data"]["init_args"]["sources"])
    assert not seen & {"Cora", "Texas", "Photo", "Physics", *miniature_sets.NAMES}


def test_the_shipped_weights_beat_an_untrained_encoder_on_cora(real_data):
    data = FewShot(target="Cora")
    ours, untrained = (
        trainer().test(model, data, verbose=False)[0]["test/accuracy"]
        for model in (AgentGFM.from_pretrained(data.spec), AgentGFM(data.spec))
    )
    assert ours >= max(0.46, untrained + 0.02)


def test_a_fitted_model_puts_new_files_on_its_own_axes(cli):
    write_files()
    flags = "--model.preset classic --data.target label --trainer.max_epochs 2"
    cli(f"fit {SMALL} {FILES} {flags} --run_dir run")
    assert result("run")["test"] > 0.8
    cli("predict --ckpt_path run/best.ckpt --output before.csv")
    # Unconnected newcomers, far away, would turn a new SVD; and there are no labels.
    rows = [list(row.values())[:-1] for row in read_rows("nodes.csv")]
    rows += [[f"far{i}", 50 * i, -9, 3, "r"] for i in range(5)]
    write_rows("nodes.csv", [["id", "a", "b", "c", "colour"], *rows])
    cli("predict --ckpt_path run/best.ckpt --output after.csv --allow_drift true")
    before, after = (
        [float(r["prob_cat"]) for r in read_rows(f)] for f in ("before.csv", "after.csv")
    )
    assert after[:60] == pytest.approx(before, abs=1e-4)
    refusal = cli("test --ckpt_path run/best.ckpt --data FewShot --data.target Cora", status=2)
    assert "pretrained on FewShot" in refusal.err


@pytest.mark.parametrize("task", ["graph", "link", "degrees"])
def test_it_learns_graphs_links_and_a_graph_without_features(task):
    graph = blobs()
    data = InMemory(rings_and_trees()) if task == "graph" else InMemory(graph, task="link")
    if task == "degrees":
        hubs = torch.stack([torch.arange(90) % 20, torch.arange(90) % 70 + 20])
        data = InMemory(Data(edge_index=hubs, y=(torch.arange(90) < 20).long()))
    model = AgentGFM(
        data.spec, hidden_channels=16, steps=2, lr=0.01, link_head="dot" if task == "link" else None
    )
    run = trainer(max_epochs=20)
    run.fit(model, data)
    assert run.test(model, data, verbose=False)[0]["test/roc_auc"] > 0.75


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit --model GCN --data FewShot --data.target c", "Use AgentGFM"),
        ("fit --model AgentGFM --data FewShot --data.target c", "give --data.sources"),
        (f"{PRETRAIN} --model.variant svd --model.steps 2", "no effect in the variant svd"),
        (f"{PRETRAIN} --model.fixed_depth 4", "between 1 and 3"),
        (f"{PRETRAIN} --model.fixed_depth 2 --model.coin_depth 2", "at most one"),
        (f"{PRETRAIN} --model.svd_channels 0", "FewShot needs svd_channels"),
        (f"{PRETRAIN} --model.mask_ratio 0", "mask_ratio above 0"),
        (f"{PRETRAIN} --model.svd_channels 0 --model.variant svd", "svd needs svd_channels"),
        (f"{PRETRAIN} --model.svd_channels 8 --model.rescale true", "need svd_channels 0"),
        (f"fit {BASE}", "weights only"),
        (f"validate {BASE}", "during fit only"),
        (f"test {BASE} --data.target c --model.rounds 1", "--model.rounds (it was 2)"),
    ],
)
def test_refusals(command, cause, folders, cli):
    miniatures.write("Cora")
    assert cause in cli(command, status=2).err


def test_one_graph_is_encoded_once_until_the_weights_change():
    data, calls, run = InMemory(blobs()), [], trainer()
    model = AgentGFM.from_pretrained(data.spec)
    model.encoder.register_forward_hook(lambda *_: calls.append(1))
    run.validate(model, data, verbose=False)
    before = run.predict(model, data)[0]["embedding"]
    assert len(calls) == 1
    model.encoder.input.bias.data += 1
    assert not torch.equal(before, run.predict(model, data)[0]["embedding"]) and len(calls) == 2


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, (0, "features", True)),
        ({"preset": "classic"}, (50, "none", False)),
        ({"preset": "classic", "context": "structure"}, (0, "structure", False)),
        ({"svd_channels": 8}, (8, "none", False)),
        ({"variant": "two_hop"}, (50, "none", False)),
    ],
)
def test_the_svd_and_the_context_displace_each_other(asked, expected):
    model = AgentGFM(InMemory(blobs()).spec, **asked)
    assert (model.options.svd_channels, model.options.context, model.options.rescale) == expected
    steps = [type(step).__name__ for step in model.precompute_steps()]
    assert steps == ["SVDFeatures" if expected[0] else "Context"]


def test_on_a_table_the_task_leads_the_loss_and_the_head_starts_at_the_shares():
    graph = blobs(300)
    graph.y = (torch.arange(300) % 10 == 0).long()
    data = InMemory(graph)
    model = AgentGFM(data.spec)
    (run := trainer(max_epochs=1, limit_val_batches=0)).fit(model, data)
    logged = run.callback_metrics
    assert "train/loss/reconstruction" not in logged
    assert logged["train/loss/task"] > 0.8 * logged["train/loss"]
    assert float(logged["train/loss/task"]) == pytest.approx(0.325, abs=0.03)  # the shares' entropy


def test_the_shipped_weights_keep_their_form_on_a_table():
    spec = InMemory(blobs()).spec
    shipped, classic = AgentGFM.from_pretrained(spec), AgentGFM(spec, preset="classic")
    own = {name: getattr(classic.options, name) for name in ("lr", "schedule", "link_paths")}
    assert replace(shipped.options, **own) == classic.options
