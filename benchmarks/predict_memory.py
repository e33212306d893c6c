"""The peak memory of `predict` on 5,000 and 50,000 molecules; prints docs/performance.md's table.

    python benchmarks/predict_memory.py

The molecules are a seeded draw from HIV and ZINC under ZOO_DATA_DIR. Each command runs in a process
of its own, on an empty cache.
"""

import contextlib
import io
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import timing

from datamodules.benchmarks.raw_files import data_dir
from zoo.cli.main import main
from zoo.runs.scoring import peak_memory_mb

SIZES = (5_000, 50_000)
FILES = ("MoleculeNet/hiv/raw/HIV.csv", "ZINC/zinc12k_smiles.csv")
MODELS = {
    "GIN": "--model.hidden_channels 32 --model.num_layers 2",
    "GSSC": "",
    "GPM": "--model.hidden_channels 32 --model.eval_patterns 16 --model.semantic mean",
    "Trees": "",
}


def command(folder: str, line: str) -> tuple[float, float]:
    """Return the peak megabytes and the CPU seconds."""
    os.chdir(folder)
    os.environ["ZOO_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
    logging.disable()
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(line.split()) == 0
    return peak_memory_mb(), time.process_time() - start


def row(model: str) -> str:
    smiles = pd.concat(pd.read_csv(data_dir() / file)["smiles"] for file in FILES)
    table = smiles.sample(frac=1, random_state=0).to_frame()
    table["y"] = table["smiles"].str.len() / 7
    with tempfile.TemporaryDirectory() as folder:
        for size in (300, *SIZES):
            table[:size].to_csv(Path(folder, f"{size}.csv"), index=False)
        fit = (
            f"fit --model {model} {MODELS[model]} --data Molecules "
            "--data.path 300.csv --trainer.max_epochs 1 --trainer.enable_progress_bar false "
            "--diagnostics 0 --run_dir run"
        )
        timing.alone(command, folder, fit)
        predict = "predict --ckpt_path run/best.ckpt --output out.csv --data.path"
        few, many = (timing.alone(command, folder, f"{predict} {size}.csv") for size in SIZES)
    cells = (f"{memory:,.0f} MB, {seconds:.0f} s" for memory, seconds in (few, many))
    return f"| {model} | {' | '.join(cells)} | {many[0] / few[0]:.2f}× |"


def molecules() -> Iterator[str]:
    yield f"| Model | {' | '.join(f'{size:,} molecules' for size in SIZES)} | Memory ratio |"
    yield "|---|--:|--:|--:|"
    yield from map(row, MODELS)


if __name__ == "__main__":
    timing.main(__doc__, molecules)
