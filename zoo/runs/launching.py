"""Start the processes of a run on several devices.

ddp starts them by running the whole program again. A call from Python therefore hands its work to
a program that does nothing else: this module.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import cloudpickle
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import TorchElasticEnvironment

from datamodules.errors import UsageError, require
from zoo import compat
from zoo.core import ranks
from zoo.runs import interrupts, process
from zoo.runs.config import RunConfig
from zoo.runs.trainers import bare_trainer

Result = TypeVar("Result")
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, that ends a process at once


@contextmanager
def launched(trainer: Trainer) -> Iterator[None]:
    """Start and connect a ddp run's processes now, so that they can prepare and refuse together."""
    if (launcher := compat.script_launcher(trainer)) is None:
        require(
            not TorchElasticEnvironment.detect() or TorchElasticEnvironment().world_size() == 1,
            "Each of torchrun's processes would do the whole work. Add --config configs/ddp.yaml.",
        )
        process.silence(False)  # SLURM numbers its tasks also if each is a run of its own
        yield
        return
    try:
        launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
        process.silence(not trainer.is_global_zero)
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not ranks.is_shared(error):
            launcher.kill(_KILL)  # under NCCL, they would wait out the time-out
        elif trainer.local_rank > 0 and process.is_whole_program():
            # One process a machine reports. A failure here would get it killed before it has.
            raise SystemExit(0) from None
        raise


def on_devices(config: RunConfig, function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`: from a new process, if the config's trainer starts others."""
    one_device = config.trainer.get("devices") == 1 and "strategy" not in config.trainer
    if one_device or process.is_whole_program():
        return function(*arguments)
    strategy: Any = bare_trainer(config).strategy
    if strategy.launcher is None or strategy.cluster_environment.creates_processes_externally:
        return function(*arguments)
    with TemporaryDirectory() as folder:
        job, outcome = Path(folder, "job"), Path(folder, "outcome")
        levels = {name: logging.getLogger(name).level for name in process.LOGGERS}
        try:  # cloudpickle, since it takes along the classes of a notebook
            job.write_bytes(cloudpickle.dumps((function, arguments, levels)))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(f"Several devices need options that pickle: {error}.") from None
        status = _wait_for([sys.executable, "-m", __name__, str(job), str(outcome)])
        if not outcome.exists():
            raise RuntimeError(f"The processes of the run ended with status {status}.")
        result = cloudpickle.loads(outcome.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _wait_for(command: list[str]) -> int:
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONSAFEPATH": "1"}
    child = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | paths)
    try:
        return child.wait()
    finally:
        child.communicate()  # closes the pipe, on which any rank that is still at work stops


def _stop_with_the_caller() -> None:
    """Every rank inherits the pipe. It also closes if the caller is killed."""
    os.read(0, 1)
    signal.raise_signal(signal.SIGTERM)


def _work(job: Path, outcome: Path) -> int:
    """Do a job of `on_devices`, as any of its ranks. The first one leaves the outcome."""
    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    first = "LOCAL_RANK" not in os.environ

    def work() -> None:
        with process.library_call(whole_program=True):
            function, arguments, levels = cloudpickle.loads(job.read_bytes())
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)
            result = function(*arguments)
        if first:
            outcome.write_bytes(cloudpickle.dumps(result))

    try:
        return interrupts.run(work, "Run it again.")
    except Exception as error:
        if not first:
            raise
        if not isinstance(error, UsageError):
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
        outcome.write_bytes(cloudpickle.dumps(error))
        return 0


if __name__ == "__main__":
    sys.exit(_work(*map(Path, sys.argv[1:])))
