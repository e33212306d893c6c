"""Small graphs and batches for the tests of collections."""

import networkx as nx
import torch
from hypothesis import strategies as st
from torch_geometric.data import Data

from datamodules import InMemory


def from_nx(graph, width=0, **fields):
    """Random features of that width, or a constant one."""
    graph = nx.convert_node_labels_to_integers(graph)
    edge_index = torch.tensor(list(graph.edges), dtype=torch.long).view(-1, 2).T
    x = torch.randn(len(graph), width) if width else torch.ones(len(graph), 1)
    return Data(x, edge_index, **{"y": torch.randn(1), **fields})


@st.composite
def any_graph(draw, most=12):
    """From one node to a dense graph, by way of isolated nodes and several components."""
    size, density = draw(st.integers(1, most)), draw(st.sampled_from([0, 0.15, 0.4, 1]))
    return nx.gnp_random_graph(size, density, seed=draw(st.integers(0, 999)))


def collection(graphs):
    """All graphs in one training batch."""
    return InMemory(graphs, task="graph", split="100/0/0", batch_size=len(graphs))


def batch_of(graphs, steps):
    """One batch of the graphs, in their order, with the steps' results."""
    return next(iter(collection(graphs).dataloader("predict", steps)))


def laplacian(graph, kind="combinatorial"):
    make = nx.laplacian_matrix if kind == "combinatorial" else nx.normalized_laplacian_matrix
    return torch.tensor(make(graph).toarray(), dtype=torch.float64)


def rings_and_trees(count=60, edge_features=True):
    """An easy set: the class is whether the graph has a ring, and a feature hints at it."""
    graphs = []
    for i in range(count):
        size, ring = 4 + i % 7, i % 2
        graph = from_nx(
            (nx.cycle_graph if ring else nx.path_graph)(size), 3, y=torch.tensor([ring])
        )
        graph.x = graph.x / 2 + ring
        if edge_features:
            graph.edge_attr = torch.randn(graph.num_edges, 2)
        graphs.append(graph)
    return graphs
