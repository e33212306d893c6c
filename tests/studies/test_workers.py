import os
import signal
import time
from dataclasses import dataclass
from typing import Any

import psutil
import pytest
import torch

from datamodules import UsageError
from zoo.studies.workers import Failure, run_in_workers


@dataclass
class Job:
    kind: str
    work: Any = os.getpid

    def __call__(self):
        return self.work()


def outcomes(*jobs, size=1):
    deadline = time.monotonic() + 120

    def tick():
        assert time.monotonic() < deadline, "a worker hangs"

    ended = {id(job): outcome for job, outcome in run_in_workers(jobs, size, tick)}
    return [ended[id(job)] for job in jobs]


def refuse():
    raise UsageError("Not\n  so.")


def test_jobs_of_one_kind_share_a_process_until_one_fails():
    a, b, c, failure, d = outcomes(Job("x"), Job("x"), Job("y"), Job("y", refuse), Job("y"))
    assert a == b and len({os.getpid(), b, c, d}) == 4 and failure == Failure("Not so.")
    assert not any(map(psutil.pid_exists, (a, c, d)))


def test_a_worker_that_dies_ends_only_its_job():
    def slow():
        time.sleep(0.5)
        return "whole"

    def leaves_a_child():  # which keeps the worker's pipes open
        if not os.fork():
            os.close(over)
            os.read(until, 1)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)

    jobs = Job("x", slow), Job("x", lambda: os._exit(3)), Job("x", leaves_a_child), Job("x", int)
    until, over = os.pipe()
    with os.fdopen(until), os.fdopen(over, "w"):
        whole, exited, killed, last = outcomes(*jobs, size=2)
    assert (whole, exited, last) == ("whole", Failure("its process ended (exit status 3)"), 0)
    assert killed.reason.startswith("killed, most likely for running out of memory")


def test_an_interruption_ends_the_running_workers():
    def interrupt():
        raise KeyboardInterrupt

    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        list(run_in_workers([Job("x", signal.pause), Job("y", signal.pause)], 2, interrupt))
    assert psutil.Process().children() == before


@pytest.mark.parametrize(("size", "share"), [(1, 4), (2, 2), (5, 1)])
def test_workers_share_the_threads_of_a_caller_that_has_used_them(size, share):
    def work():
        return torch.get_num_threads(), float(torch.ones(2**20).exp().log().sum())

    torch.set_num_threads(4)
    try:
        assert work() == (4, 2**20)  # after which a plain fork hangs in OpenMP
        assert outcomes(Job("x", work), size=size) == [(share, 2**20)]
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(1)
