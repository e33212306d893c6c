"""`AlignedFeatures` on words, numbers, both and neither."""

import networkx as nx
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from datamodules import AlignedFeatures
from tests.support.graphs import any_graph, from_nx

NO_EDGES = torch.zeros(2, 0, dtype=torch.long)


def products(x, edges=NO_EDGES, **options):
    z = AlignedFeatures(**options).compute(Data(x, edges))["svd_features"]
    return z @ z.T


def test_words_get_tf_idf_weights_also_in_a_column_that_is_mostly_filled():
    x = torch.poisson(torch.full((30, 50), 0.3))
    x[:, 0] = torch.arange(30)
    rarity = (31 / (1 + x.count_nonzero(dim=0))).log() + 1
    rows = F.normalize(x.log1p() * rarity, dim=1)
    rows -= rows.mean(0)
    assert_close(products(x), rows @ rows.T / rows.square().sum(1).mean(), atol=1e-4, rtol=0)


def test_of_a_few_numbers_only_the_order_counts():
    x = torch.randn(40, 3)
    bent = torch.stack([x[:, 0].exp(), 1e6 * x[:, 1], x[:, 2] + 50], 1)
    assert_close(products(bent), products(x), atol=1e-4, rtol=0)


def test_one_number_does_not_drown_the_words():
    words, number = (torch.rand(60, 50) < 0.2).float(), 1e3 * torch.randn(60, 1)
    both = products(torch.cat([words, number], 1))
    assert_close(both, (8 * products(words) + products(number)) / 9, atol=1e-4, rtol=0)


def test_without_features_nodes_with_the_same_neighbours_are_alike():
    edges = to_undirected(from_nx(nx.barbell_graph(6, 0)).edge_index)
    found = products(torch.ones(12, 2), edges)
    assert found[0, 1] > 0.5 > -0.5 > found[0, 11]
    assert_close(products(torch.randn(12, 2), edges, featureless=True), found)


@given(any_graph(), st.sampled_from([1, 3, 40]), st.booleans(), st.integers(1, 20))
def test_any_graph_gets_the_width(graph, columns, binary, width):
    x = torch.randn(len(graph), columns)
    data = Data((x > 0).float() if binary else x, from_nx(graph).edge_index)
    z = AlignedFeatures(width).compute(data)["svd_features"]
    assert z.shape == (len(graph), width) and z.isfinite().all()
