"""A block's training step on a CPU, as one operation. `Block.forward` is its plain twin.

On a batch of small graphs, torch spends over half of a step outside the matrix products: it has a
fixed cost for each operation, and each one writes the whole batch to memory. Here

    S₁ = X + Dropout(GINE(X, E)),   S₂ = X + Dropout(conv(X)),   Y = BN₁(S₁) + BN₂(S₂),
    S₀ = Y + FFN(Y),   and the output is BN₀(S₀).
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from datamodules.precompute.jit import noting_compilation
from zoo.layers import devices
from zoo.layers.dropout import draw_mask
from zoo.layers.messages import Edges
from zoo.methods.gssc import cpu_kernels as kernels
from zoo.methods.gssc.convolution import Spectrum

# A fit with smaller batches would end before the loops are compiled. They have one thread, so
# against many they win only while torch's cost for each operation outweighs its work.
_LEAST_ROWS, _MOST_ROWS, _MOST_ROWS_AGAINST_MANY_THREADS = 2**8, 2**15, 2**10
_TRANSPOSED = ("first", "second", "widen", "narrow", "mix", "after", "own")


def suits(block: Any, x: Tensor, e: Tensor, edges: Edges, spectrum: Spectrum | None) -> bool:
    """Whether this is such a step, of a block in the usual form."""
    most = _MOST_ROWS if torch.get_num_threads() <= 2 else _MOST_ROWS_AGAINST_MANY_THREADS
    return (
        block.usual_form
        and torch.is_grad_enabled()
        and not (torch.compiler.is_compiling() or devices.is_gpu(x.device))
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and _LEAST_ROWS <= len(x) <= most
        and (spectrum is None or spectrum.basis.tiling.weight == 1)
        # Freezing and pruning work by hooks, which need each layer to be called.
        and all(_trains(layer) for layer in block.modules() if hasattr(layer, "weight"))
        and _within_bounds(block, x, e, edges, spectrum)
    )


def _trains(layer: Any) -> bool:
    return layer.training and isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad


def _within_bounds(
    block: Any, x: Tensor, e: Tensor, edges: Edges, spectrum: Spectrum | None
) -> bool:
    """The loops check nothing, so what does not fit is left to the plain twin's errors."""
    m, r = block.options.hidden_channels, block.options.phi_channels
    if spectrum is not None:
        tiling, vectors = spectrum.basis.tiling, spectrum.basis.vectors
        rows = {len(x), len(vectors), len(tiling.slots), len(spectrum.degree_terms)}
        if len(rows) > 1 or spectrum.phi.shape != (tiling.graphs, vectors.size(1), r):
            return False
    ends = edges.index.numpy()
    sizes = len(e) in (1, ends.shape[1]) and x.size(1) == e.size(1) == m
    return sizes and ends.min(initial=0) >= 0 and ends.max(initial=0) < len(x)


def step(
    block: Any, x: Tensor, e: Tensor, edges: Edges, spectrum: Spectrum | None
) -> tuple[Tensor, Tensor]:
    """Return the block's output and e, and update its norms' running statistics."""
    norms, conv, options = [block.norm, *block.branch_norms], block.conv, block.options
    layers = block.local.mlp[0], block.local.mlp[2], block.widen, block.narrow
    weights = [each for layer in layers for each in (layer.weight, layer.bias)]
    affine = torch.stack([each for norm in norms for each in (norm.weight, norm.bias)])
    weights.append(affine.view(len(norms), 2, -1))
    none, size = x.new_empty(0, 0), len(x)
    if conv is None or spectrum is None:
        weights += [none, none, none, none, x.new_empty(0), none, none]
        ptr, given = np.append(np.arange(0, size, kernels.ROWS), size), [none] * 3
    else:
        maps = conv.value.weight, conv.output.weight
        weights += [conv.scaling, *((maps[1] @ maps[0], none) if conv.shared else maps)]
        weights += [conv.self_value.weight, conv.output.bias]
        factors = conv.kernels.weight
        if options.self_term == "tied":
            factors = torch.cat([factors, factors[-conv.width :]])
        weights += [factors.T.contiguous(), spectrum.phi.flatten(0, 1)]
        basis = spectrum.basis
        ptr = np.ascontiguousarray(basis.tiling.ptr.numpy())
        given = [basis.vectors, basis.squared.vectors, spectrum.degree_terms]
    far = 0.0 if conv is None else options.global_dropout
    rates = options.local_dropout, far, options.dropout, options.dropout
    masks = [
        draw_mask((size, times * x.size(1)), rate, x.device) if rate else (none.byte(), 1.0)
        for rate, times in zip(rates, (1, 1, 2, 1), strict=True)
    ]
    starts = np.unique(ptr[:-1] // kernels.ROWS, return_index=True)[1]
    x_, e_, ends, vectors, squares, degree_terms = _arrays(
        x, e.to(x.dtype), edges.index.long(), *given
    )
    keep, scales = tuple(mask[0].numpy() for mask in masks), [mask[1] for mask in masks]
    spectral, bounds = (vectors, squares, degree_terms), (ptr, np.append(starts, len(ptr) - 1))
    batch = kernels.Batch(x_, e_, ends, *bounds, *spectral, keep, np.array(scales, x_.dtype))
    return _Step.apply(batch, norms, x, e.to(x.dtype), *weights)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _Step(torch.autograd.Function):
    """It hands e on, so that all blocks add up e's gradient in one buffer."""

    @staticmethod
    def forward(
        ctx: Any, batch: kernels.Batch, norms: list[Any], x: Tensor, e: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        w, (size, m) = kernels.Weights(*_arrays(*weights)), x.shape
        slots, rows = len(w.phi), size * (len(norms) > 2)
        shapes = (size, m), (size, 2 * m), (len(norms), size, m), (len(norms), 3, m), (rows, m)
        kept = [x.detach().clone(memory_format=torch.contiguous_format)]
        kept += [x.new_empty(shape) for shape in (*shapes, (slots, m), (slots, m))]
        saved = kernels.Saved(*(tensor.numpy() for tensor in kept))
        saved.moments.fill(0)
        turned = w._replace(**{name: getattr(w, name).T.copy() for name in _TRANSPOSED})
        with nullcontext() if kernels.branches.signatures else noting_compilation("GSSC's step"):
            kernels.branches(batch, turned, saved)
        out = kernels.feed_forward(batch, turned, saved, norms[0].eps)
        for norm, (mean, variance, _) in zip(norms, saved.moments, strict=True):
            means, variances = norm.running_mean.numpy(), norm.running_var.numpy()
            means += norm.momentum * (mean - means)
            variances += norm.momentum * (variance * (size / (size - 1)) - variances)
        ctx.save_for_backward(*kept, x, e, *weights)  # torch frees them, and notices edits
        ctx.batch, ctx.weights = batch, w
        ctx.set_materialize_grads(False)
        return torch.from_numpy(out), e

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None, by_e: Tensor | None) -> tuple[Tensor | None, ...]:
        batch, w = ctx.batch, ctx.weights
        saved = kernels.Saved(*(t.numpy() for t in ctx.saved_tensors[: len(kernels.Saved._fields)]))
        by = kernels.Weights(*(np.zeros(each.shape, each.dtype) for each in w))
        by_y, by_x = np.zeros((2, *batch.x.shape), batch.x.dtype)
        edges = np.zeros_like(batch.e) if by_e is None else _arrays(by_e)[0]
        given = np.zeros_like(by_x) if grad is None else _arrays(grad)[0]
        kernels.feed_forward_gradients(batch, w, saved, by, given, by_y)
        to_phi = w.kernels.T[: None if ctx.needs_input_grad[-1] else 0].copy()
        kernels.branch_gradients(batch, w, saved, by, to_phi, by_y, by_x, edges)
        return None, None, *map(torch.from_numpy, (by_x, edges, *by))
