"""Loading a large graph from CSV, beside `pandas.read_csv`; prints docs/performance.md's table.

    python benchmarks/load.py
    python benchmarks/load.py --against 353c632    # beside a git revision, or another checkout

The files are generated: 32 numbers and a label of ten classes per node, and ten edges per node.
Ours is all that precedes training: reading, checking, matching ids, encoding, cleaning the edges
and splitting. Each reading has a process of its own, and each library its default threads.
"""

import argparse
import io
import json
import logging
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import timing
import torch

from datamodules import GraphFiles
from zoo.runs.scoring import peak_memory_mb

SIZES = (100_000, 1_000_000)
FEATURES = 32
DEGREE = 10
ROUNDS = 3
IDS = {"numbers": "", "text": "user_"}
ROOT = Path(__file__).resolve().parents[1]
# Runs under any version of the project, so it uses public names alone.
MEASURE = """
import json, logging, os, resource, sys, time
import datamodules
assert os.path.samefile(os.path.dirname(datamodules.__file__), "datamodules")
logging.disable()
start, cpu = time.perf_counter(), time.process_time()
assert datamodules.GraphFiles(path=sys.argv[1]).spec["num_outputs"] == 10
unit = 2**20 if sys.platform == "darwin" else 2**10
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
print(json.dumps([time.perf_counter() - start, time.process_time() - cpu, peak]))
"""


def write(folder: Path, size: int, prefix: str) -> None:
    random = np.random.default_rng(0)
    ids = pa.array([f"{prefix}{number}" for number in random.permutation(size)])
    x = random.normal(size=(FEATURES, size)).round(4)
    nodes = {"id": ids, **{f"x{j}": column for j, column in enumerate(x)}}
    nodes["label"] = pa.array([f"class_{c}" for c in range(10)]).take(
        random.integers(10, size=size)
    )
    edges = {end: ids.take(random.integers(size, size=DEGREE * size)) for end in ("from", "to")}
    for name, columns in (("nodes", nodes), ("edges", edges)):
        with (folder / f"{name}.csv").open("wb") as file:
            file.write(",".join(columns).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def read(folder: Path, ours: bool) -> tuple[float, float, float]:
    """Return the seconds on the clock and on the CPUs, and the peak megabytes."""
    logging.disable()
    start, cpu = time.perf_counter(), time.process_time()
    if ours:
        assert GraphFiles(path=folder).spec["num_outputs"] == 10
    else:
        assert all(len(pd.read_csv(file)) for file in folder.iterdir())
    return time.perf_counter() - start, time.process_time() - cpu, peak_memory_mb()


def loading(sizes: Sequence[int], count: int) -> Iterator[str]:
    yield "| Ids | Nodes | Edges | pandas | Ours | Ratio | In CPU time | Our peak memory |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    for kind, prefix in IDS.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as name:
                timing.alone(write, Path(name), size, prefix)
                rounds = [
                    [timing.alone(read, Path(name), ours) for ours in (False, True)]
                    for _ in range(count)
                ]
            (plain, plain_cpu, _), (ours, cpu, memory) = np.median(rounds, axis=0)
            yield (
                f"| {kind} | {size:,} | {DEGREE * size:,} | {plain:.2f} s | {ours:.2f} s | "
                f"{ours / plain:.1f}× | {cpu / plain_cpu:.1f}× | {memory:,.0f} MB |"
            )


def read_with(code: Path, folder: str) -> list[float]:
    """Return what `read` does, for the project in the folder `code`."""
    environment = os.environ | {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", MEASURE, folder]
    return json.loads(subprocess.check_output(command, cwd=code, env=environment))


def beside(other: str, sizes: Sequence[int], count: int) -> Iterator[str]:
    """Take turns with another version, so that a slow spell of the machine hits both."""
    yield f"| Ids | Nodes | Edges | Measure | {other} | This version | Ratio |"
    yield "|---|--:|--:|---|--:|--:|--:|"
    with tempfile.TemporaryDirectory() as checkout:
        code = Path(other if Path(other).is_dir() else checkout).resolve()
        if not Path(other).is_dir():
            packed = subprocess.check_output(["git", "archive", other, "datamodules"], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                archive.extractall(code, filter="data")
        for (kind, prefix), size in product(IDS.items(), sizes):
            with tempfile.TemporaryDirectory() as name:
                timing.alone(write, Path(name), size, prefix)
                rounds = [[read_with(own, name) for own in (code, ROOT)] for _ in range(count)]
            measures = ("seconds", "CPU seconds", "peak MB")
            for measure, theirs, ours in zip(measures, *np.median(rounds, axis=0), strict=True):
                yield (
                    f"| {kind} | {size:,} | {DEGREE * size:,} | {measure} | {theirs:,.2f} | "
                    f"{ours:,.2f} | {ours / theirs:.2f}× |"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="a git revision or a folder, in place of pandas")
    parser.add_argument("--nodes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    sizes, count = options.nodes, options.rounds
    for row in beside(options.against, sizes, count) if options.against else loading(sizes, count):
        print(row, flush=True)


if __name__ == "__main__":
    main()
