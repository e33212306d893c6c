"""AgentGFM's options: those of one round, and those of the whole method."""

from typing import Any, Literal, Self

from datamodules import Spec
from datamodules.errors import require
from datamodules.options import Options, by_preset, option
from zoo.core.options import MAX_DEPTH, KNNOptions, dropout_rate
from zoo.core.presets import ContextKind, PresetOptions

Variant = Literal[
    "full",
    "no_reception",
    "no_channel_selection",
    "no_halting",
    "no_feedback",
    "no_errors",
    "carrier_output",
    "blind_halting",
    "svd",
    "two_hop",
    "pagerank",
]
_RULES = ("svd", "two_hop", "pagerank")
_MIXING_VARIANTS = ("full", "no_reception", "no_channel_selection", "no_halting", "no_feedback")
_OF_THE_PAPERS_ENCODER = (
    *("dropout", "halt_threshold", "high_weight", "budget_gain", "min_budget", "smooth_bias"),
    *("channel_temperature", "fixed_channel", "fixed_trust", "coin_depth", "input_dropout"),
    *("input_norm", "rounds", "mask_ratio", "flip_signs", "prediction_weight"),
    *("reception_weight", "strength_weight"),
)
WEIGHTED_LOSSES = ("prediction", "reception", "strength", "activity")  # beside the reconstruction
_SVD_CHANNELS = 50


class RoundOptions(Options):
    variant: Variant = "full"
    """An ablation. It changes no weight's shape, so it also works on a checkpoint. `no_reception`
    has γ = 1, `no_channel_selection` has ρ = 1, and `no_halting` takes all T steps. With
    `blind_halting`, κ does not see the gain, the change that a step makes to a small network's
    error. With `no_errors` the gates get no errors from the last round. With `no_feedback` there is
    no ô: h gets o, the gates get no errors, and there is no `prediction` loss. With
    `carrier_output` a round returns its last carrier. `svd`, `two_hop` and `pagerank` train
    nothing: they take the SVD features, those after two hops of a GCN, or those after ten steps of
    personalised PageRank that restarts at 0.1."""
    hidden_channels: int = option(128, at_least=1)
    """The width of a node's representation h, d."""
    key_channels: int = option(32, at_least=1)
    """The width of the gates' queries and keys, d_q."""
    gate_channels: int = option(16, at_least=1)
    """The width of the gates' small networks, which run on every edge."""
    steps: int = option(5, at_least=1)
    """The most steps of a round, T."""
    dropout: float = dropout_rate(0.1)
    """The rate in every small network."""
    halt_threshold: float = option(0.55, at_least=0, at_most=1)
    """A node halts once its κ reaches this threshold, θ₀."""
    high_weight: float = option(0.3, at_least=0)
    """The weight of the high channel, λ."""
    budget_gain: float = option(1.0, at_least=0)
    """The next budget is this times Σ μ, up to 1."""
    min_budget: float = option(0.05, at_least=0, at_most=1)
    """A budget below this becomes 0."""
    smooth_bias: float = 0.0
    """The bias in ρ = σ((score + bias) / temperature)."""
    channel_temperature: float = option(1.0, above=0)
    """The temperature in the channel gate ρ."""
    fixed_channel: float | None = option(None, at_least=0, at_most=1)
    """Use this in place of ρ."""
    fixed_trust: float | None = option(None, at_least=0, at_most=1)
    """Use this in place of q."""
    fixed_depth: int | None = None
    """Stop every node after so many steps, from 1 to T."""
    coin_depth: float | None = None
    """Stop the nodes by coin flips, which give so many steps on average, from 1 to T."""

    def check(self) -> None:
        super().check()
        for name, depth in {"fixed_depth": self.fixed_depth, "coin_depth": self.coin_depth}.items():
            inside = depth is None or 1 <= depth <= self.steps
            require(inside, f"{name} must lie between 1 and {self.steps}, not {depth}.")
        rules = self.fixed_depth, self.coin_depth, self.variant in ("no_halting", "blind_halting")
        require(
            sum(map(bool, rules)) <= 1,
            "Give at most one of fixed_depth, coin_depth and a variant that changes halting.",
        )

    @property
    def channel(self) -> float | None:
        """ρ, if it is a constant."""
        return 1.0 if self.variant == "no_channel_selection" else self.fixed_channel

    @property
    def learns_halting(self) -> bool:
        return self.variant != "no_halting" and not (self.fixed_depth or self.coin_depth)


class AgentGFMOptions(RoundOptions, KNNOptions, PresetOptions):
    encoder: Literal["paper", "mixing"] = "paper"
    """`mixing` is ours, and is that of `agentgfm-v2`. It reads `AlignedFeatures`, and learns from
    the `episodes` of `FewShot`. There `hidden_channels` is the width of its gates, and
    `key_channels` that of a node's state. Its ablations are `no_reception`, `no_halting`,
    `no_channel_selection`, which weighs all axes alike, and `no_feedback`, which has q = ½."""
    refinements: int = option(0, at_least=0, at_most=100)
    """Move the prototypes so many times towards the items that they attract. This is ours. On
    labelled data with over 20 examples of a class, a logistic regression replaces them."""
    hidden_channels: int = by_preset(32, classic=128)
    key_channels: int = by_preset(8, classic=32)
    gate_channels: int = by_preset(4, classic=16)
    steps: int = by_preset(2, classic=5)
    dropout: float = by_preset(0.3, table=0.2, classic=0.1)
    svd_channels: int = option(by_preset(0, classic=_SVD_CHANNELS), at_least=0)
    """An SVD cuts or pads any features to this width, so that the encoder fits any graph. With 0,
    the encoder reads the features themselves, which `context` and `rescale` need."""
    input_dropout: float = dropout_rate(by_preset(0.0, words=0.6, few_labels=0.6))
    """The rate on the encoder's input."""
    input_norm: Literal["unit", "layer"] = by_preset("unit", table="layer", words="layer")
    """The input layer's rows get `unit` length, so what a node hears outweighs them. `layer`, which
    is ours, is LayerNorm, ReLU and dropout: a node's own features then weigh as much."""
    rounds: int = option(by_preset(1, classic=2), at_least=1, at_most=MAX_DEPTH)
    """The number of rounds, R. They share no weights."""
    mask_ratio: float = option(by_preset(0.0, classic=0.35), at_least=0, below=1)
    """Training hides the features of this share of the nodes, and learns to rebuild them."""
    flip_signs: bool = True
    """In pretraining, flip each SVD component at random in every step; the paper does not. Signs
    mean nothing across graphs, and the encoder would otherwise memorise them."""
    prediction_weight: float = option(by_preset(0.05, classic=0.5), at_least=0)
    """The weight of the loss 1 − cos(ô, o)."""
    reception_weight: float = option(1e-3, at_least=0)
    """The weight of the mean γ in the loss."""
    strength_weight: float = option(1e-3, at_least=0)
    """The weight of the mean μ in the loss."""
    activity_weight: float = option(1e-3, at_least=0)
    """The weight of the mean a in the loss."""
    context: ContextKind = by_preset("none", table="features", words="structure")
    lr: float = by_preset(0.01, classic=5e-4)

    def check(self) -> None:
        super().check()
        require(self.svd_channels or self.uses_encoder, f"{self.variant} needs svd_channels.")
        require(
            not self.svd_channels or (self.context == "none" and not self.rescale),
            "The SVD takes the features as they are, so context and rescale need svd_channels 0.",
        )
        require(
            not self.mixes or self.variant in (*_MIXING_VARIANTS, *_RULES),
            f"The mixing encoder has no variant {self.variant}.",
        )

    def from_preset(self, spec: Spec) -> dict[str, Any]:
        """Of the SVD and the other inputs, the one that was asked for displaces the other."""
        chosen = super().from_preset(spec)
        if self.svd_channels is None and (self.mixes or not self.uses_encoder):
            chosen["svd_channels"] = _SVD_CHANNELS
        elif self.svd_channels is None and (self.rescale or self.context not in (None, "none")):
            chosen["svd_channels"] = 0
        if chosen.get("svd_channels", self.svd_channels):
            chosen |= {k: v for k, v in (("context", "none"), ("rescale", False)) if k in chosen}
        return chosen

    def for_data(self, spec: Spec) -> Self:
        require(
            "few_shot" not in spec or (self.svd_channels and (self.mask_ratio or self.mixes)),
            "FewShot needs svd_channels and mask_ratio above 0, as the preset classic has them.",
        )
        if self.mixes:
            require(self.svd_channels, "The mixing encoder needs svd_channels above 0.")
            require(
                spec["level"] == "node" and not spec["collection"],
                "The mixing encoder, which agentgfm-v2 has, labels the nodes of one graph. For "
                "links or many graphs, use agentgfm-base.",
            )
        return super().for_data(spec)

    @property
    def mixes(self) -> bool:
        return self.encoder == "mixing"

    @property
    def uses_encoder(self) -> bool:
        return self.variant not in _RULES

    def idle_options(self, spec: Spec) -> dict[str, str]:
        unused = {
            "no_channel_selection": ["fixed_channel", "high_weight"],
            "no_feedback": ["fixed_trust", "prediction_weight"],
            "no_reception": ["reception_weight"],
        }.get(self.variant, [])
        if not self.uses_encoder:
            unused = [name for name in RoundOptions.declared if name != "variant"]
            unused += ["rounds", "mask_ratio", "input_dropout", "input_norm"]
            unused += [f"{name}_weight" for name in WEIGHTED_LOSSES]
        idle = {"flip_signs": "outside FewShot"}
        if "few_shot" in spec:
            idle = dict.fromkeys(("class_weights", "pooling"), "on FewShot")
        if not self.learns_halting:
            idle |= dict.fromkeys(("halt_threshold", "activity_weight"), "without learned halting")
        if self.channel is not None:
            idle |= dict.fromkeys(("smooth_bias", "channel_temperature"), "on a fixed channel")
        if self.mixes:
            idle |= dict.fromkeys(_OF_THE_PAPERS_ENCODER, "on the mixing encoder")
        if not spec["classes"] and "few_shot" not in spec:
            idle["refinements"] = "without classes"
        idle |= dict.fromkeys(unused, f"in the variant {self.variant}")
        return super().idle_options(spec) | idle
