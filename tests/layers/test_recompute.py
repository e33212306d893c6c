import copy

import pytest
import torch
from torch.testing import assert_close

import zoo
from datamodules import InMemory
from tests.support.helpers import blobs


@pytest.mark.parametrize("local", ["gine", "gatedgcn"])
def test_recomputed_blocks_give_the_same_step_and_keep_less(local, monkeypatch):
    data = InMemory(blobs())
    kept = zoo.GSSC(data.spec, preset="classic", local=local, dropout=0.3, local_dropout=0.2)
    again, batch = (
        copy.deepcopy(kept),
        next(iter(data.dataloader("train", kept.precompute_steps()))),
    )
    saved = []
    for model, most in ((kept, 2**40), (again, 0)):
        monkeypatch.setattr("zoo.methods.gssc.network._MOST_KEPT", most)
        torch.manual_seed(0)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t
        ):
            model(batch).logits.square().sum().backward()
        saved.append(sum(sizes))
    assert saved[1] < saved[0] / 4
    assert_close(again.state_dict(), kept.state_dict())
    assert_close([p.grad for p in again.parameters()], [p.grad for p in kept.parameters()])
