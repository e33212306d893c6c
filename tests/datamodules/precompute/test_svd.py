"""The SVD step, against the plain decomposition."""

import networkx as nx
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from datamodules import SVDFeatures
from tests.support.graphs import batch_of, from_nx

NO_EDGES = torch.empty(2, 0, dtype=torch.long)


def plain_svd(x, width):
    u, s, vh = torch.linalg.svd(x.double() - x.double().mean(0), full_matrices=False)
    sign = vh.gather(1, vh.abs().argmax(1, keepdim=True))[:, 0].sign()
    z = torch.nn.functional.pad(u * s * sign, (0, width))[:, :width]
    return (z / z.square().mean().sqrt()).float()


@pytest.mark.parametrize(
    ("shape", "density"),
    [((40, 3), 1), ((3, 40), 1), ((700, 30), 0.1), ((600, 700), 1), ((600, 700), 0.05)],
)
def test_the_svd_equals_the_plain_one_by_every_solver(shape, density):
    x = (torch.randn(shape) + 5) * (torch.rand(shape) < density) * 0.9 ** torch.arange(shape[1])
    found = SVDFeatures(6).compute(Data(x, NO_EDGES))
    assert_close(found["svd_features"], plain_svd(x, 6), atol=1e-3, rtol=0)
    again = SVDFeatures.project(x[:2], NO_EDGES, *map(found.get, SVDFeatures.shared))
    assert_close(again, found["svd_features"][:2], atol=1e-3, rtol=0)


def test_without_features_the_degrees_stand_in():
    star = from_nx(nx.star_graph(4))
    found = SVDFeatures(5).compute(star)
    assert len(found["svd_features"].unique(dim=0)) == 2
    again = SVDFeatures.project(star.x, star.edge_index, *map(found.get, SVDFeatures.shared))
    assert_close(again, found["svd_features"])
    assert not SVDFeatures(5).compute(from_nx(nx.cycle_graph(4)))["svd_features"].any()


def test_a_collection_shares_one_svd():
    batch = batch_of([from_nx(nx.path_graph(n), 4) for n in (3, 5, 2)], [SVDFeatures(6)])
    assert_close(batch.svd_features, plain_svd(batch.x, 6), atol=1e-4, rtol=0)
    assert batch.svd_axes.shape == (4, 6)
