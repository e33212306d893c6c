"""Cut out the graph that an item's prediction follows from, and name its nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules import GraphCollection, Spec
from datamodules.carried import per_edge
from datamodules.chemistry.codes import ELEMENTS, holds_molecules
from datamodules.graph import GraphData
from datamodules.serving.loaders import GraphCollator
from datamodules.serving.server import attach

MOST_NODES = 30_000
_NEAREST = 5_000


class Surroundings(NamedTuple):
    """A `graph` without any step's results, its nodes' `names`, and the item's `target` in it."""

    graph: Data
    names: Sequence[str]
    target: Tensor


def is_shared(graph: GraphData) -> bool:
    """Whether all items are explained in the one whole graph."""
    return not isinstance(graph, GraphCollection) and len(graph.x) <= MOST_NODES


def of_item(graph: GraphData, spec: Spec, item: Tensor) -> Surroundings:
    """`item` is a row of the predictions [], or a pair of nodes [2]."""
    if isinstance(graph, GraphCollection):
        return _in_collection(graph, spec, int(item))
    whole = attach(graph, ())
    if is_shared(graph):
        return Surroundings(whole, graph.ids, item[None])
    nodes = _nearest(whole, item.flatten())
    place = torch.full((len(graph.x),), -1).index_copy_(0, nodes, torch.arange(len(nodes)))
    part, on_edges = Data(), per_edge(whole) if "edge_index" in whole else []
    if "edge_index" in whole:
        inside = (place[whole.edge_index] >= 0).all(0)
        part.update({name: whole[name][inside] for name in on_edges})
        part.edge_index = place[whole.edge_index[:, inside]]
    for name, value in whole:
        if name not in part:
            by_node = isinstance(value, Tensor) and value.shape[:1] == place.shape
            part[name] = value[nodes] if by_node else value
    if "ptr" in whole:
        part.ptr = torch.searchsorted(nodes, whole.ptr)
    return Surroundings(part, [graph.ids[node] for node in nodes.tolist()], place[item][None])


def _nearest(graph: Data, start: Tensor) -> Tensor:
    """Return the ascending nodes that are fewest hops from `start`, or else the likest rows."""
    if "edge_index" not in graph:
        likeness = torch.cosine_similarity(graph.x, graph.x[start[:1]])
        return torch.cat([start, likeness.topk(_NEAREST).indices]).unique()
    reached = torch.zeros(len(graph.x), dtype=torch.bool).index_fill_(0, start, True)
    room = _NEAREST
    while room > 0:
        leaving = reached[graph.edge_index].sum(0) == 1
        ends = graph.edge_index[:, leaving].unique()
        if not len(new := ends[~reached[ends]]):
            break
        # The item's own neighbours are all kept, since they are the ones to be named.
        reached[new if room == _NEAREST else new[:room]] = True
        room -= len(new)
    return reached.nonzero()[:, 0]


def _in_collection(graphs: GraphCollection, spec: Spec, row: int) -> Surroundings:
    by_node = graphs.level == "node"
    number = int(torch.searchsorted(graphs.ptr, row, right=True)) - 1 if by_node else row
    collator, chosen = GraphCollator(graphs, (), None), torch.tensor([number])
    graph, (_, nodes, edges) = collator({}, chosen), collator.union(chosen)
    graph.x = graphs.x[nodes]  # the steps read codes, where the batch has them one-hot
    if graphs.edge_attr is not None:
        graph.edge_attr = graphs.edge_attr[edges]
    del graph.target_index, graph.row_index
    if graphs.node_names is not None:
        names = graphs.node_names.take(nodes.numpy()).to_pylist()
    elif graphs.tokens:
        words = ["", *graphs.encoding["vocabulary"]]
        names = [words[code] for code in graph.x[:, 0].tolist()]
    elif holds_molecules(spec):
        names = [f"{ELEMENTS[code]}{place}" for place, code in enumerate(graph.x[:, 0].tolist())]
    else:
        names = [f"{graphs.ids[number]}:{place}" for place in range(len(nodes))]
    return Surroundings(graph, names, torch.tensor([row - int(nodes[0]) if by_node else 0]))
