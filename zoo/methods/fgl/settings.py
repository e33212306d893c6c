"""FGL's options, grouped by the stage that they shape, and the paper's variants of them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

Group = TypeVar("Group", "StageSettings", "Fuser")

PathWeights = Literal["sender", "receiver", "relative", "none"]
AggregatorKind = Literal["diagonal", "full", "attention"]
Variant = Literal[
    "full",
    "no_global",
    "no_local",
    "uniform_trees",
    "one_tree",
    "pseudo_labels_only",
    "label_attention_only",
    "attention_only",
    "unguided",
    "label_scores",
]

OVERRIDES: dict[str, dict[str, Any]] = {
    "no_global": {"local_share": 1.0},
    "no_local": {"local_share": 0.0, "hops": 0},
    "uniform_trees": {"tree_smoothing": None},
    "one_tree": {"trees": 1},
    "unguided": {"tree_smoothing": None, "path_weights": "even"},
}
"""The options that a variant sets, whatever the user's or the recipe's values."""

WITHOUT_NETWORK = ("pseudo_labels_only", "label_attention_only", "attention_only")
FROM_LABELS = ("label_attention_only", "label_scores")


@dataclass(frozen=True)
class StageSettings:
    """What the two early stages are fitted under. A checkpoint's cannot change."""

    homophilous: bool | None
    unit_rows: bool
    neighbours: int
    stage_epochs: int
    pseudo_label_lr: float
    pseudo_label_decay: float
    estimator_lr: float
    estimator_decay: float
    from_labels: bool


@dataclass(frozen=True)
class Fuser:
    """β₁, β₂, K_L and γ, and the rates of dropout."""

    adjacency_share: float
    attention_share: float
    hops: int
    local_share: float
    dropout: float
    input_dropout: float


def pick(group: type[Group], options: Mapping[str, Any], **more: Any) -> Group:
    """Return the options that belong to a group."""
    options = {**options, **more}
    return group(**{field.name: options[field.name] for field in fields(group)})


def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the options that these settings switch off, each with the reason."""
    variant = options["variant"]
    forest = ["trees", "tree_smoothing", "aggregator", "path_weights", "gain", "max_gain"]
    unused = list(OVERRIDES.get(variant, ()))
    if variant in WITHOUT_NETWORK:
        unused = [*forest, *(field.name for field in fields(Fuser))]
        unused += ["hidden_channels", "lr", "weight_decay", "schedule"]
    if variant == "pseudo_labels_only":
        unused += ["neighbours", "estimator_lr", "estimator_decay"]
    idle = dict.fromkeys(unused, f"in the variant {variant}")
    if options["local_share"] == 1:
        idle |= dict.fromkeys(forest, "without the forest")
    if options["hops"] == 0:
        idle |= dict.fromkeys(("adjacency_share", "attention_share"), "at 0 hops")
    return idle
