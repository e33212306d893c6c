"""What a method's step gives, or raises."""

from dataclasses import dataclass, field

from torch import Tensor

from datamodules import UsageError


class NonFiniteLoss(UsageError):
    """A loss term became NaN or infinite during `fit`."""


@dataclass
class Output:
    """What a method's `forward` returns.

    Attributes:
        logits: [R, C], for the nodes, pairs or graphs in `batch.target_index`.
        embeddings: [N, H], for every node.
        losses: Weighted scalar terms to add to the task's loss. Each is logged by its name.
        per_target: `embeddings` are the targets' alone; for pairs, their sorted, distinct ends'.
    """

    logits: Tensor
    embeddings: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)
    per_target: bool = field(default=False, kw_only=True)
