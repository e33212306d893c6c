"""GSSC's options."""

from dataclasses import replace
from typing import Any, Literal, Self

from datamodules import Spec, holds_molecules
from datamodules.errors import require, some
from datamodules.options import Options, by_preset, option
from datamodules.precompute.eigenpairs import MAX_EIGENPAIRS, Laplacian
from datamodules.precompute.random_features import MAX_SAMPLES
from datamodules.precompute.return_probabilities import MAX_STEPS
from zoo.core.optimisation import Schedule
from zoo.core.options import (
    MAX_DEPTH,
    HeadOptions,
    KNNOptions,
    dropout_rate,
    predicts_for_molecules,
)
from zoo.core.presets import ContextKind, PresetOptions
from zoo.layers.encoders import walk_settings
from zoo.layers.norm import Norm
from zoo.methods.gssc import pretrained
from zoo.tasks.heads import HeadKind, Pooling


def _as_pretrained(name: str, usual: Any = None, **others: Any) -> Any:
    return by_preset(usual, **others, molecules=pretrained.FORM[name])


class ConvolutionOptions(Options):
    gain: Literal["shared", "per_channel"] = option(None)
    """One gain for each eigenvalue is `shared` by all channels, as in the authors' release. The
    paper has one `per_channel`, which is the default only with `selection`."""
    selection: bool = False
    """Let the positions depend on the features, in O(n d² m) time and O(n d m) memory."""
    self_term: Literal["own", "tied", "none"] = "own"
    """The self term has its `own` two maps; `tied` makes Wsk = Wsq; `none` drops it."""
    degree_scaling: bool = True
    """Scale the global branch's input by a + b log(1 + degree)."""
    output_map: bool = True
    """Follow the global term by a linear map, Wout."""
    projections: bool = True
    """Without them, the global term has no Wq, Wk, Wo or Wout."""


class GSSCOptions(ConvolutionOptions, HeadOptions, KNNOptions, PresetOptions):
    preset: Literal["table", "words", "few_labels", "classic", "molecules"] = option(None)  # type: ignore[assignment]
    """Which defaults fill in the options that you leave out. The data chooses: `table` for one
    graph with a table's columns; `words` for its nodes with a bag of words or an embedding;
    `few_labels` for wide features and few labels; `molecules`, the form of the pretrained network,
    unless you change that form without giving `pretrained`; and else `classic`, the authors'."""
    pretrained: bool = option(by_preset(False, molecules=True))
    """Start the encoder from the shipped weights, which have learnt molecules' descriptors. Its
    norms then keep their statistics."""
    hidden_channels: int = option(
        _as_pretrained("hidden_channels", 64, table=48, words=48, few_labels=48), at_least=1
    )
    """The width of the layers, m."""
    num_layers: int = option(
        by_preset(4, table=3, words=2, few_labels=2), at_least=1, at_most=MAX_DEPTH
    )
    """The number of blocks."""
    local: Literal["gine", "gine_mean", "gatedgcn", "pna"] = by_preset(
        "gine", table="gine_mean", words="gine_mean", few_labels="gine_mean"
    )
    """The message-passing layer. Only this branch reads edge features and weights. `gine_mean` is
    ours: it averages the messages that GINE adds up, so that hubs keep to the others' scale."""
    global_branch: bool = True
    """Turn it off to see what the local branch does alone."""
    eigenpairs: int = option(_as_pretrained("eigenpairs"), at_least=1, at_most=MAX_EIGENPAIRS)
    """How many of each graph's smallest non-zero eigenpairs to use, d. The default is 16."""
    laplacian: Laplacian = _as_pretrained("laplacian")
    """The default is `combinatorial` for a collection and, as it solves faster, `normalised` for
    one graph. `adjacency` is ours: it keeps the largest eigenvalues of A, and suits counting."""
    split_ties: bool = False
    """Cut at d even inside a repeated eigenvalue, at the cost of equivariance."""
    random_features: int | None = option(None, at_least=1, at_most=MAX_SAMPLES)
    """Use so many random samples for each filter in place of the eigenvectors."""
    phi: Literal["network", "polynomial"] = _as_pretrained("phi", "network")
    """What makes features of the eigenvalues: the paper's `network`, or r Chebyshev polynomials,
    which is ours, and is cheaper and quicker to learn."""
    edge_kernel: bool = False
    """Tell the local branch the global kernel's value between each edge's ends. This is ours."""
    phi_channels: int = option(None, at_least=1)
    """The width of φ, r. The default is 32 for the network, 8 for polynomials, and m with
    `selection`."""
    layout: Literal["gps", "simple"] = "gps"
    """`gps` has a residual and a norm in each branch; `simple` is FFN(norm(X + both branches))."""
    norm: Norm = by_preset(None, words="layer", few_labels="layer")
    """Unless the preset says, it is `batch` in the `gps` layout, and `layer` otherwise."""
    gate: bool = False
    """Learn the branches' weights in each block, from equal ones."""
    dropout: float = dropout_rate(by_preset(0.0, table=0.1, words=0.5, few_labels=0.5))
    """The rate in the feed-forward networks."""
    local_dropout: float = dropout_rate(by_preset(0.0, table=0.4, words=0.4, few_labels=0.4))
    """The rate on the local branch."""
    global_dropout: float = dropout_rate(0.0)
    """The rate on the global branch."""
    walk_steps: int = option(_as_pretrained("walk_steps"), at_least=0, at_most=MAX_STEPS)
    """How many return probabilities each node gets as input. The default is 20 for a collection,
    and 0 for one graph, where they cost O(n E)."""
    walk_channels: int | None = option(_as_pretrained("walk_channels"), at_least=1)
    """The return probabilities' part of the width. The default is 7/16 of it."""
    eigen_channels: int = option(0, at_least=0)
    """The part of the width for LapPE, an encoding that is not sign invariant."""
    jumping_knowledge: bool = False
    """Give the head all blocks' outputs, through a two-layer network."""
    gain: Literal["shared", "per_channel"] = _as_pretrained("gain")
    head: HeadKind = by_preset("halving", words="linear", few_labels="linear")
    context: ContextKind = by_preset("none", table="features", words="structure")
    rescale: bool = by_preset(False, table=True, words=True)
    lr: float = by_preset(1e-3, table=5e-3, words=5e-3, few_labels=5e-3, molecules=5e-4)
    schedule: Schedule = by_preset("constant", molecules="inverse_sqrt")
    descriptors: bool = by_preset(False, molecules=True)
    pooling: Pooling | None = by_preset(None, molecules="sqrt")
    weight_decay: float = by_preset(1e-5, table=5e-3)
    """An L2 penalty under the preset `table`, and otherwise AdamW's decoupled decay."""

    def from_preset(self, spec: Spec) -> dict[str, Any]:
        usual = self.preset is None and predicts_for_molecules(spec)
        if usual and (self.pretrained is not None or not pretrained.differences(self)):
            return replace(self, preset="molecules").from_preset(spec)
        return super().from_preset(spec)

    def check(self) -> None:
        super().check()
        full_width = self.gain != "shared" and self.phi_channels in (None, self.hidden_channels)
        require(
            not self.selection or (full_width and self.projections),
            "selection needs projections, gain per_channel and phi_channels = hidden_channels.",
        )
        if self.gain == "per_channel":
            require(self.projections, "gain per_channel needs projections.")
        require(self.global_branch or not self.gate, "gate needs the global branch.")
        exact = self.eigenpairs or self.split_ties or self.eigen_channels or self.selection
        exact = exact or self.edge_kernel or self.phi == "polynomial"
        require(
            not self.random_features or not (exact or self.laplacian not in (None, "normalised")),
            "random_features has no eigenvectors and uses the normalised Laplacian. Leave out "
            "eigenpairs, laplacian, split_ties, eigen_channels, selection, edge_kernel and phi.",
        )
        require(
            self.laplacian != "adjacency" or not self.eigen_channels,
            "eigen_channels needs a Laplacian, and not adjacency.",
        )

    def for_data(self, spec: Spec) -> Self:
        width, chosen = self.hidden_channels, super().for_data(spec)
        if self.uses_eigenpairs:
            laplacian = self.laplacian or ("combinatorial" if spec["collection"] else "normalised")
            chosen = replace(chosen, eigenpairs=self.eigenpairs or 16, laplacian=laplacian)
        steps, channels = walk_settings(spec, width, self.walk_steps, self.walk_channels)
        usual_r = 8 if self.phi == "polynomial" else 32
        chosen = replace(
            chosen,
            phi_channels=self.phi_channels or (width if self.selection else usual_r),
            gain=self.gain or ("per_channel" if self.selection else "shared"),
            norm=self.norm or ("batch" if self.layout == "gps" else "layer"),
            walk_steps=steps,
            walk_channels=channels or None,
        )
        if self.pretrained:
            scratch = "give --model.pretrained false"
            require(holds_molecules(spec), f"The pretrained weights read molecules, so {scratch}.")
            other = some(f"{n} {pretrained.FORM[n]}" for n in pretrained.differences(chosen))
            require(not other, f"The pretrained weights have {other}. Keep that, or {scratch}.")
        return chosen

    @property
    def uses_eigenpairs(self) -> bool:
        return not self.random_features and (self.global_branch or self.eigen_channels > 0)

    def idle_options(self, spec: Spec) -> dict[str, str]:
        unused = ["random_features", "phi_channels", *ConvolutionOptions.declared, "global_dropout"]
        unused += ["phi", "edge_kernel"]
        unused += [] if self.eigen_channels else ["eigenpairs", "laplacian", "split_ties"]
        idle = {} if self.global_branch else dict.fromkeys(unused, "without the global branch")
        return super().idle_options(spec) | idle
