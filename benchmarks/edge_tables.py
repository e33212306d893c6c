"""Print the figures of docs/edge-tables.md. The data lies in ZOO_DATA_DIR.

python benchmarks/edge_tables.py movielens [MODEL ...]   # movielens_small/ratings.csv
python benchmarks/edge_tables.py bitcoin [MODEL ...]     # bitcoin_otc/soc-sign-bitcoinotc.csv
python benchmarks/edge_tables.py scale [MODEL]           # 100,000 × 20,000, generated
"""

import argparse
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

import zoo
from datamodules import GraphFiles
from zoo.runs.scoring import peak_memory_mb

DATA = Path(os.environ.get("ZOO_DATA_DIR", "data"))
VARIANTS: dict[str, dict[str, Any]] = {"EASE-recent": {"half_life": 3.0}}


def runs(name: str, data: GraphFiles, seeds: int, **more: Any) -> Iterator[zoo.Run]:
    model = name.partition("-")[0]
    for seed in range(1 if model in ("Popularity", "EASE") else seeds):
        with TemporaryDirectory() as folder:
            more |= {"model_options": VARIANTS.get(name), "diagnostics": 0}
            yield zoo.fit(model, data, seed=seed, run_dir=folder, **more)


def show(name: str, rows: list[dict[str, float]]) -> None:
    table = pd.DataFrame(rows)
    spread = [f" ± {value:.4f}" * (len(rows) > 1) for value in table.std()]
    cells = (f"{k} {v:.4f}{s}" for (k, v), s in zip(table.mean().items(), spread, strict=True))
    print(f"{name}: {', '.join(cells)}", flush=True)


def by_time(table: pd.DataFrame, times: pd.Series, counts: Any) -> list[pd.DataFrame]:
    """Cut 70/10/20, given each row's rank in time from 1, and the number of rows ranked."""
    part = sum((times > np.rint(share * counts)).astype(int) for share in (0.7, 0.7 + 0.1))
    return [table[part == number] for number in range(3)]


def plain_ndcg(scores: pd.DataFrame, known: pd.DataFrame, test: pd.DataFrame) -> float:
    """NDCG@10 from a dense table of users by films, with none of the project's code."""
    gains, seen, found = 1 / np.log2(np.arange(2, 12)), known.groupby("userId").movieId, []
    for user, films in test.groupby("userId").movieId:
        listed = scores.loc[user].drop(seen.get_group(user), errors="ignore").nlargest(10).index
        found.append(gains @ listed.isin(films) / gains[: len(films)].sum())
    return float(np.mean(found))


def plain_ease(x: pd.DataFrame, run: zoo.Run) -> pd.DataFrame:
    links = x.to_numpy(np.float32)
    ridge = np.float32(run.model.state_dict()["ridge"]) * np.eye(x.shape[1], dtype=np.float32)
    inverse = np.linalg.inv(links.T @ links + ridge)
    return x - links @ inverse / inverse.diagonal()


def plain_light_gcn(x: pd.DataFrame, run: zoo.Run) -> pd.DataFrame:
    """Only the learned embeddings are taken from the run. Their rows are sorted by id."""
    names = [f"user:{n}" for n in x.index] + [f"movie:{n}" for n in x.columns]
    start = run.model.state_dict()["embedding"].numpy()[np.argsort(np.argsort(names))]
    links = x.to_numpy(float)
    spread = links / np.sqrt(np.outer(links.sum(1), links.sum(0)))
    layers = [(start[: len(x)], start[len(x) :])]
    for _ in range(run.model.hparams["num_layers"]):
        layers.append((spread @ layers[-1][1], spread.T @ layers[-1][0]))
    users, films = map(sum, zip(*layers, strict=True))
    return pd.DataFrame(users @ films.T, x.index, x.columns)


def movielens(models: list[str], seeds: int) -> None:
    path = DATA / "movielens_small/ratings.csv"
    table = pd.read_csv(path)
    times = table.groupby("userId").timestamp
    train, val, test = by_time(table, times.rank(method="min"), times.transform("size"))
    x = train.assign(link=1).pivot_table("link", "userId", "movieId", fill_value=0)
    plain: dict[str, Callable[..., pd.DataFrame]] = {
        "EASE": plain_ease,
        "LightGCN": plain_light_gcn,
    }
    for name in models or ["Popularity", "EASE", "EASE-recent", "LightGCN", "Trees", "GCN"]:
        rows = []
        for run in runs(name, GraphFiles(edges=path, bipartite=True, split="time"), seeds):
            keys = "val/ndcg@10", "test/ndcg@10", "test/recall@20", "test/mrr@10"
            rows.append({key: run.result["scores"][key] for key in keys})
            rows[-1]["seconds"] = run.result["seconds"]
            if name in plain:
                scores = plain[name](x, run)
                rows[-1]["independent"] = plain_ndcg(scores, pd.concat([train, val]), test)
        show(name, rows)


def bitcoin(models: list[str], seeds: int) -> None:
    names = ["source", "target", "trust", "time"]
    table = pd.read_csv(DATA / "bitcoin_otc/soc-sign-bitcoinotc.csv", names=names)
    train, _, test = by_time(table, table.time.rank(method="min"), len(table))
    guesses = {"training mean": train.trust.mean(), "training median": train.trust.median()}
    for end in ("source", "target"):
        means = test[end].map(train.groupby(end).trust.mean())
        guesses[f"the {end}'s mean"] = means.fillna(train.trust.mean())
    for name, guess in guesses.items():
        errors = test.trust - guess
        show(name, [{"test/mae": errors.abs().mean(), "test/rmse": (errors**2).mean() ** 0.5}])
    options = {"target": "trust", "target_kind": "regression", "directed": True, "split": "time"}
    for name in models or ["Popularity", "Trees", "GCN"]:
        results = (
            run.result["scores"] for run in runs(name, GraphFiles(edges=table, **options), seeds)
        )
        show(name, [{k: s[k] for k in ("val/mae", "test/mae", "test/rmse")} for s in results])


def scale(models: list[str], seeds: int) -> None:
    """One epoch, a validation and a test, and then ten suggestions for each user."""
    users, items, each = 100_000, 20_000, 10
    random = np.random.RandomState(0)
    chosen = (items * random.rand(users * each) ** 2).astype(int)
    columns = {
        "user": np.arange(users).repeat(each),
        "item": chosen,
        "time": random.rand(len(chosen)),
    }
    data = GraphFiles(edges=pd.DataFrame(columns), bipartite=True, split="time")
    began = time.process_time()
    try:
        for run in runs((models or ["LightGCN"])[0], data, 1, max_epochs=1):
            print(f"Fitted after {time.process_time() - began:.0f} s; {len(run.predict()):,} rows")
    except zoo.UsageError as error:
        print(error)
    print(f"{time.process_time() - began:.0f} CPU seconds, at most {peak_memory_mb():,.0f} MB")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (movielens, bitcoin, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    studies[given.study](given.models, given.seeds)
