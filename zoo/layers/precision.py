"""Keep sensitive sums out of half precision."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn


def precise(x: Tensor) -> Tensor:
    """Return `x` in float32, unless it has more precision already."""
    return x if x.dtype == torch.float64 else x.float()


def without_float16(device: torch.device) -> AbstractContextManager[object]:
    """Switch `16-mixed` off, for sums that may pass 65,504. bfloat16 has the range, and stays."""
    if torch.get_autocast_dtype(device.type) == torch.float16:
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def recur(network: nn.RNNBase, sequences: Tensor) -> Tensor:
    """Return a recurrent network's outputs. Shapes: [B, t, D] -> [B, t, H].

    It ignores `bf16-mixed`, under which cuDNN would run it in float16, with no scaler to guard
    its gradients, and oneDNN would fail on a processor that lacks bfloat16.
    """
    with torch.autocast(sequences.device.type, enabled=False):
        return network(sequences.to(next(network.parameters()).dtype))[0]


def repeat_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]`, whose gradient adds up a row's many uses in float32 at least."""
    return precise(table).index_select(0, index).to(table.dtype)
