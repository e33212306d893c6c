"""Kills, signals, full disks and damaged files."""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback

from benchmarks.kills import check_files, check_same
from datamodules import Step, UsageError
from tests.support.crashes import room_for
from tests.support.easy import small_flags
from tests.support.helpers import ROOT, checkpoint, read_rows, result
from zoo.cli.main import main
from zoo.core import checkpoint_format
from zoo.runs import interrupts

EASY = "--data tests.support.easy.Easy --diagnostics 0"
GCN = f"fit --model GCN {EASY} --model.hidden_channels 8"
STORED = ROOT / "tests" / "checkpoints" / "format1"


@pytest.fixture(autouse=True)
def save_every_epoch(monkeypatch):
    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 0)


def moments_of(cli, line, *flags):
    """Fit into `whole`. Return its copies from before each rename, as SIGKILL would leave it."""
    copies, replace = [], Path.replace

    def copy_first(scratch, target):
        if target.parent.name == "whole":
            copies.append(shutil.copytree("whole", Path(f"{len(copies)}-{target.name}")))
        return replace(scratch, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", copy_first)
        cli(line, "--run_dir=whole", *flags)
    return copies


def test_a_kill_before_any_write_leaves_a_run_that_goes_on(cli, monkeypatch):
    # By the usual clock, so that there is no last.ckpt before the first epoch ends.
    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 1e9)
    line = f"{GCN} --trainer.max_epochs 2"
    moments = moments_of(cli, line)
    assert {check_files(folder) for folder in moments} == {0, 1, 2}
    for folder in moments:
        if (folder / "config.yaml").read_text():
            cli(f"fit --ckpt_path {folder}/last.ckpt")
        else:
            assert "repeat that command" in cli(f"fit --ckpt_path {folder}/last.ckpt", status=2).err
            cli(f"{line} --run_dir {folder}")
        check_same(folder, Path("whole"))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("IDGL", "--data.many graphs --data.batch_size 16 --model.schedule inverse_sqrt"),
        ("GSSC", "--data.many nodes --data.batch_size 16 --model.schedule plateau"),
        ("GPM", "--data.batch_size 16 --model.schedule cosine --model.lr_warmup_epochs 1"),
        ("FGL", "--model.schedule inverse_sqrt"),
        ("AgentGFM", "--model.schedule cosine"),
        ("SAGE", "--data.task link --data.batch_size 64"),
        ("GCN", "--data.many graphs --data.batch_size 8 --trainer.max_steps 13"),
    ],
)
def test_every_method_goes_on_from_before_its_first_epoch_and_from_a_later_one(name, flags, cli):
    line = f"fit --model {name} {small_flags(name)} {EASY} {flags} --trainer.max_epochs 3"
    by_epochs = {check_files(f): f for f in moments_of(cli, line) if (f / "last.ckpt").exists()}
    for epochs in (0, 2) if name in ("FGL", "GPM") else (2,):
        cli(f"fit --ckpt_path {by_epochs[epochs]}/last.ckpt")
        check_same(by_epochs[epochs], Path("whole"))


def test_a_fit_that_stopped_early_trains_no_further_after_a_kill_in_its_report(cli):
    stop = "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val/loss"
    flags = f"{stop} --trainer.callbacks.mode max --trainer.callbacks.patience 1"
    (folder,) = (f for f in moments_of(cli, f"{GCN} {flags}") if f.name.endswith("report.html"))
    cli(f"fit --ckpt_path {folder}/last.ckpt")
    check_same(folder, Path("whole"))


def test_a_resumed_runs_new_flags_and_folder_survive_a_kill_before_its_first_epoch_ends(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for name, more in (("last", []), ("best", ["--run_dir=branch"])):
        Path("signal").write_text("on_train_batch_start 0 SIGINT")
        line = f"fit --ckpt_path run/{name}.ckpt --trainer.max_epochs 6 {SIGNALLED}"
        assert forked(line, *more)[0] == 130
    for folder in ("run", "branch"):
        cli(f"fit --ckpt_path {folder}/last.ckpt")
    assert read_rows("run/metrics.csv") == read_rows("branch/metrics.csv")
    assert result("run")["epochs"] == 6


class Signalled(Callback):
    """Signals its own process as the file `signal` says: in which hook, from which epoch, which."""

    def _send(self, hook, trainer):
        if Path("signal").exists():
            wanted, epoch, name = Path("signal").read_text().split()
            if wanted == hook and trainer.current_epoch >= int(epoch):
                Path("signal").unlink()
                os.kill(os.getpid(), signal.Signals[name])

    def on_train_batch_start(self, trainer, *_):
        self._send("on_train_batch_start", trainer)

    def on_validation_start(self, trainer, _):
        self._send("on_validation_start", trainer)

    def on_test_end(self, trainer, _):
        self._send("on_test_end", trainer)


SIGNALLED = f"--trainer.callbacks+={__name__}.Signalled"


def forked(line, *flags):
    """Return the exit status and the standard error of a command, in a process of its own."""

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
        sys.stderr = Path("said").open("w")  # noqa: SIM115
        sys.exit(main([*line.split(), *flags]))

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    return process.exitcode, Path("said").read_text()


def test_one_fit_outlives_every_signal(cli, monkeypatch):
    line = f"{GCN} --trainer.max_epochs 30 --model.lr 0.5 --patience 4 {SIGNALLED}"
    line += " --trainer.enable_progress_bar false"
    cli(line, "--run_dir=whole")
    assert 4 < result("whole")["epochs"] < 30
    advice = "Interrupted. To go on: python -m zoo fit --ckpt_path run/last.ckpt\n"
    with monkeypatch.context() as patch:
        patch.setattr(
            "datamodules.GraphDataModule.prepare_fit",
            lambda *_: os.kill(os.getpid(), signal.SIGTERM),
        )
        assert forked(line, "--run_dir=run") == (143, advice)
    for moment, status, kept in [
        ("on_validation_start 1 SIGINT", 130, 1),
        ("on_train_batch_start 2 SIGKILL", -9, 2),
        ("on_train_batch_start 3 SIGTERM", 143, 3),
        ("on_test_end 0 SIGTERM", 143, result("whole")["epochs"]),
    ]:
        Path("signal").write_text(moment)
        assert forked("fit --ckpt_path run/last.ckpt") == (status, advice * (status > 0))
        assert check_files(Path("run")) == kept
    cli("fit --ckpt_path run/last.ckpt")
    check_same(Path("run"), Path("whole"))


def test_a_signal_that_arrives_in_a_finaliser_is_not_lost(capsys):
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def command():
        Doomed()
        for _ in range(1000):
            time.sleep(0.01)
        return 0

    before = signal.getsignal(signal.SIGTERM)
    assert interrupts.run(command, "Again.") == 143
    assert capsys.readouterr().err == "Interrupted. Again.\n"
    assert signal.getsignal(signal.SIGTERM) == before


def test_last_is_written_before_an_epoch_that_may_be_long(cli, monkeypatch):
    lengths, now = [0.1, 0.1, 0.1, 0.1, 3, 0.1, 0.1, 3, 3, 0.1], [0]

    def pass_time(self, trainer, *_):
        now[0] += lengths[trainer.current_epoch]

    clock = type("Clock", (), {"monotonic": lambda: now[0]})
    monkeypatch.setattr("zoo.runs.recorder.time", clock)
    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 5)
    monkeypatch.setattr(Signalled, "on_train_batch_start", pass_time)
    line = f"fit --model IDGL {small_flags('IDGL')} {EASY} --model.warmup_epochs 3 {SIGNALLED}"
    saved = {check_files(f) for f in moments_of(cli, line, "--trainer.max_epochs=10")}
    assert saved == {0, 1, 3, 5, 8, 9, 10}


def test_a_folder_serves_one_fit_at_a_time(cli, monkeypatch):
    said = []
    with monkeypatch.context() as patch:
        patch.setattr(
            Signalled,
            "on_test_end",
            lambda *_: said.append(cli("fit --ckpt_path run/last.ckpt", status=2).err),
        )
        cli(f"{GCN} --trainer.max_epochs 1 --run_dir run {SIGNALLED}")
    assert "run: another fit is running there" in said[0]


def test_a_fit_that_is_refused_in_its_steps_leaves_no_folder(cli, monkeypatch):
    def refuse(*_):
        raise UsageError("no")

    monkeypatch.setattr(Step, "run", refuse)
    cli(f"fit --model GSSC {EASY} --run_dir deep/down/run", status=2)
    assert not Path("deep").exists()


def test_a_restart_that_fails_keeps_the_config(cli, monkeypatch):
    def fail(*_):
        raise OSError("The mount is gone.")

    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 1e9)
    moments = moments_of(cli, f"{GCN} --trainer.max_epochs 2")
    folder = next(f for f in moments if f.name.endswith("metrics.csv"))
    best, line = (folder / "best.ckpt").read_bytes(), f"fit --ckpt_path {folder}/last.ckpt"
    said = cli(f"fit --ckpt_path {folder}/best.ckpt --run_dir {folder}", status=2).err
    assert "already holds" in said and (folder / "best.ckpt").read_bytes() == best
    with monkeypatch.context() as patch:
        patch.setattr("datamodules.GraphDataModule.prepare_fit", fail)
        assert f"To go on: python -m zoo {line}" in cli(line, status=2).err
    cli(line)
    check_same(folder, Path("whole"))


def test_a_resume_elsewhere_keeps_its_new_folder_only_if_it_began_to_train(cli, monkeypatch):
    def fail(self, trainer, *_):
        if trainer.current_epoch == 5:
            raise OSError("The mount is gone.")

    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    line = f"fit --ckpt_path run/last.ckpt --run_dir branch {SIGNALLED} --trainer.max_epochs"
    assert "max_epochs=2" in cli(line, "2", status=2).err
    assert not Path("branch").exists()
    monkeypatch.setattr(Signalled, "on_train_batch_start", fail)
    cli(line, "8", status=2)
    assert check_files(Path("branch")) == 5
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_folder_that_cannot_be_written_is_named(cli):
    Path("file").touch()
    said = cli(f"{GCN} --run_dir file/run", status=2).err
    assert "Cannot write to file/run" in said and "another --run_dir" in said


def test_a_last_checkpoint_on_its_own_says_that_its_best_epoch_is_left_behind(cli):
    uphill = "--optimizer SGD --optimizer.maximize true --model.metric loss"
    cli(f"{GCN} {uphill} --trainer.max_epochs 2 --run_dir run")
    assert result("run")["best_epoch"] == 0
    for name in ("last", "best"):
        shutil.copy(f"run/{name}.ckpt", ".")
        said = cli(f"fit --ckpt_path {name}.ckpt --run_dir {name}").err
        assert ("left behind" in said) == (name == "last")


def test_a_full_disk_keeps_the_checkpoints_and_says_how_to_go_on(cli):
    cli(f"{GCN} --trainer.max_epochs 4 --run_dir whole")
    cli(f"{GCN} --trainer.max_epochs 2 --run_dir run")
    before = {path: path.read_bytes() for path in Path("run").glob("*.ckpt")}
    line = "fit --ckpt_path run/last.ckpt"
    with room_for(5000):
        said = cli(line, "--trainer.max_epochs=4", status=2).err
    assert "no room to write run/last.ckpt" in said and f"To go on: python -m zoo {line}" in said
    assert {path: path.read_bytes() for path in Path("run").glob("*.ckpt*")} == before
    cli(line, "--trainer.max_epochs=4")
    check_same(Path("run"), Path("whole"))


def flip(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def test_no_changed_bit_or_cut_goes_unnoticed():
    good, path, draw = (STORED / "gcn.ckpt").read_bytes(), Path("a.ckpt"), random.Random(0)
    stored, refused = checkpoint_format.load(STORED / "gcn.ckpt"), 0
    for place in draw.sample(range(len(good)), 100):
        path.write_bytes(good[:place])
        with pytest.raises(UsageError, match="damaged"):
            checkpoint_format.load(path)
        path.write_bytes(flip(good, place))
        try:
            opened = checkpoint_format.load(path)
        except UsageError:
            refused += 1
        else:  # the bit was padding
            torch.testing.assert_close(opened["state_dict"], stored["state_dict"], rtol=0, atol=0)
            assert repr(opened) == repr(stored)
    assert refused > 50


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"id,label\n", "no checkpoint at all"),
        ((STORED / "gcn.ckpt").read_bytes()[:9000], "cut short"),
        (flip((STORED / "gcn.ckpt").read_bytes(), 500), "bytes have changed"),
        ({"pytorch-lightning_version": "2.6", "state_dict": {}}, "another Lightning model's"),
        ({"weight": torch.ones(2), "zoo": torch.ones(2)}, "bare state dict"),
        (torch.nn.Linear(1, 1), "can run code"),
        ([1], "not written by a zoo method"),
        ({"zoo": {"format": 1}}, "no state_dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_good_checkpoint_is_named_for_what_it_is(content, message):
    path = Path("odd.ckpt")
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(UsageError, match=f"^odd.ckpt .*{message}"):
        checkpoint_format.load(path)


@pytest.mark.parametrize(
    "line",
    [
        *(f"{command} --ckpt_path" for command in ("fit", "validate", "test", "precompute")),
        "fit --init_from",
        "predict --output out.csv --ckpt_path",
        f"predict --output out.csv --ckpt_path {STORED / 'gcn.ckpt'}",
        "tune --init_from",
    ],
    ids=lambda line: line[:40],
)
def test_every_command_refuses_a_cut_checkpoint(line, cli):
    Path("odd.ckpt").write_bytes((STORED / "gcn.ckpt").read_bytes()[:9000])
    assert "odd.ckpt is damaged: it is cut short" in cli(line, "odd.ckpt", status=2).err


def test_a_run_goes_on_once_its_damaged_files_are_dealt_with(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    line = "fit --ckpt_path run/last.ckpt"
    Path("run/metrics.csv").write_bytes(b"\xff\xfe")
    assert "metrics.csv is damaged" in cli(line, status=2).err
    Path("run/metrics.csv").write_text("")
    Path("run/best.ckpt").write_bytes(flip(Path("run/best.ckpt").read_bytes(), 500))
    said = cli(line, status=2).err
    assert "best.ckpt is damaged" in said and "delete it" in said
    Path("run/best.ckpt").unlink()
    assert "chosen anew" in cli(line).err
    assert checkpoint("run/best.ckpt")["zoo"]["selection"]["epoch"] == result("run")["best_epoch"]
