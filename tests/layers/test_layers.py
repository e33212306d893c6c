import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.utils import coalesce, remove_self_loops

from zoo.layers.adjacency import mean_adjacency, symmetric_adjacency
from zoo.layers.dropout import dropout
from zoo.layers.memo import Memo
from zoo.layers.sparse import SparseMatrix, compress, to_dense
from zoo.methods.baselines.layers import GATLayer, GCNLayer, SAGELayer


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 40), st.integers(0, 99))
def test_sparse_matrix_equals_dense(height, width, count, seed):
    torch.manual_seed(seed)
    row, col = torch.randint(height, (count,)), torch.randint(width, (count,))
    values = torch.randint(-1, 3, (count,)).float()
    dense = torch.zeros(height, width).index_put_((row, col), values, accumulate=True)
    sparse = SparseMatrix.from_entries(row, col, values, (height, width))
    f, probe = torch.randn(width, 3, requires_grad=True), torch.randn(height, 3)
    assert_close(sparse @ f, dense @ f)
    assert_close(*(torch.autograd.grad(m @ f, f, probe) for m in (sparse, dense)))
    assert_close(to_dense(sparse.T), dense.T)
    assert_close(to_dense(sparse.pruned()), dense)
    for rows in (torch.randint(height, (5,)), slice(height // 2, height)):
        assert_close(to_dense(sparse[rows]), dense[rows])


@pytest.mark.parametrize("p", [0.01, 0.3, 0.5, 0.9])
def test_dropout_has_the_right_rate_and_mean(p):
    dropped = dropout(torch.ones(1001, 399), p, True)
    assert float((dropped == 0).float().mean()) == pytest.approx(p, abs=0.003)
    assert float(dropped.max()) == pytest.approx(1 / (1 - p), rel=1e-3)
    assert dropout(dropped, p, False) is dropped


def test_memo_notices_new_and_edited_tensors():
    memo, x = Memo(), torch.ones(3)
    first = memo(torch.neg, x)
    assert memo(torch.neg, x) is first
    assert memo(torch.neg, x.add_(1)).tolist() == [-2] * 3
    assert memo(torch.neg, torch.zeros(3)).tolist() == [0] * 3
    assert copy.deepcopy(memo)._entry is None


@pytest.mark.parametrize("density", [0.05, 1.0])
@pytest.mark.parametrize("edges", [30, 300])
@pytest.mark.parametrize("kind", ["gcn", "weighted gcn", "sage", "gat"])
def test_layers_equal_pygs_own(kind, edges, density):
    x = torch.randn(20, 30) * (torch.rand(20, 30) < density)
    edge_index = coalesce(remove_self_loops(torch.randint(19, (2, edges)))[0])
    weight = torch.rand(edge_index.size(1)) + 0.1 if "weighted" in kind else None
    if kind == "gat":
        ours, theirs, graph = GATLayer(30, 4, 2), GATConv(30, 4, 2), edge_index
    elif kind == "sage":
        ours, theirs = SAGELayer(30, 4), SAGEConv(30, 4)
        graph = mean_adjacency(edge_index, None, 20, x.dtype)
    else:
        ours, theirs = GCNLayer(30, 4), GCNConv(30, 4)
        graph = symmetric_adjacency(edge_index, weight, 20, x.dtype)
    for mine, stock in zip(ours.parameters(), theirs.parameters(), strict=True):
        stock.data = mine.data.normal_().clone()
    fast, slow = ours(compress(x), graph), theirs(x, edge_index, weight)
    assert_close(fast, slow)
    probe = torch.randn_like(fast)
    assert_close(
        torch.autograd.grad(fast, list(ours.parameters()), probe),
        torch.autograd.grad(slow, list(theirs.parameters()), probe),
        atol=1e-4,
        rtol=1e-4,
    )
