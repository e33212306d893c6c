"""Set `auto` against the best untuned single model; prints the table of docs/auto.md.

    python benchmarks/auto.py [--sets NAME ...] [--minutes 5] [--seed 0] [--runs FOLDER]

Each `auto` is the command itself, with an empty cache. It wants the machine to itself. The single
models are its own fits with defaults, unless the time cut them short.
The noise is the deviation of the difference over resamples of the test items.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from whole_fits import SETS as TIMED

from zoo.runs.building import build
from zoo.runs.fitting import evaluate
from zoo.runs.resolving import resolve
from zoo.tasks.scores import LOWER_IS_BETTER

SETS = {
    "Counties": (
        "GraphFiles --data.nodes counties/nodes.csv --data.edges counties/edges.csv "
        "--data.target margin --data.metric r2"
    ),
    "Reddit bans": "GraphFiles --data.path reddit_bans/graph.npz",
    "Twitch DE": f"{TIMED['Twitch DE, table']} --data.metric roc_auc",
    "Cora": TIMED["Cora"],
    "Squirrel": "Benchmark --data.name Squirrel-filtered",
    "ESOL": TIMED["ESOL"],
}


def command(line: str, folder: Path) -> dict:
    """Run it, unless that has been done. Return its result, with the seconds on the clock."""
    if not (file := folder / "timed.json").exists():
        words = [sys.executable, "-m", "zoo", *shlex.split(line), "--run_dir", str(folder)]
        with TemporaryDirectory() as cache:
            start, own = time.monotonic(), os.environ | {"ZOO_CACHE_DIR": cache}
            subprocess.run(words, cwd=own["ZOO_DATA_DIR"], env=own, stdout=sys.stderr, check=True)
        result = json.loads((folder / "result.json").read_bytes())
        file.write_text(json.dumps(result | {"clock": time.monotonic() - start}))
    return json.loads(file.read_bytes())


def noise(metric: str, *folders: Path) -> float:
    built = [build(resolve({"ckpt_path": str(own / "best.ckpt")}, "test")) for own in folders]
    for one in built:
        evaluate(one)
    (first, y), (second, _) = (one.model.test_results for one in built)
    score, random = built[0].model.task.scores[metric], torch.Generator().manual_seed(0)
    draws = torch.randint(len(y), (300, len(y)), generator=random)
    gaps = [score(first[rows], y[rows]) - score(second[rows], y[rows]) for rows in draws]
    return float(torch.stack(gaps).std())


def row(name: str, minutes: float, seed: int, folder: Path) -> str:
    data = f"--data {SETS[name]} --seed_everything {seed}"
    result = command(f"auto {data} --minutes {minutes}", folder / "auto")
    whole = [one for one in result["members"] if one["kind"] == "default" and not one["note"]]
    singles = {one["model"]: (one, folder / "auto" / one["folder"]) for one in whole}
    best = min if result["metric"] in LOWER_IS_BETTER else max
    cells = [f"{name}, {result['metric']}", f"{result['test']:.3f}"]
    for part in ("val", "test"):
        model = best(singles, key=lambda model, part=part: singles[model][0][part])
        figures, place = singles[model]
        lead = (result["test"] - figures["test"]) * (-1 if best is min else 1)
        spread = noise(result["metric"], folder / "auto", place)
        cells.append(f"{model} {figures['test']:.3f} ({lead:+.3f} ± {spread:.3f})")
    cells += [f"{len(result['members'])} ({len(singles)})"]
    cells += [f"{result['clock'] / 60 / minutes:.2f}×"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, default=Path("runs/auto"))
    given = parser.parse_args()
    print("| Data | `auto` | Best single on validation | Best single on test | Fits | Time |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in given.sets:
        folder = given.runs.absolute() / name / str(given.seed)
        print(row(name, given.minutes, given.seed, folder), flush=True)


if __name__ == "__main__":
    main()
