"""The three graph regularisers."""

from functools import cached_property

from torch import Tensor

from zoo.layers.sparse import Matrix
from zoo.methods.idgl.graphs import TINY, Graph, dot
from zoo.methods.idgl.settings import Settings
from zoo.methods.idgl.similarity import FEATURE_BUDGET, squared
from zoo.methods.idgl.tiles import Tiled


class Features:
    """X [N, D], with what the smoothness term derives from it worked out once."""

    def __init__(self, x: Matrix) -> None:
        self.x = x

    @cached_property
    def square_norms(self) -> Tensor:
        """‖x_i‖², shape [N, 1]."""
        like = self.x if isinstance(self.x, Tensor) else self.x.values
        return squared(self.x) @ like.new_ones(self.x.shape[1], 1)

    @cached_property
    def gram(self) -> Graph:
        """X Xᵀ; a tile is computed when it is first read."""
        return Tiled.of(self.x, None, None, FEATURE_BUDGET)

    def agreement(self, graph: Graph) -> Tensor:
        """Return ⟨A, X Xᵀ⟩."""
        if isinstance(self.x, Tensor) and self.x.requires_grad:  # `inner` takes X as a constant
            return dot(self.x, graph.matmul(self.x))
        return graph.inner(self.x, self.gram)


def regularisers(graph: Graph, features: Features, settings: Settings) -> dict[str, Tensor]:
    """Return the terms of L_G whose weight is not zero, for A [N, N] with degrees d = A 1.

    smoothness = α (Σ_i d_i ‖x_i‖² − ⟨A, X Xᵀ⟩) / N²
    connectivity = −(β / N) Σ_i log d_i
    sparsity = γ ‖A‖² / N²
    """
    terms, size = {}, graph.shape[0] ** 2
    if settings.smoothness:
        spread = (graph.row_sums * features.square_norms).sum()
        energy = spread - features.agreement(graph)
        terms["smoothness"] = energy * (settings.smoothness / size)
    if settings.connectivity:
        terms["connectivity"] = connectivity(graph.row_sums, settings)
    if settings.sparsity:
        terms["sparsity"] = graph.square_norm() * (settings.sparsity / size)
    return terms


def connectivity(degrees: Tensor, settings: Settings) -> Tensor:
    return -settings.connectivity * (degrees + TINY).log().mean()
