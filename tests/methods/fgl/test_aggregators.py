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
from tests.support.graphs import any_graph, from_nx
from zoo.methods.fgl import compiled, reference
from zoo.methods.fgl.aggregators import AttentionAggregator, LinearAggregator, Sums, fuse, sweep
from zoo.methods.fgl.trees import Trees

WIDTH = 5


def weigh(forest, alpha):
    """`alpha[u, v]` is α(u→v)."""
    hanging = forest.depth > 0
    up, down = alpha[forest.node, forest.parent], alpha[forest.parent, forest.node]
    return Trees(forest, up * hanging, down * hanging)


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


@given(
    any_graph(),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from([compiled.aggregate, tensor_path]),
)
def test_the_fast_paths_equal_the_reference_in_outputs_and_gradients(graph, count, full, fast):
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
    monkeypatch.setattr(compiled, "_MAX_KEPT_BYTES", 0)  # as on a large graph
    trees = weigh(rooted(nx.path_graph(300), 0), torch.rand(300, 300) / 2)
    own, probe = torch.randn(300, WIDTH), torch.zeros(300, WIDTH)
    own[100:110], probe[::150] = 0, 1
    inputs = own.requires_grad_(), (torch.rand(shape) / 2).requires_grad_()
    outputs = [form(*inputs, trees) for form in (compiled.aggregate, reference.aggregate)]
    assert_close(*outputs, atol=1e-4, rtol=0)
    assert_close(*(torch.autograd.grad(y, inputs, probe) for y in outputs))


@given(st.integers(1, 9), st.integers(0, 99))
def test_the_closed_form_holds_from_every_root(size, seed):
    tree, alpha, own = random_tree(size, seed)
    w, expected = torch.randn(WIDTH, WIDTH).double(), torch.zeros_like(own)
    for u, v, weight, distance in paths(tree, alpha):
        expected[v] += weight * w.matrix_power(distance) @ own[u]
    for root in tree:
        trees = weigh(rooted(tree, root), alpha)
        assert_close(reference.sweep(own, w, trees, 0), expected)
        assert_close(by_node(Sums(w), own, trees), expected)
        assert_close(compiled.aggregate(own, w, trees), F.normalize(expected, dim=1))


def test_the_example_by_hand():
    alpha = torch.tensor([[0, 1, 0], [0.25, 0, 0.75], [0, 1, 0]])
    trees, own = weigh(rooted(nx.path_graph(3), 1), alpha), torch.tensor([[1.0], [2], [4]])
    assert by_node(Sums(torch.ones(1)), own, trees).flatten().tolist() == [2.5, 7, 6.25]


def test_unit_weights_give_every_node_the_total_and_a_zero_matrix_its_own():
    tree, alpha, own = random_tree(9, 0)
    trees, identity = weigh(rooted(tree, 0), torch.ones_like(alpha)), torch.eye(WIDTH).double()
    assert_close(by_node(Sums(identity), own, trees), own.sum(0).expand_as(own))
    assert_close(by_node(Sums(0 * identity), own, trees), own)


@given(st.integers(1, 9), st.integers(0, 99))
def test_linear_attention_equals_attention_over_all_pairs(size, seed):
    tree, alpha, h = random_tree(size, seed)
    layer = AttentionAggregator(WIDTH, 0.8, None).double()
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
        layer = LinearAggregator(WIDTH, kind == "full", 1.0, most)
        layer = AttentionAggregator(WIDTH, 1.0, most) if kind == "attention" else layer
        layer.offset.data += 0.2 * (torch.eye(WIDTH) if kind == "full" else 1)
        return layer(torch.randn(size, WIDTH), trees)

    trees = weigh(rooted(nx.path_graph(size), 0), torch.ones(size, size))
    assert_close(run(1.0).norm(dim=1), torch.ones(size))
    with pytest.raises(UsageError, match="max_gain"):
        run(None)
