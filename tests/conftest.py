import gc
import logging
import os
import select
import socket
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from lightning_fabric.utilities import registry
from PIL import Image

from zoo.cli.main import main
from zoo.core import trust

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
# A first backward pass that follows a trace starts threads, after which no test could fork.
torch.ones((), requires_grad=True).exp().backward()
# Every Trainer searches all installed packages for callbacks, and the tests build thousands.
registry.entry_points = cache(registry.entry_points)

REAL_DATA = os.environ.get("ZOO_DATA_DIR")


def pytest_collection_finish():
    """The libraries' objects are never garbage, so no collection need look through them."""
    gc.freeze()
    gc.set_threshold(20_000)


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
        **{f"WANDB_{kind}_DIR": str(tmp_path / "cache") for kind in ("DATA", "CACHE", "CONFIG")},
        OMP_NUM_THREADS="1",
        PYTHONPATH=str(Path(__file__).parents[1]),
    )

    def refuse(*args, **kwargs):
        raise OSError("no network in tests")

    monkeypatch.setattr("urllib.request.urlopen", refuse)
    monkeypatch.setattr("fsspec.implementations.http.HTTPFileSystem.__init__", refuse)
    monkeypatch.setattr("requests.get", refuse)
    monkeypatch.setattr(
        os, "fsync", lambda file: None
    )  # a short fit would mostly wait for the disk
    # Checkpoints name the tests' own classes.
    monkeypatch.setattr(trust, "PACKAGES", (*trust.PACKAGES, "tests"))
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


@pytest.fixture(autouse=True)
def blank_figures(request, monkeypatch):
    """Rendering a figure takes longer than a short fit, so only the tests that `draw` do it."""

    def save(figure, target, **options):
        Image.new("L", (8, 8)).save(target, "png")

    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)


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


@pytest.fixture
def wandb():
    """W&B reads the environment once and keeps a service process, so each test starts afresh."""
    import wandb

    os.environ["NETRC"] = str(Path("netrc").absolute())
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_ENTITY", "WANDB_RUN_GROUP"):
        os.environ.pop(name, None)
    wandb.teardown()
    wandb.run = None  # one that an earlier test left open would be taken for the next
    yield wandb
    wandb.teardown()


@pytest.fixture
def no_account(wandb):
    """W&B as a new user has it, except that its server is a socket here, which nobody may call."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        del os.environ["WANDB_MODE"]
        os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        yield
        wandb.teardown()
        assert not select.select([server], [], [], 0)[0]
