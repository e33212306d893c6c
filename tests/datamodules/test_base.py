"""The contract of every datamodule: its arguments, its stored inputs, and its spec."""

import pickle
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pandas as pd
import pytest
import torch
from jsonargparse import ArgumentParser
from pytorch_lightning import LightningModule, seed_everything

import zoo
from datamodules import (
    Benchmark,
    Eigenpairs,
    GraphDataModule,
    GraphFiles,
    InMemory,
    NodeGraph,
    Spec,
    UsageError,
)
from datamodules.cache import fingerprint
from datamodules.edges import degree_features
from datamodules.files.encoders.structure import structure_features
from tests.support.easy import Easy
from tests.support.helpers import blobs, trainer, write_files


class Plain(GraphDataModule):
    """A user's source, which knows nothing of options, and has a seed of its own."""

    def __init__(self, size, seed=7):
        super().__init__()
        self.size, self.seed = size, seed

    def read(self, spec):
        graph = blobs(self.size, seed=self.seed)
        return NodeGraph(x=graph.x, y=graph.y, target_kind="multiclass", classes=list("abc"))


def listed(data):
    return [part.tolist() for part in data.split]


def test_a_plain_constructors_arguments_are_recorded_and_replaced():
    data = pickle.loads(pickle.dumps(Plain(30)))
    assert data.given_arguments == {"size": 30}
    other = data.replace(seed=8)
    assert other.given_arguments == {"size": 30, "seed": 8} and other.split_seed == data.split_seed
    assert torch.equal(other.graph.x, blobs(30, seed=8).x)


def test_a_copy_takes_the_seed_of_its_time_unless_one_was_given():
    seed_everything(1)
    free, pinned = InMemory(blobs()), InMemory(blobs(), seed=1)
    seed_everything(2)
    assert listed(free) == listed(pinned) == listed(pinned.replace())
    assert listed(free.replace()) == listed(InMemory(blobs(), seed=2)) != listed(free)


def test_a_copy_has_forgotten_the_fitted_model():
    data = InMemory(blobs())
    data.use_spec(InMemory(blobs(), seed=5, directed=True).spec)
    assert (data.split_seed, data.directed) == (5, True)
    assert data.replace().spec == InMemory(blobs()).spec


def test_numpy_arguments_are_recorded_as_plain_values():
    given = Benchmark("Wine", seed=np.int64(3), num_neighbors=np.array([2, 2])).given_arguments
    assert repr(given) == repr({"name": "Wine", "seed": 3, "num_neighbors": [2, 2]})


def test_a_split_as_a_series_is_copied_and_stored():
    parts = pd.Series(["train", "train", "val", "test"], index=[4, 0, 2, 9])
    data = InMemory(blobs(), split=parts)
    parts[:] = "test"
    stored = data.store_inputs(Path("kept"))
    assert stored["split"] == str(Path("kept/split.parquet").absolute())
    for each in (data, data.replace(), data.replace(**stored)):
        assert listed(each) == [[0, 4], [2], [9]]


def test_files_are_named_from_any_folder_and_are_not_copied():
    write_files()
    data = GraphFiles("nodes.csv", Path("edges.csv"), split="parts.csv")
    names = {"nodes": "nodes.csv", "edges": "edges.csv", "split": "parts.csv"}
    assert data.portable_arguments() == {key: str(Path.cwd() / n) for key, n in names.items()}
    assert data.store_inputs(Path("kept")) == {} and not Path("kept").exists()


def test_what_differs_only_in_its_split_is_read_and_precomputed_once():
    write_files()
    first = GraphFiles(pd.read_csv("nodes.csv", dtype=str, na_filter=False), "edges.csv")
    table = pd.read_csv("nodes.csv", dtype=str, na_filter=False).assign(a=range(60))
    others = [first.replace(seed=1, split="50/25/25"), first.replace(directed=True)]
    sources, shelf = [first, *others, first.replace(nodes=table)], {}
    for data in sources:
        data.share_reading(shelf)
    assert [data.graph is first.graph for data in sources] == [True, True, False, False]
    assert others[0].precompute([Eigenpairs(2)]) is first.precompute([Eigenpairs(2)])
    assert listed(others[0]) == listed(others[0].replace()) != listed(first)


def test_a_loader_takes_steps_without_a_trainer():
    data = InMemory(blobs())
    (batch,) = data.dataloader("val", [Eigenpairs(2)])
    assert torch.equal(batch.target_index, data.split.val)
    assert batch.eigenvectors is data.precompute([Eigenpairs(2)]).eigenvectors
    assert "eigenvectors" not in next(iter(data.val_dataloader()))


def test_features_from_edges_know_nothing_of_the_held_out_ones():
    write_files()
    data = GraphFiles(edges="edges.csv", structure="degrees")
    whole, served = data.cleaned_graph.edge_index, data.graph.edge_index
    assert data.spec["level"] == "link" and served.size(1) < whole.size(1)
    assert torch.equal(data.graph.x, degree_features(served, 60))
    # Stored comparisons hold this hash.
    x = structure_features("degrees", whole, data.graph.ids)
    assert data.fingerprint_inputs() == fingerprint(x, whole, None, None, "(0.0, 0.0)")[:16]


def test_drift_is_refused_only_for_a_fitted_model_that_does_not_allow_it(caplog):
    fresh, strict, lenient = (InMemory(blobs(), allow_drift=n == 2) for n in range(3))
    for data in (strict, lenient):
        data.use_spec(InMemory(blobs()).spec)
    with pytest.raises(UsageError, match=r"^Odd\. --allow_drift true"):
        strict.refuse_drift("Odd.")
    for data in (fresh, lenient):
        data.refuse_drift("Odd.")
    assert caplog.messages.count("Odd.") == 2


@pytest.mark.parametrize(
    "options", [{}, {"target": "value", "many": "graphs"}, {"task": "link"}], ids=str
)
def test_a_spec_has_the_declared_keys_and_types_and_can_be_linked(options):
    spec = Easy(**options).spec
    assert Spec.__required_keys__ <= spec.keys() <= get_type_hints(Spec).keys()
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--spec", type=Spec)
    assert parser.parse_object({"spec": dict(spec)}).spec == spec
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(zoo.Method, "model")
    parser.add_subclass_arguments(GraphDataModule, "data")
    parser.link_arguments("data.spec", "model.init_args.spec", apply_on="instantiate")
    flags = [f"--data.{name}={value}" for name, value in options.items()]
    config = parser.parse_args(["--model=zoo.GCN", "--data=tests.support.easy.Easy", *flags])
    assert parser.instantiate(config).model.spec == spec


def test_it_serves_anyones_lightning_module():
    class Theirs(LightningModule):
        def test_step(self, batch):
            seen.append(batch)

    seen, data = [], Benchmark("Wine")
    trainer().test(Theirs(), data, verbose=False)
    assert seen[0].x is data.graph.x and seen[0].num_edges > 0
    assert torch.equal(seen[0].y, data.graph.y[data.split.test])


def test_an_option_cannot_be_set_afterwards():
    data = Benchmark("Wine")
    with pytest.raises(UsageError, match=r"replace\(batch_size="):
        data.batch_size = 8


def test_a_source_shows_as_its_call():
    data = GraphFiles(pd.DataFrame({"a": [1, 2]}), target="a", seed=3)
    assert repr(data) == "GraphFiles(nodes=<DataFrame>, target='a', seed=3)"


@pytest.mark.parametrize("split", [0.8, (0.6, 0.2, 0.2), [60, 20, 20]])
def test_shares_as_numbers_are_told_their_spelling(split):
    with pytest.raises(UsageError, match="60/20/20"):
        Benchmark("Wine", split=split)
