"""Node tasks: the head, the loss and the predictions for each kind of target."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules.errors import require
from datamodules.spec import Spec
from zoo.tasks.scores import SCORES

ClassWeights = Literal["balanced"] | list[float] | None


class NodeHead(nn.Module):
    """Embeddings [N, H] -> logits [R, C] for the batch's target nodes."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def forward(self, embeddings: Tensor, batch: Data) -> Tensor:
        return self.linear(embeddings[batch.target_index])


class NodeTask(nn.Module):
    """Cross-entropy for classes, binary cross-entropy for labels, squared error for values."""

    weights: Tensor | None

    def __init__(self, spec: Spec, class_weights: ClassWeights = None) -> None:
        super().__init__()
        self.spec, self.kind = spec, spec["target_kind"]
        self.scores = SCORES[self.kind]
        self.register_buffer("weights", _weights(spec, class_weights), persistent=False)

    def head(self, in_channels: int) -> nn.Module:
        """Return a new head, to be called as `head(embeddings, batch)`."""
        return NodeHead(in_channels, self.spec["num_outputs"])

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """Return the mean over nodes, so that the losses of parts of a split can be averaged.

        Shapes: logits [R, C], y [R] or [R, C] with NaN for gaps -> scalar.
        """
        if y.dim() == 1:
            return F.cross_entropy(logits, y, self.weights, reduction="sum") / max(len(y), 1)
        known, y = ~y.isnan(), y.nan_to_num().to(logits.dtype)
        if self.kind == "regression":
            each = F.mse_loss(logits, y, reduction="none")
        else:
            each = F.binary_cross_entropy_with_logits(
                logits, y, pos_weight=self.weights, reduction="none"
            )
        return (each * known).sum() / max(each.numel(), 1)

    def predict(self, logits: Tensor) -> Tensor:
        """Return probabilities, or values in the target's own units: float64 [R, C] on the CPU."""
        logits = logits.cpu().double()
        if self.kind == "regression":
            return self.truth(logits)
        return logits.sigmoid() if self.kind == "multilabel" else logits.softmax(1)

    def truth(self, y: Tensor) -> Tensor:
        """Return a batch's targets in their own units, on the CPU."""
        y = y.cpu()
        if self.kind != "regression":
            return y
        y = y.double()
        return y * y.new_tensor(self.spec["target_std"]) + y.new_tensor(self.spec["target_mean"])


def _weights(spec: Spec, given: ClassWeights) -> Tensor | None:
    if given is None:
        return None
    require(spec["target_kind"] != "regression", "class_weights does not apply to regression.")
    counts = torch.tensor(spec["class_counts"], dtype=torch.float).clamp_min(1)
    multilabel = spec["target_kind"] == "multilabel"
    if given == "balanced":
        weights = counts[:, 0] / counts[:, 1] if multilabel else 1 / counts
    else:
        require(
            not isinstance(given, str) and len(given) == len(counts) and min(given) > 0,
            f"class_weights must be 'balanced' or {len(counts)} positive numbers, one for each of "
            f"{spec['classes'] or spec['targets']}.",
        )
        weights = torch.tensor(given, dtype=torch.float)
    # Scaled to a mean of 1 over the training nodes, so regularisers keep their strength.
    return weights if multilabel else weights * counts.sum() / (weights @ counts)
