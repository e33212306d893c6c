"""IDGL on one graph. `reference.py` is the same computation, written literally."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from datamodules import Spec
from zoo.layers import devices
from zoo.layers.dropout import Mask, draw_mask, dropout
from zoo.layers.input_layer import InputLayer
from zoo.layers.norm import BatchNorm
from zoo.layers.sparse import Matrix
from zoo.methods.idgl import graphs
from zoo.methods.idgl.graph_learner import in_one_tile
from zoo.methods.idgl.graphs import Graph, dropped, select, square_distance, square_size
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.passes import Passes, Walk
from zoo.methods.idgl.regularisers import Features, regularisers

# (F [N, K], rows) -> (Ã F)[rows]
Propagate = Callable[[Tensor, Tensor | None], Tensor]

_MAX_STACKED = 2**26  # entries; beyond, a refinement run in vain costs a GPU more than a wait


class _Shared(NamedTuple):
    """What all refinements of a step have in common."""

    first: Graph  # A(1)
    anchors: Tensor | None
    rows: Tensor | None
    start: Tensor | None  # the input layer's H0, [N, H]
    projected: Tensor  # X W1, [N, H]
    steady: Propagate  # by the part of Ã(t) that no refinement changes
    fixed: Tensor  # steady(projected)
    share: float  # the weight of f(A(t)) in Ã(t)
    regularise: Callable[[Graph], dict[str, Tensor]]


class IDGLNetwork(nn.Module):
    """A GCN and two similarities, one for the features and one for the last hidden layer.

    Pass t propagates over Ã(t) = λ L0 + (1 − λ) [η f(A(t)) + (1 − η) f(A(1))], where f divides
    each row by its sum. Ã is never built: each of its parts multiplies the thin [N, H] signal.

    With an input layer, its H0 stands for X everywhere but in the regularisers. Each hidden layer
    then adds its input to its result, and the logits are Ã H W + H W_own + b.
    """

    def __init__(self, spec: Spec, options: IDGLOptions) -> None:
        super().__init__()
        self.options, inputs, width = options, spec["num_features"], options.hidden_channels
        outputs = width if spec["level"] == "link" else spec["num_outputs"]
        self.input_layer = self.own = None
        if options.input_layer:
            self.input_layer, inputs = InputLayer(inputs, width, options.dropout), width
            self.own = nn.Linear(width, outputs)
        widths = [inputs, *[width] * (options.num_layers - 1), outputs]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(shape)) for shape in pairwise(widths)
        )
        self.norms = nn.ModuleList(
            BatchNorm(width) if options.batch_norm else nn.Identity() for _ in widths[1:-1]
        )
        self.feature_similarity = options.learner(inputs)
        self.hidden_similarity = options.learner(width)

    def forward(
        self,
        features: Features,
        initial: Matrix,
        anchors: Tensor | None,
        rows: Tensor | None,
        refine: bool = True,
    ) -> Passes:
        """Run the first pass, then refine until the graph settles.

        Shapes: features [N, D], initial (L0) [N, N], anchors [S], rows [R] -> logits [R, C].
        """
        options, refine = self.options, refine and self.options.max_refinements > 0
        lam, eta, anchored = options.input_share, options.refined_share, anchors is not None
        p = options.input_dropout if self.training else 0.0
        if p:
            x = dropout(features.x, p, True)
            features = Features(x if isinstance(x, Tensor) else x.pruned())
        x, start = features.x, None
        if anchors is not None:
            features = Features(x[anchors])
        if self.input_layer is not None:
            x = start = self.input_layer(x)
            p = 0.0  # a mask on the graph would cost N²

        graph = self.feature_similarity(x, whole=True, anchors=anchors, hidden=start is not None)
        regularise = partial(regularisers, features=features, options=options, anchored=anchored)
        passes, first_initial = Passes(), initial
        if anchored:
            passes.regularisers.append(regularise(graph, p=p))
            graph = dropped(graph, p)
        passes.first = passes.last = walk = Walk(graph, anchored)
        if not anchored:
            if p:
                # One mask for both parts of Ã(1); the row sums are those from before dropout.
                mask = draw_mask(graph.shape, p, graph.like.device)
                walk.graph, first_initial = graph.dropped(mask), _masked(initial, mask)
            graph = dropped(graph, p if refine else 0.0)
            passes.regularisers.append(regularise(graph))

        def first(f: Tensor, rows: Tensor | None) -> Tensor:
            return lam * _multiply(first_initial, f, rows) + (1 - lam) * walk(f, rows)

        def steady(f: Tensor, rows: Tensor | None) -> Tensor:
            return (eta * lam) * _multiply(initial, f, rows) + (1 - eta) * first(f, rows)

        projected = x @ self.weights[0]
        message = first(projected, None)
        self._run_gcn(passes, start, message, first, options.dropout, rows)
        if refine:
            fixed = (1 - eta) * message + (eta * lam) * (initial @ projected)
            share = eta * (1 - lam)
            shared = _Shared(
                graph, anchors, rows, start, projected, steady, fixed, share, regularise
            )
            if self._stacking_pays(passes.hidden, anchors):
                self._refine_on_a_stack(passes, shared)
            else:
                self._refine(passes, shared)
        return passes

    def _refine(self, passes: Passes, shared: _Shared) -> None:
        options, graph, anchors = self.options, shared.first, shared.anchors

        def propagate(f: Tensor, rows: Tensor | None) -> Tensor:
            return shared.steady(f, rows) + shared.share * passes.last(f, rows)

        scale = square_size(graph) if anchors is None else None
        for _ in range(options.max_refinements):
            previous = graph
            graph = self.hidden_similarity(passes.hidden, whole=True, anchors=anchors, hidden=True)
            passes.last = Walk(graph, anchors is not None)
            message = shared.fixed + shared.share * passes.last(shared.projected, None)
            rate = options.refinement_dropout
            self._run_gcn(passes, shared.start, message, propagate, rate, shared.rows)
            passes.regularisers.append(shared.regularise(graph))
            size = square_size(graph) if scale is None else scale
            passes.changes.append(float(square_distance(graph, previous) / size))
            if passes.changes[-1] <= options.tolerance:
                break

    def _run_gcn(
        self,
        passes: Passes,
        start: Tensor | None,
        message: Tensor,
        propagate: Propagate,
        p: float,
        rows: Tensor | None,
    ) -> None:
        """Finish a pass from its first layer's Ã X W1, and record it."""
        for layer, norm in enumerate(self.norms, start=1):
            passes.hidden = dropout(norm(message).relu(), p, self.training)
            if start is not None:
                passes.hidden = start = passes.hidden + start
            wanted = rows if layer == len(self.norms) else None
            message = propagate(passes.hidden @ self.weights[layer], wanted)
        passes.logits.append(self._with_own(message, passes.hidden, rows))

    def _with_own(self, logits: Tensor, hidden: Tensor, rows: Tensor | None) -> Tensor:
        return logits if self.own is None else logits + self.own(select(hidden, rows))

    def _stacking_pays(self, hidden: Tensor, anchors: Tensor | None) -> bool:
        options, size = self.options, len(hidden)
        # A refinement that is run in vain would leave its trace in the norms' statistics.
        if not devices.is_gpu(hidden.device) or (self.training and options.batch_norm):
            return False
        if options.similarity != "rbf" and options.threshold == 0:
            width = options.heads * hidden.size(1)
        elif in_one_tile(size, anchors, hidden.device):
            width = size if anchors is None else len(anchors)
        else:
            return False
        return options.max_refinements * size * width <= _MAX_STACKED

    def _refine_on_a_stack(self, passes: Passes, shared: _Shared) -> None:
        """`_refine` for a GPU, in few operations and with one wait.

        Only the hidden layers depend on the refinement before, so the loop computes those alone,
        for all T. The stop test then keeps those that `_refine` would have run, and their last
        layers and regularisers are computed on one stack.
        """
        anchored, rows = shared.anchors is not None, shared.rows
        learned, hiddens = self._hidden_layers(passes.hidden, shared)
        with torch.no_grad():
            gaps = [square_distance(learned[0], shared.first)[None]]
            if len(learned) > 1:
                gaps.append(square_distance(graphs.stack(learned[1:]), graphs.stack(learned[:-1])))
            scale = square_size(graphs.stack(learned) if anchored else shared.first)
        changes = (torch.cat(gaps) / scale).tolist()
        settled = (t for t, change in enumerate(changes, 1) if change <= self.options.tolerance)
        count = next(settled, len(changes))
        stack, hidden = graphs.stack(learned[:count]), torch.stack(hiddens[:count])
        f = hidden @ self.weights[-1]
        logits = graphs.side_by_side(lambda wide: shared.steady(wide, rows), f)
        logits = logits.add(Walk(stack, anchored)(f, rows), alpha=shared.share)
        each = {name: term.unbind() for name, term in shared.regularise(stack).items()}
        passes.regularisers += [{name: each[name][t] for name in each} for t in range(count)]
        passes.logits += self._with_own(logits, hidden, rows).unbind()
        passes.changes, passes.hidden = changes[:count], hiddens[count - 1]
        passes.last = Walk(learned[count - 1], anchored)

    def _hidden_layers(self, hidden: Tensor, shared: _Shared) -> tuple[list[Graph], list[Tensor]]:
        """Return each refinement's graph and last hidden layer."""
        options, learned, hiddens, kept = self.options, [], [], None
        if self.training and options.refinement_dropout:
            shape = options.max_refinements, len(self.norms), *hidden.shape
            mask = draw_mask(shape, options.refinement_dropout, hidden.device)
            kept = mask.keep.to(hidden.dtype).mul_(mask.scale)
        projected = _with_ones(shared.projected)
        for t in range(options.max_refinements):
            graph = self.hidden_similarity(hidden, whole=True, anchors=shared.anchors, hidden=True)
            message, signal, start = shared.fixed, projected, shared.start
            for layer, norm in enumerate(self.norms):
                if layer:
                    f = hidden @ self.weights[layer]
                    message, signal = shared.steady(f, None), _with_ones(f)
                if shared.anchors is not None:
                    signal = _with_ones(_Mean.apply(graph.rmatmul(signal)))
                message = message.add(_Mean.apply(graph.matmul(signal)), alpha=shared.share)
                hidden = norm(message).relu()
                hidden = hidden if kept is None else hidden * kept[t, layer]
                if start is not None:
                    hidden = start = hidden + start
            learned.append(graph)
            hiddens.append(hidden)
        return learned, hiddens


def draw_anchors(options: IDGLOptions, x: Tensor, seed: int | None) -> Tensor | None:
    """Return [S] nodes of a single graph: a new draw, or the one that `seed` fixes."""
    if (count := options.anchors_among(len(x))) is None:
        return None
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    return torch.randperm(len(x), generator=generator)[:count].to(x.device)


def _multiply(matrix: Matrix, f: Tensor, rows: Tensor | None) -> Tensor:
    if isinstance(matrix, Tensor):
        return select(matrix, rows) @ f
    return select(matrix @ f, rows)


def _masked(matrix: Matrix, mask: Mask) -> Matrix:
    if isinstance(matrix, Tensor):
        return (matrix * mask.keep).mul_(mask.scale)
    keep = mask.keep[matrix.pattern.row, matrix.pattern.col]
    return matrix.with_values(matrix.values * keep * mask.scale)


def _with_ones(f: Tensor) -> Tensor:
    """With this last column, one product by A gives both A F and A's row sums."""
    return F.pad(f, (0, 1), value=1.0)


class _Mean(torch.autograd.Function):
    """Divide weighted sums by the last column, their weights' total. [N, K + 1] -> [N, K]."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor) -> Tensor:
        scale = graphs.inverse(sums[:, -1:])
        mean = sums[:, :-1] * scale
        ctx.save_for_backward(mean, scale)
        return mean

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        mean, scale = ctx.saved_tensors
        grad = grad * scale
        return torch.cat([grad, (grad * mean).sum(1, keepdim=True).neg_()], dim=1)
