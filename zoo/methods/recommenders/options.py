"""The options of Popularity, EASE and LightGCN, and the data that each takes."""

from typing import ClassVar, Self

from datamodules import Spec
from datamodules.errors import require
from datamodules.options import option
from datamodules.spec import events_of
from zoo.core.options import MAX_DEPTH, MethodOptions

MAX_ITEMS = 15_000
_OF_AN_OPTIMISER = ("lr", "weight_decay", "schedule", "lr_warmup_epochs")
_OF_A_HEAD = ("link_head", "link_paths", "class_weights", "regression_loss")


class PopularityOptions(MethodOptions):
    def for_data(self, spec: Spec) -> Self:
        require(
            events_of(spec),
            "Popularity predicts the links of an edge table with two kinds of node, a split by "
            "time, a direction or values. For other data, use GCN.",
        )
        return super().for_data(spec)

    def idle_options(self, spec: Spec) -> dict[str, str]:
        idle = dict.fromkeys((*_OF_AN_OPTIMISER, *_OF_A_HEAD), "on a model that has no weights")
        return super().idle_options(spec) | idle


class _TwoKinds(MethodOptions):
    model: ClassVar[str]

    def for_data(self, spec: Spec) -> Self:
        events = events_of(spec)
        require(
            events and events["two_kinds"],
            f"{self.model} predicts links between two kinds of node, and needs --data.bipartite "
            "true on a table of edges. For other data, use GCN.",
        )
        require(not events["values"], f"{self.model} ranks links. For their values, use Trees.")
        return super().for_data(spec)


class EASEOptions(_TwoKinds):
    model = "EASE"

    ridge: float | None = option(None, above=0)
    """The L2 penalty, λ. By default validation chooses it, in steps of a factor of 2 from 100."""
    half_life: float | None = option(None, above=0)
    """Under a split by time, halve a link's weight in its source's history for every so many later
    links. This is ours; by default all links weigh alike, as in the paper."""

    def for_data(self, spec: Spec) -> Self:
        chosen = super().for_data(spec)
        require_few_items(spec["num_candidates"])
        timed = events_of(spec)["timed"]
        require(timed or self.half_life is None, "half_life needs --data.split time.")
        return chosen

    def idle_options(self, spec: Spec) -> dict[str, str]:
        idle = dict.fromkeys((*_OF_AN_OPTIMISER, *_OF_A_HEAD), "on a model that is solved")
        return super().idle_options(spec) | idle


class LightGCNOptions(_TwoKinds):
    model = "LightGCN"

    hidden_channels: int = option(64, at_least=1)
    """The width of each node's embedding."""
    num_layers: int = option(2, at_least=0, at_most=MAX_DEPTH)
    """The rounds of propagation, K. The paper has 3. At 0 it is matrix factorisation."""
    l2: float = option(1e-3, at_least=0)
    """The penalty on the squared length of the embeddings that a step's pairs start from."""
    lr: float = 0.02
    weight_decay: float = 0.0

    def idle_options(self, spec: Spec) -> dict[str, str]:
        return super().idle_options(spec) | dict.fromkeys(
            _OF_A_HEAD, "on LightGCN, which has no head"
        )


def require_few_items(count: int) -> None:
    require(
        count <= MAX_ITEMS,
        f"EASE is limited to {MAX_ITEMS:,} items, since it inverts a matrix of their pairs; this "
        f"data has {count:,}. Use LightGCN, or leave out the rare items.",
    )
