"""Rank Cora's held-out links against hard negatives; prints a table of docs/results.md.

    python benchmarks/hard_links.py [--runs DIR]

Finished runs are kept, and shared with `accuracy.py`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from accuracy import Row, results_of, rows, summary
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

import zoo
from datamodules import Benchmark

NEGATIVES = 250  # for each end of a link
RESTART = 0.15
MODELS = {
    "gpm": "GPM",
    "gpm-no-paths": "GPM without `link_paths`",
    "gcn": "GCN",
    "gcn-no-paths": "GCN without `link_paths`",
    "trees": "Trees",
}


def adjacency(pairs: pd.DataFrame, size: int) -> np.ndarray:
    linked = np.zeros((size, size))
    linked[pairs.source, pairs.target] = linked[pairs.target, pairs.source] = 1
    return linked


def hard_pairs(split: pd.DataFrame, x: np.ndarray) -> np.ndarray:
    """Return [P, 1 + 2 · NEGATIVES, 2]: each test link, and then its negatives.

    As in HeaRT (Li et al., 2023), a negative keeps one end. Its other end is among those that
    resource allocation, personalised PageRank or the features' cosine ranks highest.
    """
    links, size = split[split.label == 1], len(x)
    known, tested = adjacency(links[links.split == "train"], size), links[links.split == "test"]
    step = known / known.sum(1, keepdims=True).clip(1)
    taken = adjacency(links, size) + np.eye(size) > 0
    guesses = known @ step, np.linalg.inv(np.eye(size) - (1 - RESTART) * step), x @ x.T
    ranks = [
        np.where(useful := ~taken & (guess > 1e-12), rankdata(-guess * useful, "max", axis=1), size)
        for guess in guesses
    ]
    order = np.minimum.reduce(ranks) + taken + np.random.RandomState(0).rand(size, size)
    hardest, ends = order.argsort(1)[:, :NEGATIVES], tested[["source", "target"]].to_numpy()
    negatives = np.stack(np.broadcast_arrays(ends[..., None], hardest[ends]), axis=-1)
    return np.concatenate([ends[:, None], negatives.reshape(len(ends), -1, 2)], axis=1)


def ranking(scores: np.ndarray) -> dict[str, float]:
    """Each row has a link's score first. A tie counts half."""
    rank = rankdata(-scores, axis=1)[:, 0]
    return {"mrr": (1 / rank).mean(), "hits": (rank <= 20).mean()}


def measure(recipes: dict[str, Row], run: int, runs: Path) -> Iterator[dict]:
    """Yield the scores of each model's run, and then those of Adamic–Adar on the same split."""
    folders = [runs / row.name / str(row.seeds[run]) for row in recipes.values()]
    split, *others = (pd.read_csv(folder / "split.csv") for folder in folders)
    assert all(split.equals(other) for other in others)
    x = torch.nn.functional.normalize(Benchmark("Cora").graph.x).double().numpy()
    pairs = hard_pairs(split, x)
    table = pd.DataFrame(pairs.reshape(-1, 2), columns=["source", "target"])
    for loaded in map(zoo.load, folders):
        scores = loaded.predict(pairs=table)["score"].to_numpy().reshape(pairs.shape[:2])
        yield loaded.result | ranking(scores)
    known, test = adjacency(split[split.split == "train"], len(x)), split[split.split == "test"]
    index = known / np.log(known.sum(0).clip(2)) @ known
    auc = roc_auc_score(test.label, index[test.source, test.target])
    yield {"metric": "roc_auc", "test": auc} | ranking(index[pairs[..., 0], pairs[..., 1]].round(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    runs, known = parser.parse_args().runs, {row.name: row for row in rows()}
    recipes = {title: known[f"cora-link/{name}"] for name, title in MODELS.items()}
    count = min(len(results_of(row, None, runs)) for row in recipes.values())
    columns = [list(measure(recipes, run, runs)) for run in range(count)]
    print("| Model | ROC-AUC, random negatives | MRR, hard negatives | Hits@20, hard negatives |")
    print("|---|--:|--:|--:|")
    for title, *results in zip([*recipes, "Adamic–Adar"], *columns, strict=True):
        cells = (summary(results, key, 3) for key in ("test", "mrr", "hits"))
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
