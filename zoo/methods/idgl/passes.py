"""What IDGL's passes give, and how their losses add up."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Passes:
    """One graph's passes: the first, then each refinement.

    Attributes:
        logits: [R, C] for the rows asked for.
        regularisers: The weighted terms of L_G by name.
        changes: Per refinement, the ratio that the stop test compares with δ.
        hidden: [N, H], the last pass's last hidden layer.
    """

    logits: list[Tensor] = field(default_factory=list)
    regularisers: list[dict[str, Tensor]] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)
    hidden: Tensor = field(init=False)


@dataclass
class BatchPasses:
    """The passes over a batch of G graphs.

    Attributes:
        outputs: Per pass, the last layer: [G, H] if pooled, else [M, H]. A graph that has stopped
            repeats its last one.
        refinements: [G], how many each graph used.
        regularisers: [G] by name: the first pass's plus the mean over the graph's own refinements.
    """

    outputs: list[Tensor]
    refinements: Tensor
    regularisers: dict[str, Tensor]


def first_plus_mean(per_pass: list[Tensor]) -> Tensor:
    """Return the first pass's value plus the mean of the refinements' values."""
    first, *later = per_pass
    return first + sum(later) / len(later) if later else first


def loss_over_passes(
    loss: Callable[[Tensor], Tensor], logits: list[Tensor], refinements: Tensor
) -> Tensor:
    """Return the mean over rows of the first pass's loss plus the mean of the row's own later ones.

    `loss` is a mean over all rows, whose class weights may depend on the batch. So it is always
    given all of them, and rows outside the group in hand keep their first logits, which cancel.
    Shapes: logits [R, C] per pass, refinements [R].
    """
    first = loss(logits[0])
    if len(logits) == 1:
        return first
    total = 2 * first
    for count in refinements.unique().tolist():
        own = (refinements == count)[:, None]
        later = [loss(torch.where(own, z, logits[0])) for z in logits[1 : count + 1]]
        total = total + (torch.stack(later).mean() - first)
    return total
