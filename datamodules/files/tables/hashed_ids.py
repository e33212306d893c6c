"""Look up millions of text ids by their 64-bit hashes, in under half of Arrow's CPU time.

Known ids are never confused. An unknown cell passes for one of N ids with a chance of N / 2⁶⁴.
"""

import numpy as np
import pandas as pd
from numba import njit

from datamodules.files.tables.table import Cells, in_threads

_AT_ONCE = 2**16


def look_up(cells: Cells, ids: Cells) -> np.ndarray | None:
    """Return each chunked cell's position in the array `ids`, or −1; None if hashes repeat."""
    if not (known := pd.Index(_hashes(ids))).is_unique:
        return None

    def find(part: Cells) -> np.ndarray:
        return known.get_indexer(_hashes(part)).astype(np.int32)

    find(ids[:1])  # pandas builds its table on first use, which threads must not race for
    parts = (c.slice(i, _AT_ONCE) for c in cells.chunks for i in range(0, len(c), _AT_ONCE))
    return np.concatenate(in_threads(find, parts))


def _hashes(cells: Cells) -> np.ndarray:
    _, bounds, text = cells.buffers()
    bounds = np.frombuffer(bounds, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    text = np.frombuffer(text or b"", np.uint8)
    bounds.flags.writeable = text.flags.writeable = False  # one type, and so one compilation
    hashes = np.empty(len(cells), dtype=np.uint64)
    _hash(bounds, text, hashes)
    return hashes


@njit(nogil=True)
def _hash(bounds: np.ndarray, text: np.ndarray, hashes: np.ndarray) -> None:
    """FNV-1a, then a mix that spreads the last bytes over the high bits."""
    for row in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in text[bounds[row] : bounds[row + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[row] = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
