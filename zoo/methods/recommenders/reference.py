"""EASE and LightGCN, straight from their equations, with dense matrices."""

import torch
from torch import Tensor


def ease(x: Tensor, ridge: float) -> Tensor:
    """Return B [T, T] for the links `x` [S, T]."""
    eye = torch.eye(x.size(1), dtype=x.dtype, device=x.device)
    inverse = torch.linalg.inv(x.T @ x + ridge * eye)
    return eye - inverse / inverse.diagonal()


def light_gcn(adjacency: Tensor, start: Tensor, layers: int) -> Tensor:
    """Return the mean of Âᵏ E over k = 0 … K. Shapes: [N, N], [N, H] -> [N, H]."""
    scale = adjacency.sum(1).clamp_min(1).rsqrt()
    spread = scale[:, None] * adjacency * scale
    return torch.stack([spread.matrix_power(k) @ start for k in range(layers + 1)]).mean(0)
