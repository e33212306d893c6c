import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from zoo.cli.main import main

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")
torch.set_num_threads(1)

REAL_DATA = os.environ.get("ZOO_DATA_DIR")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Each test has its own folder, cache and environment, and can download nothing."""
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    os.environ.update(
        ZOO_DATA_DIR=str(tmp_path / "data"),
        ZOO_CACHE_DIR=str(tmp_path / "cache"),
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        OMP_NUM_THREADS="1",
        PYTHONPATH=str(Path(__file__).parents[1]),
    )

    def refuse(*args, **kwargs):
        raise OSError("no network in tests")

    monkeypatch.setattr("urllib.request.urlopen", refuse)
    monkeypatch.setattr("fsspec.implementations.http.HTTPFileSystem.__init__", refuse)
    torch.manual_seed(0)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def real_data():
    if not REAL_DATA:
        pytest.skip("ZOO_DATA_DIR is not set")
    os.environ["ZOO_DATA_DIR"] = REAL_DATA
    return Path(REAL_DATA)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, caplog):
    """Run the real entry point on a command line, and check its exit status."""
    caplog.set_level(logging.INFO)

    def run(line, *extra, status=0):
        capsys.readouterr()
        caplog.clear()
        try:
            code = main([*line.split(), *map(str, extra)])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return Outcome(code, out, "\n".join([*caplog.messages, err]))

    return run
