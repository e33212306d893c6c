"""What Lightning or W&B would refuse is refused in one line, before any data is read."""

import os
from pathlib import Path

import pytest

from datamodules import Benchmark
from tests.support.helpers import WINE
from tests.support.offline import WANDB

FIT = f"fit --model GCN {WINE}"


@pytest.fixture(autouse=True)
def unread(monkeypatch):
    def read(*_):
        pytest.fail("the data was read")

    monkeypatch.setattr(Benchmark, "read", read)


def one_line(cli, line, *more):
    (said,) = cli(line, *more, status=2).err.strip().splitlines()
    assert not Path("runs").exists()
    return said


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--trainer.devices 0", "devices"),
        ("--trainer.devices two", "devices"),
        ("--trainer.devices [0,1] --trainer.accelerator cpu", "CPUAccelerator"),
        ("--trainer.accelerator tpu", "torch_xla"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--trainer.precision transformer-engine", "transformer_engine"),
        ("--trainer.strategy deepspeed", "whole"),
        ("--trainer.num_nodes 0", "num_nodes"),
        ("--trainer.max_time soon", "DD:HH:MM:SS"),
        ("--trainer.strategy DDPStrategy --trainer.strategy.start_method x", "start_method"),
    ],
)
def test_a_mistake_in_the_trainers_options(flags, cause, cli):
    assert cause in one_line(cli, f"{FIT} {flags}")


@pytest.mark.parametrize("command", ["compare --models GCN MLP", "tune --model GCN"])
def test_a_comparison_and_a_search_stop_before_their_first_run(command, cli):
    assert "abacus" in one_line(cli, f"{command} {WINE} --trainer.accelerator abacus")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("id=a/b", "Run ID"), ("version=a#b", "Run ID"), (f"tags=[ok,{'x' * 65}]", "64")],
)
def test_a_name_that_wandb_refuses(flag, cause, cli):
    said = one_line(cli, f"{FIT} {WANDB}", f"--trainer.logger.{flag}")
    assert f"--trainer.logger.{flag.partition('=')[0]}" in said and cause in said


@pytest.mark.parametrize(("name", "value"), [("WANDB_RUN_ID", "a:b"), ("WANDB_TAGS", "x" * 65)])
def test_the_same_from_the_environment(name, value, cli):
    os.environ[name] = value
    assert f"W&B refuses {name}" in one_line(cli, f"{FIT} {WANDB}")
