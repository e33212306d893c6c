"""SOAP against AdamW, against its own equations, and on a problem that it is made for."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.support.crashes import crash
from tests.support.helpers import WINE, checkpoint
from zoo import SOAP, UsageError


def follow(optimizer, weights, gradients):
    for step in gradients:
        for weight, gradient in zip(weights, step, strict=True):
            weight.grad = None if gradient is None else gradient.clone()
        optimizer.step()
    return weights


def drawn(shapes, steps):
    torch.manual_seed(0)
    start, *gradients = (
        [torch.randn(shape, dtype=torch.float64) for shape in shapes] for _ in range(steps + 1)
    )
    return start, gradients


@pytest.mark.parametrize(("shape", "steps"), [((7,), 50), ((), 50), ((600, 1), 50), ((4, 3), 20)])
def test_without_a_rotation_it_is_adamw(shape, steps):
    (start, gradients), rates = drawn([shape], steps), {"lr": 0.1, "weight_decay": 0.2}
    ours, theirs = deepcopy(start), deepcopy(start)
    follow(SOAP(ours, **rates), ours, gradients)
    follow(torch.optim.AdamW(theirs, betas=(0.95, 0.99), **rates), theirs, gradients)
    assert_close(ours, theirs)


@given(st.lists(st.sampled_from([(3, 4), (4, 4), (4,), (2, 2, 2)]), min_size=2, max_size=5))
def test_stacked_weights_move_as_they_would_alone(shapes):
    start, gradients = drawn(shapes, 9)
    together = deepcopy(start)
    follow(SOAP(together, refresh=4), together, gradients)
    for i, weight in enumerate(start):
        follow(SOAP([weight], refresh=4), [weight], [[step[i]] for step in gradients])
    assert_close(together, start)


def test_the_bases_become_the_eigenvectors_of_the_gradients_products():
    [weight], [[gradient]] = drawn([(4, 4)], 1)
    optimizer = SOAP([weight], refresh=1)
    follow(optimizer, [weight], [[gradient]] * 200)
    [left], [right] = (optimizer.state[weight][f"basis{axis}"] for axis in (1, 2))
    rotated = (left.T @ gradient @ right).abs()
    assert_close(rotated, torch.linalg.svdvals(gradient).diag(), atol=1e-4, rtol=0)


def test_a_weight_without_a_gradient_stays_and_zero_gradients_are_safe():
    weights, _ = drawn([(3, 3)] * 2, 0)
    before = deepcopy(weights)
    follow(SOAP(weights, weight_decay=0.5, refresh=1), weights, [[0 * weights[0], None]] * 3)
    assert_close(weights, [before[0] * (1 - 0.5 * 3e-3) ** 3, before[1]])


def test_it_beats_adam_on_correlated_inputs():
    torch.manual_seed(0)
    x = torch.randn(200, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8)).Q
    y, losses = x @ torch.randn(8, 8), []
    for kind in (SOAP, torch.optim.Adam):
        weight = torch.zeros(8, 8, requires_grad=True)
        optimizer = kind([weight], betas=(0.9, 0.9))
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
            optimizer.zero_grad()
            (loss := (x @ weight - y).square().mean()).backward()
            optimizer.step()
        losses.append(loss.item())
    assert losses[0] < losses[1] / 10


def test_a_resumed_fit_equals_an_unbroken_one(cli):
    line = f"fit --model MLP {WINE} --optimizer zoo.SOAP --optimizer.refresh 2 --diagnostics 0"
    cli(f"{line} --trainer.max_epochs 7 --run_dir whole")
    crash(cli, f"{line} --trainer.max_epochs 7 --run_dir parts", 3)
    cli("fit --ckpt_path parts/last.ckpt")
    whole, parts = (checkpoint(f"{run}/last.ckpt")["state_dict"] for run in ("whole", "parts"))
    assert_close(parts, whole, atol=0, rtol=0)


@pytest.mark.parametrize("options", [{"betas": (0.9, 1.0)}, {"refresh": 0}, {"eps": 0.0}])
def test_settings_out_of_range_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SOAP([torch.zeros(2)], **options)
