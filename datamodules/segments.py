"""Work on consecutive runs of rows, such as each graph's nodes, which a `ptr` bounds."""

import torch
from torch import Tensor


def offsets(counts: Tensor) -> Tensor:
    """Turn [K] counts into the [K + 1] bounds of consecutive runs."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def select_runs(ptr: Tensor, runs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """List the chosen runs of `ptr`: their members, each member's place in `runs`, new bounds."""
    counts = ptr[runs + 1] - ptr[runs]
    bounds, owner = offsets(counts), torch.repeat_interleave(counts)
    shift = (ptr[runs] - bounds[:-1]).index_select(0, owner)
    return shift + torch.arange(len(owner), device=ptr.device), owner, bounds
