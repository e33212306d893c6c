"""Small edge tables, with something to learn from their ends, their times and their values."""

import numpy as np
import pandas as pd

from tests.support.easy import SMALL
from tests.support.helpers import blobs
from tests.support.models import RECOMMENDERS

LINK_MODELS = SMALL | {name: {} for name in RECOMMENDERS}


def ratings(users=40, films=60, each=10, seed=0):
    """Each user keeps to one of three genres, and odd films get higher ratings."""
    random, rows = np.random.RandomState(seed), []
    for user in range(1, users + 1):
        chosen = random.permutation(np.arange(1 + user % 3, films + 1, 3))[:each]
        times = np.sort(random.choice(10_000, len(chosen), replace=False))
        for film, time in zip(chosen, times, strict=True):
            rows.append((user, film, 2 + 2 * (film % 2) + random.randint(3) / 4, time))
    return pd.DataFrame(rows, columns=["user", "film", "rating", "time"])


def trust(size=40, rows=400, seed=0):
    """Links lead from lower to higher numbers, and odd nodes are distrusted."""
    random = np.random.RandomState(seed)
    ends = np.sort(random.randint(size, size=(rows, 2)), axis=1)
    table = pd.DataFrame(ends[ends[:, 0] != ends[:, 1]], columns=["source", "target"])
    table = table.drop_duplicates(ignore_index=True)
    table["trust"] = 3 - 6 * (table.target % 2) + random.randn(len(table)).round(2) / 4
    return table.assign(time=np.arange(len(table)))


def write_tables():
    ratings().to_csv("ratings.csv", index=False)
    trust().to_csv("trust.csv", index=False)
    films = pd.DataFrame({"film": range(1, 64), "genre": ["drama", "comedy", "horror"] * 21})
    films.to_csv("films.csv", index=False)


def dated_nodes():
    graph = blobs(60, 3)
    days = pd.date_range("2020-01-01", periods=60).strftime("%d/%m/%Y")
    nodes = pd.DataFrame({"id": range(60), "a": graph.x[:, 0], "date": days, "label": graph.y})
    edges = pd.DataFrame(graph.edge_index.T, columns=["source", "target"])
    return nodes.assign(city=["x", "y"] * 30), edges
