"""Every method on a million nodes, and on a tenth; prints the tables of docs/large-graphs.md.

    python benchmarks/million.py [MODEL ...] [--nodes 100000 1000000] [--folder runs/million]
    python benchmarks/million.py --neighbours

Each run is one command of `python -m zoo`, in a process of its own and with an empty cache. Its
figures are kept in the folder, so a second call runs only what is missing.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timing
import torch
import torch.nn.functional as F

from datamodules import Step
from datamodules.precompute.nearest import approximate_neighbours
from zoo.cli.main import main as zoo
from zoo.runs.scoring import peak_memory_mb

FEATURES, CLASSES, EDGES_PER_NODE, LABELS = 32, 10, 10, 10_000
SIGNAL = 0.2  # the spread of the classes' means, beside noise of 1
HOMOPHILY = 0.6  # the share of edges that are drawn within a class; the rest join any two nodes
DEGREE_SPREAD = 0.5  # of the logarithm of a node's expected degree

CLASSIC = "--model.preset classic"
FEW_ANCHORS = "--model.anchors 100 --model.smoothness 0 --model.heads 1 --model.max_refinements 2"
COMMANDS = {
    "MLP": f"fit --model MLP {CLASSIC} --trainer.max_epochs 10",
    "SAGE": f"fit --model SAGE {CLASSIC} --trainer.max_epochs 10",
    "GPM": f"fit --model GPM {CLASSIC} --trainer.max_epochs 1",
    "IDGL-ANCH": f"fit --model IDGL {CLASSIC} --trainer.max_epochs 3 --data.num_neighbors [5,5]",
    "IDGL-ANCH-whole": f"fit --model IDGL {CLASSIC} --trainer.max_epochs 2 {FEW_ANCHORS}",
    "GSSC": f"fit --model GSSC {CLASSIC} --trainer.max_epochs 3 --data.num_neighbors [5,5]",
    "GSSC-whole": f"fit --model GSSC {CLASSIC} --trainer.max_epochs 2 --diagnostics 0",
    "FGL": f"fit --model FGL {CLASSIC} --trainer.max_epochs 3",
    "AgentGFM": "test --ckpt_path agentgfm-base",
}


def planted(size: int, labels: int = LABELS) -> dict[str, np.ndarray]:
    """Return a degree-corrected block model with noisy features, as the arrays of an NPZ file."""
    random = np.random.default_rng(0)
    means = SIGNAL * random.standard_normal((CLASSES, FEATURES), np.float32)
    members = random.permutation(size).reshape(CLASSES, -1)
    y = np.empty(size, np.int64)
    y[members] = np.arange(CLASSES)[:, None]
    x = means[y] + random.standard_normal((size, FEATURES), np.float32)

    wanted = EDGES_PER_NODE * size
    drawn, weight = wanted + wanted // 10, random.lognormal(0, DEGREE_SPREAD, members.shape[1])
    places = random.choice(len(weight), (2, drawn), p=weight / weight.sum())
    classes = random.integers(CLASSES, size=(2, drawn))
    classes[1] = np.where(random.random(drawn) < HOMOPHILY, *classes)
    low, high = np.sort(members[classes, places], axis=0)
    pairs = np.sort((low * size + high)[low < high])
    pairs = random.permutation(pairs[np.diff(pairs, prepend=-1) > 0])[:wanted]

    part = random.permutation(size) // labels
    masks = {f"{name}_mask": part == number for number, name in enumerate(("train", "val", "test"))}
    edge_index = np.stack(np.divmod(pairs, size)).astype(np.int32)
    return {"x": x, "edge_index": edge_index, "y": np.where(part < 3, y, -1), **masks}


def write(path: Path, size: int) -> None:
    np.savez(scratch := path.with_suffix(".part.npz"), **planted(size))
    scratch.replace(path)


def clocked(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        start = time.process_time()
        result = function(*arguments, **keywords)
        spent.append(time.process_time() - start)
        return result

    return call


def measure(command: str, graph: Path, run: Path) -> dict[str, Any]:
    """Return the test accuracy, the CPU seconds after the imports, and the peak memory."""
    steps: list[float] = []
    Step.run = clocked(Step.run, steps)
    verb, *flags = command.split()
    shutil.rmtree(run, ignore_errors=True)
    data = ["--data", "GraphFiles", "--data.path", str(graph), "--run_dir", str(run)]
    with TemporaryDirectory(dir=run.parent) as cache, redirect_stdout(sys.stderr):
        os.environ["ZOO_CACHE_DIR"] = cache
        start = time.process_time()
        if zoo([verb, *data, "--seed_everything", "0", *flags]):
            raise RuntimeError(f"`{command}` was refused.")
        total = time.process_time() - start
    return {
        "command": command,
        "accuracy": json.loads((run / "result.json").read_text())["test"],
        "precompute": sum(steps),
        "rest": total - sum(steps),
        "gigabytes": peak_memory_mb() * 2**20 / 1e9,
    }


def figures(model: str, size: int, folder: Path) -> dict[str, Any]:
    graph, kept = folder / f"graph-{size}.npz", folder / f"{model}-{size}.json"
    if not kept.exists() or json.loads(kept.read_text())["command"] != COMMANDS[model]:
        if not graph.exists():
            timing.alone(write, graph, size)
        found = timing.alone(measure, COMMANDS[model], graph, kept.with_suffix(""))
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def table(models: list[str], sizes: list[int], folder: Path) -> Iterator[str]:
    yield "| Model | Nodes | Accuracy | Precompute | Training | Peak memory | Time × | Memory × |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    for model in models:
        earlier = None
        for size in sizes:
            run = figures(model, size, folder)
            cost = np.array([run["precompute"] + run["rest"], run["gigabytes"]])
            growth = ["", ""] if earlier is None else [f"{r:.1f}" for r in cost / earlier]
            earlier = cost
            yield (
                f"| {model} | {size:,} | {run['accuracy']:.1%} | {run['precompute']:,.0f} s | "
                f"{run['rest']:,.0f} s | {run['gigabytes']:.1f} GB | {' | '.join(growth)} |"
            )


def neighbours(sizes: list[int]) -> Iterator[str]:
    """Time the approximate search, and compare 1,000 points' lists with the exact ones."""
    yield "| Points | Nodes | CPU time | Recall | Distance, over the exact one |"
    yield "|---|--:|--:|--:|--:|"
    for size in sizes:
        x = torch.from_numpy(planted(size)["x"])
        kinds = {
            "Features, as `KNNGraph` searches them": (F.normalize(x, dim=1), 9),
            "Softmax of ten of them, as FGL does": (x[:, :CLASSES].double().softmax(1), 15),
        }
        for name, (points, k) in kinds.items():
            approximate_neighbours(points[:100].numpy(), k)  # compiles
            spent: list[float] = []
            found = clocked(approximate_neighbours, spent)(points.numpy(), k)[:1000]
            shares, ratios = [], []
            for rows in torch.arange(len(found)).split(20):
                distances = torch.cdist(points[rows], points)
                distances[torch.arange(len(rows)), rows] = torch.inf
                best = distances.topk(k, largest=False).values
                ours = distances.gather(1, torch.from_numpy(found)[rows])
                shares.append(float((ours <= best[:, -1:]).float().mean()))
                ratios.append(float(ours.mean() / best.mean()))
            cells = f"{spent[0]:.0f} s | {np.mean(shares):.1%} | {np.mean(ratios):.3f}"
            yield f"| {name} | {size:,} | {cells} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(COMMANDS), help=", ".join(COMMANDS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--folder", type=Path, default=Path("runs/million"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--neighbours", action="store_true", help="Measure the kNN search instead.")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    options.folder.mkdir(parents=True, exist_ok=True)
    runs = table(options.models, options.nodes, options.folder)
    for line in neighbours(options.nodes) if options.neighbours else runs:
        print(line, flush=True)
