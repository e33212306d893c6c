"""GPM's options."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, Self

from datamodules import Spec
from datamodules.errors import require
from datamodules.options import Option, Options, by_preset, option
from datamodules.precompute.walks import MAX_LENGTH
from zoo.core.options import MAX_DEPTH, SAME_TASK, HeadOptions, KNNOptions, dropout_rate
from zoo.core.presets import ContextKind, PresetOptions
from zoo.tasks.heads import HeadKind

_DOMAINS = ("domains",)


class PatternOptions(Options):
    """The form of a `PatternEncoder`."""

    hidden_channels: int = option(64, at_least=1)
    """The width, d. The authors use 256."""
    num_layers: int = option(1, at_least=1, at_most=MAX_DEPTH)
    """The depth of the Transformer over an item's patterns."""
    heads: int = option(4, at_least=1)
    """The number of that Transformer's attention heads."""
    dropout: float = dropout_rate(0.1)
    """The rate in that Transformer."""
    input_dropout: float = dropout_rate(0.0)
    """The rate on the node features."""
    layout: Literal["release", "paper"] = "release"
    """`release` is P + Layer(LN(P)) with a post-norm layer; `paper` is FFN(P + Attn(P))."""
    read_out: Literal["mean", "class_token", "start_node"] = "mean"
    """Take the `mean` over the patterns, or the output at a `class_token` of ones. With
    `start_node`, which is ours, that token is the input of the node where the walks start."""
    end_product: bool = False
    """Add W (h_first ⊙ h_last) to each pattern, which compares a walk's two ends. This is ours."""
    train_patterns: int = 16
    """How many of those walks each training step draws, m."""
    scales: list[int] = option([2, 4, 6, 8], at_most=MAX_LENGTH)
    """An item's walks are cut into equal blocks, whose walks keep so many steps. The list
    ascends."""
    scale_mode: Literal["truncate", "mask"] = "truncate"
    """`truncate` cuts a walk at its scale. With `mask`, as in the authors' release, the cut
    positions still enter the semantic Transformer's mean, and ρ_a reads the whole walk."""
    semantic: Literal["transformer", "gru", "mean"] = "transformer"
    """The encoder of a walk's features, ρ_s."""
    semantic_dropout: float = dropout_rate(0.1)
    """The rate in the semantic Transformer."""
    anonymous: Literal["gru", "mean"] = "gru"
    """The encoder of where a walk crosses itself, ρ_a."""
    mix: Literal["sum", "convex"] = "sum"
    """With `sum` a pattern is ρ_s + λ ρ_a, and with `convex` it is λ ρ_s + (1 − λ) ρ_a."""
    mix_weight: float = option(0.5, at_least=0)
    """The weight λ in that mix."""
    encoding_norm: bool = False
    """Standardise those columns by BatchNorm. This is ours."""

    def check(self) -> None:
        super().check()
        d, heads, scales = self.hidden_channels, self.heads, self.scales
        if scales is not None:
            ascend = scales and all(a < b for a, b in pairwise([0, *scales]))
            require(ascend, f"scales must be positive and ascend, as in [2, 4, 8]; not {scales}.")
            Option(name="train_patterns", at_least=len(scales)).accept(self.train_patterns)
        require(d % heads == 0, f"hidden_channels ({d}) must be a multiple of heads ({heads}).")
        require(min(self.weights) >= 0, "With mix convex, mix_weight must be at most 1.")

    @property
    def weights(self) -> tuple[float, float]:
        """Those of ρ_s and of ρ_a in a pattern."""
        weight = self.mix_weight
        return (1.0, weight) if self.mix == "sum" else (weight, 1 - weight)

    @property
    def reads_inputs(self) -> bool:
        """Whether anything reads the features that a walk met."""
        return bool(self.weights[0]) or self.end_product or self.read_out == "start_node"


class GPMOptions(PatternOptions, KNNOptions, PresetOptions, HeadOptions):
    hidden_channels: int = option(by_preset(32, classic=64), at_least=1)
    dropout: float = dropout_rate(by_preset(0.3, table=0.2, classic=0.1))
    input_dropout: float = dropout_rate(by_preset(0.0, words=0.6, few_labels=0.6))
    read_out: Literal["mean", "class_token", "start_node"] = by_preset("mean", table="start_node")
    sampling: Literal["covering", "independent"] = "covering"
    """`covering` walks, which are ours, spread evenly, and do not depend on the order of the nodes.
    The paper's are `independent` of each other."""
    eval_patterns: int = by_preset(32, few_labels=64, classic=128)
    """The walks stored for each item, k. Evaluation uses all, so it is deterministic."""
    train_patterns: int = by_preset(16, table=8, words=8)
    scales: list[int] = option(
        by_preset(None, table=[2], words=[2, 6], few_labels=[4, 8]), at_most=MAX_LENGTH
    )
    """An item's walks are cut into equal blocks, whose walks keep so many steps. The list ascends,
    and the `classic` one is 2, 4, 6 and 8."""
    p: float = option(1.0, at_least=1e-9, at_most=1e9)
    """As in node2vec, a walk's step straight back has weight 1/p."""
    q: float = option(1.0, at_least=1e-9, at_most=1e9)
    """A step further away has weight 1/q."""
    walk_seed: int = option(0, at_least=0, below=2**32)
    """The walks' own seed, by which repeated runs share them."""
    semantic: Literal["transformer", "gru", "mean"] = by_preset("mean", classic="transformer")
    semantic_dropout: float = dropout_rate(None)
    """The rate in the semantic Transformer, 0.1 by default. Giving one selects that encoder."""
    anonymous: Literal["gru", "mean"] = by_preset("mean", classic="gru")
    mix_weight: float = option(by_preset(0.5, few_labels=0.1), at_least=0)
    encoding: Literal["none", "rwse", "laplacian"] = option(None)
    """The positional encoding. The default is `rwse`, the return probabilities, for a collection,
    and `none` for one graph."""
    encoding_size: int = option(None, at_least=1)
    """The encoding's columns. The default is 8."""
    label_smoothing: float = option(None, at_least=0, below=1, tied_to=SAME_TASK)
    """The smoothing of the labels. The default is 0.05 for the classes of nodes and graphs, but 0
    under the preset `table`."""
    consistency: float = option(0.0, at_least=0, tied_to=(*SAME_TASK, "collection"))
    """For the classes of one graph's nodes, the weight of a loss that draws random nodes'
    predictions under dropout towards their sharpened predictions without. This is ours. Start from
    1, since above about 5 one class can take over."""
    dann: float = option(0.0, at_least=0, tied_to=_DOMAINS)
    """Under `DomainShift`, the weight of a domain discriminator's cross-entropy, whose gradient is
    reversed into the encoder. Start from 0.2."""
    ssreg: float = option(0.0, at_least=0, tied_to=_DOMAINS)
    """Under `DomainShift`, the weight β of the spectral smoothness loss, mean(max(0, |R_i −
    R_(i+1)| − τ)) summed over both graphs. Start from 0.001."""
    ssreg_margin: float = option(0.0, at_least=0, tied_to=_DOMAINS)
    """The jump τ between neighbouring frequencies that is free."""
    head: HeadKind = option(None, tied_to=("level",))
    """The default is the paper's `linear` one, but for whole graphs our `wide` one, which is also
    told a graph's size. `halving` and `normalised` are as in GSSC."""
    head_layers: int = 2
    context: ContextKind = by_preset("none", table="features", words="structure")
    lr: float = by_preset(5e-3, classic=1e-3)
    weight_decay: float = by_preset(0.1, classic=0.01)

    def from_preset(self, spec: Spec) -> dict[str, Any]:
        chosen = super().from_preset(spec)
        if self.semantic is None and self.semantic_dropout:
            chosen["semantic"] = "transformer"
        return chosen

    def check(self) -> None:
        super().check()
        if self.scales is not None:
            Option(name="eval_patterns", at_least=len(self.scales)).accept(self.eval_patterns)
        require(self.pooling != "max", "GPM averages a graph's walks, so it has no pooling max.")
        encodes, attends = self.encoding != "none", self.semantic == "transformer"
        require(encodes or not self.encoding_size, "encoding_size needs an encoding.")
        require(encodes or not self.encoding_norm, "encoding_norm needs an encoding.")
        require(attends or not self.semantic_dropout, "semantic_dropout needs its Transformer.")
        require(self.ssreg or not self.ssreg_margin, "ssreg_margin needs ssreg.")

    def for_data(self, spec: Spec) -> Self:
        classes, adapts = spec["classes"], self.dann or self.ssreg
        require(classes or not self.label_smoothing, "label_smoothing needs one class per item.")
        require(spec["domains"] or not adapts, "dann and ssreg need --data DomainShift.")
        nodes = classes and spec["level"] == "node" and not spec["collection"]
        require(nodes or not self.consistency, "consistency needs classes of one graph's nodes.")
        encoding = self.encoding or ("rwse" if spec["collection"] else "none")
        smooths = classes and spec["level"] != "link" and self.preset != "table"
        defaults: dict[str, Any] = {
            "scales": [2, 4, 6, 8],
            "semantic_dropout": 0.1 if self.semantic == "transformer" else 0.0,
            "head": "wide" if spec["level"] == "graph" else "linear",
            "encoding": encoding,
            "encoding_size": None if encoding == "none" else 8,
            "label_smoothing": 0.05 if smooths else 0.0,
        }
        chosen = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return replace(super().for_data(spec), **chosen)

    def idle_options(self, spec: Spec) -> dict[str, str]:
        semantic, anonymous = self.weights
        unused = [] if semantic else ["semantic", "semantic_dropout"]
        if not self.reads_inputs:
            unused += ["encoding", "encoding_size", "encoding_norm", "input_dropout"]
        unused = unused if anonymous else ["anonymous"]
        return super().idle_options(spec) | dict.fromkeys(unused, "at this mix_weight")
