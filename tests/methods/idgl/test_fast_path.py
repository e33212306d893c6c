"""Every way of holding the graph against the literal equations, under the same masks."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import InMemory
from tests.support.gpu_paths import Operations
from tests.support.helpers import ROOT, blobs
from zoo import IDGL
from zoo.layers import devices, dropout
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.sparse import SparseMatrix, compress
from zoo.methods.idgl import graph_learner, graphs, network, reference
from zoo.methods.idgl.graphs import Explicit, Factored, spans
from zoo.methods.idgl.module import first_plus_mean
from zoo.methods.idgl.network import IDGLNetwork
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.regularisers import Features
from zoo.methods.idgl.tiles import Tiled

SETTINGS = IDGLOptions(
    **{"hidden_channels": 6, "heads": 2, "input_share": 0.6, "refined_share": 0.4},
    **{"threshold": 0.3, "smoothness": 0.5, "connectivity": 0.2, "sparsity": 0.3},
    **{"tolerance": 1e-4, "max_refinements": 3},
    **{"dropout": 0.3, "refinement_dropout": 0.2, "input_dropout": 0.0},
    input_layer=False,
)
SPEC = {"num_features": 30, "num_outputs": 3, "level": "node"}


def total_loss(passes, rows=slice(None)):
    return first_plus_mean(
        [
            logits[rows].sin().sum() + sum(terms.values())
            for logits, terms in zip(passes.logits, passes.regularisers, strict=True)
        ]
    )


def compare(settings, *, size=41, tile=8, keep=True, sparse=False, anchors=0, rows=4, **options):
    """Run both paths, check that they agree, and return the fast one's passes."""
    device, edges, wrt_x = (options.pop(k, d) for k, d in [("on", "cpu"), ("edges", 2), ("x", 0)])
    torch.manual_seed(options.pop("seed", 0))
    x = torch.randn(size, 30, dtype=torch.double) + 0.3
    x = (x * (torch.rand_like(x) < (0.1 if sparse else 1))).to(device)
    x[1] = 0
    x.requires_grad_(bool(wrt_x))
    initial = symmetric_adjacency(
        torch.randint(size, (2, edges * size)).to(device), None, size, x.dtype
    )
    chosen = torch.randperm(size)[:anchors].to(device) if anchors else None
    index = torch.randperm(size)[:rows].to(device)
    fast_net = IDGLNetwork(SPEC, replace(settings, **options)).double().to(device)
    slow_net, features = copy.deepcopy(fast_net), Features(compress(x))
    masks, draw = [], dropout.draw_mask

    def record(*arguments):
        mask = draw(*arguments)
        stacked = mask.keep.flatten(0, 1) if mask.keep.dim() == 4 else [mask.keep]
        masks.extend(mask._replace(keep=keep) for keep in stacked)
        return mask

    def replay(value, p, training):
        if not (p and training):
            return value
        keep, scale = masks.pop(0)
        if keep.dim() == 1:  # sparse features draw for their stored values only
            keep = torch.zeros_like(value).masked_scatter(value != 0, keep.double())
        return value * keep * scale

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "TILE", tile)
        patch.setattr(graphs, "GPU_TILE", tile)
        for module in (dropout, graphs, network):
            patch.setattr(module, "draw_mask", record)
        patch.setattr(F, "dropout", replay)
        if not keep:
            patch.setattr(graph_learner, "FEATURE_BUDGET", 0)
            patch.setattr(graph_learner, "REFINEMENT_BUDGET", 0)
        fast = fast_net(features, initial, chosen, index)
        if chosen is None:
            slow = reference.dense_forward(slow_net, x, initial.to_dense())
        else:
            regularised = settings.smoothness or settings.connectivity or settings.sparsity
            if settings.input_dropout and not regularised:  # then we neither build B′ nor mask it
                masks.insert(1, (x.new_ones(1, 1), 1))
            slow = reference.anchor_forward(slow_net, x, initial.to_dense(), chosen)
        # A stack draws for all refinements, also those that the stop test leaves out.
        unused = (settings.max_refinements - len(fast.changes)) * len(fast_net.norms)
        assert len(masks) in (0, unused)
        assert fast.changes == pytest.approx(slow.changes, rel=1e-6, abs=1e-12)
        assert_close(fast.logits, [logits[index] for logits in slow.logits])
        assert_close(fast.hidden, slow.hidden)
        for ours, theirs in zip(fast.regularisers, slow.regularisers, strict=True):
            assert_close({name: ours.get(name, x.new_zeros(())) for name in theirs}, theirs)

        def gradients(loss, net):
            inputs = [*net.parameters(), *([x] if wrt_x else [])]
            found = torch.autograd.grad(loss, inputs, materialize_grads=True, retain_graph=True)
            # The similarity of a zero vector has no derivative, so that row is left out.
            return [*found[:-1], found[-1][2:] if wrt_x else found[-1]]

        loss, expected = total_loss(fast), gradients(total_loss(slow, index), slow_net)
        for _ in range(2):  # a second backward pass must not see the first one's notes
            assert_close(gradients(loss, fast_net), expected, rtol=1e-6, atol=1e-8)
    assert isinstance(features.x, SparseMatrix) == sparse or size < 20
    return fast


@pytest.mark.parametrize("anchors", [0, 19])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("input_dropout", [0.0, 0.4])
@pytest.mark.parametrize(
    ("threshold", "tile", "keep", "first", "last"),
    [
        (0.3, 64, True, Explicit, Explicit),
        (0.3, 8, True, Tiled, Tiled),
        (0.3, 8, False, Tiled, Tiled),
        (0.0, 8, True, Tiled, Factored),
        (0.0, 64, True, Explicit, Factored),
    ],
)
def test_each_form(threshold, tile, keep, first, last, input_dropout, sparse, anchors):
    settings = replace(SETTINGS, threshold=threshold, input_dropout=input_dropout)
    passes = compare(settings, tile=tile, keep=keep, sparse=sparse, anchors=anchors)
    assert (type(passes.first.graph), type(passes.last.graph)) == (first, last)


@pytest.mark.parametrize("anchors", [0, 19])
@pytest.mark.parametrize("threshold", [0.0, 0.05])
@pytest.mark.parametrize("kind", ["rbf", "attention"])
def test_other_similarities(kind, threshold, anchors):
    settings = replace(SETTINGS, threshold=threshold, input_dropout=0.3)
    compare(settings, similarity=kind, anchors=anchors, sparse=True)


@pytest.mark.parametrize("anchors", [0, 19])
def test_three_layers_with_batch_norm_on_a_dense_input_graph(anchors):
    settings = replace(SETTINGS, input_dropout=0.3)
    compare(settings, num_layers=3, batch_norm=True, anchors=anchors, edges=12, rows=30)


@pytest.mark.parametrize("on_a_stack", [False, True])
@pytest.mark.parametrize(
    ("threshold", "anchors", "first"), [(0.0, 0, Factored), (0.0, 19, Factored), (0.3, 0, Explicit)]
)
def test_the_input_layer(threshold, anchors, first, on_a_stack, monkeypatch):
    monkeypatch.setattr(devices, "is_gpu", lambda _: on_a_stack)
    settings = replace(SETTINGS, input_layer=True, threshold=threshold, input_dropout=0.3)
    passes = compare(settings, tile=64, anchors=anchors, sparse=not anchors, num_layers=3)
    assert type(passes.first.graph) is first


@pytest.mark.parametrize("anchors", [0, 19])
def test_gradient_of_the_features(anchors):
    compare(SETTINGS, anchors=anchors, x=True)


weight = st.sampled_from([0.0, 0.3])
ANY_CASE = (
    st.builds(
        partial(replace, SETTINGS),
        input_share=st.sampled_from([0.0, 0.5, 1.0]),
        refined_share=st.sampled_from([0.0, 0.5, 1.0]),
        threshold=st.sampled_from([0.0, 0.2, 0.7]),
        smoothness=weight,
        connectivity=weight,
        sparsity=weight,
        tolerance=st.sampled_from([1e-5, 0.1, 1e9]),
        max_refinements=st.integers(0, 3),
        dropout=weight,
        refinement_dropout=weight,
        input_dropout=weight,
    ),
    st.fixed_dictionaries(
        {
            "size": st.integers(25, 40),
            "tile": st.integers(7, 41),
            "keep": st.booleans(),
            "anchors": st.sampled_from([0, 0, 1, 11, 99]),
            "rows": st.integers(1, 25),
            "heads": st.integers(1, 3),
            "seed": st.integers(0, 99),
        }
    ),
)


@given(*ANY_CASE)
def test_any_settings(settings, options):
    compare(settings, **options)


@pytest.mark.parametrize("anchors", [0, 19])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("threshold", "tile", "options", "last", "on_a_stack"),
    [
        (0.3, 64, {}, Explicit, True),
        (0.3, 64, {"similarity": "rbf"}, Explicit, True),
        (0.0, 64, {"similarity": "attention"}, Factored, True),
        (0.0, 64, {"num_layers": 3}, Factored, True),
        (0.0, 8, {}, Factored, True),
        (0.0, 64, {"batch_norm": True}, Factored, False),
        (0.3, 8, {}, Tiled, False),
        (0.3, 22, {"keep": False}, Tiled, False),
    ],
)
def test_each_form_on_the_gpus_path(
    threshold, tile, options, last, on_a_stack, sparse, anchors, device, monkeypatch
):
    runs, run = [], IDGLNetwork._refine_on_a_stack
    monkeypatch.setattr(
        IDGLNetwork, "_refine_on_a_stack", lambda *given: runs.append(1) or run(*given)
    )
    settings = replace(SETTINGS, threshold=threshold, input_dropout=0.4)
    passes = compare(settings, tile=tile, sparse=sparse, anchors=anchors, on=device, **options)
    assert (type(passes.last.graph), bool(runs)) == (last, on_a_stack)


@given(*ANY_CASE)
def test_any_settings_on_the_gpus_path(device, settings, options):
    compare(settings, on=device, **options | {"tile": 2 * options["tile"]})


@pytest.mark.parametrize("anchors", [0, 19])
def test_gradient_of_the_features_on_the_gpus_path(anchors, device):
    compare(SETTINGS, tile=64, anchors=anchors, x=True, on=device)


def test_a_narrow_graph_takes_tall_tiles(device):
    rows, cols = spans((10**6, 300), torch.device(device))
    assert (len(rows), len(cols)) == (18, 1)


def test_the_recipe_on_the_gpus_path_takes_few_operations_and_reads_no_value(monkeypatch):
    monkeypatch.setattr(devices, "is_gpu", lambda _: True)
    recipe = yaml.safe_load((ROOT / "configs/idgl/cora-paper.yaml").read_text())["model"][
        "init_args"
    ]
    data = InMemory(blobs(500, 20))
    model, (batch,) = IDGL(data.spec, **recipe), data.train_dataloader()
    for _ in range(2):  # the first step prepares the input graph
        with Operations() as seen:
            output = model(batch)
            sum(model.loss_terms(output, batch).values()).backward()
    assert len(output.pass_logits) == 11
    assert seen.count <= 780 and seen.reads == 0
