"""`test_errors.json`."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import multilabel_confusion_matrix

from tests.support.reports import spec
from zoo.records.error_summary import summarise_errors


@given(st.sampled_from([2, 7, 20, 21, 10_000]), st.integers(1, 200))
def test_the_confusion_matrix_keeps_the_commonest_classes(size, items):
    y = (torch.rand(items) ** 9 * size).long()
    predicted = torch.where(torch.rand(items) < 0.5, y, y.roll(1))
    values, names = torch.nn.functional.one_hot(predicted, size), list(map(str, range(size)))
    found = summarise_errors(spec("multiclass", names), values, y)
    kept, counts = list(map(int, found["classes"])), Counter(y.tolist())
    assert sorted((counts[i] for i in kept), reverse=True)[: len(counts)] == [
        count for _, count in counts.most_common(20)
    ]
    merged = [[i if i in kept else -1 for i in side.tolist()] for side in (y, predicted)]
    pairs, sides = Counter(zip(*merged, strict=True)), kept + [-1] * (size > 20)
    assert found["confusion"] == [[pairs[a, b] for b in sides] for a in sides]
    wrong = Counter(
        (str(a), str(b)) for a, b in zip(y.tolist(), predicted.tolist(), strict=True) if a != b
    )
    listed = {(one["true"], one["predicted"]): one["count"] for one in found["mistakes"]}
    assert listed.items() <= wrong.items() and found["wrong"] == wrong.total()
    assert list(listed.values()) == [count for _, count in wrong.most_common(10)]


def test_labels_are_counted_without_their_gaps():
    values, y = torch.rand(80, 3), (torch.rand(80, 3) < torch.tensor([0.1, 0.9, 0.5])).float()
    y[:30] = torch.nan
    found = summarise_errors(spec("multilabel", list("abc")), values, y)["labels"]
    expected = multilabel_confusion_matrix(y[30:].long(), values[30:] > 0.5)
    assert [one["name"] for one in found] == list("bca")
    counts = [[[one["tn"], one["fp"]], [one["fn"], one["tp"]]] for one in found]
    assert counts == expected[[1, 2, 0]].tolist()


def test_sampled_residuals_keep_the_extremes_in_any_order_of_rows():
    values = torch.randn(9000, 2).double().round(decimals=1)
    y = values + torch.randn(9000, 2).round()
    y[0, 0], y[1, 0], y[2, 0], y[:, 1] = values[0, 0] + 70, values[1, 0] - 90, torch.nan, torch.nan
    found, order = summarise_errors(spec("regression", ["a", "b"]), values, y), torch.randperm(9000)
    assert found == summarise_errors(spec("regression", ["a", "b"]), values[order], y[order])
    a, b = found["residuals"]
    assert (len(a["residual"]), a["items"], b["items"], b["mae"]) == (500, 8999, 0, None)
    assert (a["residual"][0], a["residual"][-1]) == (-90, 70)
    assert a["predicted"][-1] == pytest.approx(values[0, 0].item())
