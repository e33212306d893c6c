"""Keep sensitive sums out of half precision."""

import torch
from torch import Tensor


def precise(x: Tensor) -> Tensor:
    """Return `x` in float32, unless it has more precision already."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
