"""64-bit keys for items and pairs, by name or by content, and digests of whole data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from pandas.util import hash_array
from torch import Tensor

from datamodules.fitted.filters import mix
from datamodules.graph import GraphCollection, GraphData, LinkGraph, Split

_CELLS_AT_ONCE = 2**20
_HOPS = 4  # enough to tell where on a ring two groups sit
_ROUNDING = 1e-6  # another machine may compute a feature's last bits differently


def name_keys(names: Sequence[str]) -> np.ndarray:
    return hash_array(np.array(names, dtype=object), categorize=False)


def link_keys(nodes: np.ndarray, pairs: Tensor, ordered: bool = False) -> np.ndarray:
    """Return a key for each of [P, 2] pairs, from the nodes' keys, either way unless `ordered`."""
    first, second = pairs.cpu().numpy().T
    return mix((mix(nodes[first]) if ordered else nodes[first]) + nodes[second])


def content_keys(graph: GraphData) -> np.ndarray:
    """Return a key for each item's features; for a graph of a collection, with its shape."""
    nodes = _row_keys(graph.x)
    if not isinstance(graph, GraphCollection):
        return nodes
    source, target = graph.edge_index.cpu().numpy()
    carried = np.uint64(0) if graph.edge_attr is None else _row_keys(graph.edge_attr)
    for hop in range(_HOPS):
        heard = mix(nodes, hop)
        np.add.at(heard, target, mix(nodes[source] + carried))
        nodes = heard
    totals = np.concatenate([np.zeros(1, np.uint64), mix(nodes).cumsum()])
    return mix(np.diff(totals[graph.ptr.cpu().numpy()]))


def digest(graph: GraphData, split: Split, ids: np.ndarray) -> dict[str, Any]:
    """Sum up the data, given its `name_keys`. With ids, the order of the rows does not count."""
    nodes = items = rows = ids
    if isinstance(graph, LinkGraph):
        items = rows = link_keys(ids, graph.pairs, graph.ordered)
    elif isinstance(graph, GraphCollection):
        sizes = graph.ptr.diff().numpy()
        places = np.arange(len(graph.x)) - graph.ptr[:-1].numpy().repeat(sizes)
        nodes = mix(ids.repeat(sizes) + places.astype(np.uint64))
        rows = ids if graph.level == "graph" else nodes
    parts = split.parts(len(items)).astype(np.uint64)
    found: dict[str, Any] = {
        "rows": _total(ids),
        "features": _sketch(graph.x, nodes),
        "labels": _total(rows + _row_keys(graph.y.double().nan_to_num(-1.5))),
        "split": _total(items + parts),
    }
    if isinstance(graph, GraphCollection) and graph.graph_attr is not None:
        found["extra columns"] = _sketch(graph.graph_attr, ids)
    given = {"edge weights": graph.edge_weight, "edge features": graph.edge_attr}
    carried = {name: values for name, values in given.items() if values is not None}
    if carried and graph.edge_index is not None:
        edges = link_keys(nodes, graph.edge_index.T)
        found |= {name: _sketch(values, edges) for name, values in carried.items()}
        found["edges"] = _total(edges)
    return found


def label_sketch(graph: GraphData, nodes: Tensor) -> Tensor:
    """Return [2, 64] sums of random signs, one for each of the `nodes` with its label.

    The first row knows a node by its id, and the second by its features. Between two sketches, a
    row's mean squared difference estimates how many (node, label) pairs only one of them has.
    """
    labels = _row_keys(graph.y[nodes].double().nan_to_num(-1.5))
    names = name_keys([graph.ids[node] for node in nodes.tolist()])
    keys = np.stack([mix(known + labels) for known in (names, _row_keys(graph.x[nodes]))])
    bits = np.unpackbits(keys[..., None].view(np.uint8), axis=2)
    return torch.from_numpy(2 * bits.sum(1, dtype=np.int64) - len(nodes))


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Name what differs between two digests."""

    def same(first: Any, second: Any) -> bool:
        if not (isinstance(first, list) and isinstance(second, list)):
            return first == second
        return np.allclose(first, second, rtol=0, atol=first[0])

    return [name for name in before | now if not same(before.get(name), now.get(name))]


def _total(keys: np.ndarray) -> str:
    return f"{int(mix(keys).sum()):016x}"


def _blocks(values: Tensor) -> Iterator[tuple[slice, Tensor]]:
    values = values[:, None] if values.dim() == 1 else values
    step = max(1, _CELLS_AT_ONCE // max(1, values.size(1)))
    for first in range(0, len(values), step):
        yield slice(first, first + step), values[first : first + step].cpu()


def _row_keys(values: Tensor) -> np.ndarray:
    keys = np.empty(len(values), np.uint64)
    for rows, block in _blocks(values):
        block = block if block.dtype == torch.float64 else block.float()
        words = np.ascontiguousarray((block + 0.0).numpy()).view(np.uint32)  # −0 becomes 0
        keys[rows] = words @ mix(np.arange(words.shape[1], dtype=np.uint64))
    return mix(keys)


def _sketch(values: Tensor, keys: np.ndarray) -> list[float] | str:
    """Return the room for rounding, and three random projections. Whole numbers need no room."""
    if not values.is_floating_point():
        return _total(keys + _row_keys(values))
    width = 1 if values.dim() == 1 else values.size(1)
    squares, sums = np.full(width, 1e-30), np.zeros((3, width))
    for rows, block in _blocks(values):
        cells = block.double().numpy()
        squares += np.einsum("ij,ij->j", cells, cells)
        sums += np.stack([_factors(keys[rows], salt) for salt in range(3)]) @ cells
    # In its own units, so that a column of large numbers hides no change in another.
    columns = sums / np.sqrt(squares) + np.log(squares) / 2
    projections = columns @ _factors(np.arange(width, dtype=np.uint64), 3)
    return [_ROUNDING * width**0.5, *projections.tolist()]


def _factors(keys: np.ndarray, salt: int) -> np.ndarray:
    return mix(keys, salt).view(np.int64) / 2**62
