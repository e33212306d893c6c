"""Turn any graph's features into vectors whose cosines say how alike two nodes are."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.special import ndtri
from scipy.stats import rankdata
from torch import Tensor
from torch_geometric.data import Data

from datamodules.precompute.context import count_filled
from datamodules.precompute.step import Step
from datamodules.precompute.svd import principal_axes

_FEW = 32  # up to so many columns are a table's, and not a vocabulary or an embedding
_WORTH_A_TEXT = 8  # columns
_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True)
class AlignedFeatures(Step):
    """U Σ of the weighted and centred features, cut or zero-padded to `width`. This is ours.

    If many columns are sparse counts or lie between 0 and 1, those that are never negative are
    words. They get TF-IDF weights and rows of length 1. A few other columns are mapped to a normal
    distribution by their ranks, and many are taken as they are. Eight of them or more weigh as much
    as the words. Without features, a node's words are itself and its neighbours. Attaches
    `svd_features` [N, width].

    Attributes:
        featureless: Whether `x` was itself made from the edges, and is to be left out.
    """

    width: int = 64
    featureless: bool = False
    reads = ("x", "edge_index")

    def __post_init__(self) -> None:
        self._bound("width", 1)

    def compute(self, graph: Data) -> dict[str, Tensor]:
        x, (low, high) = graph.x, graph.x.aminmax(dim=0)
        varies = (low < high) & (not self.featureless)
        words = varies & (low >= 0)
        words &= (words & ((2 * count_filled(x) < len(x)) | (high <= 1))).sum() > _FEW
        blocks = [_tf_idf(_sparse(x)[:, words.numpy()])] if words.any() else []
        if (numbers := varies & ~words).any():
            blocks.append(_on_a_sphere(x[:, numbers].numpy()))
        parts = [self._reduced(block) for block in blocks or [_tf_idf(_neighbours(graph))]]
        z, weight = parts[0], min(1, int(numbers.sum()) / _WORTH_A_TEXT) ** 0.5
        if len(parts) > 1:
            z = self._reduced(np.c_[z, weight * parts[1]])
        return {"svd_features": F.pad(torch.from_numpy(z).float(), (0, self.width - z.shape[1]))}

    def _reduced(self, matrix: np.ndarray | sp.csr_array) -> np.ndarray:
        """Return U Σ [N, at most `width`], whose rows have a mean square length of 1."""
        if matrix.shape[0] < 2:
            return np.zeros((matrix.shape[0], 0))
        z = matrix @ principal_axes(matrix, min(self.width, *matrix.shape))
        z -= z.mean(0)
        return z / (np.linalg.norm(z) / np.sqrt(len(z)) or 1)


def _sparse(x: Tensor) -> sp.csr_array:
    return sp.vstack([sp.csr_array(rows.numpy()) for rows in x.split(_ROWS_AT_ONCE)])


def _neighbours(graph: Data) -> sp.csr_array:
    size = graph.num_nodes
    ends = np.c_[graph.edge_index.numpy(), np.tile(np.arange(size), (2, 1))]
    return sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(size, size))


def _tf_idf(counts: sp.csr_array) -> sp.csr_array:
    from sklearn.feature_extraction.text import TfidfTransformer

    return sp.csr_array(TfidfTransformer().fit_transform(counts.astype(np.float64).log1p()))


def _on_a_sphere(x: np.ndarray) -> np.ndarray:
    """Return [x, 1] at length 1, which keeps a row's distance from the mean as an angle."""
    x = ndtri((rankdata(x, axis=0) - 0.5) / len(x)) if x.shape[1] <= _FEW else x.astype(np.float64)
    x -= x.mean(0)
    x = np.c_[x / np.sqrt(x.var(0).sum()), np.ones(len(x))]
    return x / np.linalg.norm(x, axis=1, keepdims=True)
