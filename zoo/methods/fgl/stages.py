"""The two small models that come before the trees, and the loop that fits them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.utils import softmax

from zoo.layers.edgewise import edge_dots, edge_sums
from zoo.layers.precision import precise
from zoo.layers.sparse import Matrix, Pattern


class PseudoLabeller(nn.Module):
    """The logits Â X W on a homophilous graph, and X W on any other. Shapes: [N, F] -> [N, C]."""

    homophilous: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(in_channels, out_channels), requires_grad=False)
        self.register_buffer("homophilous", torch.tensor(False))

    def forward(self, x: Matrix, adjacency: Matrix) -> Tensor:
        logits = x @ self.weight
        return adjacency @ logits if self.homophilous else logits

    def at(self, rows: Tensor, x: Matrix, adjacency: Matrix) -> Callable[[], Tensor]:
        """Return a function for those rows of the logits, which is cheap to call again."""
        near = adjacency[rows]
        if not self.homophilous:
            features = x[rows]
        elif isinstance(x, Tensor):
            features = near @ x
        else:  # Â X would be much denser than X
            return lambda: near @ (x @ self.weight)
        return lambda: features @ self.weight


class Estimator(nn.Module):
    """α(i→j) = softmax over i's neighbours of Q_i·K_j / √C, and the logits Σ_j α(i→j) V_j."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        weight = torch.randn(in_channels, 3 * out_channels) / math.sqrt(in_channels)
        self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(
        self, x: Matrix, graph: Pattern, rows: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Shapes: [N, F] -> logits [N, C], and α [E] in the order of the graph's entries.

        With `rows` [R], the graph holds only those nodes' rows, and the logits are [R, C].
        """
        if rows is None:
            query, key, value = (x @ self.weight).chunk(3, dim=1)
        else:
            parts = zip((x[rows], x, x), self.weight.chunk(3, dim=1), strict=True)
            query, key, value = (features @ weight for features, weight in parts)
        scores = edge_dots(graph, query / math.sqrt(query.size(1)), key)
        attention = softmax(scores, graph.row, num_nodes=len(query))
        return edge_sums(graph, attention, value), attention


def descend(
    weight: nn.Parameter,
    losses: Callable[[], tuple[Tensor, Tensor]],
    epochs: int,
    lr: float,
    weight_decay: float,
) -> float:
    """Run Adam on the first of `losses()`. Keep the weight of the lowest second; return that."""
    optimizer = torch.optim.Adam([weight], lr=lr, weight_decay=weight_decay, fused=True)
    lowest, best = precise(weight).new_full((), math.inf), weight.detach().clone()
    with torch.enable_grad():
        weight.requires_grad_()
        for _ in range(epochs):
            loss, held_out = losses()
            better = held_out < lowest  # no `if`, which would wait for a GPU
            lowest, best = held_out.where(better, lowest), weight.detach().where(better, best)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    weight.requires_grad_(False).copy_(best)
    return float(lowest)
