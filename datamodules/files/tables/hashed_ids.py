"""Look up millions of text ids by their 64-bit hashes.

Arrow's look-up waits for memory at every cell; NumPy's gathers overlap those waits. Known ids are
never confused. An unknown cell passes for one of N known ids with a chance of about N / 2⁶⁴.
"""

import numpy as np
from numba import njit

from datamodules.files.tables.table import Cells, in_threads

_AT_ONCE = 2**16


def look_up(cells: Cells, ids: Cells) -> np.ndarray | None:
    """Return each chunked cell's position in the array `ids`, or −1; None if hashes repeat."""
    known = _hashes(ids)
    shift = np.uint64(64 - (4 * len(ids)).bit_length())
    # Sorted by hash, each slot's ids stand together, from starts[slot] on.
    order = known.argsort()
    known, order = np.append(known[order], ~np.uint64(0)), np.append(order, -1).astype(np.int32)
    if (known[1:] == known[:-1]).any():
        return None
    counts = np.bincount((known[:-1] >> shift).view(np.int64), minlength=2 ** (64 - int(shift)))
    starts = (counts.cumsum() - counts).astype(np.int32)

    def find(part: Cells) -> np.ndarray:
        wanted = _hashes(part)
        place = starts.take((wanted >> shift).view(np.int64))
        behind = np.flatnonzero(known.take(place) < wanted)
        while len(behind):
            place[behind] += 1
            behind = behind[known[place[behind]] < wanted[behind]]
        return np.where(known[place] == wanted, order[place], -1)

    parts = (c.slice(i, _AT_ONCE) for c in cells.chunks for i in range(0, len(c), _AT_ONCE))
    return np.concatenate([order[:0], *in_threads(find, parts)])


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
