"""Training labels spread along edges, from the fit to predictions for other data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytest import approx
from torch.testing import assert_close
from torch_geometric.data import Data

import zoo
from datamodules import DomainShift, GraphFiles, InMemory, UsageError
from tests.support.easy import SMALL
from tests.support.fields import field, field_data
from tests.support.helpers import FILES, checkpoint, result, trainer
from zoo.core.options import MethodOptions
from zoo.report.pages import write_fit
from zoo.tasks.scores import SCORES

NODES, EDGES = field()
TESTED, TRAINED = (NODES.split == part for part in ("test", "train"))
OFF = {"model_options": {"spread_labels": False}}


class Quick(MethodOptions):
    lr: float = 0.3


class Linear(zoo.Method):
    """A plug-in that knows nothing of spreading. It keeps what each training step was given."""

    options: Quick
    seen = None

    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.head = self.task.head(spec["num_features"])

    def forward(self, batch):
        if self.seen is not None:
            self.seen.append(batch.to_dict() | ({} if self.training else {"y": None}))
        return zoo.Output(self.head(batch.x, batch), batch.x)


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    monkeypatch.setattr("zoo.runs.fitting.write_fit", lambda *_: None)


def fit(nodes=NODES, kind="regression", model=Linear, data=None, **settings):
    settings = {"max_epochs": 12, "diagnostics": 0} | settings
    return zoo.fit(model, field_data(nodes, EDGES, kind, **data or {}), **settings)


@pytest.fixture(scope="module")
def stored():
    return {}


@pytest.fixture
def run(stored, tmp_path_factory):
    if not stored:
        stored["run"] = fit(run_dir=tmp_path_factory.mktemp("spread"))
    return stored["run"]


def error(table, nodes=NODES, among=TESTED):
    return (table.prediction - nodes.value)[among].abs().mean()


def covered(table, nodes, among):
    return nodes.value.between(table.lower, table.upper)[among].mean()


def with_wrong_labels(*parts):
    return NODES.assign(value=NODES.value.mask(NODES.split.isin(parts), 200 - NODES.value))


def test_the_reported_scores_are_those_of_the_predictions(run):
    found, table = run.result, run.predict()
    own, without = run.predict(**OFF), found["spread_labels"]["scores_without"]["val/mae"]
    assert found["spread_labels"]["used"] and found["val"] < 0.5 * without
    assert error(table) == approx(found["test"])
    assert error(table, among=NODES.split == "val") == approx(found["val"])
    assert error(own, among=NODES.split == "val") == approx(without)
    again = run.test()
    assert (again["val"], again["test"]) == approx((found["val"], found["test"]))
    assert again["spread_labels"] == {"used": True}
    assert_frame_equal(table[TRAINED], own[TRAINED])
    choice = checkpoint(run.checkpoint)["zoo"]["spreading"]
    assert choice["weights"].numel() == 9 and len(choice["errors"]) == sum(NODES.split == "val")


@pytest.mark.parametrize("kind", ["several", "classes", "multilabel"])
def test_every_kind_of_target_gains(kind):
    run = fit(kind=kind, model_options={"class_weights": None if kind == "several" else "balanced"})
    found, own = run.result, run.test(**OFF)
    assert found["spread_labels"]["used"] and own["spread_labels"] is None
    assert run.test()["val"] == approx(found["val"])
    gain = found["test"] - own["test"]
    assert -gain > 0.1 if kind == "several" else gain > 0.1
    if kind == "several":
        assert np.allclose(run.predict().prediction_plain, run.predict(**OFF).prediction_plain)


def test_held_out_labels_change_no_input_and_no_prediction(run, monkeypatch):
    inputs = []
    for nodes in (NODES, with_wrong_labels("val", "test")):
        monkeypatch.setattr(Linear, "seen", [])
        fit(nodes, max_epochs=2)
        inputs.append(Linear.seen[:6])  # two epochs, and what the choice is made from
        assert_frame_equal(run.predict(field_data(nodes, EDGES)), run.predict())
    assert_close(*inputs, atol=0, rtol=0)
    assert_frame_equal(run.predict(**OFF)[TRAINED], run.predict()[TRAINED])


def test_labels_that_the_fit_never_saw_are_not_spread(run):
    own, first = run.predict(**OFF), NODES.index[TRAINED][:5]
    one_changed = NODES.assign(value=NODES.value + (NODES.index == first[0]))
    for nodes in (with_wrong_labels("train"), one_changed):
        assert_frame_equal(run.predict(field_data(nodes, EDGES)), own)
    fewer = NODES.assign(value=NODES.value.mask(NODES.index.isin(first)))
    assert error(run.predict(field_data(fewer, EDGES))) < 0.6 * error(own)


def test_test_labels_change_nothing_but_the_test_score(run):
    other = fit(with_wrong_labels("test"))
    assert_close(other.model.spreader.choice, run.model.spreader.choice, atol=0, rtol=0)
    assert_frame_equal(other.predict(coverage=0.9), run.predict(coverage=0.9), check_exact=True)
    assert other.result["val"] == run.result["val"] and other.result["test"] > run.result["test"]


def test_coverage_holds_with_the_labels_and_without_them(run, caplog):
    caplog.set_level("INFO")
    spread, own = run.predict(coverage=0.8), run.predict(coverage=0.8, **OFF)
    assert (spread.upper - spread.lower).mean() < 0.5 * (own.upper - own.lower).mean()
    for table in (spread, own):
        assert covered(table, NODES, TESTED) == approx(0.8, abs=0.08)
    bare = NODES[["id", "a", "b"]]
    for nodes in (bare, bare.assign(value=NODES.value.mask(TRAINED)), bare.assign(value=0)):
        caplog.clear()
        assert_frame_equal(run.predict(GraphFiles(nodes, EDGES), coverage=0.8), own)
        assert "the model's own predictions" in caplog.text
    shuffled = run.predict(field_data(NODES.sample(frac=1, random_state=0), EDGES), coverage=0.8)
    assert_frame_equal(shuffled.sort_index(), spread)


def test_a_grown_graph_spreads_the_fitted_labels_and_covers_nodes_beyond_their_reach(run):
    nodes, edges = field(seed=1, prefix="m")
    nodes, edges = pd.concat([NODES, nodes], ignore_index=True), pd.concat([EDGES, edges])
    data, new = field_data(nodes, edges), nodes.index >= len(NODES)
    table, own = run.predict(data, coverage=0.8), run.predict(data, coverage=0.8, **OFF)
    assert np.allclose(table.prediction[~new], run.predict().prediction)
    assert_frame_equal(table[new], own[new])
    assert covered(table, nodes, new) == approx(0.8, abs=0.08)


def test_another_graph_is_tested_without_its_labels():
    def graph(seed):
        nodes, edges = field(seed=seed, prefix="")
        x, y = torch.tensor(nodes[["a", "b"]].values), torch.tensor(nodes.value.values)
        return Data(x.float(), torch.tensor(edges.values.astype(int)).T, y=y)

    run = zoo.fit(Linear, InMemory(graph(0)), max_epochs=8, diagnostics=0)
    assert run.test()["spread_labels"]["used"]
    other = InMemory(graph(1), split="0/0/100")  # the same edges and row numbers
    found = run.test(other)
    assert not found["spread_labels"]["used"] and found["test"] == run.test(other, **OFF)["test"]


def test_an_ensemble_averages_and_covers_with_and_without_spreading(run):
    plain = fit(seed=1, **OFF)
    assert plain.result["spread_labels"] is None
    table = run.predict(ensemble=[plain], coverage=0.8)
    assert np.allclose(2 * table.prediction, run.predict().prediction + plain.predict().prediction)
    assert covered(table, NODES, TESTED) == approx(0.8, abs=0.08)


def test_a_plain_trainer_follows_the_choice_until_it_fits_again(run):
    model, data = Linear.load_from_checkpoint(run.checkpoint), field_data(NODES, EDGES)
    fresh = {"model": Linear(data.spec), "ckpt_path": run.checkpoint, "weights_only": True}
    for found in (
        trainer().test(model, data, verbose=False),
        trainer().test(model, data.test_dataloader(), verbose=False),
        trainer().test(**fresh, datamodule=data, verbose=False),
    ):
        assert found[0]["test/mae"] == approx(run.result["test"])
    trainer(max_epochs=1).fit(model, data)
    assert trainer().test(model, data, verbose=False)[0]["test/mae"] > 2 * run.result["test"]


@pytest.mark.parametrize(
    ("model", "data"),
    [("GPM", {"batch_size": 64}), ("SAGE", {"num_neighbors": [2, 2], "batch_size": 100})],
)
def test_batches_and_subgraphs_repeat_their_scores(model, data):
    run = fit(model=model, data=data, max_epochs=1, model_options=SMALL.get(model, {}))
    again = run.test()
    assert run.result["spread_labels"]["used"]
    assert (again["val"], again["test"]) == approx((run.result["val"], run.result["test"]))
    assert error(run.predict()) == approx(run.result["test"], rel=0.1)


def test_a_fit_that_was_killed_or_goes_on_ends_as_an_unbroken_one(run, monkeypatch):
    def resume(**settings):
        return zoo.fit(ckpt_path="run/last.ckpt", max_epochs=12, **settings)

    assert fit(max_epochs=2, run_dir="run").result["spread_labels"]["used"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("zoo.runs.spreading._choose", lambda *_: 1 / 0)
        resume()
    assert "spreading" not in checkpoint("run/best.ckpt")["zoo"]  # those were other weights'
    for _ in range(2):
        found = resume().result
        for key in ("val", "test", "best_epoch", "spread_labels"):
            assert found[key] == run.result[key]
    off = resume(**OFF)
    assert off.test()["test"] == off.result["test"] == run.test(**OFF)["test"]
    assert resume(model_options={"spread_labels": True}).test()["test"] == run.result["test"]


def test_a_checkpoint_without_errors_is_calibrated_again(run):
    stripped = checkpoint(run.checkpoint)
    del stripped["zoo"]["calibration"]
    torch.save(stripped, "stripped.ckpt")
    again, bare = zoo.load("stripped.ckpt"), GraphFiles(NODES[["id", "a", "b"]], EDGES)
    assert_frame_equal(again.predict(bare, coverage=0.8), run.predict(bare, coverage=0.8))
    assert_frame_equal(again.predict(coverage=0.8), run.predict(coverage=0.8), rtol=0.01)


def test_it_is_dropped_if_the_selecting_score_would_fall(monkeypatch):
    monkeypatch.setitem(SCORES["regression"], "r2", SCORES["regression"]["rmse"])
    run = fit(max_epochs=1, model_options={"metric": "r2"})
    assert not run.result["spread_labels"]["used"]
    assert_frame_equal(run.predict(), run.predict(**OFF))


def test_who_spreads_by_default():
    spec, domain = field_data(NODES, EDGES).spec, {"nodes": NODES[["id", "a", "kind"]]}
    own_step = type("OwnStep", (Linear,), {"test_step": lambda *_: None})
    assert zoo.GCN(spec).spreads_labels and zoo.MLP(spec, spread_labels=True).spreads_labels
    assert not zoo.MLP(spec).spreads_labels and not own_step(spec).spreads_labels
    domains = ({"edges": edges} | domain for edges in (EDGES, EDGES[1:]))
    for data in (field_data(NODES, None), DomainShift(*domains, label="kind")):
        assert not Linear(data.spec).spreads_labels
        with pytest.raises(UsageError, match="spread_labels has no effect"):
            zoo.fit(Linear, data, model_options={"spread_labels": True})


def test_the_command_says_whether_it_helped(cli, monkeypatch):
    EDGES.to_csv("edges.csv", index=False)
    line = f"fit --model {__name__}.Linear {FILES} --trainer.max_epochs 3 --diagnostics 0"
    NODES[["id", "a", "b", "plain"]].to_csv("nodes.csv", index=False)
    assert "training labels: not spread" in cli(line, "--data.target=plain").out
    monkeypatch.setattr("zoo.runs.fitting.write_fit", write_fit)
    NODES[["id", "a", "b", "value"]].to_csv("nodes.csv", index=False)
    said = cli(line, "--data.target=value", "--run_dir=run").out
    without = result("run")["spread_labels"]["scores_without"]["val/mae"]
    assert f"training labels: spread along the edges; without them, val {without:.4f}" in said
    assert "training labels spread along the edges" in Path("run/report.html").read_text()
