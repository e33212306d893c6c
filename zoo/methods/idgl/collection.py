"""IDGL over many graphs, each of which learns its own edges and stops in its own time.

`reference.one_graph` is the same computation, written literally.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from datamodules import Spec
from datamodules.spec import unpack_vectors
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.dropout import dropout
from zoo.layers.encoders import embedding
from zoo.layers.sparse import Matrix
from zoo.methods.idgl.buckets import Nodes, PaddedGraphs, compare, half_distances, pad, pick, take
from zoo.methods.idgl.graph_learner import GraphLearner
from zoo.methods.idgl.graphs import TINY
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.passes import BatchPasses
from zoo.methods.idgl.words import WordEncoder, merge_repeats, nearest_words
from zoo.tasks.heads import Pooling

# The graphs of a bucket that took part in a pass, their last layer, and the terms of their L_G.
_Pass = tuple[Tensor, Tensor, dict[str, Tensor]]


class CollectionNetwork(nn.Module):
    """An encoder and then, unless `num_layers` is 0, IDGL on each graph.

    Documents are compared by their word vectors, encoded by a BiLSTM, and start from their kNN
    graph. Others are compared by their features, encoded linearly, and start from their edges.
    """

    def __init__(self, spec: Spec, options: IDGLOptions) -> None:
        super().__init__()
        self.options, channels, width = options, spec["num_features"], options.hidden_channels
        self.encoder: WordEncoder | nn.Linear
        if tokens := spec.get("tokens"):
            frozen = unpack_vectors(tokens)
            self.encoder = WordEncoder(tokens["words"], options.word_channels, frozen, width)
            channels = self.encoder.vectors.size(1)
        else:
            self.encoder = embedding(channels, width, spec["node_categories"])
        self.graphs = BucketNetwork(channels, options) if options.num_layers else None

    def forward(
        self, batch: Data, anchors: Tensor | None, pooling: Pooling | None, refine: bool
    ) -> BatchPasses:
        """`anchors` is an [N] mask with at least one node of each graph, or None."""
        if isinstance(self.encoder, WordEncoder):
            words = batch.x[:, 0].long()
            e, h = self.encoder(words, batch.ptr, self.options.input_dropout)
            if self.graphs is None:
                pooled = scatter(h, batch.batch, 0, len(batch.ptr) - 1, pooling)
                return BatchPasses([pooled], torch.zeros_like(batch.ptr[1:]), {})
            nodes = merge_repeats(words, e, h, batch.ptr, anchors)
        else:
            x = dropout(batch.x, self.options.input_dropout, self.training)
            initial = symmetric_adjacency(batch.edge_index, batch.edge_weight, len(x), x.dtype)
            count = torch.ones_like(batch.batch)
            nodes = Nodes(x, self.encoder(x), count, batch.ptr, anchors, initial)
        assert self.graphs is not None
        return self.graphs(nodes, pooling, refine)


@dataclass
class _Running:
    """What a refinement needs of those graphs in a bucket that have not stopped."""

    slots: Tensor  # [B], their places in the bucket
    rows: Tensor  # [B, n, 1] weights of the nodes
    cols: Tensor  # [B, 1, s] weights of the anchors, or of the nodes again
    anchors: Tensor | None  # [B, s]
    distances: Tensor | None  # [B, s, s]
    projected: Tensor  # [B, n, H], the first layer's input times its weight
    initial: Matrix  # λ L0; without anchors, the part of Ã(t) that no refinement changes
    first_left: Tensor | None = None  # (1 − λ)(1 − η) Δ⁻¹ R of the first pass
    first_right: Tensor | None = None  # Λ⁻¹ Rᵀ of the first pass
    previous: Tensor | None = None  # the latest A or R
    scale: Tensor | None = None  # ‖A(1)‖²
    hidden: Tensor | None = None  # [B, n, H]

    def only(self, kept: Tensor) -> "_Running":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{k: v.index_select(0, kept) for k, v in values.items() if v is not None}
        )


class BucketNetwork(nn.Module):
    """A GCN of equal widths and IDGL's two similarities, shared by all graphs."""

    def __init__(self, in_channels: int, options: IDGLOptions) -> None:
        super().__init__()
        self.options, width = options, options.hidden_channels
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(width, width)) for _ in range(options.num_layers)
        )
        kind, heads = options.similarity, options.heads
        self.feature_similarity = GraphLearner(kind, in_channels, heads, width)
        self.hidden_similarity = GraphLearner(kind, width, heads, width)

    def forward(self, nodes: Nodes, pooling: Pooling | None, refine: bool) -> BatchPasses:
        """Run each bucket until all its graphs have stopped, and put the results back in order."""
        projected = nodes.signal @ self.weights[0]
        graphs, rows, parts = list(nodes.buckets()), [], []
        padded = [pad(nodes.ptr, members) for members in graphs]
        # One gather for all buckets: the backward pass of each would fill an [M, …] array.
        listed = torch.cat([index.flatten() for index, _ in padded])
        sizes = [index.numel() for index, _ in padded]
        xs, signals = (t.index_select(0, listed).split(sizes) for t in (nodes.x, projected))
        for (index, real), x, signal in zip(padded, xs, signals, strict=True):
            x, signal = x.unflatten(0, index.shape), signal.unflatten(0, index.shape)
            state = _start(nodes, index, real, x, signal, self.options)
            part = _gather(self._passes(state, x, refine), state.rows, pooling)
            if pooling is None:
                slots = real.flatten().nonzero()[:, 0]
                part.outputs = [z.flatten(0, 1).index_select(0, slots) for z in part.outputs]
                rows.append(index.flatten()[slots])
            parts.append(part)
        order = torch.cat(graphs).argsort()
        row_order = order if pooling else torch.cat(rows).argsort()
        outputs = [
            torch.cat([part.outputs[min(t, len(part.outputs) - 1)] for part in parts])[row_order]
            for t in range(max(len(part.outputs) for part in parts))
        ]
        regularisers = {
            name: torch.cat([part.regularisers[name] for part in parts])[order]
            for name in parts[0].regularisers
        }
        return BatchPasses(outputs, torch.cat([p.refinements for p in parts])[order], regularisers)

    def _passes(self, state: _Running, x: Tensor, refine: bool) -> Iterator[_Pass]:
        options = self.options
        lam, eta, anchored = options.input_share, options.refined_share, state.anchors is not None

        def learn(module: GraphLearner, v: Tensor) -> PaddedGraphs:
            a = compare(module, v, state.anchors, options.threshold)
            return PaddedGraphs(a, state.rows, state.cols, anchored)

        graph = learn(self.feature_similarity, x)
        walk = graph.walk(1 - lam)
        output = self._gcn(state, walk, options.dropout)
        yield state.slots, output, graph.regularisers(state.distances, options)
        if anchored:
            state.first_left, state.first_right = (1 - eta) * walk[0], walk[1]
        else:
            assert isinstance(state.initial, Tensor)
            state.initial = torch.add(state.initial, walk[0], alpha=1 - eta)
            with torch.no_grad():
                state.scale = graph.square_norm()
        state.previous = graph.a.detach()
        for _ in range(options.max_refinements if refine else 0):
            assert state.hidden is not None
            graph = learn(self.hidden_similarity, state.hidden)
            output = self._gcn(state, graph.walk((1 - lam) * eta), options.refinement_dropout)
            yield state.slots, output, graph.regularisers(state.distances, options)
            with torch.no_grad():
                scale = graph.square_norm() if state.scale is None else state.scale
                change = graph.square_norm(state.previous) / scale.clamp_min(TINY)
            moving = (change > options.tolerance).nonzero()[:, 0]
            if not len(moving):
                return
            state.previous = graph.a.detach()
            state = state if len(moving) == len(change) else state.only(moving)

    def _gcn(self, state: _Running, walk: list[Tensor], p: float) -> Tensor:
        """Return the last layer over `state.initial` plus the `walk`, and keep the one before."""
        mixed = state.initial
        if state.anchors is None:
            assert isinstance(mixed, Tensor)
            mixed = mixed + walk[0]

        def propagate(f: Tensor) -> Tensor:
            out = mixed @ f if isinstance(mixed, Tensor) else (mixed @ f[0])[None]
            if state.anchors is not None:
                out = out + walk[0] @ (walk[1] @ f)
            if state.first_left is not None and state.first_right is not None:
                out = out + state.first_left @ (state.first_right @ f)
            return out

        message = propagate(state.projected)
        for layer in range(1, len(self.weights)):
            state.hidden = dropout(message.relu(), p, self.training)
            message = propagate(state.hidden @ self.weights[layer])
        return message


def _start(
    nodes: Nodes, index: Tensor, real: Tensor, x: Tensor, projected: Tensor, options: IDGLOptions
) -> _Running:
    count = (take(nodes.count, index) * real).to(x.dtype)
    anchors, cols = None, count
    if nodes.anchors is not None:
        drawn = take(nodes.anchors, index) * real
        cols, anchors = drawn.to(x.dtype).topk(int(drawn.count_nonzero(1).max()))
    lam, given = options.input_share, nodes.initial is not None
    initial = nodes.initial_blocks(index, real) if given else nearest_words(x, count, options.knn)
    return _Running(
        slots=torch.arange(len(x), device=x.device),
        rows=count[:, :, None],
        cols=cols[:, None],
        anchors=anchors,
        distances=half_distances(pick(x, anchors), cols[:, None]) if options.smoothness else None,
        projected=projected,
        initial=lam * initial
        if isinstance(initial, Tensor)
        else initial.with_values(lam * initial.values),
    )


def _gather(passes: Iterator[_Pass], weights: Tensor, pooling: Pooling | None) -> BatchPasses:
    """Collect one bucket's passes."""
    slots, output, first = next(passes)
    outputs, refinements = [_pool(output, weights, pooling)], torch.zeros_like(slots)
    later = {name: torch.zeros_like(term) for name, term in first.items()}
    for slots, output, terms in passes:
        outputs.append(outputs[-1].index_copy(0, slots, _pool(output, weights[slots], pooling)))
        later = {name: later[name].index_add(0, slots, term) for name, term in terms.items()}
        refinements[slots] += 1
    totals = {name: term + later[name] / refinements.clamp_min(1) for name, term in first.items()}
    return BatchPasses(outputs, refinements, totals)


def _pool(z: Tensor, weights: Tensor, pooling: Pooling | None) -> Tensor:
    """Shapes: z [B, n, H], weights [B, n, 1] -> [B, H], or z itself."""
    if pooling is None:
        return z
    if pooling == "max":
        return z.masked_fill(weights == 0, -torch.inf).max(1).values
    total = (z * weights).sum(1)
    return total if pooling == "sum" else total / weights.sum(1)
