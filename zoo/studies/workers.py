"""Run jobs in other processes, so that one that crashes or is killed ends only itself."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import loky.backend
import pebble
import psutil
import torch

from datamodules import UsageError
from datamodules.memory import is_out_of_memory
from zoo.core import out_of_memory

_jobs: list[Any] = []  # filled in a worker only


@dataclass(frozen=True)
class Failure:
    """Why a job has no result. `details` is the traceback of an error that is not the user's."""

    reason: str
    details: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text = " ".join(str(error).split())
        if isinstance(error, UsageError):
            return cls(text)
        if isinstance(error, pebble.ProcessExpired):
            if (code := error.exitcode) == -9:
                advice = out_of_memory.GENERAL_ADVICE
                return cls(f"killed, most likely for running out of memory. {advice}")
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return cls(f"its process ended ({how})")
        details = "".join(traceback.format_exception(error))
        if is_out_of_memory(error):
            return cls(out_of_memory.explain(error), details)
        return cls(f"{type(error).__name__}: {text[:200]}".removesuffix(": "), details)


def run_in_workers(
    jobs: Sequence[Any],
    size: int,
    tick: Callable[[], object] = tuple,
    more: Callable[[], Any] = tuple,
) -> Generator[tuple[Any, Any], None, None]:
    """Call the jobs in order, and yield each with its result or `Failure` as it ends.

    Up to `size` run at once, and share out this process's threads. Meanwhile `tick` is called
    once a second. Each worker is a pool of one, which gets only jobs of the same `kind`: they share
    what it has compiled, and its peak memory is theirs. When a worker is free and no job waits,
    `more` may give a further one, whose `kind` must be new.
    """
    # Unlike Python's spawn, loky's does not run the user's script, and sends its classes whole.
    context = _forks_in_turn() if can_fork() else loky.backend.get_context()
    jobs = list(jobs)
    start = jobs, max(1, torch.get_num_threads() // size), os.getpid()  # a fork pickles none of it
    waiting, kinds, closing = list(enumerate(jobs)), dict[Any, Any](), ThreadPoolExecutor()
    busy: dict[Future[Any], tuple[Any, Any]] = {}

    def stop(*pools: Any) -> None:
        for pool in pools:
            pool.stop()  # files are written atomically, so a job has nothing to finish
            closing.submit(pool.join)  # which takes pebble 0.1 s
            del kinds[pool]

    def has_work() -> bool:
        if not waiting and (job := more()):
            waiting.append((len(jobs), job))
            jobs.append(job)
        return bool(waiting)

    try:
        while busy or has_work():
            while len(busy) < size and has_work():
                number, job = waiting.pop(0)
                idle = kinds.keys() - {pool for pool, _ in busy.values()}
                pool = next((one for one in idle if kinds[one] == job.kind and one.active), None)
                if pool is None:
                    stop(*idle)
                    pool = pebble.ProcessPool(1, 0, _start, start, context)
                kinds[pool] = job.kind
                busy[_schedule(pool, number)] = pool, job
            tick()
            for future in wait(busy, 1, FIRST_COMPLETED).done:
                pool, job = busy.pop(future)
                outcome = Failure.of(error) if (error := future.exception()) else future.result()
                if isinstance(outcome, Failure):
                    stop(pool)
                yield job, outcome
    finally:
        stop(*kinds)
        closing.shutdown()


def can_fork() -> bool:
    """A fork has the imports and the data already. CUDA and macOS's libraries do not survive it.

    Nor do autograd's own threads, which tracing a model can start even without a GPU.
    """
    if sys.platform != "linux" or torch.cuda.is_available():
        return False
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if name.read_bytes().startswith(b"pt_autograd"):
                return False
    return True


@cache
def _forks_in_turn() -> Any:
    """A pool replaces a dead worker from a thread, and filelock refuses two forks at once."""
    context: Any = copy(multiprocessing.get_context("fork"))
    turn = threading.Lock()

    class Process(context.Process):
        def start(self) -> None:
            with turn:
                super().start()

    context.Process = Process
    return context


def _schedule(pool: Any, number: int) -> "Future[Any]":
    """This may fork. The fork of a thread that has used OpenMP hangs, so a new thread does it."""
    scheduled = pebble.concurrent.thread(copy_context().run)(pool.schedule, _run, [number])
    try:
        return scheduled.result()
    finally:
        wait([scheduled])  # after a Ctrl-C too, since only a pool that has started can be stopped


def _start(jobs: Sequence[Any], threads: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    _jobs[:] = jobs
    torch.set_num_threads(threads)
    gc.freeze()  # makes the collection after each job quick


def _end_with(parent: int) -> None:
    """An orphan would go on writing to a folder that the next attempt resumes."""
    try:
        psutil.Process(parent).wait()
    finally:
        os._exit(1)


def _run(number: int) -> Any:
    try:
        return _jobs[number]()
    except BaseException as error:
        return Failure.of(error)
    finally:
        sys.stdout.flush()
        gc.collect()
