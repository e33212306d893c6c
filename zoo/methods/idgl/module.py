"""IDGL as a method: its options, its loss and its trace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import torch
from torch import Tensor
from torch_geometric.data import Data

from callbacks import GraphTrace
from datamodules import Spec, Step
from datamodules.errors import require
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.memo import Memo
from zoo.layers.sparse import Matrix, compress, square_matrix
from zoo.method import Method, Output, Trace
from zoo.methods.idgl.network import IDGLNetwork, LearnedGraph
from zoo.methods.idgl.regularisers import Features
from zoo.methods.idgl.settings import Passes, Settings, combine
from zoo.methods.idgl.similarity import Kind
from zoo.methods.idgl.trace import trace_graph
from zoo.options import knn_steps, require_at_least, require_choice, require_rates

# Entries of the [heads, N, S] arrays that the RBF similarity keeps for a step: about 8 GB in all.
_MAX_RBF_ENTRIES = 2**30


@dataclass(kw_only=True)
class _Output(Output):
    pass_logits: list[Tensor]


class IDGL(Method):
    """Iterative deep graph learning: learn a graph, run a GCN on it, and repeat until it settles.

    Pass t propagates over λ L0 + (1 − λ) [η f(A(t)) + (1 − η) f(A(1))]. L0 is the normalised input
    graph, A(1) is learned from the features and A(t) from the previous pass's hidden layer. The
    loss is the first pass's plus the mean over the refinements, each with its graph regularisers.

    Args:
        anchors: Compare nodes with this many random anchors, not with all nodes (IDGL-ANCH).
        hidden_channels: The width of the hidden layers.
        num_layers: The number of GCN layers.
        batch_norm: Normalise the hidden layers.
        similarity: How two nodes are compared.
        heads: m, the number of similarity heads.
        threshold: ε; similarities at or below it are not edges.
        input_share: λ, the input graph's share of the mix.
        refined_share: η, the latest graph's share of the learned part.
        smoothness: α, the weight of the features' Dirichlet energy on the learned graph.
        connectivity: β, the weight of the log barrier on its degrees.
        sparsity: γ, the weight of its squared norm.
        tolerance: δ; refining stops once the graph's relative squared change is this small.
        max_refinements: T.
        warmup_epochs: The first epochs, which run without refinements.
        dropout: The rate on the hidden layers in the first pass.
        refinement_dropout: The rate on the hidden layers in the refinements.
        input_dropout: The rate on the features and on the first pass's graph.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
        max_dense_nodes: Without anchors time grows with N², so larger graphs are refused.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        anchors: int | None = None,
        hidden_channels: int = 16,
        num_layers: int = 2,
        batch_norm: bool = False,
        similarity: Kind = "cosine",
        heads: int = 4,
        threshold: float = 0.0,
        input_share: float = 0.8,
        refined_share: float = 0.1,
        smoothness: float = 0.2,
        connectivity: float = 0.0,
        sparsity: float = 0.0,
        tolerance: float = 1e-3,
        max_refinements: int = 10,
        warmup_epochs: int = 0,
        dropout: float = 0.5,
        refinement_dropout: float = 0.0,
        input_dropout: float = 0.0,
        knn: int | None = None,
        max_dense_nodes: int = 25_000,
        **options: Any,
    ) -> None:
        require(not spec["collection"], "IDGL learns one graph. For many graphs, use GSSC or GIN.")
        super().__init__(spec, **options)
        require_choice("similarity", similarity, get_args(Kind))
        require_at_least(2, num_layers=num_layers)
        require_at_least(1, anchors=anchors, hidden_channels=hidden_channels, heads=heads)
        require_at_least(0, smoothness=smoothness, connectivity=connectivity, sparsity=sparsity)
        require_at_least(0, threshold=threshold, tolerance=tolerance)
        require_at_least(0, max_refinements=max_refinements, warmup_epochs=warmup_epochs)
        require_rates(dropout=dropout, refinement_dropout=refinement_dropout)
        require_rates(input_dropout=input_dropout)
        if similarity != "attention":  # the only one that can exceed 1
            require_rates(threshold=threshold)
        for name, share in {"input_share": input_share, "refined_share": refined_share}.items():
            require(0 <= share <= 1, f"{name} must lie between 0 and 1, not {share}.")
        self.anchors, self.warmup_epochs = anchors, warmup_epochs
        self.max_dense_nodes = max_dense_nodes
        self.settings = Settings(
            input_share=input_share,
            refined_share=refined_share,
            threshold=threshold,
            smoothness=smoothness,
            connectivity=connectivity,
            sparsity=sparsity,
            tolerance=tolerance,
            max_refinements=max_refinements,
            dropout=dropout,
            refinement_dropout=refinement_dropout,
            input_dropout=input_dropout,
        )
        self.network = IDGLNetwork(
            spec["num_features"],
            hidden_channels,
            hidden_channels if self.task.links else spec["num_outputs"],
            num_layers=num_layers,
            heads=heads,
            similarity=similarity,
            batch_norm=batch_norm,
        )
        self.head = self.task.head(hidden_channels) if self.task.links else None
        self._require_room(spec["num_nodes"])
        self._steps = knn_steps(spec, knn, directed=True)
        self._features: Memo[Features] = Memo()
        self._initial: Memo[Matrix] = Memo()

    def _require_room(self, size: int) -> None:
        require(
            self.anchors or size <= self.max_dense_nodes,
            f"Dense IDGL compares all {size**2:,} pairs of these {size:,} nodes in every pass, and "
            f"max_dense_nodes is {self.max_dense_nodes:,}. Use anchors: --model.anchors 500.",
        )
        similarity = self.network.hidden_similarity
        entries = size * min(self.anchors or size, size) * (similarity.heads + 1)
        entries *= self.settings.max_refinements + 1
        require(
            similarity.kind != "rbf" or entries <= _MAX_RBF_ENTRIES,
            f"The rbf similarity would hold about {8 * entries / 1e9:.0f} GB for {size:,} nodes. "
            "Use (fewer) anchors, as in --model.anchors 500, or the cosine similarity.",
        )

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def forward(self, batch: Data) -> Output:
        passes, _ = self._run(batch)
        losses = {
            name: combine([terms[name] for terms in passes.regularisers])
            for name in passes.regularisers[0]
        }
        logits, embeddings = passes.logits, passes.hidden
        if self.head is not None:  # for links, the last layer's output is the embedding
            logits, embeddings = [self.head(z, batch) for z in logits], logits[-1]
        return _Output(logits[-1], embeddings, losses, pass_logits=logits)

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        losses = [self.task.loss(logits, batch.y) for logits in cast(_Output, output).pass_logits]
        return {"task": combine(losses), **output.losses}

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        if kind is not GraphTrace:
            return None
        with torch.no_grad():
            passes, learned = self._run(batch)
            initial, share = self._initial_graph(batch), self.settings.input_share
            return cast(Trace, trace_graph(passes.changes, initial, learned, share, **options))

    def _run(self, batch: Data) -> tuple[Passes, LearnedGraph]:
        self._require_room(len(batch.x))
        settings, trainer = self.settings, self._trainer
        if trainer and trainer.state.fn == "fit" and self.current_epoch < self.warmup_epochs:
            settings = replace(settings, max_refinements=0)
        features = self._features(lambda x: Features(compress(x)), batch.x)
        anchors = self._draw_anchors(batch.x)
        rows = None if self.task.links else batch.target_index
        return self.network(features, self._initial_graph(batch), settings, anchors, rows)

    def _initial_graph(self, batch: Data) -> Matrix:
        build = symmetric_adjacency if self.spec["has_edges"] else _knn_adjacency
        return self._initial(
            build, batch.edge_index, batch.edge_weight, len(batch.x), batch.x.dtype
        )

    def _draw_anchors(self, x: Tensor) -> Tensor | None:
        """New anchors for every training step; one fixed draw otherwise, so that scores repeat."""
        if self.anchors is None:
            return None
        generator = None if self.training else torch.Generator().manual_seed(int(self.seed))
        return torch.randperm(len(x), generator=generator)[: self.anchors].to(x.device)


def _knn_adjacency(edge_index: Tensor, _: Tensor | None, size: int, dtype: torch.dtype) -> Matrix:
    """L0 = Kᵀ / k: a node hears from the nodes that chose it."""
    count = edge_index.size(1)
    weight = torch.full((count,), size / count, dtype=dtype, device=edge_index.device)
    return square_matrix(edge_index, weight, size)
