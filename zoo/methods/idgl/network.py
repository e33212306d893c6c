"""The IDGL network on its fast path. `reference.py` is the same computation, written literally."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from datamodules import Spec
from zoo.layers.dropout import Mask, draw_mask, dropout
from zoo.layers.norm import BatchNorm
from zoo.layers.sparse import Matrix
from zoo.methods.idgl.gpu_refinements import Refiner, stacking_pays
from zoo.methods.idgl.graph_learner import GraphLearner
from zoo.methods.idgl.graphs import dropped, select, square_distance, square_size
from zoo.methods.idgl.learned_graph import LearnedGraph, Propagate, Walk
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.passes import Passes
from zoo.methods.idgl.regularisers import Features, anchor_regularisers, regularisers


class IDGLNetwork(nn.Module):
    """A GCN and two similarities, one for the features and one for the last hidden layer.

    Pass t propagates over Ã(t) = λ L0 + (1 − λ) [η f(A(t)) + (1 − η) f(A(1))], where f divides
    each row by its sum. Ã is never built: each of its parts multiplies the thin [N, H] signal.
    """

    def __init__(self, spec: Spec, options: IDGLOptions) -> None:
        super().__init__()
        self.options, inputs, width = options, spec["num_features"], options.hidden_channels
        outputs = width if spec["level"] == "link" else spec["num_outputs"]
        widths = [inputs, *[width] * (options.num_layers - 1), outputs]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(shape)) for shape in pairwise(widths)
        )
        self.norms = nn.ModuleList(
            BatchNorm(width) if options.batch_norm else nn.Identity() for _ in widths[1:-1]
        )
        self.feature_similarity = GraphLearner(options.similarity, inputs, options.heads, width)
        self.hidden_similarity = GraphLearner(options.similarity, width, options.heads, width)

    def forward(
        self,
        features: Features,
        initial: Matrix,
        anchors: Tensor | None = None,
        rows: Tensor | None = None,
        refine: bool = True,
    ) -> tuple[Passes, LearnedGraph]:
        """Run the first pass, then refine until the graph settles.

        Shapes: features [N, D], initial (L0) [N, N], anchors [S], rows [R] -> logits [R, C].
        """
        options, refine = self.options, refine and self.options.max_refinements > 0
        lam, eta, anchored = options.input_share, options.refined_share, anchors is not None
        p = options.input_dropout if self.training else 0.0
        if p:
            x = dropout(features.x, p, True)
            features = Features(x if isinstance(x, Tensor) else x.pruned())
        x = features.x
        if anchors is not None:
            features = Features(x[anchors])

        def mix(given: Matrix, walk: Walk, f: Tensor, rows: Tensor | None) -> Tensor:
            return lam * _multiply(given, f, rows) + (1 - lam) * walk(f, rows)

        graph = self.feature_similarity(x, anchors, options.threshold, hidden=False)
        passes, first_initial = Passes(), initial
        if anchored:
            passes.regularisers.append(anchor_regularisers(graph, features, options, p))
            graph = dropped(graph, p)
            first_walk = Walk.on(graph, anchored)
        else:
            first_walk = Walk.on(graph, anchored)
            if p:
                # One mask for both parts of Ã(1); the row sums are those from before dropout.
                mask = draw_mask(graph.shape, p, graph.like.device)
                first_walk.graph, first_initial = graph.dropped(mask), _masked(initial, mask)
            graph = dropped(graph, p if refine else 0.0)
            passes.regularisers.append(regularisers(graph, features, options))

        first, walk = partial(mix, first_initial, first_walk), first_walk
        projected = x @ self.weights[0]
        first_message = first(projected, None)
        self._run_gcn(passes, first_message, first, options.dropout, rows)
        if not refine:
            return passes, LearnedGraph(first_walk, walk, eta)

        # The part of the first layer's input that no refinement changes.
        fixed = (1 - eta) * first_message + (eta * lam) * (initial @ projected)

        def steady(f: Tensor, rows: Tensor | None) -> Tensor:
            return (eta * lam) * _multiply(initial, f, rows) + (1 - eta) * first(f, rows)

        def refined(f: Tensor, rows: Tensor | None) -> Tensor:
            return steady(f, rows) + (eta * (1 - lam)) * walk(f, rows)

        # A refinement that is run in vain would leave its trace in the norms' statistics.
        tracking = self.training and isinstance(self.norms[0], BatchNorm)
        if not tracking and stacking_pays(passes.hidden, anchors, options):
            refiner = Refiner(self.hidden_similarity, self.weights, self.norms, options, anchors)
            walk = refiner.run(passes, graph, projected, fixed, steady, features, rows)
            return passes, LearnedGraph(first_walk, walk, eta)

        scale = None if anchored else square_size(graph)
        for _ in range(options.max_refinements):
            previous = graph
            graph = self.hidden_similarity(passes.hidden, anchors, options.threshold, hidden=True)
            walk = Walk.on(graph, anchored)
            message = fixed + (eta * (1 - lam)) * walk(projected, None)
            self._run_gcn(passes, message, refined, options.refinement_dropout, rows)
            regularise = anchor_regularisers if anchored else regularisers
            passes.regularisers.append(regularise(graph, features, options))
            size = square_size(graph) if scale is None else scale
            passes.changes.append(float(square_distance(graph, previous) / size))
            if passes.changes[-1] <= options.tolerance:
                break
        return passes, LearnedGraph(first_walk, walk, eta)

    def _run_gcn(
        self, passes: Passes, message: Tensor, propagate: Propagate, p: float, rows: Tensor | None
    ) -> None:
        """Finish a pass from its first layer's Ã X W1, and record it."""
        for layer, norm in enumerate(self.norms, start=1):
            passes.hidden = dropout(norm(message).relu(), p, self.training)
            wanted = rows if layer == len(self.norms) else None
            message = propagate(passes.hidden @ self.weights[layer], wanted)
        passes.logits.append(message)


def _multiply(matrix: Matrix, f: Tensor, rows: Tensor | None) -> Tensor:
    if isinstance(matrix, Tensor):
        return select(matrix, rows) @ f
    return select(matrix @ f, rows)


def _masked(matrix: Matrix, mask: Mask) -> Matrix:
    if isinstance(matrix, Tensor):
        return (matrix * mask.keep).mul_(mask.scale)
    keep = mask.keep[matrix.pattern.row, matrix.pattern.col]
    return matrix.with_values(matrix.values * keep * mask.scale)
