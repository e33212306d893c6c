"""Classify by the cosine to each class's prototype: the mean direction of its examples."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from zoo.layers.precision import precise
from zoo.tasks.scores import Score

SHARPNESS = 10.0  # logits are this times the cosines; it is not calibrated


def prototypes(h: Tensor, y: Tensor, classes: int) -> Tensor:
    """Shapes: [R, d], [R] -> [C, d] of unit rows; zero for a class without an example."""
    unit = F.normalize(precise(h), dim=1)
    total = unit.new_zeros(classes, h.size(1)).index_add_(0, y, unit)
    return F.normalize(total, dim=1).to(h.dtype)


def _logits(unit: Tensor, support: Tensor, y: Tensor, classes: int) -> Tensor:
    cosines = unit @ prototypes(unit[support], y, classes).T
    return SHARPNESS * cosines.masked_fill(y.bincount(minlength=classes) == 0, -torch.inf)


def first_draw(h: Tensor, batch: Data) -> Tensor:
    """Return logits [R, C] from the examples of a `FewShot` batch's first draw."""
    return _logits(
        F.normalize(h, dim=1), batch.support_index[0], batch.support_y, batch.num_classes
    )


def score_draws(score: Score, h: Tensor, y: Tensor, draws: Tensor) -> Tensor:
    """Score each draw on the labelled items that it does not hold.

    Shapes: h [R, d], y [R] with −1 for no label, draws [D, S] of rows -> [D].
    """
    unit, classes, scores = F.normalize(h.double(), dim=1), int(y.max()) + 1, []
    for support in draws:
        scored = (y >= 0).index_fill(0, support, False)
        probs = _logits(unit, support, y[support], classes)[scored].softmax(1)
        scores.append(score(probs.cpu(), y[scored].cpu()).double())
    return torch.stack(scores).to(h.device)
