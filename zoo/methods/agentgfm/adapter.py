"""All that ties the encoder to one labelled data set: its alignment, and a head."""

import logging
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules import Spec
from datamodules.errors import some
from zoo.layers.precision import precise
from zoo.tasks.prototypes import SHARPNESS, prototypes

log = logging.getLogger(__name__)

_RIDGE = 0.1
_FEW = 20  # examples of a class
_SURE = 3.0  # the logit that a multi-label head aims at


class Adapter(nn.Module):
    """Logits = Linear(10 h / ‖h‖), solved in closed form from labelled items and then trainable.

    Its `alignment` holds the shared results of `SVDFeatures` on the fitted data, if there is any.
    New data is projected by them, as its own SVD would have other axes. Without an SVD it is
    empty, and the head is solved only for fine-tuning.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, outputs)
        self.alignment: dict[str, Tensor] | None = None

    def forward(self, h: Tensor) -> Tensor:
        """Shapes: [R, d] -> [R, C]."""
        return self.linear(SHARPNESS * F.normalize(h, dim=1))

    @torch.no_grad()
    def solve(self, h: Tensor, y: Tensor, spec: Spec, crowd: Tensor, refinements: int) -> None:
        """Classes get their prototypes, refined by the `crowd`, and other targets a ridge.

        Refined prototypes give way to a logistic regression once there are many examples, since
        they would cut a large class in half beside a rare one.

        Shapes: h [R, d], y [R] or [R, C] with NaN for gaps, and crowd [N, d].
        """
        weight, bias = self.linear.weight, self.linear.bias
        if y.dim() == 1:
            examples, crowd = (F.normalize(precise(rows), dim=1) for rows in (h, crowd))
            if refinements and y.bincount().max() > _FEW and len(y.unique()) > 1:
                found, shift = _logistic(examples, y, len(bias))
            else:
                found, shift = prototypes(examples, y, len(bias), crowd, refinements)
            # A class without an example starts below any cosine.
            absent = y.bincount(minlength=len(bias)) == 0
            weight.copy_(found * ~absent[:, None])
            bias.copy_(shift[:, 0].masked_fill(absent, -3 * SHARPNESS))
            if absent.any():
                names = some(spec["classes"][number] for number in absent.nonzero()[:, 0])
                log.warning("Without a training example, these are never predicted: %s.", names)
            return
        unit = F.normalize(h.double(), dim=1)
        y = (_SURE * (2 * y - 1) if spec["target_kind"] == "multilabel" else y).double()
        penalty = _RIDGE * torch.eye(h.size(1), dtype=unit.dtype, device=h.device)
        for column, values in enumerate(y.T):
            x, values = unit[~values.isnan()], values[~values.isnan()]
            centre, mean = x.mean(0).nan_to_num(), values.mean().nan_to_num()
            x = x - centre
            slope = torch.linalg.solve(x.T @ x + penalty, x.T @ (values - mean))
            weight[column], bias[column] = slope / SHARPNESS, mean - centre @ slope

    def get_extra_state(self) -> dict[str, Any]:
        return {"alignment": self.alignment}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.alignment = state["alignment"]


def _logistic(examples: Tensor, y: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Return weights [C, d] and biases [C, 1], on the scale of `prototypes`."""
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(C=SHARPNESS, max_iter=500).fit(examples.cpu(), y.cpu())
    rows = torch.column_stack([torch.tensor(fitted.coef_), torch.tensor(fitted.intercept_)])
    rows = torch.cat([-rows, rows]) / 2 if len(rows) == 1 else rows
    full = examples.new_zeros(classes, rows.size(1)).index_copy(0, y.unique(), rows.to(examples))
    return full[:, :-1] / SHARPNESS, full[:, -1:]
