"""Clean a graph's edges, and attack them for robustness studies."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from datamodules.errors import require
from datamodules.graph import GraphCollection, GraphData, edge_bounds

Edges = tuple[Tensor, Tensor | None]
MAX_ADDED_EDGES = 50_000_000
_EDGES_AT_ONCE = 2**15
DEGREES = 64


def clean(edge_index: Tensor, weight: Tensor | None, num_nodes: int, directed: bool) -> Edges:
    """Drop self-loops and merge repeats, keeping the largest weight."""
    inside = not edge_index.numel() or 0 <= edge_index.min() <= edge_index.max() < num_nodes
    require(inside, f"edge_index must number the nodes from 0 to {num_nodes - 1:,}.")
    if weight is None and num_nodes < 2**31 and edge_index.device.type == "cpu":
        return torch.from_numpy(_distinct(edge_index.numpy(), directed)), None
    edge_index, weight = remove_self_loops(edge_index, weight)
    merge = coalesce if directed else to_undirected
    return merge(edge_index, weight, num_nodes=num_nodes, reduce="max")


def _distinct(edge_index: np.ndarray, directed: bool) -> np.ndarray:
    """Without weights to carry along, sorting each edge as one integer is several times faster."""
    source, target = edge_index.astype(np.int64, copy=False)
    ways = np.empty((1 if directed else 2, len(source)), dtype=np.int64)
    for row, high, low in zip(ways, (source, target), (target, source), strict=False):
        np.left_shift(high, 32, out=row)
        row |= low
    ways[:, source == target] = -1
    keys = ways.reshape(-1)
    del ways, row  # so that the repeats are freed below
    keys.sort()
    keys = keys[np.concatenate([keys[:1] >= 0, keys[1:] != keys[:-1]])]
    ends = np.empty((2, len(keys)), dtype=np.int64)
    np.right_shift(keys, 32, out=ends[0])
    np.bitwise_and(keys, 2**32 - 1, out=ends[1])
    return ends


def clean_graph(graph: GraphData, directed: bool) -> None:
    """`clean` in place. An edge keeps its first features; an added reverse copies them."""
    assert graph.edge_index is not None
    cuts = [0, graph.edge_index.size(1)]
    listed, loops = cuts[1], int((graph.edge_index[0] == graph.edge_index[1]).sum())
    if isinstance(graph, GraphCollection):  # a few graphs at a time, to bound the memory
        bounds = edge_bounds(graph.edge_index, graph.ptr)
        inner = torch.arange(_EDGES_AT_ONCE, max(cuts[1], _EDGES_AT_ONCE), _EDGES_AT_ONCE)
        cuts[1:1] = bounds[torch.searchsorted(bounds, inner)].tolist()
    weights, features, filled = [], [], 0
    # Parts go straight to their place, since joining them would hold every edge twice.
    joined = graph.edge_index.new_empty(2, listed * (1 if directed else 2) * (len(cuts) > 2))
    for start, stop in pairwise(cuts):
        index = graph.edge_index[:, start:stop]
        if graph.edge_attr is None or graph.edge_weight is not None:
            weight = None if graph.edge_weight is None else graph.edge_weight[start:stop]
            cleaned, weight = clean(index, weight, len(graph.x), directed)
            weights += [] if weight is None else [weight]
        if graph.edge_attr is not None:
            cleaned, origin = _first_listings(index, len(graph.x), directed)
            features.append(graph.edge_attr[start:stop].index_select(0, origin))
        if len(cuts) > 2:
            joined[:, filled : filled + cleaned.size(1)] = cleaned
            filled += cleaned.size(1)
    graph.edge_index = joined[:, :filled].contiguous() if len(cuts) > 2 else cleaned
    graph.edge_weight = torch.cat(weights) if weights else None
    graph.edge_attr = torch.cat(features) if features else None
    if listed:  # documents have none
        graph.notes = [*graph.notes, _note(listed, loops, graph.num_edges, directed)]


def _note(listed: int, loops: int, left: int, directed: bool) -> str:
    kept = left if directed else left // 2
    repeats = "repeats merged" if directed else "repeats or reverses merged"
    counts = {"listed": listed, "self-loops dropped": loops, repeats: listed - loops - kept}
    done = ", ".join(f"{count:,} {change}" for change, count in counts.items() if count)
    return f"Edges: {done}; {kept:,} kept, {'directed' if directed else 'made undirected'}"


def _first_listings(edge_index: Tensor, num_nodes: int, directed: bool) -> tuple[Tensor, Tensor]:
    """Return `clean`'s edges, and for each the position of the given edge that it stems from."""
    listed = edge_index if directed else torch.cat([edge_index, edge_index.flip(0)], dim=1)
    first = np.unique((listed[0] * num_nodes + listed[1]).numpy(), return_index=True)[1]
    listed = listed[:, first]
    kept = listed[0] != listed[1]
    return listed[:, kept], torch.from_numpy(first)[kept] % max(1, edge_index.size(1))


def degrees(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Return how many others each node is linked to, either way [N]."""
    ends, _ = clean(edge_index, None, num_nodes, directed=False)
    return ends[0].bincount(minlength=num_nodes)


def degree_features(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Return one-hot degrees [N, 64] for a graph without features. Larger ones share the last."""
    return one_hot_degrees(degrees(edge_index, num_nodes))


def one_hot_degrees(degree: Tensor) -> Tensor:
    return torch.eye(DEGREES, device=degree.device)[degree.clamp_max(DEGREES - 1)]


def attacked(graph: GraphData, delete: float, add: float, seed: int) -> GraphData:
    """Return a copy of a cleaned graph with edges dropped and added at random. New ones weigh 1.

    An undirected edge goes with probability `delete`, and an unlinked pair is linked with `add`.
    """
    edge_index, weight, num_nodes = graph.edge_index, graph.edge_weight, len(graph.x)
    assert edge_index is not None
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
    added = torch.stack([new // num_nodes, new % num_nodes])
    edge_index = torch.cat([edge_index[:, kept], added], dim=1)
    if weight is not None:
        weight = torch.cat([weight[kept], weight.new_ones(len(new))])
    edge_index, weight = to_undirected(edge_index, weight, num_nodes=num_nodes)
    return replace(graph, edge_index=edge_index, edge_weight=weight)
