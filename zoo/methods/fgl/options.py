"""FGL's options, and the paper's variants of them."""

from dataclasses import replace
from typing import Any, Literal, Self

from datamodules import Spec
from datamodules.errors import require
from datamodules.options import by_preset, option
from zoo.core.options import MAX_DEPTH, SAME_TASK, KNNOptions, dropout_rate
from zoo.core.presets import PresetOptions
from zoo.methods.fgl.aggregator import AggregatorKind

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
Sampling = tuple[int, float | None]  # the trees' count, and their smoothing unless they are uniform
# What a variant sets, whatever the user or the recipe says.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "no_global": {"local_share": 1.0},
    "no_local": {"local_share": 0.0, "hops": 0},
    "uniform_trees": {"tree_smoothing": 0.0},
    "one_tree": {"trees": 1},
    "unguided": {"tree_smoothing": 0.0, "path_weights": "sender"},
}
_OF_THE_STAGES = (
    *("homophilous", "unit_rows", "neighbours", "stage_epochs", "pseudo_label_lr"),
    *("pseudo_label_decay", "estimator_lr", "estimator_decay", "from_labels"),
    *("least_squares", "pseudo_label_hops"),
)
_FOR_CLASSES = {"least_squares": False, "distillation": 0.0}  # and what turns each off
_OF_THE_FOREST = ("trees", "tree_smoothing", "aggregator", "path_weights", "gain", "max_gain")
_OF_THE_NETWORK = (
    *("adjacency_share", "attention_share", "hops", "local_share", "dropout", "input_dropout"),
    *(
        "distillation",
        "hidden_channels",
        "input_layer",
        "lr",
        "weight_decay",
        "schedule",
        *_OF_THE_FOREST,
    ),
)


class FGLOptions(KNNOptions, PresetOptions):
    homophilous: bool | None = None
    """Whether the pseudo-labels use the edges. By default both kinds are fitted, and the lower
    validation loss wins."""
    variant: Variant = "full"
    """One of the paper's ablations. `no_global` has γ = 1, and `no_local` has K = 0 and γ = 0.
    `one_tree` draws one tree. `uniform_trees` draws the trees with all scores 1, and `unguided`
    also puts 1/degree for α in the sweeps. `label_scores` trains α on the labels.
    `pseudo_labels_only` predicts with stage 1 alone, `attention_only` with stage 2 alone, and
    `label_attention_only` with stage 2 trained on the labels; these take one epoch. On links,
    `full` is `unguided` with an even α, which is ours."""
    hidden_channels: int = option(64, at_least=1)
    """The network's width, d."""
    input_layer: bool = by_preset(True, classic=False)
    """Pass the features through a non-linear layer that reads no edges, and keep each node's own
    result apart from what it hears. This is our addition; the paper's H is linear in them."""
    neighbours: int = option(by_preset(0, classic=15), at_least=0)
    """Each node gains edges to so many, k, of its nearest in pseudo-labels. At 0, only the
    components are joined."""
    trees: int = option(by_preset(4, classic=8), at_least=1)
    """The number of spanning trees, N_T."""
    tree_smoothing: float = option(0.01, at_least=0, at_most=1)
    """The share of even scores that is mixed in to draw the trees. The paper's law has 0."""
    aggregator: AggregatorKind = "diagonal"
    """W_A is `diagonal` or, as in the paper, `full`. Linear `attention` also weighs each term by
    φ(q_v)·φ(k_u)."""
    path_weights: Literal["sender", "receiver", "relative", "none"] = "sender"
    """What weighs a message on the tree edge u → v. `sender` is α(u→v), as in the paper; `receiver`
    is α(v→u); `relative` is that over v's largest; and `none` is 1."""
    gain: float = option(1.0, at_least=0)
    """W_A starts as this times the identity."""
    max_gain: float | None = option(None, above=0)
    """A bound on ‖W_A‖₂; the paper has none. Set it to 1 with `path_weights` `relative` or `none`,
    or long paths can overflow, which is refused."""
    adjacency_share: float = option(by_preset(0.3, few_labels=0.7), at_least=0)
    """Â's share of the local operator, β₁."""
    attention_share: float = option(0.3, at_least=0)
    """α's share of the local operator, β₂."""
    hops: int = option(2, at_least=0)
    """The power of the local operator, K."""
    local_share: float = option(by_preset(0.5, few_labels=0.7), at_least=0, at_most=1)
    """The local part's share of H″, γ."""
    dropout: float = dropout_rate(by_preset(0.5, table=0.3, few_labels=0.7))
    """The rate on the embeddings, H″, and on the input layer."""
    input_dropout: float = dropout_rate(by_preset(0.5, table=0.0, few_labels=0.8))
    """The rate on the features."""
    unit_rows: bool = by_preset(None, table=False)
    """Scale each node's features to length 1. Unless the preset says, that is done from 100
    features on."""
    least_squares: bool = option(by_preset(False, words=True, few_labels=True), tied_to=SAME_TASK)
    """Fit the pseudo-labels of classes by least squares, which is ours and has no rate to tune.
    The paper descends their cross-entropy."""
    pseudo_label_hops: int = option(
        by_preset(1, words=8, few_labels=16), at_least=1, at_most=MAX_DEPTH
    )
    """On a homophilous graph, the pseudo-labels average over 1 to so many hops. The paper has 1."""
    distillation: float = option(
        by_preset(0.0, words=0.5, few_labels=0.5), at_least=0, tied_to=SAME_TASK
    )
    """For classes, the weight of a loss that teaches the network the pseudo-labels of all nodes.
    This is ours."""
    stage_epochs: int = option(by_preset(40, classic=100), at_least=1)
    """The epochs of the pseudo-labels (stage 1) and of the attention (stage 2). Each keeps its
    epoch of the lowest validation loss."""
    pseudo_label_lr: float = option(by_preset(0.05, table=0.02), at_least=0)
    """Adam's learning rate in stage 1."""
    pseudo_label_decay: float = option(5e-3, at_least=0)
    """Adam's weight decay in stage 1."""
    estimator_lr: float = option(0.02, at_least=0)
    """Adam's learning rate in stage 2."""
    estimator_decay: float = option(5e-5, at_least=0)
    """Adam's weight decay in stage 2."""
    weight_decay: float = by_preset(4e-3, table=2e-3, classic=5e-4)

    def from_preset(self, spec: Spec) -> dict[str, Any]:
        chosen = super().from_preset(spec)
        off = {} if spec["classes"] and spec["level"] != "link" else _FOR_CLASSES
        return chosen | {name: value for name, value in off.items() if name in chosen}

    def check(self) -> None:
        super().check()
        bound, gain = self.max_gain or self.gain, self.gain
        require(bound >= gain, f"max_gain must be at least gain, which is {gain}, not {bound}.")
        both = round(self.adjacency_share + self.attention_share, 9)
        require(both <= 1, f"adjacency_share + attention_share must be at most 1, not {both}.")

    def for_data(self, spec: Spec) -> Self:
        require(not spec["collection"], "FGL works on one graph. For many graphs, use GSSC or GIN.")
        links, variant = spec["level"] == "link", self.variant
        if links:  # whose messages pass both ways, and which give no node a label
            known = variant in ("full", "unguided", "no_global")
            require(known, f"The variant {variant} needs node labels. Leave it out.")
            require(not self.distillation, "distillation needs one class per node.")
            variant = "unguided" if variant == "full" else variant
        require(
            links or not spec["directed"], "FGL's trees are undirected. Leave out --data.directed."
        )
        for name in _FOR_CLASSES:
            require(spec["classes"] or not getattr(self, name), f"{name} needs one class per node.")
        # Among few columns, a row's length is too much to lose.
        unit = spec["num_features"] >= 100 if self.unit_rows is None else self.unit_rows
        return replace(
            super().for_data(spec), unit_rows=unit, variant=variant, **_OVERRIDES.get(variant, {})
        )

    @property
    def from_labels(self) -> bool:
        """Whether the attention learns from the labels, and not from the pseudo-labels."""
        return self.variant in ("label_attention_only", "label_scores")

    @property
    def uses_network(self) -> bool:
        return not self.variant.endswith("_only")

    @property
    def sampling(self) -> Sampling | None:
        """None if there are no trees."""
        uniform = self.variant in ("uniform_trees", "unguided")
        drawn = self.trees, None if uniform else self.tree_smoothing
        return drawn if self.uses_network and self.local_share < 1 else None

    def of_the_stages(self) -> dict[str, Any]:
        """Return what the early stages are fitted under, which a checkpoint cannot change."""
        return {name: getattr(self, name) for name in _OF_THE_STAGES}

    def idle_options(self, spec: Spec) -> dict[str, str]:
        unused = list(_OVERRIDES.get(self.variant, ()) if self.uses_network else _OF_THE_NETWORK)
        if self.variant == "pseudo_labels_only":
            unused += ["neighbours", "estimator_lr", "estimator_decay"]
        idle = super().idle_options(spec) | dict.fromkeys(unused, f"in the variant {self.variant}")
        if spec["level"] == "link":
            idle |= dict.fromkeys(set(_OF_THE_STAGES) - {"unit_rows", "from_labels"}, "on links")
        if self.local_share == 1:
            idle |= dict.fromkeys(_OF_THE_FOREST, "without the forest")
        if self.least_squares:
            idle |= dict.fromkeys(("pseudo_label_lr", "pseudo_label_decay"), "with least_squares")
        if self.homophilous is False:
            idle["pseudo_label_hops"] = "on a graph that is not homophilous"
        if self.hops == 0:
            idle |= dict.fromkeys(("adjacency_share", "attention_share"), "at 0 hops")
        return idle
