from pathlib import Path
from typing import get_args

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from callbacks import ForestLogger, ForestTrace
from datamodules import Cache, InMemory, SpanningTrees, UsageError
from tests.support.graphs import any_graph, from_nx, rings_and_trees
from tests.support.helpers import FILES, blobs, checkpoint, read_rows, result, trainer, write_files
from zoo import FGL
from zoo.layers.sparse import compress
from zoo.methods.fgl import augmentation, reference
from zoo.methods.fgl.augmentation import Augmentation
from zoo.methods.fgl.early_stages import EarlyStages, Estimator, Inputs, PseudoLabeller
from zoo.methods.fgl.options import Variant
from zoo.methods.fgl.structure import pattern_of

QUICK = f"fit --model FGL {FILES} --data.target label --model.stage_epochs 20"


def staged(graph=None, **options):
    """A model with its early stages trained, and its training and validation batches."""
    torch.manual_seed(0)
    data = InMemory(blobs() if graph is None else graph)
    model = FGL(data.spec, **{"stage_epochs": 20, "preset": "classic"} | options)
    train, val = next(iter(data.train_dataloader())), next(iter(data.val_dataloader()))
    model.fit_stages(train, val)
    return model.eval(), train, val


def pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


@given(any_graph(), st.integers(0, 4), st.booleans())
def test_the_augmented_graph_is_connected_and_keeps_the_input(graph, k, tied):
    data = from_nx(graph, width=0 if tied else 3)
    edges = Augmentation(k).compute(data)["edge_index"]
    found = pairs(edges)
    assert edges.T.tolist() == sorted(map(list, found)) and found == pairs(edges.flip(0))
    assert found >= pairs(data.edge_index) and all(u != v for u, v in found)
    graph.add_edges_from(found)
    assert nx.is_connected(graph)
    if not tied:
        near = torch.cdist(data.x, data.x).argsort(1)[:, 1 : k + 1]
        assert found >= {(u, v) for u, row in enumerate(near.tolist()) for v in row}


def test_a_component_is_joined_to_the_largest_by_its_closest_pair():
    x = torch.tensor([[0.0], [1], [2], [9], [4], [-7]])
    edges = Augmentation(0).compute(Data(x, torch.tensor([[0, 1, 3], [1, 2, 4]])))["edge_index"]
    assert {(u, v) for u, v in pairs(edges) if u < v} == {(0, 1), (1, 2), (3, 4), (2, 4), (0, 5)}


def test_equal_pseudo_labels_make_no_hub():
    graph = Data(torch.ones(500, 3), torch.empty(2, 0, dtype=torch.long))
    assert Augmentation(3).compute(graph)["edge_index"][0].bincount().max() < 20


@pytest.mark.parametrize("k", [0, 5])
def test_the_search_for_large_graphs_finds_nearly_the_same_edges(k, monkeypatch):
    x = (5 * torch.eye(10)[torch.randint(10, (1000,))] + torch.randn(1000, 10)).double().softmax(1)
    graph = Data(x, torch.randint(1000, (2, 900)))
    exact = pairs(Augmentation(k).compute(graph)["edge_index"])
    monkeypatch.setattr(augmentation, "MAX_EXACT_NODES", 100)
    quick = pairs(Augmentation(k).compute(graph)["edge_index"])
    assert len(quick & exact) > 0.95 * len(quick | exact)
    assert nx.is_connected(whole := nx.Graph(quick)) and len(whole) == 1000


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("hops", [1, 3])
def test_the_stages_on_some_rows_equal_those_rows_of_the_whole(sparse, hops):
    graph, rows = blobs(200), torch.randperm(200)[:30]
    x = graph.x * (torch.rand_like(graph.x) < (0.1 if sparse else 1))
    inputs, labeller = (
        Inputs.of(x, graph.edge_index, None, False),
        PseudoLabeller(6, 3, hops, bias=False),
    )
    labeller.weight.normal_()
    for homophilous in (False, True):
        labeller.homophilous.fill_(homophilous)
        part = labeller.at(rows, inputs.x, inputs.adjacency)(labeller.weight)
        assert_close(part, labeller(inputs.x, inputs.adjacency)[rows])
    powers = [inputs.adjacency.to_dense().matrix_power(k + 1) for k in range(hops)]
    assert_close(part, (sum(powers) / hops @ x @ labeller.weight)[rows])
    layer, whole = Estimator(6, 3), inputs.adjacency
    assert_close(layer(inputs.x, whole[rows].pattern, rows)[0], layer(x, whole.pattern)[0][rows])


@pytest.mark.parametrize("variant", ["attention_only", "label_attention_only"])
def test_the_attention_learns_as_well_from_a_sample_of_the_nodes(variant, monkeypatch):
    graph, found = blobs(300), []
    for most in (300, 60):
        monkeypatch.setattr("zoo.methods.fgl.early_stages.MAX_FITTED_NODES", most)
        model, batch, _ = staged(graph, variant=variant)
        found.append(model(batch).embeddings)
    assert (found[1].argmax(1) == graph.y).float().mean() > 0.9
    assert torch.allclose(*found, atol=1e-4) == (variant == "label_attention_only")


@given(any_graph().filter(lambda graph: len(graph) > 1), st.booleans())
def test_the_estimator_equals_dense_attention(graph, sparse):
    size, layer = len(graph), Estimator(30, 3).double().requires_grad_()
    edges = Augmentation(1).compute(from_nx(graph, 2))["edge_index"]
    x = torch.randn(size, 30).double() * (torch.rand(size, 30) < (0.08 if sparse else 1))
    logits, alpha = layer(compress(x), pattern_of(edges, size))
    plain, dense = reference.attention(x, layer.weight, to_dense_adj(edges)[0])
    assert_close((logits, alpha), (plain, dense[*edges]))
    probe = torch.randn_like(logits)
    assert_close(*(torch.autograd.grad(y, layer.weight, probe) for y in (logits, plain)))


@pytest.mark.parametrize("aggregator", ["diagonal", "full"])
@pytest.mark.parametrize("hops", [0, 1, 2])
def test_the_model_equals_the_papers_equations(hops, aggregator):
    shares = {"adjacency_share": 0.5, "attention_share": 0.2, "local_share": 0.3}
    paper = {"path_weights": "sender", "gain": 1.0, "max_gain": None, "unit_rows": False}
    model, batch, _ = staged(hops=hops, aggregator=aggregator, **shares, **paper)
    layer, trace = model.network.aggregator, model.trace(ForestTrace, batch)
    torch.nn.init.normal_(layer.offset, std=0.05)
    adjacency, trees = to_dense_adj(trace.edges)[0], model._prepare(batch).trees
    _, alpha = reference.attention(batch.x, model.guide.estimator.weight, adjacency)
    assert_close(trace.scores, ((alpha + alpha.T) / 2)[*trace.edges])
    assert float(trace.scores.sum()) / 2 == pytest.approx(90 / 2)
    assert_close(trees.up, alpha[trace.node, trace.parent])
    assert_close(trees.down, alpha[trace.parent, trace.node])

    h = reference.local(batch.x @ model.network.weight, adjacency, alpha, 0.5, 0.2, hops)
    w = layer.offset + (torch.eye(64) if aggregator == "full" else 1)
    outputs = (
        model(batch).embeddings,
        0.7 * reference.aggregate(layer.source(h), w, trees) + 0.3 * h,
    )
    weights, probe = list(model.network.parameters()), torch.randn_like(h)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y, weights, probe) for y in outputs), atol=1e-4, rtol=1e-4)


def test_the_input_layer_stands_for_the_features_and_is_added_to_the_result():
    model, batch, _ = staged(preset="table", hops=1)
    network, prepared, x = model.network, model._prepare(batch), model.inputs(batch).x
    assert x.size(1) > batch.x.size(1) and x.std(0).sub(1).abs().max() < 0.2
    assert_close(prepared.inputs.x, x)  # which the early stages read too
    first, layer = network.input_layer.linear, network.aggregator
    own = torch.nn.functional.layer_norm(first(x), [64]).relu()
    h = prepared.local @ (own @ network.weight)
    heard = reference.aggregate(layer.source(h), layer.transition(), prepared.trees)
    assert_close(model(batch).embeddings, own + (h + heard) / 2)


@pytest.mark.parametrize("kind", ["receiver", "relative", "none"])
def test_the_other_path_weights(kind):
    model, batch, _ = staged(path_weights=kind, max_gain=1.0)
    _, structure, _, trees, _ = model._prepare(batch)
    alpha = to_dense_adj(structure.edge_index.long(), edge_attr=structure.attention)[0]
    heard = {"receiver": alpha, "relative": alpha / alpha.amax(1, True), "none": 1 - torch.eye(90)}
    assert_close(trees.up, heard[kind][trees.forest.parent, trees.forest.node])
    assert_close(trees.down, heard[kind][trees.forest.node, trees.forest.parent])


@pytest.mark.parametrize("alike", [True, False])
def test_validation_tells_whether_the_graph_is_homophilous(alike):
    graph = blobs(300)
    graph.x += torch.randn_like(graph.x)
    if not alike:
        graph.edge_index = torch.randint(300, (2, 900))
    assert staged(graph)[0].guide.labeller.homophilous == alike
    assert staged(graph, homophilous=not alike)[0].guide.labeller.homophilous != alike


def test_the_attention_learns_to_favour_edges_within_a_class():
    graph = blobs(300)
    graph.edge_index = torch.randint(300, (2, 1500))
    shares = []
    for variant in ("full", "uniform_trees"):
        model, *batches = staged(graph, neighbours=0, stage_epochs=100, variant=variant)
        report = ForestLogger().report(model, dict(zip(("train", "val"), batches, strict=True)))
        shares.append(report.numbers["forest/homophily_trees"])
    assert shares[0] > shares[1] + 0.1 and shares[1] == pytest.approx(1 / 3, abs=0.07)


@pytest.mark.parametrize("variant", get_args(Variant))
def test_every_variant_learns_and_differs_from_the_full_model(variant):
    def fitted(**options):
        torch.manual_seed(0)
        model, run = FGL(data.spec, stage_epochs=30, **options), trainer(max_epochs=15)
        run.fit(model, data)
        return run.predict(model, data)[0]["prediction"], run.current_epoch

    data = InMemory(blobs())
    prediction, epochs = fitted(variant=variant)
    assert (prediction.argmax(1) == data.graph.y).float().mean() > 0.85
    assert epochs == (1 if variant.endswith("_only") else 15)
    assert torch.equal(prediction, fitted()[0]) == (variant == "full")


def test_rows_are_scaled_from_100_features_on():
    narrow, wide = (InMemory(blobs(width=width)).spec for width in (99, 100))
    assert [FGL(s, preset="classic").options.unit_rows for s in (narrow, wide)] == [False, True]
    assert not FGL(wide).options.unit_rows  # a table's columns are rescaled instead
    assert not FGL(wide, preset="classic", unit_rows=False).options.unit_rows


def test_what_the_ablations_leave_out():
    def prepared(variant):
        model, batch, _ = staged(variant=variant, path_weights="sender")
        return model, batch, model._prepare(batch)

    model, batch, parts = prepared("no_global")
    local = parts.local.to_dense().matrix_power(model.hparams["hops"])
    assert parts.trees is None and model.trace(ForestTrace, batch) is None
    assert_close(model(batch).embeddings, local @ parts.inputs.x.to_dense() @ model.network.weight)
    model, batch, _ = prepared("no_local")
    heard = model.network.aggregator(batch.x @ model.network.weight, model._prepare(batch).trees)
    assert_close(model(batch).embeddings, heard)
    assert len(prepared("one_tree")[2].trees.up) == 1
    uniform, unguided = (prepared(variant)[2] for variant in ("uniform_trees", "unguided"))
    assert torch.equal(uniform.trees.forest.parent, unguided.trees.forest.parent)
    degree, forest = unguided.structure.edge_index[0].bincount(), unguided.trees.forest
    assert_close(unguided.trees.up, (forest.depth > 0) / degree[forest.node])


def test_the_estimator_variants_use_the_stage_and_the_targets_that_they_name():
    names = "full", "pseudo_labels_only", "attention_only", "label_attention_only", "label_scores"
    models, (_, batch, _) = {name: staged(variant=name)[0] for name in names}, staged()
    weight = {name: model.guide.estimator.weight for name, model in models.items()}
    assert torch.equal(weight["full"], weight["attention_only"])
    assert torch.equal(weight["label_scores"], weight["label_attention_only"])
    assert not torch.equal(weight["full"], weight["label_scores"])
    inputs, structure, *_ = models["full"]._prepare(batch)
    pseudo_labels = models["pseudo_labels_only"](batch).embeddings.softmax(1)
    assert_close(pseudo_labels, models["full"].guide.pseudo_labels(inputs).float())
    adjacency = to_dense_adj(structure.edge_index.long())[0]
    for name in ("attention_only", "label_attention_only"):
        logits, _ = reference.attention(batch.x, weight[name], adjacency)
        assert_close(models[name](batch).embeddings, logits)


def test_a_checkpoint_refuses_a_variant_that_needs_an_untrained_part(cli):
    write_files()
    cli(f"{QUICK} --trainer.max_epochs 2 --model.variant no_global --run_dir run")
    cli("test --ckpt_path run/best.ckpt --model.variant pseudo_labels_only")
    refusal = cli("test --ckpt_path run/best.ckpt --model.variant full", status=2)
    assert "aggregator took no part" in refusal.err


def test_constant_pseudo_labels_add_no_neighbours_and_untrained_stages_are_refused():
    model, batch, _ = staged(stage_epochs=1)
    without = staged(stage_epochs=1, neighbours=0)[0]
    assert torch.equal(model._fitted.edge_index, without._fitted.edge_index)
    with pytest.raises(UsageError, match="call fit_stages"):
        FGL(InMemory(blobs()).spec)(batch)


def test_a_checkpoint_needs_no_rebuilding_and_a_changed_graph_no_training(cli, monkeypatch):
    write_files()
    cli(f"{QUICK} --trainer.max_epochs 10 --run_dir run")
    stored = checkpoint("run/best.ckpt")["state_dict"]["_extra_state"]["structure"]
    assert stored["tree_offset"].shape == (60, 4)
    assert stored["edge_index"].size(1) == len(stored["attention"])
    Cache().clear()
    monkeypatch.delattr(EarlyStages, "fit")
    with monkeypatch.context() as patch:
        for step in (Augmentation, SpanningTrees):
            patch.setattr(step, "compute", None)
        cli("test --ckpt_path run/best.ckpt --run_dir again")
        cli("predict --ckpt_path run/best.ckpt --output same.csv")
    assert result("again")["scores"]["test/loss"] == result("run")["scores"]["test/loss"]
    cli("predict --ckpt_path run/best.ckpt --output more.csv --model.trees 3")
    assert read_rows("more.csv") != read_rows("same.csv")

    write_files(90)
    cli("predict --ckpt_path run/best.ckpt --output new.csv")
    truth = ["cat", "NA", "007"] * 30
    assert (
        np.mean([r["prediction"] == t for r, t in zip(read_rows("new.csv"), truth, strict=True)])
        > 0.85
    )
    refusal = cli("test --ckpt_path run/best.ckpt --model.homophilous false", status=2)
    assert "--model.homophilous (it was None)" in refusal.err


def test_a_resumed_run_ends_as_an_unbroken_one(cli):
    write_files()
    cli(f"{QUICK} --trainer.max_epochs 6 --run_dir whole")
    cli(f"{QUICK} --trainer.max_epochs 3 --run_dir parts")
    outcome = cli("fit --ckpt_path parts/last.ckpt --trainer.max_epochs 6")
    assert "takes the graph as" not in outcome.err
    whole, parts = (checkpoint(f"{name}/last.ckpt")["state_dict"] for name in ("whole", "parts"))
    assert all(torch.equal(whole[key], parts[key]) for key in whole if key != "_extra_state")
    other = cli("fit --ckpt_path parts/last.ckpt --trainer.max_epochs 7 --model.trees 3", status=2)
    assert "--model.trees (it was 4) cannot change" in other.err


def test_precompute_says_what_it_leaves_to_fit(cli):
    write_files()
    assert "left to fit" in cli(QUICK.replace("fit", "precompute", 1)).out


def test_a_class_that_only_the_test_has_leaves_all_finite():
    graph = blobs()
    graph.train_mask, graph.test_mask = graph.y < 2, graph.y == 2
    graph.val_mask = graph.train_mask & (torch.arange(90) < 30)
    graph.train_mask &= ~graph.val_mask
    model, batch, _ = staged(graph)
    assert model(batch).embeddings.isfinite().all()


def test_a_single_node_can_be_predicted():
    model, _, _ = staged()
    alone = InMemory(Data(torch.ones(1, 6), torch.empty(2, 0, dtype=torch.long)))
    assert trainer().predict(model, alone)[0]["prediction"].isfinite().all()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model.adjacency_share 0.8 --model.attention_share 0.3", "must be at most 1, not 1.1"),
        ("--model.gain 2 --model.max_gain 1", "at least gain"),
        ("--model.variant no_global --model.trees 2", "no effect without the forest"),
        ("--model.variant one_tree --model.trees 2", "no effect in the variant one_tree"),
        ("--model.hops 0 --model.adjacency_share 0.1", "no effect at 0 hops"),
        ("--data.directed true", "undirected"),
    ],
)
def test_refusals(flags, cause, cli):
    write_files()
    assert cause in cli(f"{QUICK} {flags}", status=2).err
    assert not Path("runs").exists()


def test_collections_are_refused_with_a_method_that_fits():
    with pytest.raises(UsageError, match=r"use G"):
        FGL(InMemory(rings_and_trees()).spec)


def test_a_subclass_with_its_own_training_step_logs_its_loss():
    class Constant(FGL):
        def training_step(self, batch, batch_idx):
            return 0 * self(batch).logits.sum() + 7

    data, run = InMemory(blobs()), trainer(max_epochs=2)
    run.fit(Constant(data.spec, stage_epochs=5), data)
    assert run.callback_metrics["train/loss"] == 7
