"""Classify by the cosine to each class's prototype: the mean direction of its examples."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from zoo.layers.precision import precise
from zoo.tasks.scores import Score

SHARPNESS = 10.0  # logits are this times the cosines; it is not calibrated
_CROWD_WEIGHT = 3.0  # in examples
_DECISIVENESS = 3.0


def prototypes(
    examples: Tensor, y: Tensor, classes: int, crowd: Tensor, refinements: int
) -> tuple[Tensor, Tensor]:
    """Return unit prototypes [..., C, d] and biases [..., C, 1], which are −∞ without an example.

    A refinement, which is ours, assigns the `crowd` [N, d] softly to the classes. A prototype is
    then the direction of k · its k examples' direction + 3 · its crowd's, and its bias is half the
    logarithm of its share of the crowd. Shapes: `examples` [..., S, d] and `y` [..., S]. All rows
    have length 1.
    """
    members = F.one_hot(y, classes).mT.to(examples.dtype)
    counts = members.sum(-1, keepdim=True)
    found = given = F.normalize(members @ examples, dim=-1)
    bias = absent = torch.zeros_like(counts).masked_fill(counts == 0, -torch.inf)
    for _ in range(refinements):
        shares = (SHARPNESS * found @ crowd.T + bias).softmax(-2)
        pull = F.normalize(shares @ crowd, dim=-1)
        found = F.normalize(counts * given + _CROWD_WEIGHT * pull, dim=-1)
        bias = absent + shares.mean(-1, keepdim=True).clamp_min(1e-6).log() / 2
    return found, bias


def _logits(unit: Tensor, support: Tensor, y: Tensor, classes: int, refinements: int) -> Tensor:
    """Shapes: unit [R, d], and `support` and its classes `y` [..., S] -> [..., C, R]."""
    found, bias = prototypes(unit[support], y, classes, unit, refinements)
    return SHARPNESS * found @ unit.T + bias


def first_draw(h: Tensor, batch: Data, refinements: int) -> Tensor:
    """Return logits [R, C] from the examples of a `FewShot` batch's first draw."""
    unit, support = F.normalize(precise(h), dim=1), batch.support_index[0]
    return _logits(unit, support, batch.support_y, batch.num_classes, refinements).T.to(h.dtype)


def score_draws(score: Score, h: Tensor, y: Tensor, draws: Tensor, refinements: int) -> Tensor:
    """Score each draw on the labelled items that it does not hold.

    Shapes: h [R, d], y [R] with −1 for no label, draws [D, S] of rows -> [D].
    """
    unit, classes, scores = F.normalize(h.double(), dim=1), int(y.max()) + 1, []
    for support in draws:
        scored = (y >= 0).index_fill(0, support, False)
        probs = _logits(unit, support, y[support], classes, refinements).T[scored].softmax(1)
        scores.append(score(probs.cpu(), y[scored].cpu()).double())
    return torch.stack(scores).to(h.device)


def soft_error(h: Tensor, y: Tensor, draws: Tensor, refinements: int) -> Tensor:
    """Return a smooth share of the labelled items that the draws get wrong. Shapes as above.

    The logits are standardised first. A cross-entropy would instead reward doubt, and so keep an
    encoder from ever drawing the classes together.
    """
    unit, known = F.normalize(precise(h), dim=1), y >= 0
    present, numbers = y[known].unique(return_inverse=True)
    own = torch.searchsorted(present, y[draws])
    logits = _logits(unit, draws, own, len(present), refinements)[..., known]
    spread = (logits.var(1, correction=0) + 1e-9).sqrt().mean(1)[:, None, None]
    probs = (_DECISIVENESS * logits / spread).softmax(1)
    return 1 - probs.gather(1, numbers.expand(len(draws), 1, -1)).mean()
