"""Run jobs in other processes, so that one that crashes or is killed ends only itself."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol, TypeVar

import torch

from datamodules import UsageError
from datamodules.memory import is_out_of_memory
from zoo.core import out_of_memory


class Job(Protocol):
    """Jobs of one `kind` may follow each other in a process, and so share what it has compiled."""

    @property
    def kind(self) -> Hashable: ...

    def __call__(self) -> Any: ...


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
        details = "".join(traceback.format_exception(error))
        if is_out_of_memory(error):
            return cls(out_of_memory.explain(error), details)
        return cls(f"{type(error).__name__}: {text[:200]}".removesuffix(": "), details)


AnyJob = TypeVar("AnyJob", bound=Job)


class Workers:
    """Up to `size` processes that share out `threads`. Make it with `Workers.ready`."""

    def __init__(self, size: int, threads: int) -> None:
        self.size, self._threads = size, max(1, threads // size)

    @classmethod
    @contextmanager
    def ready(cls, size: int) -> Iterator["Workers"]:
        """Hold this process to one thread: a fork hangs if OpenMP has started its own."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        # Another program that calls us may have started them already. One thread is still safe.
        entry = getattr(sys.modules["__main__"], "__spec__", None)
        safe = not _can_fork() or getattr(entry, "name", "") == "zoo.__main__"
        try:
            yield cls(size, threads if safe else 1)
        finally:
            torch.set_num_threads(threads)

    def run(self, jobs: Iterable[AnyJob]) -> Iterator[tuple[AnyJob, Any]]:
        """Start the jobs in order, and yield each with its result or `Failure` as it ends."""
        waiting, idle = list(jobs), list[_Worker]()
        busy: dict[Any, tuple[_Worker, AnyJob]] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self.size:
                    job = waiting.pop(0)
                    worker = idle.pop() if idle else None
                    if worker is not None and worker.kind != job.kind:
                        worker.stop()  # its peak memory is another model's
                        worker = None
                    worker = worker or _Worker(job.kind, self._threads)
                    with suppress(OSError):  # it has died, which `receive` reports
                        worker.pipe.send(job)
                    busy[worker.pipe] = worker, job
                for pipe in wait(list(busy), timeout=1) or _dead(busy):
                    worker, job = busy[pipe]
                    outcome = worker.receive()
                    del busy[pipe]
                    if isinstance(outcome, Failure):
                        worker.stop()
                    else:
                        idle.append(worker)
                    yield job, outcome
        finally:
            for worker in (*idle, *(worker for worker, _ in busy.values())):
                worker.stop()


def _dead(busy: dict[Any, tuple["_Worker", Any]]) -> list[Any]:
    """A dead worker's own children may keep its pipe open."""
    return [pipe for pipe, (worker, _) in busy.items() if not worker.process.is_alive()]


def _can_fork() -> bool:
    """A fork has the imports and the data already. CUDA and macOS's libraries do not survive it."""
    return sys.platform == "linux" and not torch.cuda.is_available()


class _Worker:
    def __init__(self, kind: Hashable, threads: int) -> None:
        context: Any = multiprocessing.get_context("fork" if _can_fork() else "spawn")
        self.kind, (self.pipe, theirs) = kind, context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, threads))
        self.process.start()
        theirs.close()

    def receive(self) -> Any:
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                return self.pipe.recv()
        self.process.join()
        if (code := self.process.exitcode) == -9:
            return Failure(
                f"killed, most likely for running out of memory. {out_of_memory.GENERAL_ADVICE}"
            )
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Failure(f"its process ended ({how})")

    def stop(self) -> None:
        self.process.kill()  # files are written atomically, so it has nothing to finish
        self.process.join()
        self.pipe.close()


def _serve(pipe: Connection, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    gc.freeze()  # makes the collection after each job quick
    while True:
        job: Callable[[], Any] = pipe.recv()
        try:
            outcome = job()
        except BaseException as error:
            outcome = Failure.of(error)
        sys.stdout.flush()
        gc.collect()
        pipe.send(outcome)


def _end_with_parent() -> None:
    """An orphan would go on writing to a folder that the next attempt resumes."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
