"""Work through many molecules in other processes, as RDKit holds the interpreter's lock."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import loky
import psutil
import torch

from datamodules.progress import progress

Result = TypeVar("Result")

_TRIAL = 32  # items, whose time tells what the rest will take
_BLOCK_SECONDS, _LARGEST_BLOCK = 0.1, 512
_WORKER_SECONDS = 0.75  # of work, for which it pays to start a process
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def in_blocks(
    title: str, work: Callable[[Any], Result], take: Callable[[slice], Any], count: int
) -> Iterator[Result]:
    """Yield `work(take(block))` for consecutive blocks of `count` items, and show the progress.

    Long work is shared among as many processes as torch has threads. Functions of this package go
    to them by value, so that they need not import torch: `work` may use no other of ours.
    """
    with progress(title, count) as advance, ExitStack() as held:
        yield work(take(slice(0, 1)))  # which pays for the imports
        began = time.perf_counter()
        yield work(take(slice(1, _TRIAL)))
        each = max(time.perf_counter() - began, 1e-6) / _TRIAL
        advance(min(count, _TRIAL))
        size = max(1, min(int(_BLOCK_SECONDS / each), _LARGEST_BLOCK))
        blocks = [slice(first, min(first + size, count)) for first in range(_TRIAL, count, size)]
        workers = min(torch.get_num_threads(), int(each * (count - _TRIAL) / _WORKER_SECONDS))
        mapped = held.enter_context(_mapping(workers))(work, map(take, blocks))
        for block, result in zip(blocks, mapped, strict=True):
            yield result
            advance(block.stop - block.start)


@contextmanager
def _mapping(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a `map`. Its pool is not kept, since a later fork would inherit a broken one."""
    if workers < 2 or (workers := min(workers, loky.cpu_count())) < 2:
        yield map
        return
    cloudpickle.register_pickle_by_value(sys.modules[__name__.rpartition(".")[0]])
    try:
        # Unlike Python's spawn, loky's does not run the user's script again.
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_start, initargs=(os.getpid(),), env=_ONE_THREAD
        )
    except (OSError, NotImplementedError):  # a system without semaphores
        yield map
        return
    # A comparison's worker is a daemon, which may have no children lest they outlive it.
    own = multiprocessing.current_process()
    daemon, own.daemon = own.daemon, False
    try:
        yield partial(_in_order, pool)
    finally:
        own.daemon = daemon
        pool.shutdown(kill_workers=True)


def _in_order(pool: Any, work: Callable[[Any], Result], blocks: Iterator[Any]) -> Iterator[Result]:
    """The pool's own `map` cancels its jobs after a Ctrl-C, and ending the pool then fails."""
    jobs = deque(pool.submit(work, block) for block in blocks)
    while jobs:
        yield jobs.popleft().result()


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends them
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """Wait for another process to end, and then end this one."""
    try:
        psutil.Process(parent).wait()
    finally:
        os._exit(1)
