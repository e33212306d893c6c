"""PyG data that is stored in a file, and read from it again."""

import os
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data

from datamodules import InMemory, Split, UsageError
from tests.support.graphs import from_nx, rings_and_trees
from tests.support.helpers import blobs
from tests.support.tables import assert_same_data

NODES = torch.arange(90)
GIVEN = {
    "one graph": lambda: InMemory(blobs(), classes=["a", "b", "c"]),
    "masks": lambda: InMemory(blobs().update({"train_mask": NODES < 9, "val_mask": NODES > 70})),
    "sparse": lambda: InMemory(
        blobs().update({"x": torch.eye(90).to_sparse(), "edge_weight": torch.rand(180) + 1})
    ),
    "no features": lambda: InMemory(Data(edge_index=blobs().edge_index, y=blobs().y)),
    "links": lambda: InMemory(Data(blobs().x, blobs().edge_index), task="link"),
    "a dict": lambda: InMemory(blobs(), split={"train": [0, 1, 2], "valid": NODES > 70}),
    "a Split": lambda: InMemory(blobs(), split=Split(NODES[:9], NODES[9:20], NODES[80:])),
    "many": lambda: InMemory([from_nx(nx.empty_graph(1), 3, y=1), *rings_and_trees(20)]),
    "sizes alone": lambda: InMemory([Data(num_nodes=1 + n, y=n % 2) for n in range(20)]),
    "a generator": lambda: InMemory(graph for graph in rings_and_trees(20)),
}


@pytest.mark.parametrize("kind", GIVEN)
def test_the_stored_file_and_a_copy_give_the_same_data(kind):
    data = GIVEN[kind]()
    stored = data.replace(**data.store_inputs(Path("kept")))
    assert stored.portable_arguments() == {"data": str(Path("kept/data.pt").absolute())}
    assert stored.store_inputs(Path("again")) == {}
    assert_same_data(stored, data)
    assert_same_data(data.replace(), data)


def test_a_slice_is_stored_without_the_rest_of_its_tensor():
    whole, rows = torch.randn(90_000, 6), torch.arange(90_000)
    data = InMemory(blobs().update({"x": whole[:90]}), split={"train": rows[:9]})
    assert Path(data.store_inputs(Path("kept"))["data"]).stat().st_size < 20_000


def test_a_subclass_that_makes_its_own_graph_stores_nothing():
    class Own(InMemory):
        def __init__(self, size):
            super().__init__(blobs(size))

    assert Own(30).store_inputs(Path("kept")) == {}


class Intruder:
    def __reduce__(self):
        return os.mkdir, ("intruded",)


@pytest.mark.parametrize("contents", [blobs(), Intruder(), {"x": torch.ones(3)}, [1]])
def test_another_file_is_refused_and_not_unpickled(contents):
    torch.save(contents, "other.pt")
    with pytest.raises(UsageError, match=r"other\.pt is not a file of graphs"):
        _ = InMemory("other.pt").graph
    assert not Path("intruded").exists()


def test_a_missing_file_is_named():
    with pytest.raises(UsageError, match=r"There is no file gone\.pt"):
        _ = InMemory("gone.pt").graph


def test_a_batch_is_taken_as_its_graphs():
    graphs = rings_and_trees(12)
    assert_same_data(InMemory(Batch.from_data_list(graphs)), InMemory(graphs))


def test_a_dataframe_is_sent_to_its_source():
    with pytest.raises(UsageError, match="GraphFiles"):
        InMemory(pd.DataFrame({"a": [1, 2]}))
