"""A file reaches the disk before it replaces the old one, and dead writers leave nothing."""

import multiprocessing
import os
import signal
import stat
from pathlib import Path

import pytest

from datamodules.atomic import atomic_path
from tests.support.helpers import WINE


def write(path, text="new"):
    with atomic_path(Path(path)) as scratch:
        scratch.write_text(text)


def test_each_file_of_a_run_is_flushed_then_renamed_and_then_its_folder_is_flushed(
    cli, monkeypatch
):
    events, replace = [], Path.replace

    def record(scratch, target):
        events.append((target.name, scratch.stat().st_ino))
        return replace(scratch, target)

    monkeypatch.setattr(os, "fsync", lambda file: events.append(os.fstat(file).st_ino))
    monkeypatch.setattr(Path, "replace", record)
    cli(f"fit --model GCN {WINE} --trainer.max_epochs 2 --diagnostics 0 --run_dir run")
    folder = Path("run").stat().st_ino
    flushed = {
        name
        for before, event, after in zip(events, events[1:], events[2:], strict=False)
        if isinstance(event, tuple) and (before, after) == (event[1], folder)
        for name in event[:1]
    }
    assert flushed == {path.name for path in Path("run").iterdir()} >= {"best.ckpt", "result.json"}


def test_a_file_that_cannot_be_flushed_replaces_nothing(monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    write("out/a.csv", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"):
        write("out/a.csv")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


def test_the_next_write_clears_a_killed_one_and_spares_a_live_one_and_other_files():
    def die():
        with atomic_path(Path("out/killed.csv")) as scratch:
            scratch.write_text("half")
            os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=die)
    process.start()
    process.join()
    assert list(Path("out").glob(".*killed.csv"))
    for name in (".0123456789ab-a.csv", ".0123456789ab0-a.csv", ".ba9876543210-notes"):
        Path("out", name).touch()  # an earlier release's leftover, and two of other programs
    with atomic_path(Path("out/a.csv")) as live:
        live.write_text("slow")
        write("out/a.csv", "quick")
    assert Path("out/a.csv").read_text() == "slow"
    left = {path.name for path in Path("out").iterdir()}
    assert left == {"a.csv", ".0123456789ab0-a.csv", ".ba9876543210-notes"}


def test_a_private_file_stays_private_when_it_is_replaced():
    Path("a.csv").touch(0o600)
    write("a.csv")
    assert stat.S_IMODE(Path("a.csv").stat().st_mode) == 0o600
