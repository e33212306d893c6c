"""The labels that a diagnostic may look at."""

from typing import Any

import torch
from torch import Tensor


def known_labels(size: int, batches: dict[str, Any], device: torch.device) -> Tensor:
    """Return the [N] classes of the training batch's nodes, with −1 where no batch gives one."""
    labels = torch.full((size,), -1, device=device)
    for batch in batches.values():
        of_nodes = "target_index" in batch and batch.target_index.dim() == 1
        same = batch is batches["train"] or "n_id" not in batch  # a subgraph numbers its own nodes
        if of_nodes and same and batch.num_nodes == size and not batch.y.is_floating_point():
            labels[batch.target_index] = batch.y
    return labels
