"""What the fast network and its reference twin have in common: settings in, passes out."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Settings:
    """The settings of one forward pass. `IDGL` documents each."""

    input_share: float  # λ
    refined_share: float  # η
    threshold: float  # ε
    smoothness: float  # α
    connectivity: float  # β
    sparsity: float  # γ
    tolerance: float  # δ
    max_refinements: int  # T
    dropout: float  # p1
    refinement_dropout: float  # p2
    input_dropout: float  # p_f


@dataclass
class Passes:
    """One entry per pass: the first, then each refinement.

    Attributes:
        logits: [R, C] for the rows asked for.
        regularisers: the weighted terms of L_G by name.
        changes: per refinement, the ratio that the stop test compares with δ.
        hidden: [N, H], the last pass's last hidden layer.
    """

    logits: list[Tensor] = field(default_factory=list)
    regularisers: list[dict[str, Tensor]] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)
    hidden: Tensor = field(init=False)


def combine(per_pass: list[Tensor]) -> Tensor:
    """Return the first pass's value plus the mean of the refinements' values."""
    first, *later = per_pass
    return first + sum(later) / len(later) if later else first
