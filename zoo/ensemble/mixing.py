"""How the members' outputs become one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.tasks.task import Task


def is_linear(task: Task) -> bool:
    """Whether the outputs themselves are averaged. Links' probabilities would saturate, and tie."""
    return task.kind == "regression" or (task.links and not task.values)


def expected(task: Task, logits: Tensor) -> Tensor:
    """Return probabilities, or the standardised values as they are. Shape: [..., C]."""
    if task.kind == "regression":
        return logits
    return logits.sigmoid() if task.kind == "multilabel" else logits.softmax(-1)


def mixed(task: Task, logits: Tensor, weights: Tensor, sharpness: Tensor) -> Tensor:
    """Return the logits of Σ_m w_m softmax(s_m · z_m), or Σ_m w_m s_m z_m if `is_linear`.

    Shapes: logits [M, R, C], weights [M], sharpness [M] -> [R, C].
    """
    z, weights = logits * sharpness[:, None, None], weights[:, None, None]
    if is_linear(task):
        return (weights * z).sum(0)
    if task.kind == "multilabel":
        yes, no = (torch.logsumexp(F.logsigmoid(side) + weights.log(), 0) for side in (z, -z))
        return yes - no
    return torch.logsumexp(z.log_softmax(2) + weights.log(), 0)
