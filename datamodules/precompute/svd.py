"""Give any graph's features one width."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.edges import degree_features, one_hot_degrees
from datamodules.graph import one_hot
from datamodules.precompute.step import Step

_MAX_DIRECT = 512
_NOISE = 1e-6  # components below this share of the first are rounding errors


@dataclass(frozen=True)
class SVDFeatures(Step):
    """U Σ of the column-centred features, cut or zero-padded to `width`, at an RMS of 1.

    Each component's largest loading is positive. A collection shares one SVD. If all nodes have the
    same features, their one-hot degrees stand in. Attaches `svd_features` [N, width], and the three
    shared tensors with which `project` puts new nodes on the same axes.

    Attributes:
        categories: The sizes of the fields, if `x` holds a collection's codes.
    """

    width: int = 50
    categories: Sequence[int] = ()
    reads = ("x", "edge_index")
    shared = ("svd_axes", "svd_shift", "svd_by_degree")

    def __post_init__(self) -> None:
        self._bound("width", 1)

    @staticmethod
    def project(
        x: Tensor,
        edge_index: Tensor,
        axes: Tensor,
        shift: Tensor,
        by_degree: Tensor,
        degree: Tensor | None = None,
    ) -> Tensor:
        """Shapes: x [N, F], axes [F, width], shift [width] -> [N, width].

        A subgraph lacks some of its nodes' edges, so it gives their `degree` [N] in the whole.
        """
        if by_degree:
            hot = degree_features(edge_index, len(x)) if degree is None else one_hot_degrees(degree)
            x = hot.to(x)
        with torch.autocast(x.device.type, enabled=False):
            return torch.addmm(shift.to(x), x, axes.to(x))

    def compute(self, graph: Data) -> dict[str, Tensor]:
        x = one_hot(graph.x, self.categories)
        by_degree = torch.equal(*x.aminmax(dim=0))
        if by_degree and graph.edge_index is not None:
            x = degree_features(graph.edge_index, len(x))
        matrix = x.double().numpy() if min(x.shape) <= _MAX_DIRECT else _compact(x)
        axes = np.zeros((x.size(1), self.width))
        if not torch.equal(*x.aminmax(dim=0)):
            found = principal_axes(matrix, min(self.width, *x.shape))
            axes[:, : found.shape[1]] = found
        z = matrix @ axes
        shift = -z.mean(0)
        z += shift
        scale = float(np.sqrt(np.mean(z**2))) or 1.0
        arrays = {"svd_features": z, "svd_axes": axes, "svd_shift": shift}
        tensors = {name: torch.from_numpy(array / scale).float() for name, array in arrays.items()}
        return tensors | {"svd_by_degree": torch.tensor(by_degree)}


def _compact(x: Tensor) -> np.ndarray | sp.csr_array:
    """A wide bag of words would take gigabytes in float64."""
    if 4 * x.count_nonzero() > x.numel():
        return x.double().numpy()
    row, col = x.nonzero(as_tuple=True)
    return sp.csr_array((x[row, col].double().numpy(), (row.numpy(), col.numpy())), shape=x.shape)


def principal_axes(matrix: np.ndarray | sp.csr_array, count: int) -> np.ndarray:
    """Return [F, at most `count`]: the centred matrix's right singular vectors."""
    from sklearn.decomposition import PCA

    solver = "arpack"
    if min(matrix.shape) <= max(_MAX_DIRECT, count):
        solver = "full" if matrix.shape[0] < matrix.shape[1] else "covariance_eigh"
        matrix = matrix.toarray() if sp.issparse(matrix) else matrix  # type: ignore[union-attr]
        matrix = matrix - matrix.mean(0)  # or a large mean would round the covariance away
    pca = PCA(count, svd_solver=solver, random_state=0).fit(matrix)  # which also fixes the signs
    return pca.components_[pca.singular_values_ > _NOISE * pca.singular_values_[0]].T
