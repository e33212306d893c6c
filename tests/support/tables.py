"""Small tables for the tests of what columns are."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml

from datamodules import GraphFiles, UsageError

SIZE = 60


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
