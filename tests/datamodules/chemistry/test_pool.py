"""Featurising in other processes."""

import multiprocessing
import os
import sys
from functools import partial
from itertools import chain

import loky
import psutil
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from datamodules import Descriptors, Fingerprints
from datamodules.chemistry import pool, strings
from datamodules.files.encoders import smiles
from tests.support.molecules import BAD, COMMON, RARE

MIXED = [*COMMON, *BAD, *RARE, *COMMON[::-1]]


@pytest.fixture
def eager(monkeypatch):
    """Any work goes to two processes, in blocks of seven. Returns the sizes of the pools made."""
    sizes, make = [], loky.ProcessPoolExecutor
    monkeypatch.setattr(pool, "_WORKER_SECONDS", 1e-12)
    monkeypatch.setattr(pool, "_LARGEST_BLOCK", 7)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda n, **o: sizes.append(n) or make(n, **o))
    return sizes


def in_blocks(work, items):
    return list(pool.in_blocks("Work", work, items.__getitem__, len(items)))


def everything():
    graphs = smiles._featurise(MIXED, cip=True, keys=True)
    found = graphs | smiles._group(MIXED, parent=True, chiral=False)
    return found | Descriptors().compute(Data(**graphs)) | Fingerprints().compute(Data(**graphs))


def test_processes_give_exactly_what_one_gives(eager, monkeypatch):
    shared = everything()
    assert eager == [2] * 4
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    assert_close(shared, everything(), rtol=0, atol=0, equal_nan=True)
    assert eager == [2] * 4


def test_even_a_daemon_gets_workers_which_import_no_torch_and_then_end(eager, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    encode = partial(strings.encode, cip=True, keys=True)

    def work(block):
        encode(block)
        return os.getpid(), "torch" in sys.modules

    workers = dict(in_blocks(work, MIXED))
    assert workers.pop(os.getpid()) and workers and not any(workers.values())
    assert not any(map(psutil.pid_exists, workers))
    assert multiprocessing.current_process().daemon


def test_little_work_starts_no_process(eager, monkeypatch):
    monkeypatch.setattr(pool, "_WORKER_SECONDS", 1e6)
    for count in (0, 1, 32, 33, 100):
        assert [*chain(*in_blocks(list, range(count)))] == list(range(count))
    assert not eager


def test_a_system_without_semaphores_does_the_work_itself(eager, monkeypatch):
    def refuse(*_, **__):
        raise OSError

    monkeypatch.setattr(loky, "ProcessPoolExecutor", refuse)
    assert [*chain(*in_blocks(list, range(100)))] == list(range(100))
