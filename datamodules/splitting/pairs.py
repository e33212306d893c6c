"""Number unordered pairs of nodes, so that a set of pairs is a sorted array of integer keys."""

import numpy as np
import torch
from torch import Tensor


def pair_keys(pairs: Tensor, size: int) -> np.ndarray:
    """Number [P, 2] pairs of `size` nodes so that (u, v) and (v, u) are the same."""
    return (torch.minimum(*pairs.T) * size + torch.maximum(*pairs.T)).numpy()


def link_keys(pairs: np.ndarray, size: int, ordered: bool) -> np.ndarray:
    """As `pair_keys` or, if they are `ordered`, with (u, v) apart from (v, u)."""
    return pairs[:, 0] * size + pairs[:, 1] if ordered else pair_keys(torch.from_numpy(pairs), size)


def key_pairs(keys: np.ndarray, size: int) -> Tensor:
    return torch.from_numpy(np.stack(np.divmod(keys, size), axis=1))


def distinct_keys(*keys: np.ndarray) -> np.ndarray:
    """Return them sorted, each once. `np.unique` hashes, which is several times slower here."""
    joined = np.sort(np.concatenate(keys))
    return joined[np.diff(joined, prepend=-1) != 0]


def among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return whether each of `keys` is one of the sorted keys `known`."""
    return np.append(known, -1)[np.searchsorted(known, keys)] == keys
