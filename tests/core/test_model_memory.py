"""Models that cannot fit are refused before anything is built, and defaults suit the size."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from torch_geometric.data import Data

import zoo
from datamodules import InMemory, Step, UsageError
from tests.support.easy import SMALL, small_flags
from tests.support.graphs import rings_and_trees
from tests.support.helpers import WINE, blobs, trainer
from zoo.core.memory import Size, require_step_fits

EASY = "--data tests.support.easy.Easy"
CLASSIC = "--model.preset classic"


def with_memory(monkeypatch, size):
    monkeypatch.setattr("datamodules.memory.total_memory", lambda: size)


@pytest.mark.parametrize(
    ("flags", "total", "advice"),
    [
        ("MLP --model.hidden_channels 1000000 --model.num_layers 3", 1e11, "parameters would"),
        ("GPS --model.hidden_channels 1000000 --model.attention performer", 1e11, "parameters"),
        ("GPM --model.eval_patterns 1000000000", 1e11, "Lower --model.eval_patterns"),
        ("GPM --model.read_out mean --model.train_patterns 10000", 1e11, "--data.batch_size"),
        ("GSSC --model.eigenpairs 1000 --model.selection true", 1e8, "--model.eigenpairs"),
        (
            f"GPS {CLASSIC} --model.attention_dropout 0.1 --model.heads 64",
            2e7,
            "--model.attention performer",
        ),
        ("IDGL --model.anchors 90", 5e4, "--model.anchors 100"),
        (f"GAT {CLASSIC}", 1.5e5, "Lower --model.heads"),
        (f"AgentGFM {CLASSIC}", 1.2e7, "--freeze_encoder"),
        ("FGL --model.trees 1000000000", 1e11, "--model.trees"),
    ],
)
def test_it_is_refused_before_any_step(flags, total, advice, cli, monkeypatch):
    with_memory(monkeypatch, total)
    monkeypatch.delattr(Step, "run")
    said = cli(f"fit --model {flags} {EASY}", status=2).err
    assert "would need about" in said and advice in said and not Path("runs").exists()


def test_absurd_sizes_are_refused(cli):
    for flag, advice in {"hidden_channels": "too many to count", "num_layers": "1,000"}.items():
        said = cli(f"fit --model GSSC --model.{flag} {10**12} {WINE}", status=2).err
        assert advice in said


def test_what_cannot_train_may_still_be_scored_but_not_in_any_memory(cli, monkeypatch):
    cli(f"fit --model GAT {EASY} --trainer.max_epochs 1 --run_dir a")
    with_memory(monkeypatch, 2e5)
    cli("test --ckpt_path a/best.ckpt")
    cli("fit --init_from a/best.ckpt --freeze_encoder true --trainer.max_epochs 1")
    with_memory(monkeypatch, 1e5)
    assert "would need" in cli("predict --ckpt_path a/best.ckpt --output o.csv", status=2).err


def test_on_a_gpu_the_step_must_fit_in_the_gpu(monkeypatch):
    data = InMemory(blobs())
    model = zoo.GAT(data.spec)
    arguments = model, Size.of(data, model, True), 4, "32-true", True
    card = SimpleNamespace(total_memory=1e7)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    with_memory(monkeypatch, 1e5)
    require_step_fits(*arguments)
    card.total_memory = 1e5
    with pytest.raises(UsageError, match="the GPU has"):
        require_step_fits(*arguments)


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize("name", ["GSSC", "GPM", "AgentGFM", "GCN", "GAT", "GIN", "GPS"])
def test_the_estimate_is_near_what_a_step_saves_for_its_backward_pass(name, many):
    data = InMemory(rings_and_trees(120) if many else blobs(300))
    model, saved = getattr(zoo, name)(data.spec), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    data.batch_size_for = lambda _: model.default_batch_size
    batch = next(iter(data.dataloader("train", model.precompute_steps())))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(batch)
    held = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    estimate = 4 * model.estimate_memory(Size.of(data, model, True)).floats
    assert 0.5 < estimate / held < 2.2  # a step's peak also holds gradients


@pytest.mark.parametrize(
    ("name", "options", "training", "nodes", "edges", "targets", "megabytes"),
    [
        ("GPM", {"hidden_channels": 256, "scale_mode": "mask"}, True, 2708, 10_556, 140, 1343),
        ("FGL", {}, True, 170_000, 2_400_000, 170_000, 2898),
        ("AgentGFM", {}, True, 7650, 238_162, 7650, 2728),
        ("AgentGFM", {}, False, 34_493, 495_924, 34_493, 2882),
        ("GSSC", {}, True, 10**6, 2 * 10**7, 10**4, 7057),
    ],
)
def test_runs_that_have_been_measured_fit_in_their_peak(
    name, options, training, nodes, edges, targets, megabytes, monkeypatch
):
    options = options | ({} if name == "FGL" else {"preset": "classic"})
    model = getattr(zoo, name)(InMemory(blobs()).spec, **options)
    size = Size(training, nodes, edges, 1, nodes, targets, nodes, 1, 1)
    with_memory(monkeypatch, megabytes * 2**20)
    require_step_fits(model, size, 4, "32-true", gpu=False)
    with_memory(monkeypatch, megabytes * 2**20 / 20)
    with pytest.raises(UsageError, match="would need"):
        require_step_fits(model, size, 4, "32-true", gpu=False)


def test_defaults_suit_a_large_graph_and_the_config_keeps_the_patience(cli):
    data = InMemory(Data(torch.randn(2500, 2), blobs(2500).edge_index, y=torch.arange(2500) % 2))
    small, large = (zoo.GPS(d.spec, **SMALL["GPS"]) for d in (InMemory(blobs()), data))
    assert isinstance(small.network.blocks[0].attn, torch.nn.MultiheadAttention)
    assert large.network.blocks[0].attn.head_channels == 16 / 2
    assert zoo.GPS(data.spec, attention="performer").network.blocks[0].attn.head_channels == 64
    trainer(max_epochs=1).fit(large, data)
    for flags, patience in {"": 16, "--patience 7": 7, "--patience null": None}.items():
        short = f"{small_flags('GPM')} --data.batch_size 9 --trainer.max_steps 1"
        cli(f"fit --model GPM {EASY} {short} {flags} --run_dir {patience}x")
        assert yaml.safe_load(Path(f"{patience}x/config.yaml").read_text())["patience"] == patience
