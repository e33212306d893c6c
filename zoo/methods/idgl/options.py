"""IDGL's options, and what they come to on one graph, a collection or documents."""

import logging
from dataclasses import replace
from typing import Any, Literal, Self

from datamodules import KNNGraph, Spec
from datamodules.errors import require
from datamodules.options import Option, by_preset, option
from zoo.core.options import MAX_DEPTH, SAME_TASK, dropout_rate
from zoo.core.presets import ContextKind, PresetOptions
from zoo.methods.idgl.graph_learner import GraphLearner, Similarity

log = logging.getLogger(__name__)

# For one graph, for a collection, and for documents.
_DEFAULTS: dict[str, tuple[Any, Any, Any]] = {
    "hidden_channels": (16, 64, 64),
    "threshold": (0.0, 0.0, 0.4),
    "input_share": (0.8, 0.8, 0.5),
    "smoothness": (0.2, 0.0, 0.0),
    "tolerance": (1e-3, 1e-2, 4e-2),
    "dropout": (0.5, 0.0, 0.5),
    "input_dropout": (0.0, 0.0, 0.5),
    "lr": (0.01, 0.005, 0.004),
    "weight_decay": (5e-4, 0.0, 0.0),
    "pooling": (None, None, "max"),
    "word_channels": (None, None, 64),
    "knn": (None, None, KNNGraph.k),
    "max_dense_nodes": (25_000, 25_000, 25_000),
}
# Dense IDGL takes about half a second a step on one graph this large, or on a batch of these.
_AUTO_ABOVE, _EARLY_AUTO_ABOVE = 4_000, 1_000
_AUTO_ANCHORS = 300
_MAX_RBF_ENTRIES = 2**30  # in the [heads, N, S] arrays that a step keeps: about 8 GB in all
_OF_THE_GRAPH = (
    *("anchors", "anchor_share", "similarity", "heads", "threshold", "input_share"),
    *("refined_share", "smoothness", "connectivity", "sparsity", "tolerance", "max_refinements"),
    *("dropout", "refinement_dropout", "knn", "max_dense_nodes"),
)


class IDGLOptions(PresetOptions):
    anchors: int | Literal["auto"] | None = option("auto", at_least=1)
    """Compare each node with this many random anchors, s, and not with all nodes (IDGL-ANCH).
    `auto` takes 300 on a graph that exceeds `max_dense_nodes`, and `smoothness` then defaults to 0.
    With null, all pairs are compared."""
    anchor_share: float | None = option(None, above=0, at_most=1)
    """In place of `anchors`, take this share of each graph's nodes, and one at least."""
    max_dense_nodes: int = option(None, at_least=0)
    """The largest graph that goes without anchors, since time then grows with n². By default
    `anchors: auto` takes anchors above 4,000 nodes, or 1,000 in a collection and under the preset
    `few_labels`, and `anchors: null` is refused above 25,000. There is no limit with an
    `input_layer`, a `threshold` of 0 and any `similarity` but `rbf`, which take linear time."""
    similarity: Similarity = "cosine"
    """How two nodes are compared. `attention` is not bounded by 1, so start it with `threshold` 0.
    `rbf` builds full matrices, and is refused where they would pass about 8 GB."""
    heads: int = option(by_preset(4, table=1, words=1, few_labels=2), at_least=1)
    """The number of similarity heads, m."""
    threshold: float = option(None, at_least=0)
    """Similarities at or below this, ε, are not edges. The default is 0 for one graph, 0 for a
    collection and 0.4 for documents."""
    input_share: float = option(None, at_least=0, at_most=1)
    """The input graph's share, λ; 1 gives a plain GCN. The default is 0.8 for one graph, 0.8 for a
    collection and 0.5 for documents."""
    refined_share: float = option(0.1, at_least=0, at_most=1)
    """The latest graph's share of the learned part, η. At 0, every pass is the first."""
    smoothness: float = option(by_preset(None, table=0.0, words=0.0, few_labels=0.0), at_least=0)
    """The weight α of Σ A_ij ‖x_i − x_j‖² / 2n² in the loss. The default is 0.2 for one graph, 0
    for a collection and 0 for documents."""
    connectivity: float = option(0.0, at_least=0)
    """The weight β of −mean(log degree) in the loss."""
    sparsity: float = option(0.0, at_least=0)
    """The weight γ of ‖A‖² / n² in the loss."""
    consistency: float = option(0.0, at_least=0, tied_to=(*SAME_TASK, "collection"))
    """For the classes of one graph's nodes, the weight of a loss that draws every node's prediction
    under dropout towards its sharpened prediction without. This is ours."""
    tolerance: float = option(None, at_least=0)
    """Refining stops once ‖A(t) − A(t−1)‖² is at most this, δ, times ‖A(1)‖². With anchors, the
    change is compared with the latest matrix instead. The default is 0.001 for one graph, 0.01 for
    a collection and 0.04 for documents."""
    max_refinements: int = option(by_preset(10, table=1, words=1, few_labels=2), at_least=0)
    """The most passes after the first one, T."""
    warmup_epochs: int = option(0, at_least=0)
    """So many epochs run without refinements first. The checkpoint comes from after them."""
    hidden_channels: int = option(by_preset(None, table=32, words=32, few_labels=32), at_least=1)
    """The width of the GCN and of the BiLSTM, h. The default is 16 for one graph, 64 for a
    collection and 64 for documents."""
    num_layers: int = option(2, at_most=MAX_DEPTH)
    """The GCN's depth, at least 2. On documents, 0 leaves the BiLSTM alone."""
    input_layer: bool = by_preset(False, table=True, words=True)
    """Begin with a layer that reads no edges, compare the nodes by its result, and keep each node's
    own state apart from its neighbours'. This is our addition, for one graph only."""
    batch_norm: bool = False
    """Normalise the hidden layers. This is for one graph only."""
    dropout: float = dropout_rate(by_preset(None, table=0.2))
    """The rate on the input layer, and on the hidden layers in the first pass. The default is 0.5
    for one graph, 0 for a collection and 0.5 for documents."""
    refinement_dropout: float = dropout_rate(0.0)
    """The rate on the hidden layers in later passes."""
    input_dropout: float = dropout_rate(by_preset(None, words=0.5, few_labels=0.5))
    """The rate on the features and, for one graph without an `input_layer`, on the first pass's
    graph. On documents it is the rate on the word vectors and on the BiLSTM's output. The default
    is 0 for one graph, 0 for a collection and 0.5 for documents."""
    word_channels: int = option(None, at_least=1)
    """The width of word vectors that are learned. The default is 64."""
    knn: int = option(None, at_least=1, tied_to=("has_edges",))
    """The k of the kNN graph of documents, and of data without edges. The default is 10. On one
    graph L0 = Kᵀ / k, where K is the directed kNN graph."""
    lr: float = option(by_preset(None, table=0.02), above=0, on_resume="free")
    """The learning rate. The default is 0.01 for one graph, 0.005 for a collection and 0.004 for
    documents."""
    weight_decay: float = option(by_preset(None, table=2e-3), at_least=0, on_resume="free")
    """An L2 penalty on every parameter. The default is 0.0005 for one graph, 0 for a collection and
    0 for documents."""
    context: ContextKind = by_preset("none", table="features", words="structure")
    rescale: bool = by_preset(False, table=True, words=True)

    def check(self) -> None:
        super().check()
        both = isinstance(self.anchors, int) and self.anchor_share
        require(not both, "Give either anchors or anchor_share, not both.")
        if self.similarity != "attention":
            Option(name="threshold", at_least=0, below=1).accept(self.threshold)

    def for_data(self, spec: Spec) -> Self:
        tokens = spec.get("tokens")
        if tokens:  # the BiLSTM's two directions share the width
            Option(name="hidden_channels", at_least=2).accept(self.hidden_channels)
        if self.num_layers or not tokens:
            Option(name="num_layers", at_least=2).accept(self.num_layers)
        require(
            self.word_channels is None or (tokens and tokens["vectors"] is None),
            "word_channels applies only to documents whose word vectors are learned. Leave it out.",
        )
        require(
            not (self.batch_norm and spec["collection"]),
            "batch_norm does not suit a collection: it ties a graph to the rest of its batch.",
        )
        nodes = spec["classes"] and spec["level"] == "node" and not spec["collection"]
        require(nodes or not self.consistency, "consistency needs classes of one graph's nodes.")
        kind = 2 if tokens else int(spec["collection"])
        chosen = {name: v[kind] for name, v in _DEFAULTS.items() if getattr(self, name) is None}
        chosen["input_layer"] = self.input_layer and not spec["collection"]
        if self.anchors == "auto":
            chosen["anchors"] = replace(self, input_layer=chosen["input_layer"])._automatic_anchors(
                spec
            )
            if chosen["anchors"] and self.smoothness is None:
                # B′ grows with the nodes per anchor, and this term would drown the task's loss.
                chosen["smoothness"] = 0.0
        return replace(super().for_data(spec), **chosen)

    def _automatic_anchors(self, spec: Spec) -> int | None:
        size = spec["largest_graph"] if spec["collection"] else spec["num_nodes"]
        early = spec["collection"] or self.preset == "few_labels"
        usual = _EARLY_AUTO_ABOVE if early else _AUTO_ABOVE
        limit = usual if self.max_dense_nodes is None else self.max_dense_nodes
        if size <= limit or self.anchor_share or not self.num_layers or self.factorises:
            return None
        log.info(
            f"IDGL uses {_AUTO_ANCHORS} anchors, since a graph has {size:,} nodes, more than "
            f"{limit:,}. --model.anchors sets their number; null compares all pairs."
        )
        return _AUTO_ANCHORS

    @property
    def factorises(self) -> bool:
        """Whether every learned graph is a product of thin matrices, so that time is linear."""
        return self.input_layer and not self.threshold and self.similarity != "rbf"

    def anchors_among(self, size: int) -> int | None:
        """Return the number of anchors in a graph of `size` nodes: one at least, or None."""
        if self.anchor_share:
            return max(1, int(self.anchor_share * size + 1e-9))
        return min(self.anchors, size) if isinstance(self.anchors, int) else None

    def pairs(self, size: int) -> int:
        """Return how many pairs a pass compares in a graph of `size` nodes."""
        return size * (self.anchors_among(size) or size)

    def learner(self, in_channels: int) -> GraphLearner:
        form = self.heads, self.similarity
        width = self.hidden_channels
        return GraphLearner(in_channels, *form, threshold=self.threshold, key_channels=width)

    def require_few_pairs(self, sizes: list[int]) -> None:
        """Refuse a step on graphs of these `sizes` that is too slow, or whose RBF is too large."""
        if not self.num_layers:
            return
        largest = max(sizes)
        require(
            self.anchors_among(1) or self.factorises or largest <= self.max_dense_nodes,
            f"Dense IDGL compares all {largest**2:,} pairs of these {largest:,} nodes in every "
            f"pass, and max_dense_nodes is {self.max_dense_nodes:,}. Use --model.anchors 500.",
        )
        if self.similarity == "rbf":
            arrays = (self.heads + 1) * (self.max_refinements + 1)
            entries = arrays * sum(self.pairs(size) for size in sizes)
            require(
                entries <= _MAX_RBF_ENTRIES,
                f"The rbf similarity would hold about {8 * entries / 1e9:.0f} GB. Use (fewer) "
                "anchors, as in --model.anchors 500, or the cosine similarity.",
            )

    def idle_options(self, spec: Spec) -> dict[str, str]:
        unused = () if self.num_layers else _OF_THE_GRAPH
        idle = (
            {"input_layer": "on a collection, which has an encoder"} if spec["collection"] else {}
        )
        if self.factorises:
            idle["max_dense_nodes"] = "where an input layer compares all pairs in linear time"
        return super().idle_options(spec) | idle | dict.fromkeys(unused, "on the BiLSTM alone")
