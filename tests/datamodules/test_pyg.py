"""The checks on PyG's `Data`."""

import pytest
import torch

from datamodules import InMemory, UsageError
from tests.support.helpers import blobs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.tensor([[0], [90]])}, "names node"),
        ({"x": torch.full((90, 2), torch.nan)}, "NaN"),
        ({"y": torch.zeros(90, dtype=torch.long)}, "one class"),
        ({"edge_weight": -torch.ones(180)}, "positive"),
        (dict.fromkeys(["train_mask", "val_mask", "test_mask"], torch.ones(90).bool()), "overlap"),
    ],
)
def test_a_faulty_graph_is_named(change, message):
    with pytest.raises(UsageError, match=message):
        _ = InMemory(blobs().update(change)).spec
