"""Fit untuned models and a random forest on small assays; prints the table of docs/molecules.md.

    python benchmarks/assays.py [--models NAME ...] [--runs DIR]

Finished runs are kept, so the command can be stopped and repeated. Every fit starts from an empty
cache and has one thread. Its time is the CPU time from the SMILES strings to the test score.
"""

import argparse
import json
import os
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from accuracy import summary
from rdkit import Chem
from rdkit.Chem.Descriptors import CalcMolDescriptors
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from results import markdown
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import zoo
from datamodules import Benchmark
from datamodules.benchmarks import raw_files
from datamodules.benchmarks.catalogue import CATALOGUE

SETS = {"ESOL": "RMSE ↓", "FreeSolv": "RMSE ↓", "BBBP": "ROC-AUC ↑"}
SEEDS, TREES = range(3), 500


def forest(name: str, seed: int, folder: Path) -> dict:
    """scikit-learn's forest on Morgan counts and all of RDKit's descriptors."""
    data, counts = Benchmark(name, split="scaffold"), GetMorganGenerator(radius=2, fpSize=2048)
    table = pd.read_csv(next(raw_files.locate(name, CATALOGUE[name]).glob("*.csv")))
    x = np.zeros((len(table), 2048 + len(CalcMolDescriptors(Chem.MolFromSmiles("C")))))
    for row in torch.cat(data.split).tolist():
        molecule = Chem.MolFromSmiles(table["smiles"][row])
        described = CalcMolDescriptors(molecule, missingVal=0).values()
        x[row] = [*counts.GetCountFingerprintAsNumPy(molecule), *described]
    x, y = np.nan_to_num(x).clip(-1e30, 1e30), table[data.spec["targets"][0]].to_numpy()
    train, *scored = (part.numpy() for part in data.split)
    if data.spec["target_kind"] == "regression":
        model = RandomForestRegressor(TREES, random_state=seed).fit(x[train], y[train])
        scores = [root_mean_squared_error(y[part], model.predict(x[part])) for part in scored]
    else:
        model = RandomForestClassifier(TREES, random_state=seed).fit(x[train], y[train])
        scores = [roc_auc_score(y[part], model.predict_proba(x[part])[:, 1]) for part in scored]
    return {"metric": data.spec["metric"], "val": scores[0], "test": scores[1]}


def untuned(model: str, name: str, seed: int, folder: Path) -> dict:
    data = Benchmark(name, split="scaffold")
    return zoo.fit(model, data, seed=seed, run_dir=folder).result


MODELS: dict[str, Callable[[str, int, Path], dict]] = {
    "GSSC": partial(untuned, "GSSC"),
    "GIN": partial(untuned, "GIN"),
    "Trees": partial(untuned, "Trees"),
    "Random forest": forest,
}


def result_of(model: str, name: str, seed: int, runs: Path) -> dict:
    file = (folder := runs / name / model / str(seed)) / "timed.json"
    if not file.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with TemporaryDirectory() as cache, patch.dict(os.environ, ZOO_CACHE_DIR=cache):
            start = time.process_time()
            result = MODELS[model](name, seed, folder) | {"seconds": time.process_time() - start}
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def cell(results: list[dict]) -> str:
    seconds = statistics.mean(result["seconds"] for result in results)
    return f"{summary(results, 'test', 3)}<br>{seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--runs", type=Path, default=Path("runs/assays"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    lines = [["Model", *(f"{name}, {score}" for name, score in SETS.items())]]
    for model in options.models:
        found = ([result_of(model, name, seed, options.runs) for seed in SEEDS] for name in SETS)
        lines.append([model, *map(cell, found)])
    print(markdown(iter(lines)))


if __name__ == "__main__":
    main()
