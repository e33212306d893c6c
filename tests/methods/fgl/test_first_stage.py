"""FGL's least-squares stage, what the network learns from it, and the keeping of stages."""

from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import InMemory, UsageError
from tests.methods.fgl.test_module import QUICK, staged
from tests.support.helpers import blobs, checkpoint, write_files
from zoo import FGL
from zoo.methods.fgl.early_stages import EarlyStages
from zoo.methods.fgl.least_squares import descend, fit_least_squares


@given(st.integers(1, 3), st.integers(2, 3))
def test_the_steps_reach_the_weighted_least_squares_solution(width, classes):
    x, y, rows = torch.randn(30, width).double(), torch.arange(20) % classes, torch.arange(5, 25)
    shares, zero = torch.rand(20, 1).double().softmax(0), x.new_zeros(width, classes)
    *_, (weight, bias, scores) = islice(descend(x.matmul, zero, rows, y, shares), 12)
    design, target = F.pad(x[rows], (0, 1), value=1), F.one_hot(y)
    exact = torch.linalg.lstsq(shares.sqrt() * design, shares.sqrt() * target).solution
    assert_close((torch.cat([weight, bias[None]]), scores), (exact, x @ weight))


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 1e3])
def test_the_fit_gives_the_logits_of_its_loss_at_any_scale_of_the_features(scale):
    graph = blobs()
    x, parts = scale * graph.x, [(rows, graph.y[rows]) for rows in torch.arange(90).chunk(2)]
    loss, weight, bias = fit_least_squares(x.matmul, torch.zeros(6, 3), *parts)
    assert_close(loss, F.cross_entropy((x @ weight + bias)[45:], graph.y[45:]))
    assert (loss < 0.4) == bool(scale) == bool(weight.any())


def test_distillation_adds_the_cross_entropy_of_all_nodes_on_the_sharpened_pseudo_labels():
    still = {"dropout": 0, "input_dropout": 0}
    model, batch, _ = staged(least_squares=True, distillation=0.5, **still)
    assert not model(batch).losses
    output, guessed = model.train()(batch), model.guide.pseudo_labels(model._prepare(batch).inputs)
    target = F.normalize(guessed.square(), 1, dim=1).float()
    plain = F.cross_entropy(model.head.logits(output.embeddings), target)
    assert_close(output.losses, {"distillation": plain / 2})


def test_only_classes_get_our_stage_and_distillation():
    graph = blobs()
    classes = FGL(InMemory(graph).spec, preset="words").options
    graph.y = graph.y + 0.5
    values = FGL(spec := InMemory(graph).spec, preset="words").options
    assert classes.least_squares and classes.distillation
    assert not values.least_squares and not values.distillation
    with pytest.raises(UsageError, match="least_squares needs one class per node"):
        FGL(spec, least_squares=True)


@pytest.mark.parametrize("stopped_in", ["_fit_estimator", "_attend"])
def test_a_stopped_fit_repeats_no_finished_stage_and_ends_alike(stopped_in, cli, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    write_files()
    line = f"{QUICK} --trainer.max_epochs 2 --seed_everything 3"
    with monkeypatch.context() as patch:
        patch.setenv("ZOO_CACHE_DIR", "elsewhere")
        cli(f"{line} --run_dir whole")
    with monkeypatch.context() as patch:
        patch.setattr(FGL if stopped_in == "_attend" else EarlyStages, stopped_in, stop)
        cli(f"{line} --run_dir cut", status=130)
    for finished in ("_fit_labeller", "_fit_estimator")[: 1 + (stopped_in == "_attend")]:
        monkeypatch.delattr(EarlyStages, finished)
    cli("fit --ckpt_path cut/last.ckpt")
    whole, cut = (checkpoint(f"{name}/last.ckpt")["state_dict"] for name in ("whole", "cut"))
    assert all(torch.equal(whole[key], cut[key]) for key in whole if key != "_extra_state")


def test_a_kept_stage_serves_no_other_labels_features_or_settings():
    graph = blobs()
    relabelled, moved = graph.clone(), graph.clone()
    relabelled.y, moved.x = graph.y.roll(1), graph.x.flip(1)
    fits = [staged(graph), staged(relabelled), staged(moved), staged(graph, rescale=True)]
    fits += [staged(graph, pseudo_label_lr=0.01), staged(graph, class_weights=[1, 2, 9])]
    weights = torch.stack([model.guide.labeller.weight for model, *_ in fits])
    assert len(weights.unique(dim=0)) == len(fits)
