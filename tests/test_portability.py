"""What Windows and macOS do otherwise, imitated here."""

import os
import runpy
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import zoo
from datamodules.atomic import atomic_path
from tests.support.easy import SMALL, Easy
from tests.support.helpers import WINE, read_rows, write_rows
from zoo.runs import launching


def held_open(monkeypatch, name, times):
    """Windows refuses to replace a file that another program has open."""
    real, refusals = Path.replace, iter(range(times))

    def replace(self, target):
        if Path(target).name == name and Path(target).exists() and next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        return real(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr("datamodules.atomic._PAUSES", (0, 0, 0))


def test_a_file_that_is_open_for_a_moment_is_replaced_and_else_kept(monkeypatch):
    for times, text in ((2, "new"), (9, "old")):
        Path("a").write_text("old")
        held_open(monkeypatch, "a", times)
        with suppress(PermissionError), atomic_path(Path("a")) as scratch:
            scratch.write_text("new")
        assert os.listdir() == ["a"] and Path("a").read_text() == text  # noqa: PTH208


def test_a_curve_that_is_open_in_a_spreadsheet_ends_no_fit(cli, monkeypatch):
    held_open(monkeypatch, "metrics.csv", 10**6)
    said = cli(f"fit --model GCN {WINE} --trainer.max_epochs 3 --run_dir run").err
    assert "Close any program" in said and Path("run/result.json").exists()
    assert read_rows("run/metrics.csv")


def test_a_console_without_a_letter_ends_no_command():
    rows = [[i, i % 2 + i / 100, "名前"[i % 2]] for i in range(30)]
    write_rows("t.csv", [["id", "a", "label"], *rows])
    line = "fit --model MLP --data GraphFiles --data.nodes t.csv --trainer.max_epochs 1"
    done = subprocess.run(
        [sys.executable, "-m", "zoo", *line.split(), "--run_dir", "名"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0 and rb"run folder: \u540d" in done.stdout


def test_launching_needs_no_sigkill(monkeypatch):
    monkeypatch.delattr(signal, "SIGKILL")
    assert runpy.run_path(launching.__file__)["_KILL"] == signal.SIGTERM


class NarrowIntegers(np.random.RandomState):
    """On Windows, a C long has 32 bits."""

    def permutation(self, x):
        order = super().permutation(x)
        return order.astype(np.int32) if np.isscalar(x) else order

    def randint(self, *bounds, dtype=np.int32, **options):
        return super().randint(*bounds, dtype=dtype, **options)


@pytest.mark.parametrize(
    ("name", "data"),
    [("GPM", {"batch_size": 20}), ("Trees", {"task": "link"}), ("GCN", {"many": "graphs"})],
)
def test_narrow_random_integers_give_the_same_fit(name, data, monkeypatch):
    def score():
        options = {"max_epochs": 1, "diagnostics": 0, "model_options": SMALL[name]}
        return zoo.fit(name, Easy(**data), **options).result["scores"]

    expected = score()
    monkeypatch.setattr(np.random, "RandomState", NarrowIntegers)
    assert score() == expected
