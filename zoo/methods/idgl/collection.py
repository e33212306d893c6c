"""IDGL over many graphs, each of which learns its own edges and stops in its own time.

`reference.py` is the same computation on one graph, written literally.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from callbacks import GraphTrace
from datamodules import Spec
from datamodules.graph import edge_bounds
from datamodules.spec import unpack_vectors
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.dropout import dropout
from zoo.layers.encoders import embedding
from zoo.methods.idgl.buckets import Bucket, Nodes, padded
from zoo.methods.idgl.graphs import TINY, Explicit
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.passes import Passes, Walk
from zoo.methods.idgl.words import WordEncoder, merge_repeats
from zoo.tasks.heads import Pooling, pool

# A bucket's own overhead costs about as much as so many padded entries of its [B, n, n] arrays.
_SLACK = 2**16


@dataclass
class BatchPasses:
    """The passes over a batch of G graphs. A graph that has stopped repeats its last output."""

    outputs: list[Tensor]  # per pass, the last layer: [G, H] if pooled, else [M, H]
    refinements: Tensor  # [G], how many each graph used
    regularisers: dict[str, Tensor]  # [G]: the first pass's plus the mean of the graph's later ones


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
                pooled = pool(h, batch, pooling or "max")
                return BatchPasses([pooled], torch.zeros_like(batch.ptr[1:]), {})
            nodes = merge_repeats(words, e, h, batch.ptr, anchors)
        else:
            x = dropout(batch.x, self.options.input_dropout, self.training)
            initial = symmetric_adjacency(batch.edge_index, batch.edge_weight, len(x), x.dtype)
            count = torch.ones_like(batch.batch)
            nodes = Nodes(x, self.encoder(x), count, batch.ptr, anchors, initial)
        assert self.graphs is not None
        return self.graphs(nodes, pooling, refine)

    def trace(self, batch: Data, anchors: Tensor | None, refine: bool, top: int) -> GraphTrace:
        """Run the graphs one by one. The `changes` are the means of those that got so far."""
        assert self.graphs is not None
        traces, bounds = [], edge_bounds(batch.edge_index, batch.ptr).tolist()
        spans = zip(pairwise(batch.ptr.tolist()), pairwise(bounds), strict=True)
        for (first, stop), edges in spans:
            x, own, passes = batch.x[first:stop], slice(*edges), Passes()
            weight = None if batch.edge_weight is None else batch.edge_weight[own]
            initial = symmetric_adjacency(batch.edge_index[:, own] - first, weight, len(x), x.dtype)
            drawn = None if anchors is None else anchors[first:stop]
            ones, ptr = batch.ptr.new_ones(len(x)), batch.ptr.new_tensor([0, len(x)])
            nodes = Nodes(x, self.encoder(x), ones, ptr, drawn, initial)
            passes.hidden = self.graphs(nodes, None, refine, passes).outputs[-1]
            trace = passes.trace(initial, self.options, top=top)
            traces.append(replace(trace, edge_index=trace.edge_index + first))
        steps = zip_longest(*(trace.changes for trace in traces))
        changes = [fmean(change for change in step if change is not None) for step in steps]
        tensors = zip(*(list(vars(trace).values())[1:] for trace in traces), strict=True)
        return GraphTrace(changes, *(torch.cat(parts, dim=-1) for parts in tensors))


class BucketNetwork(nn.Module):
    """A GCN of equal widths and IDGL's two similarities, shared by all graphs."""

    def __init__(self, in_channels: int, options: IDGLOptions) -> None:
        super().__init__()
        self.options, width = options, options.hidden_channels
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(width, width)) for _ in range(options.num_layers)
        )
        self.feature_similarity = options.learner(in_channels)
        self.hidden_similarity = options.learner(width)

    def forward(
        self, nodes: Nodes, pooling: Pooling | None, refine: bool, record: Passes | None = None
    ) -> BatchPasses:
        """Run each bucket until all its graphs have stopped, and put the results back in order.

        `record` gets the walks and the changes of a batch of one graph.
        """
        projected = nodes.signal @ self.weights[0]
        buckets = padded(nodes.ptr, nodes.ptr.diff().square(), _SLACK)
        (graphs, indices, reals), rows, parts = zip(*buckets, strict=True), [], []
        # One gather for all buckets: the backward pass of each would fill an [M, …] array.
        listed = torch.cat([index.flatten() for index in indices])
        sizes = [index.numel() for index in indices]
        xs, signals = (t.index_select(0, listed).split(sizes) for t in (nodes.x, projected))
        for index, real, x, signal in zip(indices, reals, xs, signals, strict=True):
            x = x.unflatten(0, index.shape)
            bucket = Bucket(nodes, index, real, x, self.options)
            bucket.projected = signal.unflatten(0, index.shape)
            part = self._passes(bucket, x, pooling, refine, record)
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

    def _passes(
        self,
        bucket: Bucket,
        x: Tensor,
        pooling: Pooling | None,
        refine: bool,
        record: Passes | None,
    ) -> BatchPasses:
        options = self.options
        lam, eta = options.input_share, options.refined_share
        graph = bucket.learn(self.feature_similarity, x, options.threshold)
        walk = graph.walk(1 - lam)
        if record is not None:
            record.first = record.last = Walk(Explicit(graph.a[0]), graph.anchored)
        z = self._gcn(bucket, walk, options.dropout)
        first = graph.regularisers(bucket.distances, options)
        outputs, counts = [_pool(z, bucket.rows, pooling)], torch.zeros_like(bucket.slots)
        later = {name: torch.zeros_like(term) for name, term in first.items()}
        if graph.anchored:
            bucket.first_left, bucket.first_right = (1 - eta) * walk[0], walk[1]
        else:
            bucket.steady = torch.add(bucket.steady, walk[0], alpha=1 - eta)
            with torch.no_grad():
                bucket.scale = graph.square_norm()
        bucket.previous = graph.a.detach()
        for _ in range(options.max_refinements if refine else 0):
            graph = bucket.learn(self.hidden_similarity, bucket.hidden, options.threshold)
            z = self._gcn(bucket, graph.walk((1 - lam) * eta), options.refinement_dropout)
            terms, slots = graph.regularisers(bucket.distances, options), bucket.slots
            outputs.append(outputs[-1].index_copy(0, slots, _pool(z, bucket.rows, pooling)))
            later = {name: later[name].index_add(0, slots, term) for name, term in terms.items()}
            counts[slots] += 1
            with torch.no_grad():
                scale = graph.square_norm() if bucket.scale is None else bucket.scale
                change = graph.square_norm(bucket.previous) / scale.clamp_min(TINY)
            if record is not None:
                record.last = Walk(Explicit(graph.a[0]), graph.anchored)
                record.changes.append(float(change))
            moving = (change > options.tolerance).nonzero()[:, 0]
            if not len(moving):
                break
            bucket.previous = graph.a.detach()
            if len(moving) < len(change):
                bucket.keep(moving)
        totals = {name: term + later[name] / counts.clamp_min(1) for name, term in first.items()}
        return BatchPasses(outputs, counts, totals)

    def _gcn(self, bucket: Bucket, walk: list[Tensor], p: float) -> Tensor:
        """Return the last layer over `bucket.steady` plus the `walk`, and keep the one before."""
        mixed = bucket.steady + walk[0] if bucket.anchors is None else bucket.steady

        def propagate(f: Tensor) -> Tensor:
            out = mixed @ f if isinstance(mixed, Tensor) else (mixed @ f[0])[None]
            if bucket.anchors is not None:
                out = out + walk[0] @ (walk[1] @ f)
            if bucket.first_left is not None:
                out = out + bucket.first_left @ (bucket.first_right @ f)
            return out

        message = propagate(bucket.projected)
        for layer in range(1, len(self.weights)):
            bucket.hidden = dropout(message.relu(), p, self.training)
            message = propagate(bucket.hidden @ self.weights[layer])
        return message


def draw_anchor_mask(options: IDGLOptions, ptr: Tensor, seed: int | None) -> Tensor | None:
    """Return an [N] mask over many graphs. A `seed` and its size fix a graph's."""
    if options.anchors_among(1) is None:
        return None
    sizes = ptr.diff()
    owner = torch.repeat_interleave(sizes)
    place = torch.arange(len(owner), device=ptr.device) - ptr[owner]
    if seed is None:
        keys = torch.rand(len(owner), device=ptr.device)
    else:
        fixed = np.random.RandomState(seed).random_sample(int(sizes.max()))
        keys = torch.from_numpy(fixed).float().to(ptr.device)[place]
    order = keys.argsort(stable=True)
    order = order[owner[order].argsort(stable=True)]
    wanted = ptr.new_tensor([options.anchors_among(size) for size in sizes.tolist()])
    return torch.empty_like(owner, dtype=torch.bool).scatter_(0, order, place < wanted[owner])


def _pool(z: Tensor, weights: Tensor, pooling: Pooling | None) -> Tensor:
    """Shapes: z [B, n, H], weights [B, n, 1] -> [B, H], or z itself."""
    if pooling is None:
        return z
    if pooling == "max":
        return z.masked_fill(weights == 0, -torch.inf).max(1).values
    total = (z * weights).sum(1)
    if pooling == "sqrt":
        return total / weights.sum(1).sqrt()
    return total if pooling == "sum" else total / weights.sum(1)
