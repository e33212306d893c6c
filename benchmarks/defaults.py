"""Run every method with no option but the files and the target, for docs/tasks.md.

    python benchmarks/defaults.py {easy,twitch} [MODEL ...] [--seeds N] [--runs DIR] [--table]

`twitch` reads twitch/DE under ZOO_DATA_DIR. Finished runs are kept, so the command can be repeated.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from zoo.cli.main import main as zoo

MODELS = ("IDGL", "GSSC", "GPM", "FGL", "AgentGFM", "MLP", "GCN", "SAGE", "GAT", "GIN", "GPS")
EASY = ("numbers", "mixed", "noisy", "words")
_NODES = 150


def write_easy(folder: Path, kind: str, seed: int) -> list[str]:
    """Write three classes of 50 nodes that both features and edges tell apart. Returns the flags.

    `numbers` has 4 columns, `mixed` 2 in unlike units and a category, `noisy` 3 useful ones among
    16, and `words` 120 of 0 and 1. The mean degree is 8, or 3 under `mixed`.
    """
    random, y = np.random.RandomState(seed), np.arange(_NODES) % 3
    if kind == "words":
        x = (random.rand(_NODES, 120) < np.where(np.arange(120) % 3 == y[:, None], 0.3, 0.04)) * 1
    elif kind == "mixed":
        x = (4 * np.eye(3, 2)[y] + random.randn(_NODES, 2)) * [10, 0.01] + [40, 0]
    else:
        width = 16 if kind == "noisy" else 4
        x = 3 * np.eye(3, width)[y] + random.randn(_NODES, width)
    columns = {f"x{i}": values for i, values in enumerate(x.T.tolist())}
    if kind == "mixed":
        columns["region"] = random.choice(["north", "south", "east"], _NODES).tolist()
    columns |= {"id": [f"n{i}" for i in range(_NODES)], "label": ["abc"[k] for k in y]}
    chance = np.where(y == y[:, None], 0.14, 0.01) * (0.375 if kind == "mixed" else 1)
    edges = np.argwhere(np.triu(random.rand(_NODES, _NODES) < chance, 1))
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "nodes.csv", [list(columns), *zip(*columns.values(), strict=True)])
    _write(folder / "edges.csv", [("source", "target"), *((f"n{u}", f"n{v}") for u, v in edges)])
    return _flags(folder / "nodes.csv", folder / "edges.csv", "label")


def _write(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _flags(nodes: Path, edges: Path, target: str) -> list[str]:
    files = ["--data.nodes", str(nodes), "--data.edges", str(edges)]
    return ["--data", "GraphFiles", *files, "--data.target", target]


def fit(model: str, flags: list[str], seed: int, folder: Path, train: bool) -> dict | None:
    file = folder / "timed.json"
    if train and not file.exists():
        shutil.rmtree(folder, ignore_errors=True)
        arguments = ["--model", model, *flags, "--seed_everything", str(seed)]
        start = time.process_time()  # which a busy machine changes less than the clock's
        if status := zoo(["fit", *arguments, "--run_dir", str(folder)]):
            raise SystemExit(status)
        result = json.loads((folder / "result.json").read_text())
        file.write_text(json.dumps(result | {"seconds": time.process_time() - start}))
    return json.loads(file.read_text()) if file.exists() else None


def percent(values: Sequence[float]) -> str:
    spread = f" ± {100 * statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * statistics.mean(values):.1f}{spread}"


def cost(results: Sequence[dict]) -> list[str]:
    return [f"{statistics.mean(r[key] for r in results):.0f}" for key in ("epochs", "seconds")]


def easy(model: str, seeds: int, runs: Path, train: bool) -> list[str] | None:
    results = []
    for seed in range(seeds):
        for kind in EASY:
            folder = runs / f"{kind}-{seed}"
            found = fit(model, write_easy(folder, kind, seed), seed, folder / model, train)
            results += [found] if found else []
    if not results:
        return None
    val, test = ([result[part] for result in results] for part in ("val", "test"))
    return [str(len(results)), percent(val), percent(test), percent([min(test)]), *cost(results)]


def twitch(model: str, seeds: int, runs: Path, train: bool) -> list[str] | None:
    data = Path(os.environ["ZOO_DATA_DIR"], "twitch", "DE")
    nodes = data / "DE_target.csv"
    flags = [*_flags(nodes, data / "DE_edges.csv", "mature"), "--data.id_column", "new_id"]
    labels, results = {row["new_id"]: row["mature"] for row in _read(nodes)}, []
    for seed in range(seeds):
        if found := fit(model, flags, seed, folder := runs / model / str(seed), train):
            tested = [labels[r["id"]] for r in _read(folder / "split.csv") if r["split"] == "test"]
            results.append(found | {"majority": max(Counter(tested).values()) / len(tested)})
    if not results:
        return None
    scores = (percent([r[key] for r in results]) for key in ("val", "test", "majority"))
    return [str(len(results)), *scores, *cost(results)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["easy", "twitch"])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--runs", type=Path, default=Path("runs/defaults"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--table", action="store_true", help="summarise finished runs only")
    options = parser.parse_args()
    run, floor = (easy, "Lowest test") if options.data == "easy" else (twitch, "Test majority")
    lines = [f"| Method | Runs | Validation | Test | {floor} | Epochs | CPU seconds |"]
    lines.append("|---|" + "--:|" * 6)
    for model in options.models:
        if cells := run(model, options.seeds, options.runs / options.data, not options.table):
            lines.append(f"| {' | '.join([model, *cells])} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
