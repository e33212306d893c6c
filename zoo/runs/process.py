"""Set the process up for one call of the library, and put it back as it was."""

import logging
import os
import random
import signal
import threading
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import lightning_fabric
import numpy as np
import pytorch_lightning
import torch
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from datamodules import UsageError, privacy
from datamodules.memory import is_out_of_memory
from zoo.core import out_of_memory

LOGGERS = ("zoo", "datamodules", "callbacks")
# Lightning's own noise: nothing in these is the user's to act on.
_NOISE = (
    r".*isinstance\(treespec, LeafSpec\)",
    "GPU available but not used",
    "Using `DistributedSampler` with the dataloaders",
)


class _Call(NamedTuple):
    """The call in progress, and what it found."""

    whole_program: bool
    sigterm: Any
    logging_disabled: int


_lock = threading.RLock()
_calls: list[_Call] = []
if hasattr(os, "register_at_fork"):  # the thread that holds the lock need not be in the fork
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


@contextmanager
def library_call(whole_program: bool = False) -> Iterator[None]:
    """Show the library's notes, raise a user's mistake as a `UsageError`, and leave no trace.

    The outermost block restores the process. Calls from several threads take turns, since they
    would share the random state.

    Args:
        whole_program: The call is all that this process does, so ddp may run the program again.
    """
    with _lock, ExitStack() as undo:
        if not _calls:
            sigterm, disabled = signal.getsignal(signal.SIGTERM), logging.root.manager.disable
            _calls.append(_Call(whole_program, sigterm, disabled))
            undo.callback(_calls.clear)
            undo.callback(logging.disable, disabled)
            _keep_state(undo)
            _set_up_messages(undo)
            silence(whole_program and getattr(rank_zero_only, "rank", 0) > 0)
        try:
            yield
        except (Exception, SystemExit) as error:
            if (plain := _in_plain_terms(error)) is None:
                raise
            for note in getattr(error, "__notes__", ()):
                plain.add_note(note)
            raise plain from error


def is_whole_program() -> bool:
    return bool(_calls) and _calls[0].whole_program


def follow_privacy(paths: Iterable[object]) -> None:
    """For the rest of the call, keep new files from whoever cannot read those among `paths`.

    The umask does it, since that reaches other libraries' files, W&B's service and workers too.
    """
    if _calls:
        texts = (os.fspath(path) for path in paths if isinstance(path, str | os.PathLike) and path)
        os.umask(_umask() | privacy.mask_of(Path(os.path.expanduser(text)) for text in texts))  # noqa: PTH111 (it bears ~id)


def silence(silent: bool) -> None:
    """Keep back the notes and warnings that every rank would repeat, or stop doing so."""
    if _calls:
        logging.disable(max(_calls[0].logging_disabled, logging.WARNING * silent))


@contextmanager
def raised_level(logger: str, level: int) -> Iterator[None]:
    """Keep back what one logger says below a `level`."""
    before = (found := logging.getLogger(logger)).level
    found.setLevel(level)
    try:
        yield
    finally:
        found.setLevel(before)


def take_back_sigterm() -> None:
    """Undo Lightning's handler, whose broadcast would cut into the ranks' other collectives."""
    if _calls:
        _set_handler(signal.SIGTERM, _calls[0].sigterm)


def _umask() -> int:
    os.umask(before := os.umask(0o077))  # it can only be read by setting it
    return before


def _set_handler(number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)


def _keep_state(undo: ExitStack) -> None:
    undo.callback(_set_environment, dict(os.environ))
    undo.callback(os.umask, _umask())
    for number in (signal.SIGINT, signal.SIGTERM):  # after a Ctrl-C, Lightning ignores the next
        undo.callback(_set_handler, number, signal.getsignal(number))
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state())
    in_use = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    undo.enter_context(torch.random.fork_rng(range(in_use)))
    undo.callback(_set_torch, *_torch_settings())
    undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)


def _set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def _torch_settings() -> tuple[int, bool, bool]:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), warns


def _set_torch(threads: int, deterministic: bool, warns: bool) -> None:
    if _torch_settings() != (threads, deterministic, warns):  # setting them starts imports
        torch.set_num_threads(threads)
        torch.use_deterministic_algorithms(deterministic, warn_only=warns)


def _set_up_messages(undo: ExitStack) -> None:
    if not logging.root.handlers:
        logging.root.addHandler(handler := logging.StreamHandler())
        undo.callback(logging.root.removeHandler, handler)
    for logger in map(logging.getLogger, LOGGERS):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logger.level or logging.INFO)  # unless the user has chosen one
    for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
        undo.callback(logger.setLevel, logger.level)
        undo.callback(setattr, logger, "propagate", logger.propagate)
        logger.setLevel(logging.WARNING)
        logger.propagate = not logger.handlers
    undo.enter_context(warnings.catch_warnings())
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


def _in_plain_terms(error: BaseException) -> BaseException | None:
    if isinstance(error, SystemExit):  # as Lightning answers a Ctrl-C
        return KeyboardInterrupt() if isinstance(error.__context__, KeyboardInterrupt) else None
    if isinstance(error, UsageError):
        return None
    if is_out_of_memory(error):
        return UsageError(out_of_memory.explain(error))
    origin = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, RuntimeError) and origin.name == "expanduser":  # for any option's path
        return UsageError("A path starts with ~NAME, but there is no such user. Write ./~NAME.")
    deliberate = (
        isinstance(error, ValueError | RuntimeError | TypeError | ImportError)
        and (origin.line or "").startswith("raise ")
        and origin.filename.startswith((*pytorch_lightning.__path__, *lightning_fabric.__path__))
    )
    if deliberate or isinstance(error, MisconfigurationException):
        return UsageError(f"The trainer's options do not work: {' '.join(str(error).split())}")
    return None
