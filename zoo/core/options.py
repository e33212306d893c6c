"""The options that methods share."""

from dataclasses import replace
from typing import Any, Self

from datamodules import Descriptors, Fingerprints, KNNGraph, Spec, Step, holds_molecules
from datamodules.errors import UsageError, require
from datamodules.options import Options, option
from zoo.core.optimisation import Schedule
from zoo.layers.inputs import Inputs
from zoo.tasks.heads import HeadKind, Pooling
from zoo.tasks.links import LinkHeadKind
from zoo.tasks.task import ClassWeights, RegressionLoss

MAX_DEPTH = 1000
"""The most layers or rounds. Even without their weights, more would take long to build."""
SAME_TASK = ("level", "target_kind", "few_shot")
"""For `tied_to`: the keys of the spec on which two tasks with the same kind of loss agree."""

# Parts of the methods' search spaces.
RATES = {
    "lr": {"low": 1e-3, "high": 0.05, "log": True},
    "weight_decay": {"low": 1e-6, "high": 0.01, "log": True},
}
LOW_RATES = RATES | {"lr": {"low": 2e-4, "high": 0.01, "log": True}}
DROPOUT = {"low": 0.0, "high": 0.7, "step": 0.1}


def dropout_rate(default: Any) -> Any:
    """Declare a dropout rate. It leaves evaluation as it is, so a resumed run may change it."""
    return option(default, at_least=0, below=1, on_resume="free")


class MethodOptions(Options):
    """The options that every method has. A method's own class extends this one."""

    lr: float = option(0.01, above=0, on_resume="free")
    """The learning rate."""
    weight_decay: float = option(5e-4, at_least=0, on_resume="free")
    """On every parameter: an L2 penalty under Adam, decoupled under AdamW."""
    schedule: Schedule = "constant"
    """`cosine` falls to zero at `max_epochs`; `plateau` halves the rate after 20 epochs without a
    better validation `metric`; `inverse_sqrt` reaches `lr` at step 100, and then falls as
    1/√step."""
    lr_warmup_epochs: float = option(0.0, at_least=0)
    """With `cosine`, raise the rate linearly over so many epochs first."""
    class_weights: ClassWeights = option(None, tied_to=SAME_TASK)
    """`balanced`; `batch`, for 1 − the class's share of each batch; or one weight per class (per
    target, if multi-label)."""
    regression_loss: RegressionLoss | None = option(None, tied_to=SAME_TASK)
    """Squared (the default) or absolute error, on standardised targets. For the values of links,
    the default is the one that the data's `metric` measures."""
    pooling: Pooling | None = option(None, tied_to=("level", "few_shot"))
    """How a graph task gathers its nodes. Defaults to `mean`. `sqrt` is the sum over the square
    root of their number."""
    descriptors: bool = option(False, tied_to=("level", "node_categories", "few_shot"))
    """For molecules, put RDKit's descriptors beside the read-out. Needs the `chem` extra."""
    link_head: LinkHeadKind | None = option(None, tied_to=("level",))
    """What scores a link's z_u ⊙ z_v: an `mlp`, or `dot`, its scaled sum. Defaults to `dot` where
    all candidates are ranked, and otherwise to `mlp`."""
    link_paths: bool | None = option(None, tied_to=("level",))
    """Also score a link by the short paths between its ends, and hide each training step's own
    links from the model. On an edge table with two kinds of node, time, direction or values, also
    score it by its ends' history. By default, every network that reads edges does."""
    metric: str | None = option(None, tied_to=SAME_TASK)
    """The validation score that selects the checkpoint: `loss` or one of the task's scores.
    Defaults to the data's `metric`."""
    spread_labels: bool | None = option(None, on_resume="free")
    """After the fit, spread the training labels along the edges, if validation says that it helps.
    For the nodes of a single graph. By default, every model that reads edges does."""

    def check(self) -> None:
        super().check()
        require(
            self.schedule == "cosine" or not self.lr_warmup_epochs,
            "lr_warmup_epochs needs schedule cosine. Set it to 0, or keep that schedule.",
        )

    def from_preset(self, spec: Spec) -> dict[str, Any]:
        """Return the options that a preset fills in, before `for_data`. See `PresetOptions`."""
        return {}

    def inputs(self, spec: Spec, weighted: bool) -> Inputs:
        """Return what the method reads a batch through. See `PresetOptions`."""
        return Inputs(spec["num_features"], (), None)

    def for_data(self, spec: Spec) -> Self:
        """Refuse data that does not suit these options, and fill in the defaults that follow it.

        The result becomes the model's `options`, while its `hparams` keep what was asked for.
        """
        of_links = spec["level"] == "link" and spec["target_kind"] == "regression"
        if of_links and self.regression_loss is None and self.predicts_medians:
            return replace(self, regression_loss="mae" if "mae" in spec["metric"] else "mse")
        return self

    @property
    def predicts_medians(self) -> bool:
        """Whether the method can learn by the absolute error."""
        return True

    def idle_options(self, spec: Spec) -> dict[str, str]:
        """Return the options that the data or other options switch off. Add to `super()`'s.

        Each value ends the sentence "It has no effect …". A recipe may hold such an option, but a
        flag is refused.
        """
        idle = self.spread_labels and not labels_can_spread(spec)
        return (
            {"spread_labels": "except on the nodes of a single graph with edges, not split by time"}
            if idle
            else {}
        )


class KNNOptions(MethodOptions):
    """For a method that reads edges. A table gets a graph of each row's nearest others."""

    knn: int | None = option(None, at_least=1, tied_to=("has_edges",))
    """For data without edges, how many nearest rows each row is linked to. Defaults to 10."""

    def for_data(self, spec: Spec) -> Self:
        knn_steps(spec, self.knn)  # refuses it beside edges
        return super().for_data(spec)


class HeadOptions(MethodOptions):
    """For a method that lets the user choose the head that `Task.head` builds."""

    head: HeadKind = "halving"
    """`linear`; `halving`, which halves the width per layer; `normalised`; or `wide`, which is
    ours, has layers of 256 behind a BatchNorm, and is also told the graph's size."""
    head_layers: int = option(3, at_least=1, at_most=MAX_DEPTH)
    """The depth of a head that is not linear."""
    head_dropout: float = dropout_rate(0.0)
    """The rate after each hidden layer of the head."""

    def idle_options(self, spec: Spec) -> dict[str, str]:
        hidden = ("head_layers", "head_dropout")
        idle = dict.fromkeys(hidden, "on a linear head") if self.head == "linear" else {}
        if spec["level"] == "link":
            idle = dict.fromkeys(("head", *hidden), "on links; see link_head")
        return super().idle_options(spec) | idle


def predicts_for_molecules(spec: Spec) -> bool:
    """Whether there is a target for each molecule, so that descriptors can stand beside it."""
    return holds_molecules(spec) and spec["level"] == "graph" and "few_shot" not in spec


def labels_can_spread(spec: Spec) -> bool:
    """Whether edges lead from the training nodes to the others. None joins two domains."""
    apart = spec["collection"] or spec["domains"] or "few_shot" in spec
    apart = apart or "timed" in spec["encoding"]  # the choice would be made in a later graph
    return spec["level"] == "node" and spec["has_edges"] and not apart


def molecular_steps(**wanted: bool) -> list[Step]:
    """Return the steps for the options `descriptors` and `fingerprints`, where they are true."""
    kinds = {"descriptors": Descriptors, "fingerprints": Fingerprints}
    try:
        return [kinds[name]() for name, asked in wanted.items() if asked]
    except UsageError as error:  # a benchmark of molecules loads without RDKit
        without = " ".join(f"--model.{name} false" for name in wanted)
        raise UsageError(f"{error} Or do without them, with {without}.") from None


def knn_steps(spec: Spec, knn: int | None, directed: bool = False) -> list[Step]:
    """Return the step that gives a table its graph, or nothing if the data has edges."""
    if spec["has_edges"]:
        require(knn is None, "knn applies only to data without edges. Set it to null.")
        return []
    return [KNNGraph(directed=directed) if knn is None else KNNGraph(knn, directed)]
