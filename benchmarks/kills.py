"""Kill real fits at random moments: are the files readable, how much is lost, is the end the same?

    python benchmarks/kills.py [--kills 20] [--seed 0]

Each scenario is fitted once unbroken. A second fit is then stopped again and again, by SIGKILL,
SIGTERM and SIGINT in turn, and its folder is moved each time. A moment is a random point of a
random epoch, where starting up and the final test count as one epoch each. The longer epochs are
stretched by sleeping. The work lost is the time since the first epoch that `last.ckpt` lacks began.
"""

import argparse
import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml
from matplotlib.image import imread
from pytorch_lightning import Callback, Trainer

from datamodules import cache
from zoo.core import checkpoint_format

ALLOWED_SECONDS = 10
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT)


@dataclass(frozen=True)
class Scenario:
    model: str
    epochs: int
    stretch: float  # seconds of sleep in each epoch


SCENARIOS = (
    Scenario("GCN --model.schedule cosine", 1500, 0),
    Scenario("FGL --model.schedule inverse_sqrt", 100, 0.3),
    Scenario("IDGL --model.schedule plateau --model.warmup_epochs 3", 10, 3),
    Scenario("GPM --model.hidden_channels 16 --model.eval_patterns 16 --data.batch_size 4", 4, 12),
)


class Clock(Callback):
    """Notes in the file `clock` when each epoch and the test begin, and stretches the epochs."""

    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        with Path("clock").open("a") as file:
            file.write(f"{trainer.current_epoch} {time.time()}\n")

    def on_test_start(self, trainer: Trainer, _: Any) -> None:
        with Path("clock").open("a") as file:
            file.write(f"{trainer.max_epochs} {time.time()}\n")

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        time.sleep(float(os.environ["STRETCH"]) / trainer.num_training_batches)


def beginnings() -> dict[int, float]:
    lines = Path("clock").read_text().split("\n")[:-1]
    return {int(epoch): float(moment) for epoch, moment in map(str.split, lines)}


def check_files(folder: Path) -> int:
    """Open every file of a run and of the cache, and return the epochs that `last.ckpt` holds."""
    for path in folder.rglob("[!.]*.*"):
        if path.suffix == ".ckpt":
            checkpoint_format.load(path)
        elif path.suffix == ".png":
            imread(path)
        elif path.suffix == ".csv":
            assert len({len(row) for row in csv.reader(path.read_text().splitlines())}) == 1, path
        elif path.suffix == ".html":
            assert path.read_text().rstrip().endswith("</html>"), path
        else:
            {".json": json.loads, ".yaml": yaml.safe_load}[path.suffix](path.read_text())
    assert all(cache._read(path) is not None for path in cache.Cache().entries())
    if not (folder / "last.ckpt").exists():
        return 0
    return checkpoint_format.epochs_done(checkpoint_format.load(folder / "last.ckpt"))


def check_same(folder: Path, whole: Path) -> None:
    """Compare a finished run with the unbroken one, bit for bit, and look for scratch files."""

    def tensors(value: Any) -> Any:
        if isinstance(value, dict):
            return [tensors(item) for item in value.values()]
        return value if isinstance(value, torch.Tensor) else []

    for name in ("last.ckpt", "best.ckpt"):
        one, other = (checkpoint_format.load(run / name) for run in (folder, whole))
        weights = (tensors(stored["state_dict"]) for stored in (one, other))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        assert one["zoo"]["selection"] == other["zoo"]["selection"]
        assert one["lr_schedulers"] == other["lr_schedulers"]
    assert (folder / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()
    one, other = (json.loads((run / "result.json").read_text()) for run in (folder, whole))
    assert all(one[key] == other[key] for key in ("scores", "epochs", "best_epoch")), (one, other)
    one, other = ({path.relative_to(run) for path in run.rglob("*")} for run in (folder, whole))
    assert one == other, one ^ other


def start(scenario: Scenario, folder: Path, stretch: float) -> subprocess.Popen[bytes]:
    """Resume, if the fit has got as far as its config; otherwise give its first command again."""
    line = f"--ckpt_path {folder}/last.ckpt --trust true"
    if not ((config := folder / "config.yaml").exists() and config.stat().st_size):
        line = (
            f"--data Benchmark --data.name Wine --model {scenario.model} --run_dir {folder} "
            f"--trainer.max_epochs {scenario.epochs} --patience null "
            "--trainer.callbacks+=kills.Clock"
        )
    Path("clock").write_text("")
    with Path("said").open("w") as said:
        return subprocess.Popen(
            [sys.executable, "-m", "zoo", "fit", *line.split()],
            stdout=said,
            stderr=said,
            env=os.environ | {"STRETCH": str(stretch)},
        )


def finish(process: subprocess.Popen[bytes]) -> None:
    assert process.wait() == 0, Path("said").read_text()


def run(scenario: Scenario, signals: list[signal.Signals], draw: random.Random) -> list[float]:
    """Print a line for each kill, and return the losses that exceed the current epoch."""
    os.environ["ZOO_CACHE_DIR"], began = str(Path("whole-cache").absolute()), time.time()
    finish(start(scenario, Path("whole"), 0))
    marks, last = beginnings(), scenario.epochs
    usual = scenario.stretch + (marks[last] - marks[0]) / last
    lengths = {-1: marks[0] - began, last: time.time() - marks[last]}

    os.environ["ZOO_CACHE_DIR"], folder, losses = str(Path("cache").absolute()), Path("run"), []
    epochs = sorted(draw.randint(-1, last) for _ in signals)
    for count, (number, epoch) in enumerate(zip(signals, epochs, strict=True)):
        for attempt in range(1, 10):  # a fit that ends before its kill is run again
            process = start(scenario, folder, scenario.stretch)
            while max(beginnings(), default=-1) < epoch and process.poll() is None:
                time.sleep(0.01)
            time.sleep(draw.uniform(0, lengths.get(epoch, usual)) / attempt)
            process.send_signal(number)
            killed, status, said = time.time(), process.wait(), Path("said").read_text()
            if status != 0:
                break
        ending = time.time() - killed
        assert status in (-number, 128 + number) and "Traceback" not in said, (status, said)
        kept, marks = check_files(folder), beginnings()
        lost, current = killed - marks.get(kept, killed), max(marks, default=-1)
        place = {-1: "start-up", last: "the test"}.get(current, f"epoch {current}")
        print(
            f"{scenario.model.split()[0]:5} {number.name:8} in {place:11} {kept:5} epochs kept, "
            f"{max(lost, 0):5.1f} s lost, status {status:3} after {ending:.1f} s",
            flush=True,
        )
        losses += [lost] * (kept < current)
        if folder.exists():
            folder = folder.rename(f"moved{count}")
    finish(start(scenario, folder, 0))
    check_same(folder, Path("whole"))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    here = Path(__file__).resolve().parent
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (here.parent, here)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's fits ignore it
    draw, signals, losses = random.Random(options.seed), cycle(SIGNALS), []
    for place, scenario in enumerate(SCENARIOS):
        share = [next(signals) for _ in range(place, options.kills, len(SCENARIOS))]
        with TemporaryDirectory() as scratch, chdir(scratch):
            losses += run(scenario, share, draw)
    worst = max(losses, default=0)
    print(
        f"{options.kills} kills: every file opened, and every fit ended as its unbroken twin. "
        f"{len(losses)} lost more than the current epoch, and at most {worst:.1f} s."
    )
    sys.exit(worst > ALLOWED_SECONDS)


if __name__ == "__main__":
    main()
