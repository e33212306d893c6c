"""How often an explanation has a planted cause among its first three rows.

    python benchmarks/planted.py [--models GCN Trees] [--tasks column neighbour atom] [--epochs 60]

Each model is also explained with untrained weights, which should find the cause only by chance.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path

import zoo
from datamodules import UsageError

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import planted

MODELS = [
    "MLP",
    "GCN",
    "SAGE",
    "GAT",
    "GIN",
    "GPS",
    "GSSC",
    "GPM",
    "IDGL",
    "FGL",
    "AgentGFM",
    "Trees",
]
DRAWS = 5


def cell(name: str, task: planted.Planted, epochs: int, items: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = zoo.fit(name, task.data, max_epochs=epochs, diagnostics=0, run_dir=folder)
        except UsageError:
            return "does not apply"
        chosen, start = planted.rightly_predicted(run, task)[:items], time.perf_counter()
        found = planted.share_found(run, task, chosen)
        seconds = (time.perf_counter() - start) / max(1, len(chosen))
        chance = planted.share_by_chance(run, task, chosen, DRAWS)
        return f"{run.result['test']:.2f}, **{found:.0%}**, {chance:.0%}, {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--tasks", nargs="+", default=list(planted.TASKS), choices=planted.TASKS)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--items", type=int, default=15)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print("Each cell: test accuracy, cause found, found when untrained, time for an item.\n")
    print(f"| Model | {' | '.join(given.tasks)} |\n|---|{'---|' * len(given.tasks)}")
    for name in given.models:
        cells = [cell(name, planted.TASKS[t](), given.epochs, given.items) for t in given.tasks]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
