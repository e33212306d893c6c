"""Fixed linear maps whose backward pass is a known, quick adjoint."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def linear_map(x: Tensor, forward: Map, adjoint: Map) -> Tensor:
    """Return `forward(x)`, with `adjoint` as its backward pass. Nothing is saved for it."""
    return _LinearMap.apply(x, forward, adjoint)


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: Map, adjoint: Map) -> Tensor:
        ctx.maps = adjoint, forward
        return forward(x.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        adjoint, forward = ctx.maps
        # Only a second derivative needs the graph, and the plain call is cheaper.
        result = linear_map(grad, adjoint, forward) if grad.requires_grad else adjoint(grad)
        return result, None, None
