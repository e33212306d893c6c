"""A collection predicted chunk by chunk gives what it gives whole."""

from dataclasses import dataclass

import networkx as nx
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import zoo
from datamodules import Cache, Eigenpairs, InMemory, Molecules, Walks, edges
from datamodules.serving import loaders
from tests.support.easy import SMALL
from tests.support.graphs import from_nx
from tests.support.helpers import trainer, write_rows
from tests.support.molecules import BAD, COMMON, RARE


def predicted(model, data):
    batches = trainer().predict(model, data)
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def molecules():
    # Many are symmetric, so the least change in rounding would turn their eigenvectors.
    strings = [*BAD[:2], *COMMON[:20], *BAD[2:], *RARE, *COMMON[20:], BAD[0]]
    write_rows("m.csv", [["smiles", "y"], *([s, len(s) + 0.5] for s in strings)])
    return Molecules("m.csv", batch_size=3)


def labelled_nodes():
    torch.manual_seed(0)
    shapes = [nx.cycle_graph(3 + i % 5) for i in range(20)]
    return InMemory([from_nx(g, 2, y=torch.arange(len(g)) % 2) for g in shapes], batch_size=3)


@pytest.mark.parametrize(
    ("name", "options", "source"),
    [
        ("GSSC", {"eigen_channels": 4, "split_ties": True}, molecules),
        ("GSSC", {"eigenpairs": None, "random_features": 4}, molecules),
        ("GPM", {"encoding": "laplacian"}, molecules),
        ("GPM", {}, labelled_nodes),
        ("GPS", {}, molecules),
        ("GIN", {}, labelled_nodes),
        ("AgentGFM", {}, molecules),
    ],
)
def test_chunks_change_no_prediction(name, options, source, monkeypatch):
    model = getattr(zoo, name)(source().spec, **SMALL[name] | options)
    whole = predicted(model, source())
    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 30)
    Cache().clear()
    assert_close(predicted(model, source()), whole, rtol=0, atol=0)
    # An unfitted AgentGFM takes one SVD of the whole collection.
    stored = [entry.name.partition("-")[0] for entry in Cache().entries()]
    assert stored == (["SVDFeatures"] if name == "AgentGFM" else [])


def test_no_step_sees_much_more_than_a_chunk(monkeypatch):
    seen, compute = [], Eigenpairs.compute
    monkeypatch.setattr(
        Eigenpairs, "compute", lambda s, g: seen.append(g.num_nodes) or compute(s, g)
    )
    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 30)
    data = labelled_nodes()
    predicted(zoo.GSSC(data.spec, **SMALL["GSSC"]), data)
    assert sum(seen) == len(data.graph.x) == 100 and max(seen) < 30 + 3 * 7


def test_a_users_step_is_given_the_whole_collection(monkeypatch):
    @dataclass(frozen=True)
    class Position(Walks):
        def compute(self, graph):
            return {"position": torch.arange(graph.num_nodes)}

    class Reader(zoo.MLP):
        def precompute_steps(self):
            return [Position()]

        def predict_step(self, batch, batch_idx):
            return {"position": batch.position}

    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 30)
    data = labelled_nodes()
    assert predicted(Reader(data.spec), data)["position"].tolist() == list(range(100))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("extra", [{}, {"edge_weight": ()}, {"edge_attr": (2,)}])
def test_edges_are_cleaned_in_parts_as_they_are_whole(extra, directed, monkeypatch):
    def cleaned():
        torch.manual_seed(0)
        graphs = [
            Data(torch.ones(4, 1), torch.randint(4, (2, size)), y=torch.tensor([size % 2])).update(
                {name: 1 + torch.rand(size, *shape) for name, shape in extra.items()}
            )
            for size in (3, 0, 20, 1, 2, 11)
        ]
        graph = InMemory(graphs, directed=directed).graph
        return graph.edge_index, graph.edge_weight, graph.edge_attr

    whole = cleaned()
    monkeypatch.setattr(edges, "_EDGES_AT_ONCE", 4)
    assert_close(cleaned(), whole)
