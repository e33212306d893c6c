"""A linear layer whose large products on a CPU go through oneDNN.

On AMD processors, those are over twice as quick as the library that torch uses by default.
"""

from typing import Any

import torch
from torch import Tensor, nn

from zoo.compat import onednn_linear

_LEAST_WORK = 2**26  # multiplications; below it, preparing a kernel for a new shape costs too much


class Linear(nn.Linear):
    """`nn.Linear`, which is also its plain twin."""

    def forward(self, input: Tensor) -> Tensor:
        suits = (
            input.is_cpu
            and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
            and input.dtype == self.weight.dtype == torch.float32
            and input.numel() * self.out_features >= _LEAST_WORK
            and torch.backends.mkldnn.is_available()
        )
        if not suits:
            return super().forward(input)
        rows = _Product.apply(input.flatten(0, -2), self.weight, self.bias)
        return rows if input.dim() == 2 else rows.unflatten(0, input.shape[:-1])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs, grad = ctx.saved_tensors, ctx.needs_input_grad, grad.contiguous()
        by_weight = None
        if needs[1] and x.size(1) < grad.size(1):  # the first operand is copied, so it is the less
            by_weight = _Product.apply(x.T, grad.T, None).T
        elif needs[1]:
            by_weight = _Product.apply(grad.T, x.T, None)
        by_x = _Product.apply(grad, weight.T, None) if needs[0] else None
        return by_x, by_weight, grad.sum(0) if needs[2] else None
