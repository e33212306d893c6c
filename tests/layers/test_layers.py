import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from zoo.layers.dropout import dropout
from zoo.layers.memo import Memo
from zoo.layers.sparse import SparseMatrix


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
    assert_close(sparse.T.to_dense(), dense.T)
    assert_close(sparse.pruned().to_dense(), dense)
    for rows in (torch.randint(height, (5,)), slice(height // 2, height)):
        assert_close(sparse[rows].to_dense(), dense[rows])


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
