"""The three graph regularisers."""

from functools import cached_property

from torch import Tensor

from zoo.layers import devices
from zoo.layers.sparse import Matrix, compress
from zoo.methods.idgl.graph_learner import FEATURE_BUDGET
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
        return self.x.square() @ like.new_ones(self.x.shape[1], 1)

    @cached_property
    def gram(self) -> Graph:
        """X Xᵀ; a tile is computed when it is first read."""
        return Tiled.of(self.x, None, None, FEATURE_BUDGET)


def regularisers(
    graph: Graph, features: Features, options: IDGLOptions, anchored: bool = False, p: float = 0.0
) -> dict[str, Tensor]:
    """Return the terms of L_G whose weight is not zero, for A [N, N] with degrees d = A 1.

    smoothness = α (Σ_i d_i ‖x_i‖² − ⟨A, X Xᵀ⟩) / N²
    connectivity = −(β / N) Σ_i log d_i
    sparsity = γ ‖A‖² / N²

    If `graph` is the `anchored` R, then A is B′ = Rᵀ Δ⁻¹ R after dropout at the rate `p`. That
    costs N S², and is built only if a term needs more than its degrees, Rᵀ 1.
    """
    if anchored and (options.smoothness or options.sparsity or (p and options.connectivity)):
        return regularisers(dropped(graph.two_step(), p), features, options)
    terms, size, x = {}, graph.shape[0] ** 2, features.x
    if options.smoothness:
        spread = (graph.row_sums * features.square_norms).sum((-2, -1))
        if isinstance(x, Tensor) and x.requires_grad:  # `inner` takes X as a constant
            agreement = dot(graph.matmul(x), x)
        else:
            agreement = graph.inner(x, features.gram)
        terms["smoothness"] = (spread - agreement) * (options.smoothness / size)
    if options.connectivity:
        degrees = graph.column_sums if anchored else graph.row_sums
        terms["connectivity"] = -options.connectivity * (degrees + TINY).log().mean((-2, -1))
    if options.sparsity:
        terms["sparsity"] = graph.square_norm() * (options.sparsity / size)
    return terms
