"""Loading a large graph from CSV, beside `pandas.read_csv`; prints docs/performance.md's table.

    python benchmarks/load.py

The files are generated: 32 numbers and a label of ten classes per node, and ten edges per node.
Ours is all that precedes training: reading, checking, matching ids, encoding, cleaning the edges
and splitting. Each reading has a process of its own, and each library its default threads.
"""

import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import timing

from datamodules import GraphFiles
from zoo.experiments.runs import peak_memory_mb

SIZES = (100_000, 1_000_000)
FEATURES = 32
DEGREE = 10
ROUNDS = 3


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


def loading() -> Iterator[str]:
    yield "| Ids | Nodes | Edges | pandas | Ours | Ratio | In CPU time | Our peak memory |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    for kind, prefix in (("numbers", ""), ("text", "user_")):
        for size in SIZES:
            with tempfile.TemporaryDirectory() as name:
                timing.alone(write, Path(name), size, prefix)
                rounds = [
                    [timing.alone(read, Path(name), ours) for ours in (False, True)]
                    for _ in range(ROUNDS)
                ]
            (plain, plain_cpu, _), (ours, cpu, memory) = np.median(rounds, axis=0)
            yield (
                f"| {kind} | {size:,} | {DEGREE * size:,} | {plain:.2f} s | {ours:.2f} s | "
                f"{ours / plain:.1f}× | {cpu / plain_cpu:.1f}× | {memory:,.0f} MB |"
            )


if __name__ == "__main__":
    timing.main(__doc__, loading)
