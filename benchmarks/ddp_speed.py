"""Wall time of GPM's epochs in one process and in two, of one thread each. Needs two idle cores.

The first epoch is not counted. The others are whole: steps, validation, logging and checkpoints.
Other options go to `fit`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer


class Clock(Callback):
    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        if trainer.current_epoch == 1:
            self._start = time.perf_counter()

    def on_train_end(self, trainer: Trainer, _: Any) -> None:
        if trainer.is_global_zero:
            Path(trainer.default_root_dir, "clock").write_text(
                f"{time.perf_counter() - self._start}"
            )


def zoo(*arguments: str) -> None:
    paths = os.pathsep.join(map(str, Path(__file__).absolute().parents[:2]))
    single = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONPATH": paths}
    command = [sys.executable, "-m", "zoo", *arguments]
    done = subprocess.run(command, env=os.environ | single, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def fit(recipe: list[str], processes: int, batch_size: int) -> list[float]:
    """Return the seconds of the counted epochs, and those of the command."""
    options = ["--config=configs/ddp.yaml"] * (processes > 1)
    options += [f"--trainer.devices={processes}", f"--data.batch_size={batch_size}"]
    options += ["--trainer.accelerator=cpu", "--trainer.callbacks+=ddp_speed.Clock"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        zoo("fit", *recipe, *options, f"--run_dir={folder}")
        whole = time.perf_counter() - start
        return [float(Path(folder, "clock").read_text()), whole]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="configs/gpm/computers.yaml")
    parser.add_argument("--epochs", type=int, default=4, help="Those that are counted.")
    parser.add_argument("--batch_size", type=int, default=256, help="That of one process.")
    parser.add_argument("--rounds", type=int, default=3)
    options, others = parser.parse_known_args()
    recipe = [f"--config={options.config}", f"--trainer.max_epochs={options.epochs + 1}"]
    recipe += ["--diagnostics=0", *others]
    zoo("precompute", *recipe)
    size = options.batch_size
    ways = ((1, size), (2, size), (2, size // 2))
    # In turns, so that a slow spell of the machine hits every way.
    rounds = np.array([[fit(recipe, *way) for way in ways] for _ in range(options.rounds)])
    print("| Processes | Batch of each | Epoch | Speed-up | In each round | Whole command |")
    print("|--:|--:|--:|--:|--:|--:|")
    for (processes, batch_size), times in zip(ways, rounds.swapaxes(0, 1), strict=True):
        gains, (epochs, whole) = rounds[:, 0, 0] / times[:, 0], np.median(times, axis=0)
        each = ", ".join(f"{gain:.2f}" for gain in gains) * (processes > 1)
        cells = f"{epochs / options.epochs:.2f} s | {np.median(gains):.2f}× | {each}"
        print(f"| {processes} | {batch_size} | {cells} | {whole:.0f} s |")


if __name__ == "__main__":
    main()
