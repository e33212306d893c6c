"""Labelled graphs of many kinds, on which a few-shot encoder can learn when to trust the edges."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.spatial.distance import pdist, squareform

from datamodules.graph import NodeGraph

_TRAITS = 12
Random = np.random.RandomState
Pair = tuple[np.ndarray, np.ndarray]  # for the traits and for the habits


def random_graph(random: Random) -> NodeGraph:
    """Return a graph of 150 to 2,000 nodes in 2 to 10 classes, whose every setting is drawn.

    Each node has two hidden vectors. Its *traits* scatter around its class, and its *habits* around
    a circle that has nothing to do with that. Both shape its edges and its features, which are
    words, numbers or absent.
    """
    size, count = int(_between(random, 150, 2000)), random.randint(2, 11)
    shares = random.dirichlet(np.full(count, _between(random, 1, 10)))
    y = np.r_[np.arange(count), random.choice(count, size - count, p=shares)]
    circles = random.randint(random.randint(2, 12), size=size)
    traits, habits = _clustered(random, y), _clustered(random, circles)
    hidden = np.c_[traits, _between(random, 0.2, 1.2) * habits]
    alike = random.beta(0.55, 0.55)  # graphs at either end are commoner than mixed ones
    edges, kind = _edges(random, (y, circles), (traits, habits), alike), random.rand()
    if kind < 0.75:
        x = _words(random, hidden, edges, copied=random.uniform(0, 0.1 + 0.5 * alike))
    else:
        x = _numbers(random, hidden) if kind < 0.92 else np.ones((size, 1))
    classes = [str(number) for number in range(count)]
    tensors = {"x": x.astype(np.float32), "y": y, "edge_index": edges}
    given: dict[str, Any] = {name: torch.from_numpy(array) for name, array in tensors.items()}
    return NodeGraph(**given, target_kind="multiclass" if count > 2 else "binary", classes=classes)


def _between(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _clustered(random: Random, group: np.ndarray) -> np.ndarray:
    """Return [N, traits] of variance 1: a group's centre, one of its subgroups', and noise."""
    groups, parts = group.max() + 1, int(_between(random, 1, 20))
    part = group * parts + random.randint(parts, size=len(group))
    weights = np.array([1, random.uniform(0, 2), random.uniform(0.1, 0.9)])
    terms = [random.randn(groups, _TRAITS)[group], random.randn(groups * parts, _TRAITS)[part]]
    terms.append(random.randn(len(group), _TRAITS))
    return np.tensordot(weights / np.linalg.norm(weights), terms, 1)


def _words(random: Random, hidden: np.ndarray, edges: np.ndarray, copied: float) -> np.ndarray:
    """Each node draws a text, whose words follow Zipf's law tilted by its hidden vectors.

    It also takes some words from its neighbours' texts, about `copied` for each of its own.
    """
    words = int(_between(random, 200, 1500))
    loadings = random.randn(hidden.shape[1], words) * random.gamma(2, 0.5, words)
    tilt = _between(random, 0.3, 1.5) * hidden @ loadings / np.sqrt(_TRAITS)
    rates = np.exp(tilt.clip(max=4)) / (np.arange(words) + 10) ** random.uniform(0.4, 1.1)
    lengths = _between(random, 6, 150) * random.lognormal(0, random.uniform(0.1, 0.9), len(hidden))
    counts = random.poisson(rates * (lengths / rates.sum(1))[:, None])
    linked = sp.csr_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(hidden),) * 2)
    linked += linked.T
    counts += random.poisson(copied * (linked @ counts) / linked.sum(1).clip(1)[:, None])
    return counts if random.rand() < 0.25 else counts > 0


def _numbers(random: Random, hidden: np.ndarray) -> np.ndarray:
    columns = int(_between(random, 1.5, 100))
    x = hidden @ random.randn(hidden.shape[1], columns) / np.sqrt(_TRAITS)
    return x + _between(random, 0.3, 3) * random.randn(*x.shape)


def _edges(random: Random, groups: Pair, hidden: Pair, alike: float) -> np.ndarray:
    """Return [2, E]. An edge follows traits, habits, a table of classes or popularity alone.

    The first motive has the share `alike`. Each node has its own shares, around the graph's.
    """
    y = groups[0]
    size, count = len(y), y.max() + 1
    popularity = (1 + random.pareto(random.uniform(1.2, 4), size)).clip(max=size / 10)
    wanted = _between(random, 0.8, 30) * popularity / popularity.mean()
    source = np.arange(size).repeat(random.poisson(wanted).clip(random.rand() < 0.7))
    shares = np.r_[alike, (1 - alike) * random.dirichlet([1.5, 1, 1])]
    own = random.dirichlet(1e-3 + _between(random, 2, 30) * shares, size)
    motive = (random.rand(len(source), 1) > own.cumsum(1)[source, :3]).sum(1)
    table = random.uniform(0, 2) * random.randn(count, count) - np.eye(count)
    near = []
    for group, vectors in zip(groups, hidden, strict=True):
        gaps = squareform(pdist(vectors, "sqeuclidean")) / _TRAITS
        near.append(
            random.uniform(0, 5) * (group[:, None] == group) - _between(random, 2, 12) * gaps
        )
    target = np.empty_like(source)
    for number, logits in enumerate([*near, table[y][:, y], np.zeros((size, size))]):
        logits = logits + np.log(popularity)
        np.fill_diagonal(logits, -np.inf)
        weights = np.exp(logits - logits.max(1, keepdims=True))
        # One search serves all rows: row i's cumulative shares run from i to i + 1.
        bounds = (weights / weights.sum(1, keepdims=True)).cumsum()
        chosen = source[motive == number]
        found = bounds.searchsorted(chosen + random.rand(len(chosen))) - size * chosen
        target[motive == number] = found.clip(0, size - 1)
    return np.stack([source, target])
