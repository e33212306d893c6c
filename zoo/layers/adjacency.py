"""Normalised adjacency matrices. Row i lists what node i receives."""

import torch
from torch import Tensor

from zoo.layers.sparse import Matrix, square_matrix


def _weights(edge_index: Tensor, edge_weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    if edge_weight is None:
        return torch.ones(edge_index.size(1), dtype=dtype, device=edge_index.device)
    return edge_weight.to(dtype)


def symmetric_adjacency(
    edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int, dtype: torch.dtype
) -> Matrix:
    """Return D^(-1/2) (A + I) D^(-1/2), with D the row sums of A + I. Shape [N, N]."""
    loops = torch.arange(num_nodes, device=edge_index.device).expand(2, -1)
    weight = _weights(edge_index, edge_weight, dtype)
    weight = torch.cat([weight, weight.new_ones(num_nodes)])
    edge_index = torch.cat([edge_index, loops], dim=1)
    source, target = edge_index
    scale = weight.new_zeros(num_nodes).index_add_(0, target, weight).rsqrt()
    return square_matrix(edge_index, scale[target] * weight * scale[source], num_nodes)


def mean_adjacency(
    edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int, dtype: torch.dtype
) -> Matrix:
    """Return D⁻¹ A, whose row is zero for a node that receives nothing. Shape [N, N]."""
    weight, target = _weights(edge_index, edge_weight, dtype), edge_index[1]
    degree = weight.new_zeros(num_nodes).index_add_(0, target, weight)
    return square_matrix(edge_index, weight / degree[target].clamp_min(1e-12), num_nodes)
