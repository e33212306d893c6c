"""IDGL as a method: its options, its loss and its trace."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor
from torch_geometric.data import Data

from callbacks import GraphTrace
from datamodules import KNNGraph, Spec, Step
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output, Trace
from zoo.core.options import DROPOUT, RATES, knn_steps
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.memo import Memo
from zoo.layers.precision import without_float16
from zoo.layers.sparse import Matrix, square_matrix
from zoo.methods.idgl import options as checks
from zoo.methods.idgl.anchors import Anchors
from zoo.methods.idgl.collection import CollectionNetwork, loss_over_passes
from zoo.methods.idgl.network import IDGLNetwork
from zoo.methods.idgl.regularisers import Features
from zoo.methods.idgl.settings import Passes, Settings, combine
from zoo.methods.idgl.similarity import Kind, Similarity
from zoo.methods.idgl.trace import trace_graph
from zoo.methods.idgl.walks import LearnedGraph
from zoo.tasks.heads import Head


@dataclass(kw_only=True)
class _Output(Output):
    pass_logits: list[Tensor]
    refinements: Tensor | None = None  # [R] in a collection: those of each row's own graph


class IDGL(Method):
    """Iterative deep graph learning: learn a graph, run a GCN on it, and repeat until it settles.

    Pass t propagates over λ L0 + (1 − λ) [η f(A(t)) + (1 − η) f(A(1))]. L0 is the normalised input
    graph, A(1) is learned from the features and A(t) from the previous pass's hidden layer. The
    loss is the first pass's plus the mean over the refinements, each with its graph regularisers.
    In a collection, each graph learns its own edges and stops in its own time. Documents pass
    through a BiLSTM first. An option that defaults to null takes a value that suits the data.

    Args:
        anchors: Compare nodes with this many random anchors, not with all nodes (IDGL-ANCH).
            `auto` takes 300 on a large graph, where `smoothness` then defaults to 0; null
            never takes any.
        anchor_share: In place of `anchors`, this share of each graph's nodes, and one at least.
        hidden_channels: The width of the hidden layers.
        num_layers: The number of GCN layers. On documents, 0 leaves the BiLSTM alone.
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
        input_dropout: The rate on the features and on the first pass's graph. In a collection,
            on the features only; on documents, on the word vectors and the BiLSTM's output.
        word_channels: The width of word vectors that are learned. Defaults to 64.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
        max_dense_nodes: Without anchors time grows with N². Above this size, `auto` takes anchors
            (default 4,000, or 1,000 in a collection) and null is refused (default 25,000).
        lr: The learning rate.
        weight_decay: An L2 penalty on every parameter.
    """

    search_space: ClassVar[dict[str, Any]] = RATES | {
        "hidden_channels": [16, 32, 64],
        "dropout": DROPOUT,
        "heads": [1, 2, 4],
        "threshold": {"low": 0.0, "high": 0.9, "step": 0.05},
        "input_share": {"low": 0.1, "high": 0.9, "step": 0.1},
        "refined_share": {"low": 0.1, "high": 0.9, "step": 0.1},
        "smoothness": [0.0, 0.1, 0.2, 0.4],
    }
    uses_edge_features = False
    uses_edge_weights = True
    reads_tokens = passes_vary = True

    def __init__(
        self,
        spec: Spec,
        *,
        anchors: int | Literal["auto"] | None = "auto",
        anchor_share: float | None = None,
        hidden_channels: int | None = None,
        num_layers: int = 2,
        batch_norm: bool = False,
        similarity: Kind = "cosine",
        heads: int = 4,
        threshold: float | None = None,
        input_share: float | None = None,
        refined_share: float = 0.1,
        smoothness: float | None = None,
        connectivity: float = 0.0,
        sparsity: float = 0.0,
        tolerance: float | None = None,
        max_refinements: int = 10,
        warmup_epochs: int = 0,
        dropout: float | None = None,
        refinement_dropout: float = 0.0,
        input_dropout: float | None = None,
        word_channels: int | None = None,
        knn: int | None = None,
        max_dense_nodes: int | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        **options: Any,
    ) -> None:
        chosen = checks.resolve(spec, locals())
        if "tokens" in spec:
            options["pooling"] = options.get("pooling") or "max"
        super().__init__(spec, lr=chosen["lr"], weight_decay=chosen["weight_decay"], **options)
        self.warmup_epochs = warmup_epochs
        width, many = chosen["hidden_channels"], spec["collection"]
        size = spec["largest_graph" if many else "num_nodes"] if num_layers else 0
        self._anchors = Anchors.choose(anchors, anchor_share, max_dense_nodes, size, many)
        self.anchors, self.max_dense_nodes = self._anchors.count, self._anchors.max_dense_nodes
        if self.anchors or anchor_share:
            reason = "its anchors are drawn by node number"
            self.check_exceptions = {"relabelling_changes_nothing": reason}
        if anchors == "auto" and self.anchors and smoothness is None:
            # B′ grows with the nodes per anchor, and its smoothness then drowns the task's loss.
            chosen["smoothness"] = 0.0
        self.settings = Settings(**{field.name: chosen[field.name] for field in fields(Settings)})
        self.idle_options |= checks.idle(chosen)
        shape: dict[str, Any] = {"num_layers": num_layers, "heads": heads, "similarity": similarity}
        self.network: IDGLNetwork | CollectionNetwork
        if many:
            shape |= {"word_channels": word_channels or 64, "knn": knn or KNNGraph.k}
            self.network = CollectionNetwork(spec, width, **shape)
        else:
            outputs = width if self.task.links else spec["num_outputs"]
            self.network = IDGLNetwork(
                spec["num_features"], width, outputs, batch_norm=batch_norm, **shape
            )
        self.head = self.task.head(width) if many or self.task.links else None
        self._require_room([size])
        self._steps = [] if "tokens" in spec else knn_steps(spec, knn, directed=True)
        self._features: Memo[Features] = Memo()
        self._initial: Memo[Matrix] = Memo()

    @property
    def _hidden_similarity(self) -> Similarity | None:
        """None for the BiLSTM alone."""
        network = self.network if isinstance(self.network, IDGLNetwork) else self.network.graphs
        return None if network is None else network.hidden_similarity

    def _require_room(self, sizes: list[int]) -> None:
        if (similarity := self._hidden_similarity) is not None:
            self._anchors.require_room(sizes, similarity, self.settings)

    def estimate_memory(self, size: Size) -> Need:
        if (similarity := self._hidden_similarity) is None:
            return Need()
        return self._anchors.need(size, similarity, self.settings, self.spec)

    def default_patience(self, size: Size) -> int:
        usual = super().default_patience(size)
        return min(usual, max(10, 400 // size.steps)) if "tokens" in self.spec else usual

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def head_names(self) -> set[str]:
        if isinstance(self.network, IDGLNetwork) and self.head is None:
            return {f"network.weights.{len(self.network.weights) - 1}"}
        return super().head_names()

    def forward(self, batch: Data) -> Output:
        if self.spec["collection"]:
            return self._forward_many(batch)
        passes, _ = self._run(batch)
        losses = {
            name: combine([terms[name] for terms in passes.regularisers])
            for name in passes.regularisers[0]
        }
        logits, embeddings = passes.logits, passes.hidden
        if self.head is not None:  # for links, the last layer's output is the embedding
            logits, embeddings = [self.head(z, batch) for z in logits], logits[-1]
        return _Output(logits[-1], embeddings, losses, pass_logits=logits)

    def _forward_many(self, batch: Data) -> Output:
        assert isinstance(self.head, Head)
        self._require_room(batch.ptr.diff().tolist())
        anchors, rows = self._anchors.draw_each(batch.ptr, self._anchor_seed), batch.target_index
        with without_float16(batch.x.device):
            outcome = self.network(batch, self._current_settings, anchors, self.task.pooling)
        outputs = [z.index_select(0, rows) for z in outcome.outputs]
        logits = [self.head.logits(z) for z in outputs]
        return _Output(
            logits[-1],
            outputs[-1],
            {name: terms.mean() for name, terms in outcome.regularisers.items()},
            per_target=True,
            pass_logits=logits,
            refinements=outcome.refinements[rows if self.task.pooling else batch.batch[rows]],
        )

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        output, loss = cast(_Output, output), partial(self.task.loss, y=batch.y)
        if output.refinements is None:
            first, *later = output.pass_logits
            task = loss(first)
            if later:  # their mean is one loss over all their rows
                task = task + loss(torch.cat(later), y=torch.cat([batch.y] * len(later)))
        else:
            task = loss_over_passes(loss, output.pass_logits, output.refinements)
        return {"task": task, **output.losses}

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        if kind is not GraphTrace or self.spec["collection"]:
            return None
        with torch.no_grad():
            passes, learned = self._run(batch)
            initial, share = self._initial_graph(batch), self.settings.input_share
            return cast(Trace, trace_graph(passes.changes, initial, learned, share, **options))

    def _run(self, batch: Data) -> tuple[Passes, LearnedGraph]:
        self._require_room([len(batch.x)])
        features = self._features(Features.of, batch.x)
        anchors = self._anchors.draw(batch.x, self._anchor_seed)
        rows = None if self.task.links else batch.target_index
        initial = self._initial_graph(batch)
        with without_float16(batch.x.device):
            return self.network(features, initial, self._current_settings, anchors, rows)

    @property
    def _current_settings(self) -> Settings:
        trainer = self._trainer
        if trainer and trainer.state.fn == "fit" and self.current_epoch < self.warmup_epochs:
            return replace(self.settings, max_refinements=0)
        return self.settings

    @property
    def _anchor_seed(self) -> int | None:
        """New anchors for every training step; one fixed draw otherwise, so that scores repeat."""
        return None if self.training else int(self.seed)

    def _initial_graph(self, batch: Data) -> Matrix:
        edges, size, dtype = batch.edge_index, len(batch.x), batch.x.dtype
        if self.spec["has_edges"]:
            return self._initial(symmetric_adjacency, edges, batch.edge_weight, size, dtype)
        # A subgraph lacks some of its nodes' choices, so its edges do not tell k.
        k = edges.size(1) / size
        if "whole_size" in batch:
            k = min(self.hparams["knn"] or KNNGraph.k, batch.whole_size)
        return self._initial(_knn_adjacency, edges, k, size, dtype)


def _knn_adjacency(edge_index: Tensor, k: float, size: int, dtype: torch.dtype) -> Matrix:
    """L0 = Kᵀ / k: a node hears from the nodes that chose it."""
    weight = torch.full((edge_index.size(1),), 1 / k, dtype=dtype, device=edge_index.device)
    return square_matrix(edge_index, weight, size)
