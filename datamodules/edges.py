"""Clean a graph's edges, and attack them for robustness studies."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from datamodules.errors import require

Edges = tuple[Tensor, Tensor | None]
MAX_ADDED_EDGES = 50_000_000


def clean(edge_index: Tensor, weight: Tensor | None, num_nodes: int, directed: bool) -> Edges:
    """Drop self-loops and merge repeats, keeping the largest weight."""
    edge_index, weight = remove_self_loops(edge_index, weight)
    merge = coalesce if directed else to_undirected
    return merge(edge_index, weight, num_nodes=num_nodes, reduce="max")


def attack(
    edge_index: Tensor, weight: Tensor | None, num_nodes: int, delete: float, add: float, seed: int
) -> Edges:
    """Drop each undirected edge with probability `delete`; link each unlinked pair with `add`.

    New edges weigh 1.
    """
    pairs = num_nodes * (num_nodes - 1) // 2
    require(
        add * pairs <= MAX_ADDED_EDGES,
        f"add_edges={add} is a probability per pair of nodes and would add about "
        f"{add * pairs:,.0f} edges; the limit is {MAX_ADDED_EDGES:,}.",
    )
    random = np.random.RandomState(seed)
    upper = (edge_index[0] < edge_index[1]).nonzero()[:, 0]
    kept = upper[torch.from_numpy(random.random_sample(len(upper)) >= delete)]
    new = edge_index.new_empty(0)
    if add:
        hits = [
            np.flatnonzero(random.random_sample(num_nodes - i - 1) < add) + i * num_nodes + i + 1
            for i in range(num_nodes)
        ]
        new = torch.from_numpy(np.concatenate(hits))
        new = new[~torch.isin(new, edge_index[0, upper] * num_nodes + edge_index[1, upper])]
    edge_index = torch.cat(
        [edge_index[:, kept], torch.stack([new // num_nodes, new % num_nodes])], 1
    )
    if weight is not None:
        weight = torch.cat([weight[kept], weight.new_ones(len(new))])
    return to_undirected(edge_index, weight, num_nodes=num_nodes)
