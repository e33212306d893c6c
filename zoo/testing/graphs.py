"""The checks' data. It is easy for a method that reads features, edges or both."""

import torch
from torch import Generator, Tensor
from torch_geometric.data import Data

from datamodules.spec import Level

CLASSES = 3
_WIDTH, _EDGE_WIDTH = 8, 2


def easy(level: Level, seed: int = 0) -> list[Data]:
    """One graph of three communities, or many whose class sets their features and density."""
    random = Generator().manual_seed(seed)
    if level != "graph":
        y = torch.arange(60) % CLASSES
        chance = torch.where(y[:, None] == y, 0.6 if level == "link" else 0.25, 0.005)
        return [Data(_features(y, random), _edges(chance, random), y=y)]
    graphs = []
    for number in range(48):
        y, size = torch.tensor([number % CLASSES]), 4 + number % 5
        edges = _edges(torch.full((size, size), 0.2 + 0.35 * float(y)), random)
        edge_attr = torch.randn(edges.size(1), _EDGE_WIDTH, generator=random)
        graphs.append(Data(_features(y.expand(size), random), edges, edge_attr, y=y))
    return graphs


def relabelled(graph: Data, order: Tensor) -> Data:
    """Return the graph whose node i is `graph`'s node `order[i]`."""
    y = graph.y[order] if len(graph.y) == len(order) else graph.y
    return Data(graph.x[order], order.argsort()[graph.edge_index], graph.edge_attr, y=y)


def degenerate(level: Level) -> dict[str, list[Data]]:
    """Data to train on, by its description."""
    if level == "graph":
        shapes = [lone_node(level), _star(3, 0), _star(2, 1), _star(7, 4)]
        graphs = [shapes[number % 4].clone() for number in range(24)]
        for number, graph in enumerate(graphs):
            graph.y = torch.tensor([number % CLASSES])
            graph.edge_attr = torch.zeros(graph.num_edges, _EDGE_WIDTH)
        return {"lone nodes, edgeless graphs and stars, with rows of zeros": graphs}
    found = {"a star and isolated nodes, with rows of zeros": [_star(30, 20)]}
    if level == "node":
        found["no edges, and features that are all zero"] = [blank := _star(15, 0)]
        blank.x.zero_()
    return found


def lone_node(level: Level) -> Data:
    graph = _star(1, 0)
    graph.edge_attr = torch.zeros(0, _EDGE_WIDTH) if level == "graph" else None
    return graph


def _star(size: int, leaves: int) -> Data:
    """Node 0 has `leaves` neighbours, and the rest none. Every other row of x is zero."""
    y, ends = torch.arange(size) % CLASSES, torch.arange(1, leaves + 1)
    x = torch.eye(CLASSES, _WIDTH)[y] * (torch.arange(size) % 2)[:, None]
    return Data(x, torch.stack([torch.zeros_like(ends), ends]), y=y)


def _features(y: Tensor, random: Generator) -> Tensor:
    return 3 * torch.eye(CLASSES, _WIDTH)[y] + 0.5 * torch.randn(len(y), _WIDTH, generator=random)


def _edges(chance: Tensor, random: Generator) -> Tensor:
    return (torch.rand(chance.shape, generator=random) < chance).triu(1).nonzero().T
