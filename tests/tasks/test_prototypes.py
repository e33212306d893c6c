"""Prototypes, their refinement, and the loss of an episode."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from zoo.tasks.prototypes import prototypes, soft_error


def clusters():
    y = torch.arange(300) % 3
    return F.normalize(torch.eye(3, 16)[y] + 0.3 * torch.randn(300, 16), dim=1), y


def test_refining_moves_a_prototype_towards_the_centre_of_its_class():
    h, y = clusters()
    plain, refined = (prototypes(h[:3], y[:3], 3, h, times)[0] for times in (0, 5))
    assert_close(plain, h[:3])
    assert (refined.diagonal() > plain.diagonal() + 0.1).all()


@given(st.integers(0, 4))
def test_draws_do_not_mix_and_a_class_without_an_example_stays_out(times):
    h, y = clusters()
    draws = torch.tensor([[0, 1, 4], [3, 6, 7]])
    found, bias = prototypes(h[draws], y[draws], 3, h, times)
    assert_close((found[1], bias[1]), prototypes(h[draws[1]], y[draws[1]], 3, h, times))
    assert bias[:, :, 0].isinf().tolist() == [[False, False, True]] * 2


def test_the_soft_error_follows_the_errors_of_the_labelled_items():
    y, draws = torch.tensor([0, 2, 0, 2, -1]), torch.tensor([[0, 1]])
    right, wrong = (torch.eye(2)[rows] for rows in ([0, 1, 0, 1, 0], [0, 1, 1, 0, 0]))
    assert soft_error(right, y, draws, 0) < 0.01
    assert_close(soft_error(wrong, y, draws, 0), torch.tensor(0.5))
