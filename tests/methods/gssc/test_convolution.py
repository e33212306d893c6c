"""The factorised operator against the explicit kernel sum and the padded form."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import Eigenpairs
from tests.support.graphs import any_graph, batch_of, from_nx, laplacian
from zoo.layers.messages import Edges, gine_sum
from zoo.methods.gssc import reference
from zoo.methods.gssc.basis import Basis, Tiling
from zoo.methods.gssc.block import Block
from zoo.methods.gssc.convolution import GSSCConv, Spectrum
from zoo.methods.gssc.filters import EigenvalueNetwork
from zoo.methods.gssc.local import GatedGCN
from zoo.methods.gssc.options import GSSCOptions

M, D = 6, 5
FORMS = {
    "released": {},
    "paper": {"gain": "per_channel", "degree_scaling": False, "output_map": False},
    "per channel": {"gain": "per_channel"},
    "selection": {"gain": "per_channel", "selection": True},
    "selection, tied": {"gain": "per_channel", "selection": True, "self_term": "tied"},
    "tied": {"self_term": "tied"},
    "no self term": {"self_term": "none", "output_map": False},
    "bare": {"self_term": "none", "projections": False},
    "self term alone has maps": {"projections": False},
}


def spectrum_of(basis, phi, log_degree):
    return Spectrum(basis, phi, torch.cat([torch.ones_like(log_degree), log_degree], dim=1))


def assert_same_with_gradients(ours, theirs, inputs):
    assert_close(ours, theirs)
    probe = torch.randn_like(ours)
    options = {"retain_graph": True, "allow_unused": True, "materialize_grads": True}
    assert_close(*(torch.autograd.grad(h, inputs, probe, **options) for h in (ours, theirs)))


@pytest.mark.parametrize("form", FORMS)
@given(graphs=st.lists(any_graph(), min_size=1, max_size=4), tile=st.sampled_from([None, 3, 5]))
def test_it_equals_the_kernel_sum_and_the_padded_form(form, graphs, tile):
    batch = batch_of([from_nx(graph) for graph in graphs], [Eigenpairs(D)])
    layer, network = GSSCConv(M, M, None, **FORMS[form]).double(), EigenvalueNetwork(M).double()
    x = torch.randn(len(batch.x), M, dtype=torch.float64, requires_grad=True)
    vectors, phi = batch.eigenvectors.double(), network(batch.eigenvalues.double())
    log_degree = torch.rand(len(x), 1, dtype=torch.float64)
    with pytest.MonkeyPatch.context() as patch:
        if tile:
            patch.setattr("zoo.methods.gssc.basis._CHUNK", tile)
            patch.setattr("zoo.methods.gssc.basis._MAX_PADDING", 0)
        ours = layer(x, spectrum_of(Basis(vectors, Tiling(batch.ptr)), phi, log_degree))
    z = reference.positions(vectors, phi, batch.batch)
    owned = [batch.batch == g for g in range(len(graphs))]
    explicit = [
        reference.kernel_sum(layer, x[own], z[g, : own.sum()], log_degree[own])
        for g, own in enumerate(owned)
    ]
    inputs = [x, *layer.parameters(), *network.parameters()]
    assert_same_with_gradients(ours, torch.cat(explicit), inputs)
    assert_same_with_gradients(ours, reference.padded(layer, x, z, log_degree, batch.batch), inputs)


@pytest.mark.parametrize("form", ["released", "paper", "selection"])
def test_signs_rotations_order_and_unused_slots_change_nothing(form):
    values, vectors = torch.linalg.eigh(laplacian(nx.cycle_graph(7)))
    values, vectors = values[1:], vectors[:, 1:]  # three pairs
    layer, network = GSSCConv(M, M, None, **FORMS[form]).double(), EigenvalueNetwork(M).double()
    x = torch.randn(7, M, dtype=torch.float64)

    def run(values, vectors):
        basis = Basis(vectors, Tiling(torch.tensor([0, 7])))
        return layer(x, spectrum_of(basis, network(values[None]), x[:, :1].abs()))

    expected, order = run(values, vectors), torch.randperm(6)
    rotations = torch.linalg.qr(torch.randn(3, 2, 2, dtype=torch.float64)).Q
    pad = torch.nn.functional.pad
    assert_close(run(values, vectors * torch.tensor([1, -1, -1, 1, -1, 1])), expected)
    assert_close(run(values, vectors @ torch.block_diag(*rotations)), expected)
    assert_close(run(values[order], vectors[:, order]), expected)
    assert_close(run(pad(values, (0, 3)), pad(vectors, (0, 3))), expected)
    assert not torch.allclose(run(values, vectors[:, order]), expected)


@given(any_graph())
def test_with_the_whole_spectrum_and_gain_lambda_it_is_the_laplacian(graph):
    batch = batch_of([from_nx(graph)], [Eigenpairs(12)])
    layer, x = (
        GSSCConv(M, 1, None, **FORMS["bare"], degree_scaling=False),
        torch.randn(len(graph), M),
    )
    basis = Basis(batch.eigenvectors, Tiling(batch.ptr))
    h = layer(x, spectrum_of(basis, batch.eigenvalues.sqrt()[..., None], x[:, :1]))
    assert_close(h, laplacian(graph).float() @ x, atol=1e-4, rtol=1e-4)


def test_it_reaches_along_a_path_but_not_across_components():
    graph = nx.disjoint_union(nx.path_graph(40), nx.path_graph(9))
    batch = batch_of([from_nx(graph)], [Eigenpairs(16)])
    x = torch.randn(49, M, requires_grad=True)
    phi, basis = (
        EigenvalueNetwork(8)(batch.eigenvalues),
        Basis(batch.eigenvectors, Tiling(batch.ptr)),
    )
    GSSCConv(M, 8, None)(x, spectrum_of(basis, phi, torch.ones(49, 1)))[0].sum().backward()
    assert x.grad[39].abs().max() > 1e-6 and not x.grad[40:].any()


def test_what_is_kept_for_the_backward_pass_grows_linearly():
    def kept(size):
        layer, sizes = GSSCConv(M, M, None), []
        basis = Basis(torch.randn(size, D), Tiling(torch.tensor([0, size])))
        spectrum = spectrum_of(basis, torch.randn(1, D, M), torch.ones(size, 1))
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            layer(torch.randn(size, M, requires_grad=True), spectrum)
        return sum(sizes)

    small, medium, large = map(kept, (100, 200, 400))
    assert 0 < large - medium == 2 * (medium - small) < 200 * D * M


def test_parameter_counts():
    def count(module):
        return sum(parameter.numel() for parameter in module.parameters())

    assert count(EigenvalueNetwork(32)) == 13_568
    assert count(GSSCConv(64, 32, None)) == 16_576
    forms = {"local": "gine", "gain": "shared", "norm": "batch"}
    assert count(Block(GSSCOptions(hidden_channels=64, phi_channels=32, **forms))) == 41_856


def test_phi_follows_its_equations():
    network, values = EigenvalueNetwork(8).double(), torch.rand(3, 5, dtype=torch.float64)
    values[1, 2:] = values[2] = 0
    expected = torch.zeros(3, 5, 8, dtype=torch.float64)
    for g, count in enumerate((5, 2)):
        e = network.lift(values[g, :count, None].sqrt())
        for pooled, own in zip(network.pooled, network.own, strict=True):
            e = e + own(e) * pooled(e).mean(0)
        expected[g, :count] = e
    assert_same_with_gradients(network(values), expected, list(network.parameters()))


@given(st.integers(0, 30))
def test_the_local_layers_follow_their_equations(edge_count):
    index = source, target = torch.randint(8, (2, edge_count))
    x, e = (torch.randn(n, M, dtype=torch.float64, requires_grad=True) for n in (8, edge_count))

    def total(messages):
        return torch.zeros_like(x).index_add(0, target, messages)

    expected = x + total((x[source] + e).relu())
    assert_same_with_gradients(gine_sum(x, e, Edges(index, 8)), expected, [x, e])

    layer = GatedGCN(M).double()
    logits = layer.receiver(x)[target] + layer.sender(x)[source] + layer.edge(e)
    mean = total(logits.sigmoid() * layer.message(x)[source]) / (total(logits.sigmoid()) + 1e-6)
    ours = torch.cat(layer.eval()(x, e, Edges(index, 8)))
    expected = [layer.norm(layer.own(x) + mean).relu(), e + layer.edge_norm(logits).relu()]
    assert_same_with_gradients(ours, torch.cat(expected), [x, e, *layer.parameters()])
