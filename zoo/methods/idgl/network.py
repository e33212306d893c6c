"""The IDGL network on its fast path. `reference.py` is the same computation, written literally."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from zoo.layers.dropout import Mask, draw_mask, dropout
from zoo.layers.norm import BatchNorm
from zoo.layers.sparse import Matrix
from zoo.methods.idgl.graphs import TINY, Factored, Graph, inverse, square_distance
from zoo.methods.idgl.regularisers import Features, connectivity, regularisers
from zoo.methods.idgl.settings import Passes, Settings
from zoo.methods.idgl.similarity import Kind, Similarity

# (F [N, K], rows) -> (Ã F)[rows]
Propagate = Callable[[Tensor, Tensor | None], Tensor]


@dataclass
class Walk:
    """One step of a random walk on a learned graph: f(A), or Δ⁻¹ R Λ⁻¹ Rᵀ through anchors."""

    graph: Graph
    row_scale: Tensor
    anchor_scale: Tensor | None

    @classmethod
    def on(cls, graph: Graph, anchored: bool) -> "Walk":
        return cls(graph, inverse(graph.row_sums), inverse(graph.column_sums) if anchored else None)

    def __call__(self, f: Tensor, rows: Tensor | None) -> Tensor:
        if self.anchor_scale is not None:
            f = self.anchor_scale * self.graph.rmatmul(f)
        return _select(self.row_scale, rows) * self.graph.matmul(f, rows)

    def rows(self, rows: Tensor) -> Tensor:
        """Return the transition weights from all nodes into `rows`. Shape [R, N]."""
        weights = self.row_scale[rows] * self.graph.rows(rows)
        if self.anchor_scale is None:
            return weights
        return self.graph.matmul(self.anchor_scale * weights.T).T


@dataclass
class LearnedGraph:
    """The learned part of the last pass's graph: η f(A(t)) + (1 − η) f(A(1))."""

    first: Walk
    last: Walk
    refined_share: float

    def rows(self, rows: Tensor) -> Tensor:
        eta = self.refined_share
        return eta * self.last.rows(rows) + (1 - eta) * self.first.rows(rows)


class IDGLNetwork(nn.Module):
    """A GCN and two similarities, one for the features and one for the last hidden layer.

    Pass t propagates over Ã(t) = λ L0 + (1 − λ) [η f(A(t)) + (1 − η) f(A(1))], where f divides
    each row by its sum. Ã is never built: each of its parts multiplies the thin [N, H] signal.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        heads: int = 4,
        similarity: Kind = "cosine",
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(shape)) for shape in pairwise(widths)
        )
        self.norms = nn.ModuleList(
            BatchNorm(width) if batch_norm else nn.Identity() for width in widths[1:-1]
        )
        self.feature_similarity = Similarity(similarity, in_channels, heads, hidden_channels)
        self.hidden_similarity = Similarity(similarity, hidden_channels, heads, hidden_channels)

    def forward(
        self,
        features: Features,
        initial: Matrix,
        settings: Settings,
        anchors: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> tuple[Passes, LearnedGraph]:
        """Run the first pass, then refine until the graph settles.

        Shapes: features [N, D], initial (L0) [N, N], anchors [S], rows [R] -> logits [R, C].
        """
        lam, eta, anchored = settings.input_share, settings.refined_share, anchors is not None
        p = settings.input_dropout if self.training else 0.0
        if p:
            x = dropout(features.x, p, True)
            features = Features(x if isinstance(x, Tensor) else x.pruned())
        x = features.x
        if anchors is not None:
            features = Features(x[anchors])

        def mix(given: Matrix, walk: Walk, f: Tensor, rows: Tensor | None) -> Tensor:
            return lam * _multiply(given, f, rows) + (1 - lam) * walk(f, rows)

        graph = self.feature_similarity(x, anchors, settings.threshold, hidden=False)
        passes, first_initial = Passes(), initial
        if anchored:
            passes.regularisers.append(_anchor_regularisers(graph, features, settings, p))
            graph = _dropped(graph, p)
            first_walk = Walk.on(graph, anchored)
        else:
            first_walk = Walk.on(graph, anchored)
            if p:
                # One mask for both parts of Ã(1); the row sums are those from before dropout.
                mask = draw_mask(graph.shape, p, graph.like.device)
                first_walk.graph, first_initial = graph.dropped(mask), _masked(initial, mask)
            graph = _dropped(graph, p if settings.max_refinements else 0.0)
            passes.regularisers.append(regularisers(graph, features, settings))

        first, walk = partial(mix, first_initial, first_walk), first_walk
        projected = x @ self.weights[0]
        first_message = first(projected, None)
        self._run_gcn(passes, first_message, first, settings.dropout, rows)
        if not settings.max_refinements:
            return passes, LearnedGraph(first_walk, walk, eta)

        # The part of the first layer's input that no refinement changes.
        fixed = (1 - eta) * first_message + (eta * lam) * (initial @ projected)
        scale = 0.0 if anchored else _square_norm(graph)

        def refined(f: Tensor, rows: Tensor | None) -> Tensor:
            return eta * mix(initial, walk, f, rows) + (1 - eta) * first(f, rows)

        for _ in range(settings.max_refinements):
            previous = graph
            graph = self.hidden_similarity(passes.hidden, anchors, settings.threshold, hidden=True)
            walk = Walk.on(graph, anchored)
            message = fixed + (eta * (1 - lam)) * walk(projected, None)
            self._run_gcn(passes, message, refined, settings.refinement_dropout, rows)
            if anchored:
                passes.regularisers.append(_anchor_regularisers(graph, features, settings, 0.0))
                scale = _square_norm(graph)
            else:
                passes.regularisers.append(regularisers(graph, features, settings))
            passes.changes.append(square_distance(graph, previous) / max(scale, TINY))
            if passes.changes[-1] <= settings.tolerance:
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


def _anchor_regularisers(
    graph: Graph, features: Features, settings: Settings, p: float
) -> dict[str, Tensor]:
    """Regularise B′ = Rᵀ Δ⁻¹ R, which costs N S² and is built only if a term needs it."""
    if settings.smoothness or settings.sparsity or (p and settings.connectivity):
        return regularisers(_dropped(graph.two_step(), p), features, settings)
    if settings.connectivity:
        return {"connectivity": connectivity(graph.column_sums, settings)}  # B′ 1 = Rᵀ 1
    return {}


def _select(matrix: Tensor, rows: Tensor | None) -> Tensor:
    return matrix if rows is None else matrix.index_select(0, rows)


def _multiply(matrix: Matrix, f: Tensor, rows: Tensor | None) -> Tensor:
    if isinstance(matrix, Tensor):
        return _select(matrix, rows) @ f
    return _select(matrix @ f, rows)


def _dropped(graph: Graph, p: float) -> Graph:
    return graph.dropped(draw_mask(graph.shape, p, graph.like.device)) if p else graph


def _masked(matrix: Matrix, mask: Mask) -> Matrix:
    if isinstance(matrix, Tensor):
        return (matrix * mask.keep).mul_(mask.scale)
    keep = mask.keep[matrix.pattern.row, matrix.pattern.col]
    return matrix.with_values(matrix.values * keep * mask.scale)


@torch.no_grad()
def _square_norm(graph: Graph) -> float:
    return graph.exact_square_norm if isinstance(graph, Factored) else float(graph.square_norm())
