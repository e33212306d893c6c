"""The operator straight from its equations: the tests' oracle and the benchmarks' baseline.

Both functions take a `GSSCConv` for its weights alone.
"""

import torch
from torch import Tensor
from torch_geometric.utils import to_dense_batch

from zoo.methods.gssc.convolution import GSSCConv


def positions(vectors: Tensor, phi: Tensor, batch: Tensor) -> Tensor:
    """Return z [G, n, d, r] on the padded batch, from P [N, d] and Φ [G, d, r]."""
    return to_dense_batch(vectors, batch)[0][..., None] * phi[:, None]


def padded(layer: GSSCConv, x: Tensor, z: Tensor, log_degree: Tensor, batch: Tensor) -> Tensor:
    """h_u = ⟨z_u Wq, Σ_v z_v Wk ⊙ x_v Wo⟩ + ⟨z_u Wsq, z_u Wsk⟩ ⊙ x_u Ws.

    Shapes: [N, m] -> [N, m].
    """
    x, real = to_dense_batch(_scaled(layer, x, log_degree), batch)
    if layer.selection_kernels is not None and layer.selection_value is not None:
        query, key = (z @ w.T for w in layer.selection_kernels.weight.chunk(2))
        state = torch.einsum("gvjm,gvkm->gjkm", key, layer.selection_value(z * x[:, :, None]))
        z = torch.einsum("gujm,gjkm->gukm", query, state)
    query, key, *own = _projected(layer, z)
    value = x if layer.value is None else layer.value(x)
    if layer.shared:
        h = torch.einsum("gukr,gkrm->gum", query, torch.einsum("gvkr,gvm->gkrm", key, value))
    else:
        h = torch.einsum("gukm,gkm->gum", query, torch.einsum("gvkm,gvm->gkm", key, value))
    return _finish(layer, h, x, own)[real]


def kernel_sum(layer: GSSCConv, x: Tensor, z: Tensor, log_degree: Tensor) -> Tensor:
    """h_u = Σ_v ⟨z_u Wq, z_v Wk⟩ ⊙ x_v Wo + the self term, with the n × n kernel written out.

    Shapes, for one graph: x [n, m], z [n, d, r] -> [n, m].
    """
    x = _scaled(layer, x, log_degree)
    if layer.selection_kernels is not None and layer.selection_value is not None:
        query, key = (z @ w.T for w in layer.selection_kernels.weight.chunk(2))
        kernel = _inner(layer, query[:, None], key[None])
        z = (kernel[:, :, None] * layer.selection_value(z * x[:, None])[None]).sum(1)
    query, key, *own = _projected(layer, z)
    kernel = _inner(layer, query[:, None], key[None])
    h = (kernel * (x if layer.value is None else layer.value(x))[None]).sum(1)
    return _finish(layer, h, x, own)


def _scaled(layer: GSSCConv, x: Tensor, log_degree: Tensor) -> Tensor:
    return x if layer.scaling is None else x * (layer.scaling[0] + log_degree * layer.scaling[1])


def _projected(layer: GSSCConv, z: Tensor) -> list[Tensor]:
    """Return z Wq and z Wk, then whichever of z Wsq and z Wsk the layer has."""
    weights = () if layer.kernels is None else layer.kernels.weight.split(layer.width)
    return ([] if layer.options.projections else [z, z]) + [z @ weight.T for weight in weights]


def _inner(layer: GSSCConv, left: Tensor, right: Tensor) -> Tensor:
    """⟨a, b⟩ sums over the eigen axis and, if the gain is shared, over the channels too."""
    product = (left * right).sum(-2)
    return product.sum(-1, keepdim=True) if layer.shared else product


def _finish(layer: GSSCConv, h: Tensor, x: Tensor, own: list[Tensor]) -> Tensor:
    h = h if layer.output is None else layer.output(h)
    if layer.self_value is None:
        return h
    return h + _inner(layer, own[0], own[-1]) * layer.self_value(x)
