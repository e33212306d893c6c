"""Running out of memory ends in one line that names the options to lower."""

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

import zoo
from datamodules import Benchmark, Step, memory
from tests.support.easy import small_flags
from tests.support.helpers import ROOT, WINE, read_rows
from tests.support.models import general_models

EASY = "--data tests.support.easy.Easy --diagnostics 0 --trainer.max_epochs 1"
STORED = ROOT / "tests/checkpoints/format1"


def in_torch(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def in_numpy(*_):
    np.empty(2**60, np.uint8)


def in_arrow(*_):
    pa.allocate_buffer(2**60)


def on_a_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a")


def refusal(cli, line):
    said = cli(line, status=2).err
    (error,) = (row for row in said.splitlines() if row.startswith("error:"))
    assert "out of memory" in error and len(error) < 400 and "Traceback" not in said
    return error


@pytest.mark.parametrize("name", general_models())
def test_every_method_names_its_own_options(name, cli, monkeypatch):
    monkeypatch.setattr(Step, "run", in_torch)
    monkeypatch.setattr(getattr(zoo, name), "on_fit_start", in_torch)
    said = refusal(cli, f"fit --model {name} {small_flags(name)} {EASY}")
    own = {"IDGL": "anchors", "GPM": "patterns", "FGL": "trees", "AgentGFM": "rounds"}
    own["Trees"] = "context"
    assert own.get(name, "hidden_channels") in said and "--model." in said


@pytest.mark.parametrize(
    ("command", "fail", "cause"),
    [
        ("test", in_numpy, "The machine ran out"),
        ("validate", in_arrow, "The machine ran out"),
        ("predict --output p.csv", on_a_gpu, "The GPU ran out of memory"),
    ],
)
def test_every_command_and_library(command, fail, cause, cli, monkeypatch):
    monkeypatch.setattr(zoo.GCN, "forward", fail)
    files = f"--data.nodes {STORED}/nodes.csv --data.edges {STORED}/edges.csv"
    said = refusal(cli, f"{command} --ckpt_path {STORED}/gcn.ckpt {files}")
    assert cause in said and "--data.num_neighbors" in said


def test_reading_names_the_datas_options(cli, monkeypatch):
    def read(self, spec):
        in_arrow()

    monkeypatch.setattr(Benchmark, "read", read)
    said = refusal(cli, f"precompute --model GCN {WINE}")
    assert "--data.drop" in said and "--model" not in said


def test_a_checkpoint_that_does_not_fit_is_not_called_damaged(cli, monkeypatch):
    monkeypatch.setattr(torch, "load", in_torch)
    refusal(cli, f"test --ckpt_path {STORED}/gcn.ckpt")


class Greedy(zoo.Method):
    def __init__(self, spec: dict, width: int = 64):
        super().__init__(spec)
        self.layer = torch.nn.Linear(1, 1)

    forward = in_torch


def test_a_worker_names_the_options_of_a_method_without_an_estimate(cli):
    cli(f"compare --models {__name__}.Greedy MLP {EASY} --seeds 1 --run_dir all")
    failed, done = read_rows("all/results.csv")
    assert "out of memory" in failed["error"] and "Lower --model.width" in failed["error"]
    assert done["test"]


def test_another_error_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(zoo.GCN, "forward", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        cli(f"fit --model GCN {EASY}")


@pytest.mark.parametrize(
    ("groups", "limits", "total"),
    [
        ("0::/", {"memory.max": "max"}, None),
        ("0::/", {"memory.max": 500}, 500),
        ("0::/a/b", {"a/memory.max": 300, "a/b/memory.max": "max", "c/memory.max": 9}, 300),
        ("0::/a/b", {"a/memory.max": 300, "a/b/memory.max": 200}, 200),
        ("5:cpu:/c\n4:memory:/job/step", {"memory/job/memory.limit_in_bytes": 700}, 700),
        ("4:memory:/docker/f00\n0::/", {"memory/memory.limit_in_bytes": 800}, 800),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
    ],
)
def test_the_tightest_control_group_sets_the_limit(groups, limits, total, tmp_path, monkeypatch):
    for name, text in {"groups": groups, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)
    assert memory.total_memory() == (total or psutil.virtual_memory().total)
