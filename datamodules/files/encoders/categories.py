"""A column of categories as one-hot features, with nothing stored that would tell of one row.

Its encoding has `categories`, and `more` if rarer ones were pooled with the blanks. A category is
stored as its plain text or, if it is uncommon or a way to reach someone, as a digest of that.
"""

import hashlib
import re
from typing import Any

import numpy as np

from datamodules.files.columns.names import plain
from datamodules.files.tables.table import Table, coded

MAX_CATEGORIES = 100
_FEW_CATEGORIES = 10
_COMMON = 5
_CONTACT = re.compile(r"@|://|^www\.|(\d[ ()./-]{0,2}){7}|\d+\.\d+\.\d+\.\d")


def fit(table: Table, name: str, asked: bool = False) -> dict[str, Any] | None:
    """Return the encoding, or None if every value is rare. The user may have `asked` for all."""
    counts = table.counts(name, plain)
    least = 1 if asked else 3 if len(counts) > _FEW_CATEGORIES else 2
    ranked = sorted((c for c in counts if counts[c] >= least), key=lambda c: (-counts[c], c))
    if not (kept := sorted(ranked[:MAX_CATEGORIES])):
        return None
    stored = [_digest(c) if counts[c] < _COMMON or _CONTACT.search(c) else c for c in kept]
    pooled = {"more": True} if len(kept) < len(counts) else {}
    return {"name": name, "categories": stored} | pooled


def _digest(category: str) -> str:
    """Short enough that many values share it. Its capital sets it apart from any plain text."""
    return "D" + hashlib.sha256(category.encode(errors="replace")).hexdigest()[:8]


def places(table: Table, encoding: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    """Return each row's place among the categories, or −1, and the values that have none."""
    codes, values = coded(table.cells(encoding["name"]))
    place = {category: number for number, category in enumerate(encoding["categories"])}
    own = (c if c in place else _digest(c) for c in map(plain, values))
    found = np.array([place.get(category, -1) for category in own], dtype=np.int64)
    return found[codes], [values[code] for code in np.flatnonzero(found < 0) if values[code]]
