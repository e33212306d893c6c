"""The options of Trees."""

from dataclasses import replace
from typing import Literal, Self

from datamodules import Spec
from datamodules.errors import require
from datamodules.options import option
from zoo.core.options import MethodOptions, predicts_for_molecules

_NO_OPTIMISER = ("weight_decay", "schedule", "lr_warmup_epochs")
_OF_BOOSTING = ("lr", "lambda_l2", "thresholds", "bagging_fraction")


class TreesOptions(MethodOptions):
    ensemble: Literal["boosted", "forest"] = "boosted"
    """A random `forest` averages deep trees, each grown on its own resample of the rows. Its leaves
    have at least 2 rows, and each split tries √columns, or a third of them for regression."""
    context: Literal["none", "structure", "features"] = option(None)
    """What the trees get of each node's surroundings: its degree and place in the graph
    (`structure`), or those and statistics of its neighbours' `features`. Defaults to `features`;
    to `structure` for links, and to `none` for data without edges."""
    components: int = option(32, at_least=1, at_most=1024)
    """How many SVD components stand for wide features, such as a bag of words."""
    descriptors: bool = option(None)
    """Whether the trees get RDKit's descriptors. On molecules they do by default, which needs the
    `chem` extra."""
    fingerprints: bool = option(None)
    """The same for Morgan counts of radius 2, in 2,048 columns."""
    rounds_per_epoch: int = option(20, at_least=1, at_most=10_000)
    """The rounds between two validations. A round adds one tree for each output."""
    num_leaves: int | None = option(None, at_least=2, at_most=2**17)
    """The most leaves of a tree. Defaults to √rows / 6 of the training rows, between 12 and 64."""
    min_data_in_leaf: int | None = option(None, at_least=1)
    """The fewest training rows in a leaf. Defaults to a fiftieth of them, between 1 and 20, or
    at most 5 with fingerprints."""
    feature_fraction: float | None = option(None, above=0, at_most=1)
    """The share of the columns that each tree may use. It gets at least 10. Defaults to 0.2, or
    0.1 with fingerprints."""
    bagging_fraction: float = option(0.8, above=0, at_most=1)
    """The share of the training rows that each tree learns from."""
    lambda_l2: float = option(10.0, at_least=0)
    """The L2 penalty on the values of the leaves."""
    thresholds: Literal["best", "random", "both"] = "both"
    """Whether a split takes the `best` threshold of a column, or a `random` one, as extremely
    randomised trees do. With `both`, the epochs take turns, beginning with random ones."""
    lr: float = 0.05
    """The factor by which each new tree is shrunk."""
    weight_decay: float = 0.0
    """Trees have no weights to decay; see `lambda_l2`."""

    def check(self) -> None:
        super().check()
        for name in _NO_OPTIMISER:
            unset = getattr(self, name) == self.declared[name].default
            require(unset, f"{name} has no effect on Trees, which has no optimiser. Leave it out.")
        for name in ("pooling", "link_head", "link_paths"):
            unset = not getattr(self, name)
            require(unset, f"{name} has no effect on Trees, which has no head. Leave it out.")
        require(
            self.predicts_medians or self.regression_loss != "mae",
            "A forest predicts means, so regression_loss mae needs ensemble boosted.",
        )

    @property
    def predicts_medians(self) -> bool:
        return self.ensemble == "boosted"

    def idle_options(self, spec: Spec) -> dict[str, str]:
        idle = _OF_BOOSTING if self.ensemble == "forest" else ()
        return super().idle_options(spec) | dict.fromkeys(idle, "on a forest")

    def for_data(self, spec: Spec) -> Self:
        require(
            spec["has_edges"] or self.context in (None, "none"),
            f"context {self.context} needs edges, and this data has none. Leave it out.",
        )
        usual = "structure" if spec["level"] == "link" else "features"
        context = self.context or (usual if spec["has_edges"] else "none")
        molecules = predicts_for_molecules(spec)
        require(
            molecules or not self.fingerprints,
            "fingerprints needs molecules with a target for each. Leave it out.",
        )
        fingerprints = molecules and self.fingerprints is not False
        return replace(
            super().for_data(spec),
            context=context,
            descriptors=molecules if self.descriptors is None else self.descriptors,
            fingerprints=fingerprints,
        )
