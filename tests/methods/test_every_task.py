"""Every method and task from Python, with a plain Trainer."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import InMemory, UsageError
from tests.support.helpers import blobs, trainer
from tests.support.models import MODELS, general_models, make
from zoo.testing import check_method


def with_target(kind):
    graph = blobs(classes=2 if kind == "binary" else 3)
    if kind == "multilabel":
        graph.y = torch.stack([graph.y == 0, graph.y != 1], dim=1).float()
    elif kind == "regression":
        graph.y = torch.stack([1e6 + 50 * graph.y.double(), -graph.y.double()], dim=1)
    if graph.y.dim() == 2:
        graph.y[::7, 0] = torch.nan
    return graph


def predictions(model, data):
    return trainer().predict(model, data)[0]["prediction"]


@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_the_contract(name):
    # NumPy's numbers must not reach the checkpoint, which would then not open safely.
    rate = "feature_fraction" if name == "Trees" else "dropout"
    numbers = {"lr": np.float64(0.02), rate: np.float32(0.25)}
    outcomes = check_method(getattr(zoo, name.partition("-")[0]), **MODELS[name], **numbers)
    tasks = "nodes, links" if "FGL" in name else "nodes, links, graphs"
    if name.startswith(("FGL", "IDGL-ANCH")):
        assert outcomes.pop("relabelling_changes_nothing").startswith("excepted (its ")
    assert set(outcomes.values()) == {f"passed on {tasks}"}


def test_no_built_in_method_is_left_out():
    assert MODELS.keys() >= general_models().keys()


@pytest.mark.parametrize("kind", ["binary", "multilabel", "regression"])
@pytest.mark.parametrize("name", MODELS)
def test_it_learns(name, kind):
    data = InMemory(with_target(kind))
    assert data.spec["target_kind"] == kind
    model, run = make(name, data, lr=0.03), trainer(max_epochs=30, check_val_every_n_epoch=30)
    run.fit(model, data)
    scores = run.test(model, data, verbose=False)[0]
    if kind == "regression":
        assert scores["test/r2"] > 0.5
        errors = (predictions(model, data) - data.graph.y)[data.split.test].abs()
        assert scores["test/mae"] == pytest.approx(float(errors.nanmean(0).mean()), rel=1e-4)
    else:
        assert scores["test/accuracy"] > 0.8 and scores["test/roc_auc"] > 0.9


@pytest.mark.parametrize("edges", [None, torch.empty(2, 0, dtype=torch.long)], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_a_tiny_table_or_edgeless_graph_trains(name, edges):
    data = InMemory(Data(torch.eye(6, 3), edges, y=torch.arange(6) % 2))
    model = make(name, data)
    trainer().validate(model, data, verbose=False)  # what it memoises must serve training too
    trainer(max_epochs=2).fit(model, data)
    assert predictions(model, data).isfinite().all()


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
@pytest.mark.parametrize(
    ("name", "tile"),
    [
        *((name, 384) for name in ("GCN", "GAT", "GPM", "FGL", "FGL-attention", "AgentGFM")),
        *((name, tile) for name in ("IDGL", "IDGL-ANCH") for tile in (32, 384)),
    ],
)
def test_other_precisions(name, precision, tile, monkeypatch):
    monkeypatch.setattr("zoo.methods.idgl.graphs.TILE", tile)
    graph = blobs(width=40)
    graph.x *= torch.rand_like(graph.x) < 0.1
    data = InMemory(graph)
    run = trainer(max_epochs=2, precision=precision)
    run.fit(
        make(name, data, **{"dropout" if "GPM" in name or "GFM" in name else "input_dropout": 0.2}),
        data,
    )
    assert run.callback_metrics["val/loss"].isfinite()


@pytest.mark.parametrize("name", ["GCN", "FGL", "FGL-full", "FGL-attention", "AgentGFM"])
def test_true_half_precision(name):
    data, run = InMemory(blobs()), trainer(max_epochs=2, precision="bf16-true")
    run.fit(make(name, data), data)
    assert run.callback_metrics["val/loss"].isfinite()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", MODELS)
def test_on_a_gpu(name):
    data = InMemory(blobs())
    model, run = make(name, data, lr=0.03), trainer(max_epochs=30, accelerator="cuda", devices=1)
    run.fit(model, data)
    assert run.test(model, data, verbose=False)[0]["test/accuracy"] > 0.8


def test_data_that_does_not_fit_the_model_is_named():
    model = zoo.GCN(InMemory(blobs()).spec)
    with pytest.raises(UsageError, match="fitted on 6 features; this data has 4"):
        predictions(model, InMemory(blobs(width=4)))
