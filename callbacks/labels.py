"""The labels that a diagnostic may look at."""

from typing import Any

import torch
from torch import Tensor


def known_labels(size: int, batches: list[Any], device: torch.device) -> Tensor:
    """Return [N] classes, with −1 wherever the batches give none."""
    labels = torch.full((size,), -1, device=device)
    for batch in batches:
        of_nodes = "target_index" in batch and batch.target_index.dim() == 1
        if of_nodes and batch.num_nodes == size and not batch.y.is_floating_point():
            labels[batch.target_index] = batch.y
    return labels
