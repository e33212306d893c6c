"""A call from Python leaves the process as it found it."""

import gc
import logging
import os
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

import zoo
from datamodules import GraphFiles
from tests.support.helpers import blobs, read_rows, result, write_files
from zoo.runs.process import library_call

LOGGERS = ("", "zoo", "datamodules", "callbacks", "pytorch_lightning", "lightning_fabric")


def state():
    os.umask(umask := os.umask(0))
    loggers = map(logging.getLogger, LOGGERS)
    return {
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "hooks": (sys.excepthook, sys.unraisablehook),
        "threads": (threading.enumerate(), torch.get_num_threads()),
        "logging": [(log.level, list(log.handlers), log.propagate) for log in loggers],
        "disabled": logging.root.manager.disable,
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
        "umask": umask,
        "gc": (gc.isenabled(), gc.get_threshold()),
        "random": (random.getstate(), repr(np.random.get_state()[1].tolist())),
        "torch": (torch.get_rng_state().tolist(), torch.are_deterministic_algorithms_enabled()),
    }


def fit(data=None, max_epochs=4, run_dir="run", **trainer_options):
    options = {"max_epochs": max_epochs, "diagnostics": 0, "trainer_options": trainer_options}
    return zoo.fit("GCN", data or blobs(), run_dir=run_dir, **options)


def test_a_fit_changes_nothing_whether_it_ends_well_or_not():
    write_files()
    Path("nodes.csv").chmod(0o600)
    before = state()
    fit(GraphFiles(nodes="nodes.csv", edges="edges.csv"), deterministic=True)
    assert state() == before
    assert Path("run/result.json").stat().st_mode & 0o077 == 0
    with pytest.raises(zoo.UsageError, match="val_check_interval"):
        fit(run_dir="refused", val_check_interval=5)
    assert state() == before


def test_only_the_outermost_call_restores():
    before = state()
    with library_call():
        with library_call():
            torch.set_num_threads(2)
            os.environ["PL_GLOBAL_SEED"] = "5"
            del os.environ["ZOO_CACHE_DIR"]
        assert (torch.get_num_threads(), os.environ["PL_GLOBAL_SEED"]) == (2, "5")
    assert state() == before


def test_ctrl_c_comes_out_as_itself_and_the_run_goes_on(monkeypatch):
    class CtrlC(Callback):
        def on_train_epoch_start(self, trainer, _):
            if trainer.current_epoch == 2:
                raise KeyboardInterrupt

    monkeypatch.setattr("zoo.runs.recorder._SAVE_SECONDS", 0)
    before = state()
    with pytest.raises(KeyboardInterrupt) as raised:
        fit(callbacks=CtrlC())
    assert state() == before
    assert raised.value.__notes__ == ["To go on: zoo.fit(ckpt_path='run/last.ckpt')"]
    assert len(read_rows("run/metrics.csv")) == 2
    zoo.fit(ckpt_path="run/last.ckpt")
    assert result("run")["scores"] == fit(run_dir="whole").result["scores"]


def test_fits_in_other_threads_give_what_they_give_alone():
    alone = fit().result["scores"]
    with ThreadPoolExecutor(2) as threads:
        runs = list(threads.map(lambda name: fit(run_dir=name), "ab"))
    assert [run.result["scores"] for run in runs] == [alone, alone]


def test_the_notes_are_seen_without_logging_being_set_up_unless_they_are_turned_down(
    capsys, monkeypatch
):
    monkeypatch.setattr(logging.root, "handlers", [])
    fit(max_epochs=1)
    said = capsys.readouterr().err
    assert said.count("Data: 90 nodes") == 1 and "GPU" not in said and "Seed" not in said
    monkeypatch.setattr(logging.getLogger("zoo"), "level", logging.WARNING)
    fit(max_epochs=1, run_dir="quiet")
    assert "Data:" not in capsys.readouterr().err
