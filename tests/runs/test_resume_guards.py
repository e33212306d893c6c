"""A resume refuses any change to the data or to the loss."""

import shutil
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import InMemory, UsageError
from datamodules.splitting import links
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
from zoo.core.hyperparameters import require_same_options


def whole():
    graph, part = blobs(), torch.arange(90) // 30
    graph.update({f"{name}_mask": part == at for at, name in enumerate(("train", "val", "test"))})
    return graph.update({"edge_weight": torch.ones(180), "edge_attr": torch.ones(180, 2)})


def changes(first, second, **options):
    fitted, now = InMemory(first, **options), InMemory(second, **options)
    known = fitted.record_fit(None)
    now.history.resuming = True
    now.use_spec(fitted.spec)
    now.use_records(known)
    return now.changes_since_fit()


@pytest.mark.parametrize(
    ("name", "place", "value", "found", "task"),
    [
        ("x", (89, 5), 0.123, "features", None),
        ("y", 89, 0, "labels", None),
        ("test_mask", 89, False, "split", None),
        ("edge_index", (1, 0), 1, "edges", None),
        ("edge_weight", 0, 1.01, "edge weights", None),
        ("edge_attr", (0, 1), 1.01, "edge features", None),
        ("x", (89, 5), 0.123, "features", "link"),
        ("edge_weight", slice(9), 2.0, "edge weights", "link"),
    ],
)
def test_one_changed_value_is_noticed(name, place, value, found, task):
    changed = whole()
    changed[name][place] = value
    assert changes(whole(), changed, task=task) == [found]


def test_another_machines_rounding_is_no_change():
    rounded = whole()
    rounded.x = rounded.x.nextafter(torch.randn(90, 6))
    assert changes(whole(), rounded) == []


def test_a_column_of_large_numbers_hides_no_change():
    graphs = whole(), whole()
    for graph in graphs:
        graph.x[:, 0] += 1.7e9
    graphs[1].x[5, 1] += 0.01
    assert changes(*graphs) == ["features"]


def test_a_change_within_one_of_many_graphs_is_noticed():
    def graphs():
        own = (blobs(6, seed=seed) for seed in range(20))
        return [Data(g.x, g.edge_index, y=torch.tensor([at % 2])) for at, g in enumerate(own)]

    changed = graphs()
    changed[7].x = changed[7].x.flip(0)
    assert changes(graphs(), graphs()) == [] and changes(graphs(), changed) == ["features"]


def test_every_option_of_any_method_is_fixed_but_the_rates_and_dropout():
    class Own(zoo.GCN):
        def __init__(self, spec, pull: float = 1.0, **options):
            super().__init__(spec, **options)

    spec = InMemory(blobs()).spec
    stored = dict(Own(spec).hparams)
    require_same_options(
        Own(spec, lr=0.5, weight_decay=0.1, dropout=0.1, input_dropout=0.1), stored
    )
    with pytest.raises(UsageError, match=r"--model.pull \(it was 1.0\) cannot change"):
        require_same_options(Own(spec, pull=2.0), stored)
    del stored["pull"]  # as in a run from before that option
    require_same_options(Own(spec), stored)
    with pytest.raises(UsageError, match=r"--model.pull"):
        require_same_options(Own(spec, pull=2.0), stored)


def test_the_command_refuses_other_values_and_another_loss(cli):
    write_files()
    cli(f"fit --model IDGL {FILES} --trainer.max_epochs 1 --diagnostics 0 --run_dir run")
    rows = read_rows("nodes.csv")
    write_rows("moved.csv", [rows[0], *map(dict.values, rows)])
    rows[3]["a"] = "0.5"
    write_rows("changed.csv", [rows[0], *map(dict.values, rows)])
    resume = "fit --ckpt_path run/last.ckpt --trainer.max_epochs 2"
    assert "differs in its features" in cli(resume, "--data.nodes=changed.csv", status=2).err
    write_rows("sorted.csv", [rows[0], *map(dict.values, read_rows("moved.csv")[::-1])])
    assert "the order of its rows" in cli(resume, "--data.nodes=sorted.csv", status=2).err
    assert "--model.smoothness (it was" in cli(resume, "--model.smoothness=5", status=2).err
    cli(resume, "--data.nodes=moved.csv")
    assert len(read_rows("run/metrics.csv")) == 2


def test_a_plain_trainer_refuses_them_too():
    def resume(graph, **options):
        data, run = InMemory(graph), trainer(max_epochs=2)
        run.fit(zoo.GCN(data.spec, **options), data, ckpt_path="last.ckpt")
        return run.global_step

    data, run = InMemory(blobs()), trainer(max_epochs=1)
    run.fit(zoo.GCN(data.spec), data)
    run.save_checkpoint("last.ckpt")
    assert resume(blobs(), lr=0.1) == 2
    with pytest.raises(UsageError, match="differs in its features"):
        resume(blobs().update({"x": blobs(seed=1).x}))
    with pytest.raises(UsageError, match=r"--model.class_weights"):
        resume(blobs(), class_weights="balanced")


def test_a_pretraining_keeps_its_sources(cli):
    for name, size in (("source", 30), ("goal", 33)):
        write_folder(name, size)
    data = "--data FewShot --data.sources source --data.target goal --data.draws 2"
    small = "--model.svd_channels 4 --model.hidden_channels 8 --diagnostics 0"
    cli(f"fit --model AgentGFM {data} {small} --trainer.max_epochs 1 --run_dir run")
    edges = read_rows("source/edges.csv")
    write_rows("source/edges.csv", [edges[0], *map(dict.values, edges[:40])])
    assert "in its sources" in cli("fit --ckpt_path run/last.ckpt", status=2).err


def test_a_released_run_is_held_to_the_means_of_its_columns(cli):
    shutil.copytree(ROOT / "tests/checkpoints/format1", ".", dirs_exist_ok=True)
    rows = read_rows("nodes.csv")
    name = list(rows[0])[1]
    rows[0][name] = float(rows[0][name]) + 0.01
    write_rows("nodes.csv", [rows[0], *map(dict.values, rows)])
    assert f"differs in {name}" in cli("fit --ckpt_path run/last.ckpt", status=2).err


@pytest.mark.parametrize("epochs", [2, 4])
def test_a_released_run_on_two_sides_goes_on_with_negatives_that_cross(cli, monkeypatch, epochs):
    bought = torch.rand(40, 12, generator=torch.Generator().manual_seed(0)) < 0.3
    pairs = [[f"u{user}", f"i{item}"] for user, item in bought.nonzero().tolist()]
    write_rows("edges.csv", [["source", "target"], *pairs])
    hold_out = links.hold_out

    def without_sides(graph, *arguments, **options):
        return hold_out(replace(graph, sides=torch.zeros(len(graph.x))), *arguments, **options)

    with monkeypatch.context() as released:
        released.setattr(links, "hold_out", without_sides)
        data = "--data GraphFiles --data.edges edges.csv --diagnostics 0"
        cli(f"fit --model GCN {data} --trainer.max_epochs 2 --run_dir run")
    for path in ("run/best.ckpt", "run/last.ckpt"):
        stored = checkpoint(path)
        del stored["zoo"]["known"]
        unbeatable = {"best": [1.0, 1.0, 0.0], "rank": [1.0, 1.0, 0.0]}
        stored["zoo"]["selection"] |= unbeatable | {"scores": {"val/roc_auc": 1.0}}
        torch.save(stored, path)

    def sides():
        return {row["source"][0] == row["target"][0] for row in read_rows("run/split.csv")}

    assert sides() == {True, False}
    resume = f"fit --ckpt_path run/last.ckpt --trainer.max_epochs {epochs}"
    write_rows("fewer.csv", [["source", "target"], *pairs[1:]])
    assert "differs in its edges" in cli(resume, "--data.edges=fewer.csv", status=2).err
    assert "differs in its split" in cli(resume, "--data.split=60/20/20", status=2).err
    cli(resume)
    cli("test --ckpt_path run/best.ckpt --data.split run/split.csv --run_dir again")
    assert sides() == {False}
    assert (result("run")["best_epoch"] >= 2) == (epochs > 2)
    for part in ("val", "test"):
        assert result("run")[part] == result("again")[part] < 1
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 5")
