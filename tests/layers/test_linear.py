"""The quick linear layer and the fused ReLU with dropout, against their plain twins."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from zoo.layers.dropout import dropout, relu_dropout_
from zoo.layers.linear import Linear

SIZES = st.integers(1, 9)


@given(st.lists(SIZES, min_size=1, max_size=3), SIZES, SIZES, st.booleans())
def test_the_layer_equals_torchs_in_two_derivatives(shape, inputs, outputs, bias):
    layer, x = Linear(inputs, outputs, bias), torch.randn(*shape, inputs, requires_grad=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("zoo.layers.linear._LEAST_WORK", 1)
        both = layer(x), F.linear(x, layer.weight, layer.bias)
    leaves, found = [x, *layer.parameters()], []
    for y in both:
        first = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        found.append([y, *first, *torch.autograd.grad(first[0].sum(), leaves)])
    assert_close(*found, atol=1e-4, rtol=1e-4)


@given(st.sampled_from([0, 0.3, 0.9]), st.booleans())
def test_relu_with_dropout_equals_the_two_apart(p, training):
    x, found = torch.randn(7, 9, requires_grad=True), []
    for apply in (relu_dropout_, lambda h, *rest: dropout(h.relu(), *rest)):
        torch.manual_seed(0)
        y = apply(2 * x, p, training)
        found.append([y, torch.autograd.grad(y.sin().sum(), x)])
    assert_close(*found)
