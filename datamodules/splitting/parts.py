"""A split as one number for each item: 0 trains, 1 validates and 2 tests."""

from collections.abc import Sequence

import numpy as np
import torch

from datamodules.graph import Split

UNKNOWN = -1
"""The part of an item that is in none."""


def parts_of(split: Split, size: int) -> np.ndarray:
    """Return each item's part: 0, 1, 2 or `UNKNOWN`."""
    parts = np.full(size, UNKNOWN, np.int8)
    for part, items in enumerate(split):
        parts[items.numpy()] = part
    return parts


def split_of(parts: np.ndarray) -> Split:
    return Split(*(torch.from_numpy(np.flatnonzero(parts == part)) for part in range(3)))


def first_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return each item's earliest part: having been trained on outweighs having been scored."""
    return np.min([each.view(np.uint8) for each in parts], axis=0).view(np.int8)
