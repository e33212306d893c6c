"""The sweeps: three forms against each other, and against the closed form."""

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data

from datamodules import Forest, SpanningTrees, UsageError
from tests.support.gpu_paths import Operations
from tests.support.graphs import any_graph, from_nx
from zoo.layers import devices
from zoo.methods.fgl import cpu_sweeps, gpu_sweeps, reference
from zoo.methods.fgl.aggregator import ForestAggregator, Sums, fuse, sweep
from zoo.methods.fgl.forest import WeightedForest

WIDTH = 5


def weigh(forest, alpha):
    """`alpha[u, v]` is α(u→v)."""
    hanging = forest.depth > 0
    up, down = alpha[forest.node, forest.parent], alpha[forest.parent, forest.node]
    return WeightedForest(forest, up * hanging, down * hanging)


def rooted(tree, root):
    parent = {root: root} | dict(nx.bfs_predecessors(tree, root))
    depth = nx.shortest_path_length(tree, root)
    columns = [(v, p, depth[v]) for v, p in parent.items()]
    return Forest(*torch.tensor(columns).T[:, None].contiguous())


def by_node(algebra, own, trees):
    return sweep(algebra, own, trees)[trees.levels.node.argsort()]


def tensor_path(own, transition, trees):
    return fuse(sweep(Sums(transition), own, trees), trees)


def random_tree(size, seed):
    torch.manual_seed(seed)
    alpha, own = torch.rand(size, size).double(), torch.randn(size, WIDTH).double()
    return nx.random_labeled_tree(size, seed=seed), alpha, own


def paths(tree, alpha):
    """Yield u, v, the product of α from u to v, and their distance."""
    for u, targets in nx.all_pairs_shortest_path(tree):
        for v, path in targets.items():
            yield u, v, alpha[path[:-1], path[1:]].prod(), len(path) - 1


@pytest.mark.parametrize(
    ("fast", "full"),
    [(cpu_sweeps.aggregate, False), (cpu_sweeps.aggregate, True), (tensor_path, False)],
)
@given(any_graph(), st.integers(1, 3))
def test_the_fast_paths_equal_the_reference_in_outputs_and_gradients(fast, full, graph, count):
    size = len(graph)
    forest = SpanningTrees.decode(Data(**SpanningTrees(count).compute(from_nx(graph))))
    trees = weigh(forest, torch.rand(size, size).double())
    own, probe = torch.randn(2, size, WIDTH).double()
    inputs = own.requires_grad_(), torch.randn([WIDTH] * (1 + full)).double().requires_grad_()
    outputs = [form(*inputs, trees) for form in (fast, reference.aggregate)]
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y, inputs, probe, materialize_grads=True) for y in outputs))
    assert outputs[0].norm(dim=1).max() <= 1 + 1e-9


@pytest.mark.parametrize("shape", [(WIDTH,), (WIDTH, WIDTH)])
def test_single_precision_on_a_deep_tree_with_silent_nodes(shape, monkeypatch):
    monkeypatch.setattr(cpu_sweeps, "_MAX_KEPT_BYTES", 0)  # as on a large graph
    trees = weigh(rooted(nx.path_graph(300), 0), torch.rand(300, 300) / 2)
    own, probe = torch.randn(300, WIDTH), torch.zeros(300, WIDTH)
    own[100:110], probe[::150] = 0, 1
    inputs = own.requires_grad_(), (torch.rand(shape) / 2).requires_grad_()
    outputs = [form(*inputs, trees) for form in (cpu_sweeps.aggregate, reference.aggregate)]
    assert_close(*outputs, atol=1e-4, rtol=0)
    assert_close(*(torch.autograd.grad(y, inputs, probe) for y in outputs))


@given(st.integers(1, 9), st.integers(0, 99), st.booleans())
def test_the_closed_form_holds_from_every_root(size, seed, full):
    tree, alpha, own = random_tree(size, seed)
    w, expected = torch.randn(WIDTH, WIDTH).double(), torch.zeros_like(own)
    w = w if full else w.diag().diag()
    for u, v, weight, distance in paths(tree, alpha):
        expected[v] += weight * w.matrix_power(distance) @ own[u]
    for root in tree:
        trees = weigh(rooted(tree, root), alpha)
        assert_close(reference.sweep(own, w, trees, 0), expected)
        if not full:
            assert_close(by_node(Sums(w.diag()), own, trees), expected)
        assert_close(cpu_sweeps.aggregate(own, w, trees), F.normalize(expected, dim=1))


def test_the_example_by_hand():
    alpha = torch.tensor([[0, 1, 0], [0.25, 0, 0.75], [0, 1, 0]])
    trees, own = weigh(rooted(nx.path_graph(3), 1), alpha), torch.tensor([[1.0], [2], [4]])
    assert by_node(Sums(torch.ones(1)), own, trees).flatten().tolist() == [2.5, 7, 6.25]


def test_unit_weights_give_every_node_the_total_and_a_zero_matrix_its_own():
    tree, alpha, own = random_tree(9, 0)
    trees, identity = weigh(rooted(tree, 0), torch.ones_like(alpha)), torch.ones(WIDTH).double()
    assert_close(by_node(Sums(identity), own, trees), own.sum(0).expand_as(own))
    assert_close(by_node(Sums(0 * identity), own, trees), own)


@given(st.integers(1, 9), st.integers(0, 99))
def test_linear_attention_equals_attention_over_all_pairs(size, seed):
    tree, alpha, h = random_tree(size, seed)
    layer = ForestAggregator(WIDTH, "attention", 0.8).double()
    torch.nn.init.normal_(layer.offset, std=0.2)
    value = layer.source(h)
    query, key = (1 + F.elu(value @ layer.query_key)).chunk(2, dim=1)
    total = torch.zeros_like(h)
    for u, v, weight, distance in paths(tree, alpha):
        total[v] += (query[v] @ key[u]) * weight * layer.transition() ** distance * value[u]
    outputs = layer(h, weigh(rooted(tree, 0), alpha)), F.normalize(total, dim=1)
    weights, probe = list(layer.parameters()), torch.randn_like(h)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y, weights, probe, materialize_grads=True) for y in outputs))


def test_the_sweeps_serve_any_pair_of_operators():
    class Products:
        def combine(self, whole, parts, weight, into):
            return whole.scatter_reduce(0, into, parts**weight, "prod")

        def disentangle(self, whole, parts, weight):
            return whole / parts**weight

    tree, alpha, own = random_tree(9, 1)
    trees = weigh(rooted(tree, 0), alpha)
    logarithms = by_node(Sums(torch.ones(1)), own[:, 0], trees)
    assert_close(by_node(Products(), own[:, 0].exp(), trees), logarithms.exp())


@pytest.mark.parametrize("size", [300, 2000], ids=["only the length overflows", "the sum too"])
@pytest.mark.parametrize("kind", ["diagonal", "full", "attention"])
def test_an_overflow_is_refused_and_max_gain_prevents_it(kind, size):
    def run(most):
        layer = ForestAggregator(WIDTH, kind, 1.0, most)
        layer.offset.data += 0.2 * (torch.eye(WIDTH) if kind == "full" else 1)
        return layer(torch.randn(size, WIDTH), trees)

    trees = weigh(rooted(nx.path_graph(size), 0), torch.ones(size, size))
    assert_close(run(1.0).norm(dim=1), torch.ones(size))
    with pytest.raises(UsageError, match="max_gain"):
        run(None)


def moved(trees, device):
    forest = Forest(*(rows.to(device) for rows in trees.forest))
    return WeightedForest(forest, trees.up.to(device), trees.down.to(device))


def assert_doubling_is_the_reference(own, transition, trees, device, **tolerance):
    inputs, probe = (own.requires_grad_(), transition.requires_grad_()), torch.randn_like(own)
    there = moved(trees, device)
    fast = fuse(gpu_sweeps.sweep(*(t.to(device) for t in inputs), there), there).cpu()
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
    layer, h, sides = ForestAggregator(WIDTH, "attention", 0.8).double(), torch.randn(40, WIDTH), []
    for on_gpu, where in ((False, "cpu"), (True, device)):
        monkeypatch.setattr(devices, "is_gpu", lambda _, on_gpu=on_gpu: on_gpu)
        out = layer.to(where)(h.double().to(where), moved(trees, where))
        sides.append((out, torch.autograd.grad(out.sin().sum(), list(layer.parameters()))))
    assert_close(*sides, check_device=False)


def test_doubling_refuses_an_overflow_and_its_operations_grow_with_log_depth(device):
    layer, counts = ForestAggregator(WIDTH, "diagonal", 1.2).to(device), []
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
