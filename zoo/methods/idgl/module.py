"""IDGL as a method: its loss, its precompute steps and its trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from callbacks import GraphTrace
from datamodules import Descriptors, KNNGraph, Spec, Step
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output
from zoo.core.options import DROPOUT, RATES, knn_steps
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.memo import Memo
from zoo.layers.precision import without_float16
from zoo.layers.sparse import Matrix, square_matrix
from zoo.methods.idgl.collection import CollectionNetwork, draw_anchor_mask
from zoo.methods.idgl.graph_learner import FEATURE_BUDGET
from zoo.methods.idgl.network import IDGLNetwork, draw_anchors
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.passes import Passes
from zoo.methods.idgl.regularisers import Features
from zoo.tasks.consistency import consistency, ramp, without_noise
from zoo.tasks.heads import Head

_PATIENCE = {"table": 30, "words": 30, "few_labels": 50}


@dataclass
class _Output(Output):
    pass_logits: list[Tensor] = field(default_factory=list)
    refinements: Tensor | None = None  # [R] in a collection: those of each row's own graph


class IDGL(Method):
    """Iterative deep graph learning: learn a graph, run a GCN on it, and repeat until it settles.

    Pass t propagates over λ L0 + (1 − λ) [η f(A(t)) + (1 − η) f(A(1))]. L0 is the normalised input
    graph, A(1) is learned from the features and A(t) from the previous pass's hidden layer. The
    loss is the first pass's plus the mean over the refinements, each with its graph regularisers.
    In a collection, each graph learns its own edges and stops in its own time. Documents pass
    through a BiLSTM first, and their `pooling` defaults to `max`.
    """

    options: IDGLOptions
    search_space = RATES | {
        "hidden_channels": [16, 32, 64],
        "dropout": DROPOUT,
        "heads": [1, 2, 4],
        "threshold": {"low": 0.0, "high": 0.9, "step": 0.05},
        "input_share": {"low": 0.1, "high": 0.9, "step": 0.1},
        "refined_share": {"low": 0.1, "high": 0.9, "step": 0.1},
        "smoothness": [0.0, 0.1, 0.2, 0.4],
    }
    not_exportable = "the data decides how often it refines its graph, and how that is held"
    uses_edge_features = False
    uses_edge_weights = reads_tokens = passes_vary = True

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        chosen, many = self.options, spec["collection"]
        chosen.require_few_pairs([spec["largest_graph"] if many else spec["num_nodes"]])
        self.network = (CollectionNetwork if many else IDGLNetwork)(self.input_spec, chosen)
        self.head = self.task.head(chosen.hidden_channels) if many or self.task.links else None
        if chosen.input_layer and self.head is None:
            network = cast(IDGLNetwork, self.network)
            self.task.start_at_guess(cast(nn.Linear, network.own))
            nn.init.zeros_(network.weights[-1])
        self.warmup_epochs = chosen.warmup_epochs
        if chosen.anchors_among(1):
            reason = "its anchors are drawn by node number"
            self.check_exceptions = {"relabelling_changes_nothing": reason}
        self._steps = [] if "tokens" in spec else knn_steps(spec, chosen.knn, directed=True)
        self._features: Memo[Features] = Memo()
        self._initial: Memo[Matrix] = Memo()

    def precompute_steps(self) -> Sequence[Step]:
        steps = [*self._steps, self.inputs.context] if self.inputs.context else self._steps
        return [*steps, Descriptors()] if self.options.descriptors else steps

    def estimate_memory(self, size: Size) -> Need:
        options, many = self.options, self.spec["collection"]
        if not options.num_layers:
            return Need()
        passes = 1 + min(options.max_refinements, 2 * size.training)  # the data decides
        # A document's repeated words are one node, which leaves about half.
        nodes, largest = (n // (1 + ("tokens" in self.spec)) for n in (size.nodes, size.largest))
        most = options.pairs(largest)
        pairs = max(most, size.graphs * options.pairs(nodes // size.graphs))
        floats = (
            nodes
            * options.hidden_channels
            * (3 * options.heads + 7 if size.training else options.heads + 2)
            * (passes + options.input_layer)
        )
        if many:
            floats += 3 * (pairs * passes if size.training else most)
        elif options.anchors_among(1) and (options.smoothness or options.sparsity):
            floats += pairs  # B′ needs all of R, which tiles would otherwise bound
        elif not options.factorises and pairs <= FEATURE_BUDGET:
            floats += pairs // (1 if options.anchors_among(1) else 2)  # the first graph's tiles
        elif options.input_dropout and not options.input_layer and size.training:
            floats += pairs // 4  # the masks
        last = "--data.batch_size" if many else "--model.hidden_channels"
        return Need(floats, 0, f"Use (fewer) anchors, as in --model.anchors 100, or lower {last}.")

    def default_patience(self, size: Size) -> int:
        usual = _PATIENCE.get(self.options.preset, super().default_patience(size))
        return min(usual, max(10, 400 // size.steps)) if "tokens" in self.spec else usual

    def head_names(self) -> set[str]:
        last_layer = {f"network.weights.{self.options.num_layers - 1}"}
        last_layer |= self.names_under("network.own.")
        return last_layer if self.head is None else super().head_names()

    def forward(self, batch: Data) -> Output:
        batch = self.inputs(batch)
        if self.spec["collection"]:
            return self._forward_many(batch)
        weight = self.options.consistency * self.training
        passes = self._run(batch, every_node=weight > 0)
        each = passes.regularisers
        losses = {name: first_plus_mean([terms[name] for terms in each]) for name in each[0]}
        logits, embeddings = passes.logits, passes.hidden
        if weight:
            with without_noise(self.network):
                clean = self._run(batch, every_node=True).logits[-1]
            losses["consistency"] = weight * ramp(self.global_step) * consistency(logits[-1], clean)
            logits = [z.index_select(0, batch.target_index) for z in logits]
        if self.head is not None:  # for links, the last layer's output is the embedding
            logits, embeddings = [self.head(z, batch) for z in logits], logits[-1]
        return _Output(logits[-1], embeddings, losses, logits)

    def _forward_many(self, batch: Data) -> Output:
        assert isinstance(self.head, Head)
        self.options.require_few_pairs(batch.ptr.diff().tolist())
        drawn = draw_anchor_mask(self.options, batch.ptr, self._anchor_seed)
        rows = batch.target_index
        with without_float16(batch.x.device):
            passes = self.network(batch, drawn, self.task.pooling, self._refining)
        outputs = [z.index_select(0, rows) for z in passes.outputs]
        logits = [self.head.logits(z, batch) for z in outputs]
        losses = {name: terms.mean() for name, terms in passes.regularisers.items()}
        counts = passes.refinements[rows if self.task.pooling else batch.batch[rows]]
        return _Output(logits[-1], outputs[-1], losses, logits, counts, per_target=True)

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        output, loss = cast(_Output, output), partial(self.task.loss, y=batch.y)
        if output.refinements is None:
            first, *later = output.pass_logits
            task = loss(first)
            if later:  # their mean is one loss over all their rows
                task = task + loss(torch.cat(later), y=torch.cat([batch.y] * len(later)))
        else:
            task = _loss_over_passes(loss, output.pass_logits, output.refinements)
        return {"task": task, **output.losses}

    @torch.no_grad()
    def trace(self, kind: type, batch: Data, **options: Any) -> Any:
        if kind is not GraphTrace or "tokens" in self.spec or not self.options.num_layers:
            return None
        if isinstance(self.network, CollectionNetwork):  # of all its nodes
            drawn = draw_anchor_mask(self.options, batch.ptr, self._anchor_seed)
            top = options.get("top", 20)
            return self.network.trace(self.inputs(batch), drawn, self._refining, top)
        passes = self._run(self.inputs(batch))
        return passes.trace(self._initial_graph(batch), self.options, **options)

    def _run(self, batch: Data, every_node: bool = False) -> Passes:
        self.options.require_few_pairs([len(batch.x)])
        features, initial = self._features(Features.of, batch.x), self._initial_graph(batch)
        drawn = draw_anchors(self.options, batch.x, self._anchor_seed)
        rows = None if self.task.links or every_node else batch.target_index
        with without_float16(batch.x.device):
            return self.network(features, initial, drawn, rows, self._refining)

    @property
    def _refining(self) -> bool:
        return self.trainer_stage != "fit" or self.current_epoch >= self.warmup_epochs

    @property
    def _anchor_seed(self) -> int | None:
        """New anchors for every training step; one fixed draw otherwise, so that scores repeat."""
        return None if self.training else int(self.seed)

    def _initial_graph(self, batch: Data) -> Matrix:
        edges, size, dtype = batch.edge_index, len(batch.x), batch.x.dtype
        if self.spec["has_edges"]:
            return self._initial(symmetric_adjacency, edges, batch.edge_weight, size, dtype)
        k = edges.size(1) / size
        if "whole_size" in batch:  # a subgraph lacks some of its nodes' choices
            k = min(self.options.knn or KNNGraph.k, batch.whole_size)
        return self._initial(_knn_adjacency, edges, k, size, dtype)


def _knn_adjacency(edge_index: Tensor, k: float, size: int, dtype: torch.dtype) -> Matrix:
    """L0 = Kᵀ / k: a node hears from the nodes that chose it."""
    weight = torch.full((edge_index.size(1),), 1 / k, dtype=dtype, device=edge_index.device)
    return square_matrix(edge_index, weight, size)


def first_plus_mean(per_pass: list[Tensor]) -> Tensor:
    """Return the first pass's value plus the mean of the refinements' values."""
    first, *later = per_pass
    return first + sum(later) / len(later) if later else first


def _loss_over_passes(
    loss: Callable[[Tensor], Tensor], logits: list[Tensor], refinements: Tensor
) -> Tensor:
    """Return the mean over rows of the first pass's loss plus the mean of the row's own later ones.

    `loss` is a mean over all rows, whose class weights may depend on the batch. So it is always
    given all of them, and rows outside the group in hand keep their first logits, which cancel.
    Shapes: logits [R, C] per pass, refinements [R].
    """
    first = loss(logits[0])
    if len(logits) == 1:
        return first
    total = 2 * first
    for count in refinements.unique().tolist():
        own = (refinements == count)[:, None]
        later = [loss(torch.where(own, z, logits[0])) for z in logits[1 : count + 1]]
        total = total + (torch.stack(later).mean() - first)
    return total
