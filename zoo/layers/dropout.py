"""Dropout with cheap masks, for dense and sparse inputs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from zoo.layers.sparse import Matrix, SparseMatrix

_LEVELS = 2**16


class Mask(NamedTuple):
    keep: Tensor  # uint8, which multiplies a float tensor several times faster than bool does
    scale: float


def draw_mask(shape: Sequence[int], p: float, device: torch.device) -> Mask:
    """Drop each entry with probability `p`, rounded down to a multiple of 2⁻¹⁶.

    One 64-bit draw serves four entries, where stock dropout spends a draw on each.
    """
    size, dropped = math.prod(shape), int(p * _LEVELS)
    bits = torch.empty((size + 3) // 4, dtype=torch.int64, device=device).random_(-(2**63), None)
    keep = bits.view(torch.int16)[:size] >= dropped - _LEVELS // 2
    return Mask(keep.view(torch.uint8).view(*shape), _LEVELS / (_LEVELS - dropped))


@overload
def dropout(x: Tensor, p: float, training: bool) -> Tensor: ...
@overload
def dropout(x: SparseMatrix, p: float, training: bool) -> SparseMatrix: ...
def dropout(x: Matrix, p: float, training: bool) -> Matrix:
    """Inverted dropout. On a sparse matrix it touches the stored values only."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseMatrix):
        return x.with_values(dropout(x.values, p, training))
    mask = draw_mask(x.shape, p, x.device)
    return x * mask.keep.to(x.dtype).mul_(mask.scale)


def relu_dropout_(x: Tensor, p: float, training: bool) -> Tensor:
    """`dropout(x.relu())` in place. The backward pass needs no mask, as the zeros tell it."""
    if not training or p == 0:
        return x.relu_()
    return _ReluDropout.apply(x, draw_mask(x.shape, p, x.device))


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Mask) -> Tensor:
        ctx.mark_dirty(x.relu_().mul_(mask.keep).mul_(mask.scale))
        ctx.save_for_backward(x)
        ctx.scale = mask.scale
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(grad, *ctx.saved_tensors, 0).mul_(ctx.scale), None
