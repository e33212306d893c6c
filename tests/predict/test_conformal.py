"""The arithmetic of conformal intervals and label sets, and their columns."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.reports import read_back
from zoo.predict import conformal, outputs
from zoo.predict.conformal import Calibrated
from zoo.records import tables
from zoo.runs.calibration import signed_errors


@given(st.integers(1, 99), st.integers(0, 120))
@example(90, 9)
@example(90, 8)
@example(7, 99)  # in floats, 100 · 0.07 is above 7
def test_the_threshold_is_the_least_that_covers(percent, size):
    """Of n + 1 exchangeable items each is the new one equally often, so coverage is a count."""
    errors = torch.randperm(size + 1).double()[:, None] * (-1) ** torch.arange(size + 1)[:, None]
    # Column i leaves item i out, as a gap.
    left_out = errors.repeat(1, size + 1).fill_diagonal_(torch.nan)
    q = conformal.threshold(left_out, percent / 100)
    covered = int((errors[:, 0].abs() <= q).sum())
    assert covered - 1 < percent * (size + 1) / 100 <= covered
    assert q.isfinite().all() == (size >= conformal.items_needed(percent / 100))


def test_one_split_is_calibrated_as_its_mean_and_others_apart():
    y, noise = torch.randn(19, 1), torch.linspace(1, 2, 19)[:, None]
    errors = [signed_errors(y + shift, y) for shift in (noise, 10 * noise, -noise)]
    values = torch.tensor([1.0, 50, 3]).view(3, 1, 1)
    shared, alone = conformal.calibrate(values, errors, ["a", "b", "a"], 0.95)
    assert [float(part) for part in (*shared, *alone)] == pytest.approx([2, 0, 50, 20], abs=1e-5)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 9)), min_size=1, max_size=6))
def test_an_interval_holds_what_half_of_the_splits_hold(members):
    splits = [Calibrated(torch.tensor([[1.0 * at]]), torch.tensor([1.0 * q])) for at, q in members]
    mean = torch.stack([split.values for split in splits]).mean(0)
    lower, upper = map(float, conformal.intervals(splits, mean))
    held = [
        y for y in range(-20, 21) if 2 * sum(abs(y - at) <= q for at, q in members) >= len(splits)
    ]
    assert all(lower <= y <= upper for y in (*held, float(mean)))
    # Beyond either end, the splits that reach so far are a minority.
    assert 2 * sum(at - q < lower for at, q in members) < len(splits)
    assert 2 * sum(at + q > upper for at, q in members) < len(splits)


def test_splits_vote_on_labels_and_the_prediction_is_always_kept():
    shares = torch.tensor([[0.5, 0.3, 0.15, 0.05]], dtype=torch.double)
    splits = [Calibrated(shares, shares.new_tensor([q])) for q in (0.1, 0.7, 0.9)]
    kept = [conformal.label_sets(splits[a:b], shares, False) for a, b in ((0, 1), (0, 3), (1, 3))]
    assert torch.cat(kept)[:, 0].tolist() == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]
    assert [conformal.guaranteed(0.9, k) for k in (1, 2, 3)] == pytest.approx([0.9, 0.9, 0.85])


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_label_sets_come_back_whatever_the_labels_hold(name):
    labels = ["a", "b", "a, b", 'a", "b', "[]", "=1", "a|b;c", "x\r\n\ty", "\\", "007", "é字"]
    spec = {"classes": labels, "targets": ["y"], "target_kind": "multiclass"}
    kept = (torch.rand(30, len(labels)) < 0.3) | torch.eye(len(labels))[0].bool()
    shares = (kept / kept.sum(1, keepdim=True)).double().index_fill(0, torch.tensor(0), torch.nan)
    columns = outputs.coverage([Calibrated(shares, torch.tensor([0.99]))], shares, spec)
    tables.write_table(Path(name), [tables.Column("id", np.arange(30)), *columns])
    header, blank, *rows = read_back(name)
    assert header == ["id", "label_set", "set_size"] and not any(blank[1:])
    for (_, text, size), mask in zip(rows, kept[1:], strict=True):
        assert json.loads(text) == [labels[i] for i in mask.nonzero()] and int(size) == mask.sum()
