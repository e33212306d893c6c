"""What a round of AgentGFM does, apart from its weights."""

from dataclasses import dataclass, fields
from typing import Literal

from datamodules.errors import require
from zoo.core.options import require_at_least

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
]
WITHOUT_ENCODER = ("svd", "two_hop")
WEIGHTED_LOSSES = ("prediction", "reception", "strength", "activity")  # beside the reconstruction
TINY = 1e-8  # e₀


@dataclass(frozen=True)
class Settings:
    """See `AgentGFM` for each."""

    variant: Variant = "full"
    steps: int = 5
    halt_threshold: float = 0.55
    high_weight: float = 0.3
    budget_gain: float = 1.0
    min_budget: float = 0.05
    smooth_bias: float = 0.0
    channel_temperature: float = 1.0
    fixed_channel: float | None = None
    fixed_trust: float | None = None
    fixed_depth: int | None = None
    coin_depth: float | None = None

    def __post_init__(self) -> None:
        require_at_least(0, high_weight=self.high_weight, budget_gain=self.budget_gain)
        require(self.channel_temperature > 0, "channel_temperature must be above 0.")
        ranges = dict.fromkeys(
            ("halt_threshold", "min_budget", "fixed_channel", "fixed_trust"), (0, 1)
        )
        ranges |= dict.fromkeys(("fixed_depth", "coin_depth"), (1, self.steps))
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            require(
                value is None or low <= value <= high,
                f"{name} must lie between {low} and {high}, not {value}.",
            )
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

    @property
    def stop_chance(self) -> float:
        """The p at which stopping after each step gives Σ_t (1 − p)^t = `coin_depth` steps."""
        from scipy.optimize import brentq

        def excess(p: float) -> float:
            return sum((1 - p) ** t for t in range(self.steps)) - (self.coin_depth or self.steps)

        return float(brentq(excess, 0, 1))


def idle_options(settings: Settings, few_shot: bool) -> dict[str, str]:
    """Return the options that these settings switch off, each with the reason."""
    variant = settings.variant
    idle: dict[str, str] = {}
    unused = {
        "no_channel_selection": ["fixed_channel", "high_weight"],
        "no_feedback": ["fixed_trust", "prediction_weight"],
        "no_reception": ["reception_weight"],
    }.get(variant, [])
    if variant in WITHOUT_ENCODER:
        unused = [field.name for field in fields(Settings) if field.name != "variant"]
        unused += ["hidden_channels", "key_channels", "rounds", "dropout", "mask_ratio"]
        unused += [f"{n}_weight" for n in WEIGHTED_LOSSES]
    if few_shot:
        idle |= dict.fromkeys(("class_weights", "pooling"), "on FewShot")
    else:
        idle["flip_signs"] = "outside FewShot"
    if not settings.learns_halting:
        idle |= dict.fromkeys(("halt_threshold", "activity_weight"), "without learned halting")
    if settings.channel is not None:
        idle |= dict.fromkeys(("smooth_bias", "channel_temperature"), "on a fixed channel")
    return idle | dict.fromkeys(unused, f"in the variant {variant}")
