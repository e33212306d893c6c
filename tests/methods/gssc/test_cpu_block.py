"""The compiled training step of a block against `Block.forward`'s plain operations."""

from copy import deepcopy

import networkx as nx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import prune
from torch.testing import assert_close

from datamodules import Eigenpairs
from tests.support.graphs import any_graph, batch_of, from_nx
from zoo.layers.messages import Edges
from zoo.methods.gssc import cpu_block
from zoo.methods.gssc.basis import Basis, Tiling
from zoo.methods.gssc.block import Block
from zoo.methods.gssc.convolution import Spectrum
from zoo.methods.gssc.options import GSSCOptions

D, R = 5, 4
NO_DROPOUT = {"dropout": 0, "local_dropout": 0}
FORMS = {
    "shared": NO_DROPOUT,
    "per channel": NO_DROPOUT | {"gain": "per_channel"},
    "tied, with dropout": {"self_term": "tied", "global_dropout": 0.3, "local_dropout": 0.2},
    "local alone": {"global_branch": False, "local_dropout": 0.2},
}


def blocks_of(width, **options):
    usual = {"local": "gine", "gain": "shared", "norm": "batch", "dropout": 0.1}
    options = GSSCOptions(hidden_channels=width, phi_channels=R, **usual | options)
    blocks = torch.nn.ModuleList(Block(options) for _ in range(2))
    for weight in blocks.parameters():  # so that no norm is the identity
        weight.data += torch.randn_like(weight) / 10
    return blocks


def inputs_of(graphs, width, one_edge=False):
    graphs = [*graphs, nx.path_graph(150), nx.cycle_graph(107)]  # several runs of rows
    batch = batch_of([from_nx(graph) for graph in graphs], [Eigenpairs(D)])
    size, edges = len(batch.x), Edges(batch.edge_index, len(batch.x))
    shapes = (size, width), (1 if one_edge else batch.num_edges, width), (len(graphs), D, R)
    x, e, phi = (torch.randn(shape, requires_grad=True) for shape in shapes)
    basis = Basis(batch.eigenvectors, Tiling(batch.ptr))
    return x, e, edges, Spectrum(basis, phi, torch.rand(size, 2))


def run(blocks, x, e, edges, spectrum):
    """Return the output, all gradients and the running statistics."""
    torch.manual_seed(0)
    h, passed = x + 3, e
    for block in blocks:
        h, passed = block(h, passed, edges, spectrum if block.conv else None)
    loss = (h * torch.randn(h.shape)).sum() + passed.sum()
    leaves = [x, e, spectrum.phi, *blocks.parameters()]
    found = torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)
    return h, [*found, *blocks.buffers()]


def in_double(x, e, edges, spectrum):
    basis = Basis(spectrum.basis.vectors.double(), spectrum.basis.tiling)
    spectrum = Spectrum(basis, spectrum.phi.double(), spectrum.degree_terms.double())
    return x.double(), e.double(), edges, spectrum


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(st.lists(any_graph(), max_size=4), st.sampled_from([5, 16, 35]), st.booleans())
def test_it_equals_the_plain_block(form, graphs, width, one_edge):
    torch.manual_seed(width)
    blocks, inputs = blocks_of(width, **FORMS[form]), inputs_of(graphs, width, one_edge)
    exact = deepcopy(blocks).double()
    ours, theirs = run(blocks, *inputs), run(exact, *in_double(*inputs))
    assert type(ours[0].grad_fn).__name__ == "_StepBackward" != type(theirs[0].grad_fn).__name__
    assert_close(ours[0].double(), theirs[0], atol=1e-4, rtol=1e-4)
    for mine, plain in zip(ours[1], theirs[1], strict=True):
        assert (mine - plain).double().norm() <= 1e-3 * (1 + plain.double().norm())


def test_the_plain_block_serves_what_the_loops_cannot():
    x, e, edges, spectrum = inputs = inputs_of([], 16)
    block = blocks_of(16, **NO_DROPOUT)[0]
    assert cpu_block.suits(block, *inputs)
    assert not cpu_block.suits(deepcopy(block).eval(), *inputs)
    assert not cpu_block.suits(deepcopy(block).requires_grad_(False), *inputs)
    assert not cpu_block.suits(block, x, e[:-1], edges, spectrum)
    assert not cpu_block.suits(block, x, e, Edges(edges.index + 1, len(x)), spectrum)
    assert not cpu_block.suits(block, x, e, edges, spectrum._replace(phi=spectrum.phi[:1]))
    with torch.autocast("cpu"):
        assert not cpu_block.suits(block, *inputs)
    prune.l1_unstructured(block.widen, "weight", 0.5)
    assert not cpu_block.suits(block, *inputs)


def test_a_value_that_is_not_finite_reaches_the_output():
    x, *rest = inputs_of([], 16)
    x.data[3, 2] = torch.nan
    assert blocks_of(16, **NO_DROPOUT)[0](x, *rest)[0].isnan().all()
