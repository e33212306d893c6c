"""A loss for nodes without labels: a noisy prediction should agree with a clean, sharpened one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from zoo.layers.precision import precise

_RAMP_STEPS = 100


def consistency(noisy: Tensor, clean: Tensor, class_counts: Sequence[int] | None = None) -> Tensor:
    """The mean of ‖p − q‖² over R nodes. Shapes: logits with dropout and without, both [R, C].

    p is the noisy prediction, and the target q_c ∝ p′_c² sharpens the clean one. With counts, q_c
    also has the factor √(count_c / mean p′_c). That holds back a class which is predicted too
    often, and which would take over a graph that has no labels of its own.
    """
    guess = precise(clean.detach()).log_softmax(1)
    target = 2 * guess
    if class_counts is not None:
        target += (guess.new_tensor(class_counts).log() - guess.logsumexp(0)) / 2
    return (precise(noisy).softmax(1) - target.softmax(1)).square().sum(1).mean()


def ramp(step: int) -> float:
    """Return the loss's weight, from 0 to 1. The first guesses are not worth agreeing with."""
    return min(1, step / _RAMP_STEPS)


@contextmanager
def without_noise(network: nn.Module) -> Iterator[None]:
    """Evaluate without gradients in the middle of a training step."""
    modes = {part: part.training for part in network.modules()}
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        torch.clear_autocast_cache()  # or it would reuse weights that it cast without gradients
        for part, training in modes.items():
            part.training = training
