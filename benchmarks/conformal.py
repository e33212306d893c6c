"""The coverage that `predict --coverage 0.9` reaches; prints the table of docs/uncertainty.md.

    python benchmarks/conformal.py [--runs DIR]

Finished runs are kept, so the command can be repeated at will.
"""

import argparse
import json
import shutil
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from datamodules import Benchmark
from zoo.cli.main import main

LEVEL, SEEDS = "0.9", range(5)
CORA = "--config configs/gcn/cora.yaml --trainer.max_epochs 200"
ESOL = (
    "--model GIN --model.num_layers 2 --model.hidden_channels 32 --model.lr 0.01 "
    "--model.schedule cosine --data Benchmark --data.name ESOL --data.batch_size 128 "
    "--trainer.max_epochs 30"
)


def zoo(*arguments: object) -> None:
    if status := main(list(map(str, arguments))):
        raise SystemExit(status)


def fit(folder: Path, line: str, seed: int, *flags: object) -> Path:
    if not (folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        quiet = "--diagnostics=0", "--trainer.enable_progress_bar=false"
        zoo("fit", *line.split(), *flags, *quiet, "--seed_everything", seed, "--run_dir", folder)
    return folder


def measure(name: str, runs: list[Path]) -> tuple[float, float, float]:
    """Return the coverage in percent, the width or set size, and the RMSE or accuracy."""
    file, checkpoints = runs[0] / "predictions.csv", (run / "best.ckpt" for run in runs)
    zoo("predict", "--ckpt_path", *checkpoints, "--coverage", LEVEL, "--output", file)
    tested = np.all([pd.read_csv(run / "split.csv").split == "test" for run in runs], axis=0)
    rows, graph = pd.read_csv(file, dtype={"prediction": str})[tested], Benchmark(name).graph
    y = graph.y.numpy()[tested].ravel()
    if not graph.classes:
        covered, error = (rows.lower <= y) & (y <= rows.upper), rows.prediction.astype(float) - y
        return 100 * covered.mean(), (rows.upper - rows.lower).mean(), (error**2).mean() ** 0.5
    labels = np.array(graph.classes)[y]
    covered = [
        label in json.loads(kept) for label, kept in zip(labels, rows.label_set, strict=True)
    ]
    return 100 * np.mean(covered), rows.set_size.mean(), 100 * (rows.prediction == labels).mean()


def redraw(run: Path, seed: int) -> Path:
    """Write a split with the run's test items, and the others dealt anew."""
    split, file = pd.read_csv(run / "split.csv", dtype=str), run / f"redrawn{seed}.csv"
    free = split.split != "test"
    split.loc[free, "split"] = np.random.RandomState(seed).permutation(split.split[free])
    split.to_csv(file, index=False)
    return file


def shown(values: np.ndarray, digits: int) -> str:
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"


def run_all(root: Path) -> dict[tuple[str, str], list[tuple[float, float, float]]]:
    found = defaultdict(list)
    for split in SEEDS:
        folder = root / f"esol{split}"
        shared = [fit(folder / f"shared{s}", ESOL, s, "--data.seed", split) for s in SEEDS]
        own = shared[:1] + [
            fit(folder / f"own{s}", ESOL, s, "--data.split", redraw(shared[0], s))
            for s in SEEDS[1:]
        ]
        found["ESOL", "one"] += [measure("ESOL", [run]) for run in shared]
        found["ESOL", "five, of one split"].append(measure("ESOL", shared))
        found["ESOL", "five, of five splits"].append(measure("ESOL", own))
    runs = [fit(root / f"cora{seed}", CORA, seed) for seed in SEEDS]
    found["Cora", "one"] = [measure("Cora", [run]) for run in runs]
    found["Cora", "five, of one split"] = [measure("Cora", runs)]
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/coverage"))
    results = run_all(parser.parse_args().runs)
    print("| Data | Checkpoints | Repeats | Coverage, % | Width or set size | RMSE or accuracy |")
    print("|---|---|--:|--:|--:|--:|")
    for (data, members), measured in results.items():
        digits = (1, 2, 2 if data == "ESOL" else 1)
        cells = " | ".join(map(shown, np.array(measured).T, digits))
        print(f"| {data} | {members} | {len(measured)} | {cells} |")
    print(f"{time.process_time():.0f} CPU seconds")
