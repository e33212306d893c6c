"""The paths that a GPU takes, against the plain twins: on the CPU, and on a GPU if there is one."""

from dataclasses import replace

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data

from datamodules import Forest, InMemory, SpanningTrees, UsageError
from tests.methods.agentgfm import test_encoder as agentgfm
from tests.methods.fgl.test_aggregators import WIDTH, rooted, weigh
from tests.methods.gpm import test_network as gpm
from tests.methods.idgl import test_collections as collections
from tests.methods.idgl import test_fast_path as idgl
from tests.support.graphs import any_graph, from_nx, rings_and_trees
from tests.support.helpers import ROOT, blobs
from zoo import IDGL
from zoo.layers import devices
from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm import reference as per_edge
from zoo.methods.fgl import doubling, reference
from zoo.methods.fgl.aggregators import AttentionAggregator, LinearAggregator, fuse
from zoo.methods.fgl.trees import Trees
from zoo.methods.gpm.bags import Bag
from zoo.methods.idgl import stacked
from zoo.methods.idgl.graphs import Explicit, Factored, spans
from zoo.methods.idgl.tiles import Tiled
from zoo.tasks.links import best_new_links

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", id="on_a_gpu", marks=needs_gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(devices, "is_gpu", lambda _: True)
    return request.param


class Operations(TorchDispatchMode):
    """Counts what would be a kernel on a GPU, and the values that the host reads one by one."""

    count = reads = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.count += not (function.is_view or name in ("empty", "_unsafe_view"))
        self.reads += name in ("_local_scalar_dense", "nonzero")
        return function(*args, **(kwargs or {}))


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
def test_idgl(threshold, tile, options, last, on_a_stack, sparse, anchors, device, monkeypatch):
    runs, run = [], stacked.Refiner.run
    monkeypatch.setattr(stacked.Refiner, "run", lambda *given: runs.append(1) or run(*given))
    settings = replace(idgl.SETTINGS, threshold=threshold, input_dropout=0.4)
    learned = idgl.compare(
        settings, tile=tile, sparse=sparse, anchors=anchors, on=device, **options
    )
    assert (type(learned.last.graph), bool(runs)) == (last, on_a_stack)


@given(*idgl.ANY_CASE)
def test_idgl_under_any_settings(device, settings, options):
    idgl.compare(settings, on=device, **options | {"tile": 2 * options["tile"]})


@pytest.mark.parametrize("anchors", [0, 19])
def test_idgls_gradient_of_the_features(anchors, device):
    idgl.compare(idgl.SETTINGS, tile=64, anchors=anchors, x=True, on=device)


@pytest.mark.parametrize("variant", collections.VARIANTS, ids=str)
@pytest.mark.parametrize("make", [collections.documents, collections.graphs])
def test_idgl_on_collections(make, variant, device):
    data = make()
    model, batch = collections.build(data, **variant), collections.batch_of(data)
    expected, counts, _ = collections.literal(model, batch)
    output = model.to(device)(batch.to(device))
    assert output.refinements.tolist() == counts
    assert_close(output.logits.cpu(), expected)


def test_a_narrow_graph_takes_tall_tiles(device):
    rows, cols = spans((10**6, 300), torch.device(device))
    assert (len(rows), len(cols)) == (18, 1)


def test_idgls_recipe_takes_few_operations_and_reads_no_value(monkeypatch):
    monkeypatch.setattr(devices, "is_gpu", lambda _: True)
    recipe = yaml.safe_load((ROOT / "configs/idgl/cora.yaml").read_text())["model"]["init_args"]
    data = InMemory(blobs(500, 20))
    model, (batch,) = IDGL(data.spec, **recipe), data.train_dataloader()
    for _ in range(2):  # the first step prepares the input graph
        with Operations() as seen:
            output = model(batch)
            sum(model.loss_terms(output, batch).values()).backward()
    assert len(output.pass_logits) == 11
    assert seen.count <= 780 and seen.reads == 0


def moved(trees, device):
    forest = Forest(*(rows.to(device) for rows in trees.forest))
    return Trees(forest, trees.up.to(device), trees.down.to(device))


def assert_doubling_is_the_reference(own, transition, trees, device, **tolerance):
    inputs, probe = (own.requires_grad_(), transition.requires_grad_()), torch.randn_like(own)
    there = moved(trees, device)
    fast = fuse(doubling.sweep(*(t.to(device) for t in inputs), there), there).cpu()
    outputs = fast, reference.aggregate(*inputs, trees)
    assert_close(*outputs, **tolerance)
    grads = (torch.autograd.grad(y, inputs, probe, materialize_grads=True) for y in outputs)
    assert_close(*grads, **tolerance)


@given(any_graph(), st.integers(1, 3), st.booleans())
def test_pointer_doubling(device, graph, count, full):
    size = len(graph)
    forest = SpanningTrees.decode(Data(**SpanningTrees(count).compute(from_nx(graph))))
    own, w = torch.randn(size, WIDTH).double(), torch.randn([WIDTH] * (1 + full)).double()
    assert_doubling_is_the_reference(own, w, weigh(forest, torch.rand(size, size).double()), device)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("gain", "alpha"), [(4.0, 0.2), (0.2, 4.0), (0.0, 1.0)])
def test_pointer_doubling_where_a_power_alone_leaves_float32(gain, alpha, full, device):
    trees = weigh(rooted(nx.path_graph(300), 0), torch.full((300, 300), alpha))
    w = gain * (torch.linalg.qr(torch.randn(WIDTH, WIDTH)).Q if full else torch.ones(WIDTH))
    assert_doubling_is_the_reference(
        torch.randn(300, WIDTH), w, trees, device, atol=1e-3, rtol=1e-3
    )


def test_linear_attention_by_doubling(device, monkeypatch):
    trees = weigh(rooted(nx.random_labeled_tree(40, seed=0), 0), torch.rand(40, 40).double())
    layer, h, sides = AttentionAggregator(WIDTH, 0.8, None).double(), torch.randn(40, WIDTH), []
    for on_gpu, where in ((False, "cpu"), (True, device)):
        monkeypatch.setattr(devices, "is_gpu", lambda _, on_gpu=on_gpu: on_gpu)
        out = layer.to(where)(h.double().to(where), moved(trees, where))
        sides.append((out, torch.autograd.grad(out.sin().sum(), list(layer.parameters()))))
    assert_close(*sides, check_device=False)


def test_doubling_refuses_an_overflow_and_its_operations_grow_with_log_depth(device):
    layer, counts = LinearAggregator(WIDTH, False, 1.2, None).to(device), []
    for size in (17, 33, 65, 129):
        trees = moved(weigh(rooted(nx.path_graph(size), 0), torch.ones(size, size) / 2), device)
        h = torch.randn(size, WIDTH, device=device)
        layer(h, trees).sum().backward()
        with Operations() as seen:
            layer(h, trees).sum().backward()
        counts.append(seen.count)
    assert len(set(torch.tensor(counts).diff().tolist())) == 1
    deep = moved(weigh(rooted(nx.path_graph(2000), 0), torch.ones(2000, 2000)), device)
    with pytest.raises(UsageError, match="max_gain"):
        layer(torch.randn(2000, WIDTH, device=device), deep)


@given(gpm.OPTIONS, st.booleans())
def test_gpm(device, options, training):
    model, batch, bag = gpm.build(rings_and_trees(3), **options)
    network = model.network.to(device).train(training)
    for part in network.modules():  # cuDNN differentiates only in training mode
        part.training |= isinstance(part, torch.nn.GRU)
    gpm.assert_twins(network, batch.to(device), Bag(*(t.to(device) for t in bag)))


def test_agentgfm_skips_halted_nodes_in_large_blocks(device, monkeypatch):
    network = agentgfm.encoder(3)
    x, graph = agentgfm.inputs(nx.gnp_random_graph(600, 0.005, seed=1))
    with torch.no_grad():
        fast, network.act = network.act, per_edge.act
        expected = network(x, graph).h
        for module in ("act", "network"):
            monkeypatch.setattr(f"zoo.methods.agentgfm.{module}.NODES_AT_ONCE", 1)
        network.act, there = fast, Pattern(graph.ptr.to(device), graph.col.to(device), len(x))
        assert_close(network.to(device)(x.to(device), there).h.cpu(), expected)


@pytest.mark.parametrize("entries", [1, 150, 10**6])
@pytest.mark.parametrize("two_sided", [False, True])
def test_the_best_new_links_read_one_value_however_many_blocks(
    entries, two_sided, device, monkeypatch
):
    monkeypatch.setattr("zoo.tasks.links._GPU_ENTRIES_AT_ONCE", entries)
    graph, z = nx.gnp_random_graph(12, 0.5, seed=0), F.normalize(torch.randn(12, 4))
    side = [u % 3 - 1 if two_sided else 0 for u in graph]
    known, sides = torch.tensor(list(graph.edges)), torch.tensor(side, dtype=torch.int8)
    given = [t.to(device) for t in (z, known, sides)]
    with Operations() as seen:
        found = best_new_links(lambda a, b: (a * b).sum(-1), *given[:2], 3, given[2])
    assert seen.reads <= 1
    assert found.tolist() == [
        [u, v]
        for u in graph
        for v in sorted(
            (v for v in nx.non_neighbors(graph, u) if side[u] * side[v] <= 0),
            key=lambda v: -z[u] @ z[v],
        )[:3]
    ]
