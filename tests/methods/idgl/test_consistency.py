"""IDGL's consistency loss."""

import pytest
import torch
from torch.testing import assert_close

from datamodules import InMemory, UsageError
from tests.support.graphs import rings_and_trees
from tests.support.helpers import blobs
from zoo import IDGL
from zoo.tasks.consistency import consistency


@pytest.mark.parametrize("anchors", [None, 20])
def test_it_covers_every_node_and_leaves_the_task_as_it_was(anchors, monkeypatch):
    monkeypatch.setattr(IDGL, "global_step", 50)
    data = InMemory(blobs())
    (batch,) = data.dataloader("train", [])
    options = {"anchors": anchors, "preset": "classic", "dropout": 0}
    plain, model = IDGL(data.spec, **options), IDGL(data.spec, **options, consistency=3.0)
    model.load_state_dict(plain.state_dict())
    outputs = [(torch.manual_seed(0), each(batch))[1] for each in (plain, model)]
    assert_close(outputs[0].logits, outputs[1].logits)
    assert all(part.training for part in model.modules())
    loss = outputs[1].losses["consistency"]
    assert torch.autograd.grad(loss, model.network.weights[0])[0].any()
    batch.target_index = torch.arange(len(batch.x))
    clean = model.eval()(batch)
    assert "consistency" not in clean.losses
    if anchors is None:  # or training would have drawn other anchors
        assert_close(loss, 3 / 2 * consistency(clean.logits, clean.logits))


def test_it_needs_the_classes_of_one_graph():
    with pytest.raises(UsageError, match="one graph's nodes"):
        IDGL(InMemory(rings_and_trees()).spec, consistency=1.0)
