"""A small graph in two instalments."""

import numpy as np
import pandas as pd

OLD = 60


def tables(size=66, old=OLD):
    """Return the old nodes and edges, and the new ones."""
    rng = np.random.default_rng(0)
    kind = np.arange(size) % 2
    nodes = pd.DataFrame(
        {"id": [f"n{i}" for i in range(size)], "size": rng.normal(kind, 2).round(2)}
    )
    nodes = nodes.assign(town=rng.choice(["rome", "oslo"], size), label=np.array(["a", "b"])[kind])
    ends = np.array([(i, j) for i in range(size) for j in (i - 2, i - 6) if j >= 0])
    edges = pd.DataFrame(nodes["id"].to_numpy()[ends], columns=["source", "target"])
    edges["weight"], early = rng.integers(2, 9, len(edges)) / 2, ends[:, 0] < old
    return nodes[:old], edges[early], nodes[old:].drop(columns="label"), edges[~early]
