"""Data whose labels have one known cause, among decoys that look just like it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

import zoo
from datamodules import GraphFiles, Molecules

_ELEMENTS = ["C", "N", "O", "P", "B", "[SiH2]", "[Se]", "[GeH2]", "[AsH]", "[Te]"]


class Planted(NamedTuple):
    """`causes` has the names that count as the reason for each item's `label`."""

    data: object
    labels: dict[str, str]
    causes: dict[str, set[str]]


def _graph(rng, size, degree):
    ids = np.array([f"n{i}" for i in range(size)])
    ends = np.unique(np.sort(rng.integers(size, size=(size * degree // 2, 2))), axis=0)
    ends = ends[ends[:, 0] != ends[:, 1]]
    return ids, ends, pd.DataFrame(ids[ends], columns=["source", "target"])


def _planted(data, ids, yes, causes):
    return Planted(data, dict(zip(ids, np.where(yes, "yes", "no"), strict=True)), causes)


def column(size=1500, width=12):
    """The label is the sign of one of a node's columns. The others and the edges are noise."""
    rng = np.random.default_rng(0)
    ids, _, edges = _graph(rng, size, 4)
    nodes = pd.DataFrame(rng.normal(size=(size, width)).round(3)).add_prefix("c")
    yes = (nodes["c5"] > 0).to_numpy()
    nodes = nodes.assign(id=ids, label=np.where(yes, "yes", "no"))
    data = GraphFiles(nodes, edges, target="label", numeric=["c5"], metric="accuracy")
    return _planted(data, ids, yes, {node: {"c5"} for node in ids})


def neighbour(size=500, width=16):
    """A node is flagged if a neighbour has the first of some equally rare marks."""
    rng = np.random.default_rng(0)
    ids, ends, edges = _graph(rng, size, 10)
    marks, causes = rng.random((size, width)) < 0.06, {}
    for node, other in [*ends, *ends[:, ::-1]]:
        if marks[other, 0]:
            causes.setdefault(ids[node], set()).add(ids[other])
    yes = np.isin(ids, list(causes))
    nodes = pd.DataFrame(marks.astype(int)).add_prefix("mark")
    nodes = nodes.assign(id=ids, label=np.where(yes, "yes", "no"))
    # With two such neighbours, neither is the cause.
    alone = {node: own for node, own in causes.items() if len(own) == 1}
    return _planted(GraphFiles(nodes, edges, target="label", metric="accuracy"), ids, yes, alone)


def atom(size=300):
    """A chain is active if sulphur is among its atoms. Most of the others are no carbon either."""
    rng = np.random.default_rng(0)
    ids, rows, causes = [f"m{i}" for i in range(size)], [], {}
    for number, name in enumerate(ids):
        atoms = rng.choice(_ELEMENTS, rng.integers(12, 17)).tolist()
        if number % 2:
            atoms[place := rng.integers(len(atoms))] = "S"
            causes[name] = {f"S{place}"}
        rows.append("".join(atoms))
    yes = np.arange(size) % 2 == 1
    table = pd.DataFrame({"id": ids, "smiles": rows, "label": np.where(yes, "yes", "no")})
    data = Molecules(table, target="label", split="60/20/20", metric="accuracy")
    return _planted(data, ids, yes, causes)


TASKS = {"column": column, "neighbour": neighbour, "atom": atom}


def rightly_predicted(run, task):
    """The test items that have a cause, and for which the run gives their label."""
    said = run.predict().set_index("id")["prediction"]
    tested = (run.data.graph.ids[row] for row in run.data.split.test.tolist())
    return [item for item in tested if item in task.causes and said[item] == task.labels[item]]


def share_found(run, task, items):
    """The share of the `items` whose cause is in the first three rows, of whatever kind."""
    if not items:
        return float("nan")
    why = run.explain(items)
    first = why[(why["rank"] <= 3) & (why["effect"] != 0)].groupby("id")["name"].agg(set)
    return np.mean([bool(first.get(item, set()) & task.causes[item]) for item in items])


def share_by_chance(run, task, items, draws):
    """The same with untrained weights. One draw of them favours the same cause in every item."""
    each = (share_found(untrained(run, seed), task, items[seed::draws]) for seed in range(draws))
    return np.nanmean(list(each))


def untrained(run, seed):
    """The same model with fresh weights. What they leave at zero is drawn too, or all would tie."""
    stored, model = torch.load(run.checkpoint, weights_only=True), run.model
    torch.manual_seed(seed)
    fresh = type(model)(**model.hparams)
    weights = {
        name: own.detach() if own.any() else 0.1 * torch.randn_like(own)
        for name, own in fresh.named_parameters()
    }
    stored["state_dict"] |= weights or fresh.state_dict()
    stored["zoo"].pop("spreading", None)
    torch.save(stored, path := run.folder / f"untrained{seed}.ckpt")
    return zoo.load(path)
