"""IDGL's refinements on a GPU, in few operations and with one wait.

Only the hidden layers depend on the refinement before. So the loop computes those alone, for all T
refinements. The stop test then keeps those that the plain loop would have run, and their last
layers and regularisers are computed on one stack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from zoo.layers import devices
from zoo.layers.dropout import draw_mask
from zoo.methods.idgl.graph_learner import GraphLearner, in_one_tile
from zoo.methods.idgl.graphs import (
    Explicit,
    Factored,
    Graph,
    inverse,
    side_by_side,
    square_distance,
    square_size,
)
from zoo.methods.idgl.learned_graph import Propagate, Walk
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.passes import Passes
from zoo.methods.idgl.regularisers import Features, anchor_regularisers, regularisers

# Entries of the stack. Beyond, a refinement run in vain costs more than a wait.
MAX_ENTRIES = 2**26


def stacking_pays(hidden: Tensor, anchors: Tensor | None, options: IDGLOptions) -> bool:
    """Whether the refinements after this `hidden` layer [N, H] are quicker on a stack."""
    size = len(hidden)
    if not devices.is_gpu(hidden.device):
        return False
    if options.similarity != "rbf" and options.threshold == 0:
        width = options.heads * hidden.size(1)
    elif in_one_tile(size, anchors, hidden.device):
        width = size if anchors is None else len(anchors)
    else:
        return False
    return options.max_refinements * size * width <= MAX_ENTRIES


@dataclass
class Refiner:
    """What a refinement uses of an `IDGLNetwork`, and one step's anchors."""

    similarity: GraphLearner
    weights: nn.ParameterList
    norms: nn.ModuleList
    options: IDGLOptions
    anchors: Tensor | None

    def run(
        self,
        passes: Passes,
        first: Graph,
        projected: Tensor,
        fixed: Tensor,
        steady: Propagate,
        features: Features,
        rows: Tensor | None,
    ) -> Walk:
        """Add the refinements to `passes`, and return the walk on the last one's graph.

        Args:
            first: A(1).
            projected: X W1, [N, H].
            fixed: `steady(projected)`.
            steady: Multiplies by the part of Ã(t) that no refinement changes.
        """
        options, anchored = self.options, self.anchors is not None
        graphs, hiddens = self._hidden_layers(passes.hidden, projected, fixed, steady)
        changes = self._changes(first, graphs).tolist()
        settled = (t for t, change in enumerate(changes, 1) if change <= options.tolerance)
        count = next(settled, len(changes))
        stack, f = _stack(graphs[:count]), torch.stack(hiddens[:count]) @ self.weights[-1]
        logits = side_by_side(lambda wide: steady(wide, rows), f)
        logits = logits.add(Walk.on(stack, anchored)(f, rows), alpha=self._share)
        terms = (anchor_regularisers if anchored else regularisers)(stack, features, options)
        each = {name: term.unbind() for name, term in terms.items()}
        passes.regularisers += [{name: each[name][t] for name in each} for t in range(count)]
        passes.logits += logits.unbind()
        passes.changes, passes.hidden = changes[:count], hiddens[count - 1]
        return Walk.on(graphs[count - 1], anchored)

    @property
    def _share(self) -> float:
        """The weight of f(A(t)) in Ã(t)."""
        return self.options.refined_share * (1 - self.options.input_share)

    def _hidden_layers(
        self, hidden: Tensor, projected: Tensor, fixed: Tensor, steady: Propagate
    ) -> tuple[list[Graph], list[Tensor]]:
        """Return each refinement's graph and last hidden layer."""
        options, graphs, hiddens, kept = self.options, [], [], None
        if self.similarity.training and options.refinement_dropout:
            shape = options.max_refinements, len(self.norms), *hidden.shape
            mask = draw_mask(shape, options.refinement_dropout, hidden.device)
            kept = mask.keep.to(hidden.dtype).mul_(mask.scale)
        projected = _with_ones(projected)
        for t in range(options.max_refinements):
            graph = self.similarity(hidden, self.anchors, options.threshold, hidden=True)
            message, signal = fixed, projected
            for layer, norm in enumerate(self.norms):
                if layer:
                    f = hidden @ self.weights[layer]
                    message, signal = steady(f, None), _with_ones(f)
                if self.anchors is not None:
                    signal = _with_ones(_Mean.apply(graph.rmatmul(signal)))
                message = message.add(_Mean.apply(graph.matmul(signal)), alpha=self._share)
                hidden = norm(message).relu()
                hidden = hidden if kept is None else hidden * kept[t, layer]
            graphs.append(graph)
            hiddens.append(hidden)
        return graphs, hiddens

    @torch.no_grad()
    def _changes(self, first: Graph, graphs: list[Graph]) -> Tensor:
        """Return [T], the ratios that the stop test compares with δ."""
        distances = [square_distance(graphs[0], first)[None]]
        if len(graphs) > 1:
            distances.append(square_distance(_stack(graphs[1:]), _stack(graphs[:-1])))
        return torch.cat(distances) / square_size(first if self.anchors is None else _stack(graphs))


def _stack(graphs: Sequence[Any]) -> Graph:
    if isinstance(graphs[0], Explicit):
        return Explicit(torch.stack([graph.matrix for graph in graphs]))
    u = torch.stack([graph.u for graph in graphs])
    return Factored(u, u if graphs[0].symmetric else torch.stack([graph.v for graph in graphs]))


def _with_ones(f: Tensor) -> Tensor:
    """With this last column, one product by A gives both A F and A's row sums."""
    return F.pad(f, (0, 1), value=1.0)


class _Mean(torch.autograd.Function):
    """Divide weighted sums by the last column, their weights' total. [N, K + 1] -> [N, K]."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor) -> Tensor:
        scale = inverse(sums[:, -1:])
        mean = sums[:, :-1] * scale
        ctx.save_for_backward(mean, scale)
        return mean

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        mean, scale = ctx.saved_tensors
        grad = grad * scale
        return torch.cat([grad, (grad * mean).sum(1, keepdim=True).neg_()], dim=1)
