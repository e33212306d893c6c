"""Small tables for the tests of what columns are."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from datamodules import GraphFiles, UsageError

SIZE = 60
TEXT = "id,x\n007,1.5\nNA,\n"
COLUMNS = {"id": ["007", "NA"], "x": ["1.5", ""]}


def noise(size=SIZE, seed=0):
    return np.random.RandomState(seed).randn(size).round(3)


def load(columns, spec=None, edges=None, name="t.csv", sep=",", **options):
    """Write these columns, and return their datamodule."""
    pd.DataFrame(columns).to_csv(name, index=False, sep=sep)
    if edges is not None:
        pd.DataFrame(edges).to_csv("e.csv", index=False)
    data = GraphFiles(name, edges and "e.csv", **options)
    if spec is not None:
        data.use_spec(spec)
    return data


def labelled(size=SIZE, **columns):
    return {"x": noise(size), "label": (["no", "yes"] * size)[:size], **columns}


def contents(table):
    return {name: table.column(name) for name in table.header}


def linked_ids(graph):
    return {frozenset(graph.ids[end] for end in edge) for edge in graph.edge_index.T.tolist()}


def assert_same_data(data, other):
    assert data.spec == other.spec
    assert list(data.graph.ids) == list(other.graph.ids)
    for name in ("x", "y", "edge_index", "edge_weight", "edge_attr"):
        tensors = getattr(data.graph, name), getattr(other.graph, name)
        torch.testing.assert_close(*tensors, rtol=0, atol=0, equal_nan=True)
    assert [part.tolist() for part in data.split] == [part.tolist() for part in other.split]


def used(data):
    return [column["name"] for column in data.graph.encoding["columns"]]


def refusal(data):
    with pytest.raises(UsageError) as caught:
        _ = data.split
    return str(caught.value)


def offers(message):
    """Return each flag that a message prints with a value, as keyword arguments."""
    flags = re.findall(r"--data\.(\w+) ('.*?'(?=[ .,]|$)|\w+)", message)
    return [{name: yaml.safe_load(shlex.split(value)[0])} for name, value in flags]
