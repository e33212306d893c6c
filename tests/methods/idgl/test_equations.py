"""What the equations of IDGL imply."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Callback
from torch.testing import assert_close
from torch_geometric.nn import GCNConv

from callbacks import GraphTrace
from datamodules import InMemory
from tests.support.helpers import blobs, trainer
from zoo import IDGL
from zoo.methods.idgl import graphs, reference
from zoo.methods.idgl.graph_learner import GraphLearner
from zoo.methods.idgl.passes import Walk
from zoo.methods.idgl.regularisers import Features, regularisers

seeds = st.integers(0, 999)


@pytest.fixture(autouse=True, params=[16, 384], ids=["tiled", "whole"])
def tile(request, monkeypatch):
    monkeypatch.setattr(graphs, "TILE", request.param)


def build(graph=None, **options):
    data = InMemory(blobs(45) if graph is None else graph)
    model = IDGL(data.spec, preset="classic", **options).eval()
    batch = data.precompute(model.precompute_steps()).clone()
    batch.target_index, batch.y = torch.arange(len(batch.x)), data.graph.y
    return model, batch


def scores(module, v, threshold=0.0, anchors=None):
    module.threshold = threshold
    return module(v, whole=True, anchors=anchors).rows(None).detach()


@pytest.mark.parametrize("anchors", [None, 1000])
def test_cora_has_the_papers_parameter_count(anchors):
    spec = InMemory(blobs(14, 1433, 7)).spec
    model = IDGL(spec, anchors=anchors, preset="classic")
    assert sum(p.numel() for p in model.parameters()) == 28_836


@given(seeds)
def test_cosine_similarity(seed):
    torch.manual_seed(seed)
    module, v = GraphLearner(5, 3), torch.randn(20, 5)
    v[3] = 0
    s = reference.similarity(module, v).detach()
    assert_close(s, s.T)
    assert s.abs().max() <= 1 + 1e-6
    assert_close(s.diag(), (torch.arange(20) != 3).float())
    assert_close(scores(module, v), s.relu())
    module.weight.data[1] *= 7
    assert_close(scores(module, v * (torch.rand(20, 1) + 0.1)), s.relu())
    module.weight.data.fill_(0.3)
    assert_close(scores(module, v), torch.cosine_similarity(v[:, None], v, dim=2).relu())


def test_threshold_is_strict_and_does_not_shift():
    module, v = GraphLearner(4, 1), torch.tensor([[1.0, 0, 0, 0], [1, 1, 1, 1]] * 10)
    module.weight.data.fill_(1)
    assert scores(module, v, 0.5).unique().tolist() == [0, 1]
    assert scores(module, v, 0.49).unique().tolist() == [0.5, 1]


@pytest.mark.parametrize("anchors", [None, 9])
@pytest.mark.parametrize("threshold", [0.0, 0.4])
def test_a_zero_vector_has_an_empty_row_and_finite_gradients(threshold, anchors):
    graph = blobs(45)
    graph.x[0], graph.edge_index = 0, graph.edge_index[:, :0]
    model, batch = build(
        graph, threshold=threshold, connectivity=0.1, sparsity=0.1, anchors=anchors
    )
    if anchors is None:
        trace = model.trace(GraphTrace, batch, top=45)
        sums = trace.edge_index[1].bincount(trace.learned_weight, 45)
        assert_close(sums, (torch.arange(45) > 0).float())
    loss = sum(model.train().loss_terms(model(batch), batch).values())
    loss.backward()
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in model.parameters())


def test_full_input_share_is_a_plain_gcn():
    model, batch = build(input_share=1.0)
    x = batch.x
    for depth, weight in enumerate(model.network.weights):
        layer = GCNConv(*weight.shape, bias=False)
        layer.lin.weight.data = weight.data.T
        x = layer(x.relu() if depth else x, batch.edge_index)
    assert_close(model(batch).logits, x)


@pytest.mark.parametrize("anchors", [None, 9])
def test_without_a_refined_share_every_pass_is_the_first(anchors):
    model, batch = build(refined_share=0.0, anchors=anchors)
    first, *later = model(batch).pass_logits
    assert later
    assert_close(later, [first] * len(later))


def test_stopping():
    model, batch = build(tolerance=1e9)
    assert len(model(batch).pass_logits) == 2
    model, batch = build(tolerance=0.0, max_refinements=4)
    assert len(model.train()(batch).pass_logits) == 5


def test_no_refinement_leaves_the_first_loss_and_an_idle_second_similarity():
    model, batch = build(max_refinements=0)
    output = model(batch)
    terms = model.loss_terms(output, batch)
    assert_close(terms["task"], torch.nn.functional.cross_entropy(output.logits, batch.y))
    sum(terms.values()).backward()
    assert model.network.hidden_similarity.weight.grad is None
    assert model.network.feature_similarity.weight.grad.any()


def test_loss_is_the_first_pass_plus_the_mean_of_the_rest():
    model, batch = build(tolerance=0.0, max_refinements=2, input_share=0.2, refined_share=0.9)
    output = model(batch)
    a, b, c = (torch.nn.functional.cross_entropy(logits, batch.y) for logits in output.pass_logits)
    assert_close(model.loss_terms(output, batch)["task"], a + (b + c) / 2)
    assert output.logits is output.pass_logits[-1]


@given(seeds)
def test_smoothness_is_the_dirichlet_energy(seed):
    settings = replace(build()[0].options, smoothness=1.0)
    torch.manual_seed(seed)
    x = torch.randn(20, 5, dtype=torch.double)
    graph = GraphLearner(5, 2, threshold=0.2).double()(x, whole=True)
    a = graph.rows(None)
    pairwise = (a * torch.cdist(x, x).square()).sum() / (2 * 20**2)
    assert pairwise >= 0
    assert_close(reference.dirichlet_energy(a, x), pairwise)
    assert_close(regularisers(graph, Features(x), settings)["smoothness"], pairwise)
    flat = Features(x[:1].repeat(20, 1))
    assert_close(regularisers(graph, flat, settings)["smoothness"], 0 * pairwise)


@given(seeds)
def test_anchor_message_passing(seed):
    torch.manual_seed(seed)
    module, x = GraphLearner(5, 2, threshold=0.4).double(), torch.randn(20, 5, dtype=torch.double)
    graph = module(x, whole=True, anchors=torch.arange(4))
    r, walk = graph.rows(None), Walk(graph, anchored=True)
    explicit = reference.row_normalise(r) @ reference.row_normalise(r.T)
    assert_close(walk(x, None), explicit @ x)
    assert_close(walk.rows(torch.arange(20)), explicit)
    assert_close(walk(x.new_ones(20, 1), None)[:, 0], (r.sum(1) > 0).double())
    b = graph.two_step().rows(None)
    assert_close(b, b.T)
    assert torch.linalg.eigvalsh(b).min() > -1e-12
    assert_close(b.sum(1), r.sum(0))


def test_all_nodes_as_anchors_is_the_two_step_walk():
    module, x = GraphLearner(5, 2, threshold=0.3), torch.randn(20, 5)
    one_step = reference.row_normalise(scores(module, x, 0.3))
    walk = Walk(module(x, whole=True, anchors=torch.randperm(20)), anchored=True)
    assert_close(walk(x, None), one_step @ one_step @ x)
    assert not torch.allclose(walk(x, None), one_step @ x, atol=1e-3)


def test_dense_idgl_is_equivariant():
    model, batch = build(threshold=0.3)
    order, moved = torch.randperm(45), batch.clone()
    moved.x, moved.edge_index = batch.x[order], order.argsort()[batch.edge_index]
    assert_close(model(moved).logits, model(batch).logits[order])


def test_a_table_starts_from_the_transposed_knn_graph():
    graph = blobs(45)
    del graph.edge_index
    model, batch = build(graph, knn=5)
    nearest = torch.cosine_similarity(graph.x[:, None], graph.x, dim=2).topk(5).indices
    chose = torch.zeros(45, 45).scatter_(1, nearest, 1.0)
    assert_close(model._initial_graph(batch).to_dense(), chose.T / 5)


def test_anchors_change_in_training_and_stay_in_evaluation():
    model, batch = build(anchors=9, dropout=0.0)
    assert torch.equal(model(batch).logits, model(batch).logits)
    assert not torch.equal(model.train()(batch).logits, model(batch).logits)


@pytest.mark.parametrize("anchors", [None, 9])
def test_the_trace_is_the_graph_that_gave_the_logits(anchors):
    model, batch = build(anchors=anchors, threshold=0.3, refined_share=0.6)
    trace, output = model.trace(GraphTrace, batch, top=45), model(batch)
    mixed = torch.zeros(45, 45).index_put_(tuple(trace.edge_index.flip(0)), trace.weight)
    assert_close(mixed @ output.embeddings @ model.network.weights[-1], output.logits)
    assert not trace.weight.requires_grad
    short = model.trace(GraphTrace, batch, top=2)
    assert (short.input_weight > 0).sum() == batch.num_edges + 45
    assert len(short.weight) < len(trace.weight)


def test_warm_up_runs_no_refinements():
    class Count(Callback):
        def on_train_epoch_start(self, trainer, module):
            counts.append(len(module(batch).pass_logits))

    counts = []
    model, batch = build(warmup_epochs=2, tolerance=1e9)
    trainer(max_epochs=4, callbacks=Count()).fit(model.train(), InMemory(blobs(45)))
    assert counts == [1, 1, 2, 2]
