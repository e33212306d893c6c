"""Time every untuned fit, as a ratio to an earlier GCN; prints a table of docs/performance.md.

    python benchmarks/whole_fits.py [--models NAME ...] [--sets NAME ...] [--against REVISION]

Each fit is the `fit` command with its defaults, in a process of its own, on one thread and with an
empty cache. The clock counts CPU time, from the end of the imports to the written report.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from defaults import MODELS

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "353c632"
SETS = {
    "Cora": "Benchmark --data.name Cora",
    "Twitch DE, words": "Benchmark --data.name Twitch-DE",
    "Twitch DE, table": (
        "GraphFiles --data.nodes twitch/DE/DE_target.csv --data.edges twitch/DE/DE_edges.csv "
        "--data.target mature --data.id_column new_id"
    ),
    "ESOL": (
        "Molecules --data.path MoleculeNet/esol/raw/delaney-processed.csv --data.split scaffold "
        "--data.target 'measured log solubility in mols per litre'"
    ),
}
# It runs in either version. The libraries are imported first, and RDKit's workers are counted.
_TIMED = """
import gc, pathlib, psutil, runpy, shlex, sys
gc.disable()
import matplotlib.figure, pandas, pytorch_lightning, torch._dynamo, torch_geometric
gc.freeze(), gc.enable()

def clock():
    own = psutil.Process()
    return sum(sum(one.cpu_times()[:4]) for one in (own, *own.children(recursive=True)))

start, folder, sys.argv[1:] = clock(), sys.argv[1], shlex.split(sys.argv[2])
try:
    runpy.run_module("zoo", run_name="__main__")
finally:
    pathlib.Path(folder, "seconds").write_text(str(clock() - start))
"""


def fit(tree: Path, model: str, data: str) -> tuple[float, float]:
    """Return the CPU seconds and the test score, or NaN for a model that refuses the task."""
    with TemporaryDirectory() as folder:
        own = {"PYTHONPATH": str(tree), "ZOO_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
        line = f"fit --model {model} --data {SETS[data]} --run_dir '{folder}/run'"
        command, place = [sys.executable, "-c", _TIMED, folder, line], os.environ["ZOO_DATA_DIR"]
        done = subprocess.run(command, cwd=place, env=os.environ | own, capture_output=True)
        if done.returncode:
            print(f"{model} on {data}: {done.stderr.decode()[-300:]}", file=sys.stderr)
            return float("nan"), float("nan")
        result = json.loads(Path(folder, "run", "result.json").read_bytes())
        return float(Path(folder, "seconds").read_bytes()), result["test"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--against", default=FIRST_RELEASE)
    options = parser.parse_args()
    with TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", options.against], cwd=ROOT)
        subprocess.run(["tar", "-xC", earlier], input=archive, check=True)
        fit(Path(earlier), "GCN", options.sets[0])  # compiles its modules
        units = [fit(Path(earlier), "GCN", data) for data in options.sets]
    print(f"| Model | {' | '.join(options.sets)} |\n|---|{'--:|' * len(units)}")
    print(f"| The earlier GCN | {' | '.join(f'{s:.1f} s; {score:.3f}' for s, score in units)} |")
    for model in options.models:
        fits = zip((fit(ROOT, model, data) for data in options.sets), units, strict=True)
        cells = (f"{s / unit:.1f}×; {score:.3f}" for (s, score), (unit, _) in fits)
        print(f"| {model} | {' | '.join(cells).replace('nan×; nan', '')} |", flush=True)


if __name__ == "__main__":
    main()
