"""Run a call in a forked process that is stopped at a cap on its memory and its CPU time."""

import multiprocessing
import resource
import time
from contextlib import suppress

import psutil

from datamodules import UsageError


def _run(call, seconds, pipe):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    try:
        call()
        pipe.send((False, "nothing was refused"))
    except BaseException as error:
        pipe.send((isinstance(error, UsageError), f"{type(error).__name__}: {error}"[:2000]))


def refusal(call, megabytes=600, seconds=10):
    """Return the message of the `UsageError` that `call` must raise within the caps.

    The memory is counted on top of this process's. A fork imports nothing anew, so it is quick.
    """
    context = multiprocessing.get_context("fork")
    received, sent = context.Pipe(duplex=False)
    cap = psutil.Process().memory_info().rss + megabytes * 2**20
    child = context.Process(target=_run, args=(call, seconds, sent))
    child.start()
    sent.close()
    deadline = time.monotonic() + 300  # for a child that hangs without using the CPU
    try:
        while not received.poll(0.005):
            with suppress(psutil.NoSuchProcess):
                assert psutil.Process(child.pid).memory_info().rss < cap, f"over {megabytes} MB"
            assert time.monotonic() < deadline, "it hangs"
        refused, message = received.recv()
    except EOFError:
        raise AssertionError(f"it crashed, or took over {seconds} s of CPU time") from None
    finally:
        child.kill()
        child.join()
    assert refused, message
    return message.partition(": ")[2]
