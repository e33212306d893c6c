"""A fitted model on other data: its own encoding under any Trainer, and the graphs it refuses."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import Benchmark, GraphFiles, InMemory, UsageError
from tests.support.helpers import FILES, blobs, read_rows, trainer, write_folder, write_rows

X = np.random.RandomState(0).normal(50, 10, 200).round(3)
RING = [(row, (row + step) % 60) for row in range(60) for step in (1, 2, 3)]


def write_nodes(rows, path="nodes.csv", name="n{}".format):
    cells = [
        [name(row), X[row], "uvw"[row % 3], round(1000 + 3 * X[row] + row % 7, 2)] for row in rows
    ]
    write_rows(path, [["id", "size", "kind", "price"], *cells])


def write_edges(pairs, weight=None, path="edges.csv", name="n{}".format):
    cells = [[name(a), name(b), *([weight * (1 + a % 3)] if weight else [])] for a, b in pairs]
    write_rows(path, [["source", "target", "weight"][: 3 if weight else 2], *cells])


def predicted(model, *data, **options):
    return trainer().predict(model, *data, **options)[0]["prediction"]


def already_read(data):
    _ = data.spec
    return data


WAYS = {
    "positional": lambda model, data: predicted(model, data),
    "datamodule": lambda model, data: predicted(model, datamodule=data),
    "read before": lambda model, data: predicted(model, already_read(data)),
    "loader": lambda model, data: predicted(model, data.predict_dataloader()),
    "loaders": lambda model, data: predicted(model, dataloaders=[data.predict_dataloader()]),
    "ckpt_path": lambda _, data: predicted(zoo.MLP(data.spec), data, ckpt_path="m.ckpt"),
    "ckpt_path and loader": lambda _, data: predicted(
        zoo.MLP(data.spec), data.predict_dataloader(), ckpt_path="m.ckpt"
    ),
}


def fit_mlp(data):
    model, run = zoo.MLP(data.spec), trainer(max_epochs=3)
    run.fit(model, data)
    run.save_checkpoint("m.ckpt")
    return predicted(model, data)


@pytest.mark.parametrize("way", WAYS)
def test_new_rows_are_encoded_and_scaled_as_the_fitted_ones(way):
    write_nodes(range(60))
    expected = fit_mlp(GraphFiles("nodes.csv", target="price"))
    rows = [row for row in range(60) if X[row] > 48]
    write_nodes(rows)
    found = WAYS[way](
        zoo.MLP.load_from_checkpoint("m.ckpt"), GraphFiles("nodes.csv", target="price")
    )
    torch.testing.assert_close(found, expected[rows])


@pytest.mark.parametrize("way", ["positional", "loader", "ckpt_path"])
def test_a_graph_in_memory_gets_the_fitted_targets_units(way):
    x = blobs().x
    expected = fit_mlp(InMemory(Data(x, y=100 * x.sum(1) + 0.5)))
    y = x[:40].mean(1)
    found = WAYS[way](zoo.MLP.load_from_checkpoint("m.ckpt"), InMemory(Data(x[:40], y=y)))
    torch.testing.assert_close(found, expected[:40])


def test_a_fresh_test_loader_gets_the_fitted_split_and_units():
    write_nodes(range(60))
    fit_mlp(data := GraphFiles("nodes.csv", target="price"))
    model, other = (
        zoo.MLP.load_from_checkpoint("m.ckpt"),
        GraphFiles("nodes.csv", target="price", seed=3),
    )
    scores = [
        trainer().test(model, given, verbose=False) for given in (other.test_dataloader(), data)
    ]
    assert scores[0] == scores[1]


def test_weights_for_another_width_are_refused():
    fit_mlp(InMemory(blobs(width=6)))
    with pytest.raises(UsageError, match=r"MLP.load_from_checkpoint"):
        WAYS["ckpt_path"](None, InMemory(blobs(width=4)))


def fitted(model=zoo.GCN, **options):
    """Return a function that reads the files again, for a model that was fitted on them."""
    data = GraphFiles("nodes.csv", "edges.csv", target="price", **options)
    known = data.record_fit(model)

    def read(**more):
        new = GraphFiles("nodes.csv", "edges.csv", **more)
        new.use_spec(data.spec)
        new.use_records(known)
        return new.graph

    return read


@pytest.mark.parametrize(
    ("rows", "pairs", "weight", "message"),
    [
        (range(100, 108), [], 1, "these nodes have none"),
        (range(68), RING, 1, "8 of the 8 new nodes"),
        (range(61), RING, 1, "1 of the 1 new nodes"),
        (range(60), RING[:30], 1, "47 of the 60 nodes"),
        (range(60), RING[::6], 1, "1 neighbours on average, and had 6"),
        (range(60), RING, None, "--data.weight_column"),
        (range(60), RING, 100, "median edge weight is 200, and was 2"),
    ],
)
def test_a_graph_unlike_the_fitted_one_is_refused_unless_allowed(rows, pairs, weight, message):
    write_nodes(range(60))
    write_edges(RING, 1)
    read = fitted()
    write_nodes(rows)
    write_edges(pairs, weight)
    with pytest.raises(UsageError, match=f"{message}.*--allow_drift true"):
        read()
    assert len(read(allow_drift=True).x) == len(rows)


def test_graphs_like_the_fitted_one_are_served():
    write_nodes(range(60))
    write_edges(RING, 1)
    read, without_weights = fitted(), fitted(zoo.GAT)
    write_nodes(range(64))
    write_edges([*RING, (60, 1), (61, 2), (62, 60)], 2)
    assert len(read().x) == 64
    write_nodes(range(100, 160))
    write_edges([(100 + a, 100 + b) for a, b in RING[::2]])
    assert without_weights().edge_index.size(1) == 180


def test_weights_that_the_fit_did_not_have_are_left_out():
    write_nodes(range(60))
    write_edges(RING)
    read = fitted()
    write_edges(RING, 50)
    assert read().edge_weight is None


def test_positions_serve_the_fitted_graph_as_it_grows_and_no_other():
    write_nodes(range(60))
    write_edges(RING)
    read = fitted(structure="positions")
    write_nodes(range(63)[::-1])
    write_edges([(60, 1), (61, 2), (62, 3), *RING[5:]])
    assert len(read().x) == 63
    for name, pairs in (
        ("m{}".format, RING),
        ("n{}".format, [(7 * a % 60, 7 * b % 60) for a, b in RING]),
    ):
        write_nodes(range(60), name=name)
        write_edges(pairs, name=name)
        with pytest.raises(UsageError, match=r"another graph.*structure degrees"):
            read()


def test_too_few_rows_make_no_graph_of_nearest_rows():
    write_nodes(range(60))
    model = zoo.GCN(GraphFiles("nodes.csv", target="price").spec)
    write_nodes(range(8))
    with pytest.raises(UsageError, match=r"these 8 rows alone.*Add the fitted rows"):
        predicted(model, GraphFiles("nodes.csv"))
    assert len(predicted(model, GraphFiles("nodes.csv", allow_drift=True))) == 8


def test_the_fitted_edges_are_not_lent_to_other_nodes_with_the_same_numbers(cli):
    write_nodes(range(60), name=str)
    write_edges(RING, name=str)
    cli(f"fit --model GCN {FILES} --data.target price --trainer.max_epochs 1 --run_dir a")
    write_nodes(range(60), "copy.csv", name=str)
    write_nodes(range(100, 160), "new.csv", name=lambda row: row - 100)
    predict = "predict --ckpt_path a/best.ckpt --output out.csv --data.nodes"
    assert "Give their own edges" in cli(predict, "new.csv", status=2).err
    assert not Path("out.csv").exists()
    for flags in ("copy.csv", "new.csv --data.edges edges.csv", "new.csv --allow_drift true"):
        cli(f"{predict} {flags}")
        assert len(read_rows("out.csv")) == 60


def test_a_source_that_cannot_encode_as_the_fit_did_is_refused():
    write_nodes(range(60))
    fit_mlp(GraphFiles("nodes.csv", target="price"))
    with pytest.raises(UsageError, match="as a table too"):
        predicted(zoo.MLP.load_from_checkpoint("m.ckpt"), InMemory(Data(torch.rand(60, 4))))
    raw = InMemory(Data(Benchmark("Wine", scaling="none").graph.x))
    fit_mlp(Benchmark("Wine", scaling="columns"))
    with pytest.raises(UsageError, match="standardised"):
        predicted(zoo.MLP.load_from_checkpoint("m.ckpt"), raw)
    expected = fit_mlp(Benchmark("Wine", scaling="rows"))
    torch.testing.assert_close(predicted(zoo.MLP.load_from_checkpoint("m.ckpt"), raw), expected)


def test_coverage_from_the_source_is_not_claimed_for_the_target(cli):
    for name in ("source", "goal"):
        write_folder(name, 60)
    data = "--data DomainShift --data.source source --data.target goal"
    cli(f"fit --model GCN {data} --trainer.max_epochs 1 --diagnostics 0 --run_dir a")
    predict = "predict --ckpt_path a/best.ckpt --output out.csv --coverage 0.8"
    assert "--data.target_val" in cli(predict, status=2).err


def test_a_head_is_not_given_another_pooling(cli):
    write_rows("m.csv", [["smiles", "y"], *(["C" * size, size / 7] for size in range(1, 21))])
    data = "--data Molecules --data.path m.csv"
    cli(f"fit --model GCN {data} --trainer.max_epochs 1 --diagnostics 0 --run_dir a")
    test = "test --ckpt_path a/best.ckpt"
    assert "--model.pooling (it was mean)" in cli(test, "--model.pooling=sum", status=2).err
    assert cli(test, "--model.pooling=mean").out == cli(test).out
