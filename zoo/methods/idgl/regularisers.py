"""The three graph regularisers."""

from functools import cached_property

from torch import Tensor

from zoo.layers import devices
from zoo.layers.sparse import Matrix, compress
from zoo.methods.idgl.graph_learner import FEATURE_BUDGET, squared
from zoo.methods.idgl.graphs import TINY, Graph, dot, dropped
from zoo.methods.idgl.options import IDGLOptions
from zoo.methods.idgl.tiles import Tiled

_DENSE_ON_GPU = 2**24  # entries; the similarity holds several times as many


class Features:
    """X [N, D], with what the smoothness term derives from it worked out once."""

    def __init__(self, x: Matrix) -> None:
        self.x = x

    @classmethod
    def of(cls, x: Tensor) -> "Features":
        """Hold X in whichever form is quicker on its device."""
        whole = devices.is_gpu(x.device) and x.numel() <= _DENSE_ON_GPU
        return cls(x if whole else compress(x))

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
            return dot(graph.matmul(self.x), self.x)
        return graph.inner(self.x, self.gram)


def regularisers(graph: Graph, features: Features, options: IDGLOptions) -> dict[str, Tensor]:
    """Return the terms of L_G whose weight is not zero, for A [N, N] with degrees d = A 1.

    smoothness = α (Σ_i d_i ‖x_i‖² − ⟨A, X Xᵀ⟩) / N²
    connectivity = −(β / N) Σ_i log d_i
    sparsity = γ ‖A‖² / N²
    """
    terms, size = {}, graph.shape[0] ** 2
    if options.smoothness:
        spread = (graph.row_sums * features.square_norms).sum((-2, -1))
        energy = spread - features.agreement(graph)
        terms["smoothness"] = energy * (options.smoothness / size)
    if options.connectivity:
        terms["connectivity"] = connectivity(graph.row_sums, options)
    if options.sparsity:
        terms["sparsity"] = graph.square_norm() * (options.sparsity / size)
    return terms


def anchor_regularisers(
    graph: Graph, features: Features, options: IDGLOptions, p: float = 0.0
) -> dict[str, Tensor]:
    """Regularise B′ = Rᵀ Δ⁻¹ R, which costs N S² and is built only if a term needs it.

    `p` is the rate of dropout on B′.
    """
    if options.smoothness or options.sparsity or (p and options.connectivity):
        return regularisers(dropped(graph.two_step(), p), features, options)
    if options.connectivity:
        return {"connectivity": connectivity(graph.column_sums, options)}  # B′ 1 = Rᵀ 1
    return {}


def connectivity(degrees: Tensor, options: IDGLOptions) -> Tensor:
    return -options.connectivity * (degrees + TINY).log().mean((-2, -1))
