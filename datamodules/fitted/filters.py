"""Remember which part of a split each of many keys is in, without storing a key.

A Bloom filter says whether a key was there, and a cascade of voting tables says in which part. Keys
share their bits, so none can be listed. One that was stored always gets its own part back.
"""

from itertools import count
from typing import Any

import numpy as np
import torch

from datamodules.graph import UNKNOWN

Filter = dict[str, Any]

_BITS = 12_000_000  # shared among the keys, within the bounds below
_BITS_PER_KEY = (6, 48)
_MOST_PROBES = 8
_PARTS = 3


def mix(keys: np.ndarray, salt: int = 0) -> np.ndarray:
    """Scramble 64-bit keys with SplitMix64. Stored filters rely on these very numbers."""
    keys = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys


def build(keys: np.ndarray, parts: np.ndarray) -> Filter:
    """Store parts 0 to 2 under uint64 keys. A key that is in several parts gets the first."""
    ordered = np.sort(keys << np.uint64(2) | parts.astype(np.uint64))
    keys, first = np.unique(ordered >> np.uint64(2), return_index=True)
    parts = (ordered[first] & np.uint64(3)).astype(np.int8)
    bits = int(np.clip(_BITS // max(len(keys), 1), *_BITS_PER_KEY))
    probes, present = min(_MOST_PROBES, int(0.7 * bits)), np.zeros(_width(bits * len(keys)), bool)
    for probe in range(probes):
        present[_slots(keys, probe, len(present))] = True
    stored: Filter = {"keys": len(keys), "probes": probes, "present": _pack(present), "votes": []}
    salts = count(_MOST_PROBES)
    while len(keys):  # keys whose slot has votes for two parts go on to a smaller table
        votes = np.zeros((_PARTS, _width(len(keys))), bool)
        slots = _slots(keys, next(salts), votes.shape[1])
        votes[parts, slots] = True
        stored["votes"].append(_pack(votes))
        undecided = (votes.sum(0, dtype=np.int8) > 1)[slots]
        keys, parts = keys[undecided], parts[undecided]
    return stored


def look_up(stored: Filter, keys: np.ndarray) -> np.ndarray:
    """Return each key's part, or `UNKNOWN`. A share of `error_rate` of new keys gets a part too."""
    keys, present = keys & np.uint64(2**62 - 1), _unpack(stored["present"])
    rows, parts = np.arange(len(keys)), np.full(len(keys), UNKNOWN, np.int8)
    for probe in range(stored["probes"]):
        rows = rows[present[_slots(keys[rows], probe, len(present))]]
    for salt, packed in enumerate(stored["votes"], _MOST_PROBES):
        votes = _unpack(packed)
        votes = votes[:, _slots(keys[rows], salt, votes.shape[1])]
        voters = votes.sum(0, dtype=np.int8)
        parts[rows[voters == 1]] = votes.argmax(0)[voters == 1]
        rows = rows[voters > 1]
    return parts


def error_rate(stored: Filter) -> float:
    return float(_unpack(stored["present"]).mean() ** stored["probes"])


def _width(slots: int) -> int:
    return 8 * (slots // 8 + 8)


def _slots(keys: np.ndarray, salt: int, width: int) -> np.ndarray:
    return (mix(keys, salt) % np.uint64(width)).view(np.int64)


def _pack(bits: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.packbits(bits, axis=-1))


def _unpack(packed: torch.Tensor) -> np.ndarray:
    return np.unpackbits(packed.cpu().numpy(), axis=-1).view(bool)
