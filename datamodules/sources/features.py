"""Turn a table's columns into features, repeatably.

An encoding is a dict of plain values with the column's `name`. Numbers have `fill`, `centre`,
`scale` and perhaps `log`. Categories have `categories`, and `more` if rarer ones were left out. For
text, see `text_features`.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import require, some
from datamodules.memory import require_memory
from datamodules.sources import text_features
from datamodules.sources.numbers import is_numeric, numbers, sample, warn_of_units
from datamodules.table import Table
from datamodules.table.cells import TEXT, coded, in_threads, key

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100
_MAX_DEVIATIONS = 1e12  # beyond this, squares overflow float32 on their way through a model
_COLUMNS_AT_ONCE = 16
_LISTED = 40
_DROPPED = "left out, as asked"
_IDENTIFYING = re.compile(
    r"(^| )(id|uuid|guid|key|name|surname|username|handle|address|street|e?mail|(tele)?phone|"
    r"mobile|url|ssn|iban|isbn|doi|no|nr)( number| ?\d)?$|^(index|idx|row|unnamed 0)$|"
    r"^(user|customer|account|client|member|employee|patient|student|order|item) ?(id|number)$"
)
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2(\d\d){1,2})([ T]\d\d?:.*)?")

Encoding = dict[str, Any]


@dataclass(frozen=True)
class Choices:
    """What the user has said of the columns.

    Attributes:
        drop, numeric, categorical, text: Columns to leave out, or to read so whatever they hold.
        text_model: Embeds text, in place of TF-IDF.
    """

    drop: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    text_model: str | None = None

    @property
    def roles(self) -> list[tuple[str, str]]:
        """Each named column, with its role."""
        asked = {"numbers": self.numeric, "categories": self.categorical, "text": self.text}
        asked[_DROPPED] = self.drop
        return [(name, role) for role, names in asked.items() for name in names]


def fit_features(
    table: Table, taken: set[str], choices: Choices, notes: list[str], edges: bool = False
) -> list[Encoding]:
    """Decide, from all rows, how each column that is not `taken` becomes features.

    There are many `edges`, so those get no text and no column that is the same throughout.
    """
    asked = {key(name): role for name, role in choices.roles}
    encodings: list[Encoding] = []
    roles: dict[str, list[str]] = defaultdict(list)

    def decide(name: str) -> tuple[str, Encoding | None]:
        role = asked.get(key(name)) or (_role(table, name) if name else "left out")
        if edges and role in ("numbers", "categories") and _is_constant(table, name):
            role = "left out, as constant"
        fit = {"numbers": _fit_numbers, "categories": _fit_categories}.get(role)
        return role, None if fit is None else fit(table, name)

    # Sorted, so that the order of the columns does not change the model.
    names = sorted(set(table.header) - taken, key=lambda name: (name.casefold(), name))
    for name, (role, encoding) in zip(names, in_threads(decide, names), strict=True):
        if role == "text" and not edges:
            encoding = text_features.fit(table, name, choices.text_model)
        if encoding is not None:
            encodings.append(encoding)
        elif not role.startswith("left out"):
            role = f"left out, as {role} that cannot be used"
        about = "" if encoding is None else _about(table, encoding)
        roles[role].append(f"{name} ({about})" if about else name or "a column without a name")
    for role in sorted(roles, key=lambda role: role.startswith("left out")):
        notes.append(f"  {role}: {some(roles[role], _LISTED)}")
    return encodings


def _is_constant(table: Table, name: str) -> bool:
    return pc.all(pc.equal(table.cells(name), table.cell(name, 0))).as_py() if len(table) else True


def _about(table: Table, encoding: Encoding) -> str:
    if "fill" in encoding:
        gaps = int(np.isnan(numbers(table, encoding["name"])).sum())
        return ", ".join(["log scale"] * ("log" in encoding) + [f"{gaps:,} filled"] * bool(gaps))
    if "categories" in encoding:
        return "the commonest " * ("more" in encoding) + str(width(encoding))
    return f"{encoding.get('model', 'TF-IDF')}, {width(encoding):,} features"


def _fit_categories(table: Table, name: str) -> Encoding | None:
    counts = _counts(table, name)
    commonest = sorted(counts, key=lambda category: (-counts[category], category))
    more = {"more": True} if len(counts) > MAX_CATEGORIES else {}
    return (
        {"name": name, "categories": sorted(commonest[:MAX_CATEGORIES]), **more} if counts else None
    )


def _counts(table: Table, name: str) -> Counter[str]:
    codes, values = coded(table.cells(name))
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes).tolist(), strict=True):
        counts[text_features.plain(value)] += count
    del counts[""]
    return counts


def _role(table: Table, name: str) -> str:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
    named = bool(_IDENTIFYING.search(words))
    if table.stored(name).type != TEXT and not named and is_numeric(table, name):
        return "numbers"
    cells = sample(table, name)
    if not cells:
        return "left out, as empty"
    varied = len(set(cells)) > 0.9 * len(cells)
    if named and varied and not any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", c) for c in cells):
        return "left out, as only naming a row"
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in cells) > len(cells):
        return "left out, as dates"
    if is_numeric(table, name):
        return "numbers"
    if not named and text_features.is_prose(words, cells):
        return "text"
    warn_of_units(table, name)
    counts = _counts(table, name)
    if 2 * len(counts) > counts.total():
        return "left out, as only naming a row" if named or varied else "left out, as too varied"
    return "categories"


def _fit_numbers(table: Table, name: str) -> Encoding | None:
    values = numbers(table, name)
    if np.isnan(values.sum()):
        values = values[~np.isnan(values)]
    if not len(values):
        return None
    low, high = values.min(), values.max()
    if max(-low, high) > 1e100:
        row = int(np.nanargmax(np.abs(numbers(table, name))))
        raise table.error(row, f"{table.cell(name, row)} in column {name!r} is too large.")
    encoding: Encoding = {"name": name}
    # Indicators stay 0 and 1, which keeps a bag of words sparse.
    if low >= 0 and high <= 1 and ((values == 0) | (values == 1)).all():
        return encoding | {"fill": float(values.mean()), "centre": 0.0, "scale": 1.0}
    # A few huge counts or amounts would squeeze all the others into a point.
    if low >= 0 and 0 < np.median(values) < values.std() / 4:
        encoding["log"] = float(np.quantile(values[values > 0], 0.1, method="lower"))
        values = np.arcsinh(values / encoding["log"])
    mean = float(values.mean())
    return encoding | {"fill": mean, "centre": mean, "scale": float(values.std()) or 1.0}


def width(encoding: Encoding) -> int:
    if "fill" in encoding:
        return 1
    return encoding.get("width") or len(encoding["categories"])


def encode_features(table: Table, encodings: list[Encoding]) -> Tensor:
    """Return [N, D]: numbers standardised with gaps at the mean, categories one-hot, and text."""
    missing = [repr(e["name"]) for e in encodings if table.find(e["name"]) is None]
    require(
        not missing,
        f"{table.path} has no column {some(missing, _LISTED)}, which the model was fitted on. "
        f"It has: {some(table.header, _LISTED)}.",
    )
    total = sum(map(width, encodings))
    require_memory(
        8 * len(table) * total,
        f"{total:,} features for the {len(table):,} rows of {table.path}",
        "Leave out some columns with --data.drop.",
    )
    x, start = torch.zeros(len(table), total, dtype=torch.float32), 0
    waiting: list[np.ndarray] = []  # columns are written several at a time, for the CPU's cache
    for encoding, following in zip(encodings, [*encodings[1:], {}], strict=False):
        end = start + width(encoding)
        if "fill" in encoding:
            waiting.append(_standardised(table, encoding))
            if "fill" not in following or len(waiting) == _COLUMNS_AT_ONCE:
                x[:, end - len(waiting) : end] = torch.from_numpy(np.stack(waiting)).T
                waiting = []
        elif "categories" in encoding:
            places = _places(table, encoding)
            x.numpy()[np.flatnonzero(places >= 0), start + places[places >= 0]] = 1
        else:
            x[:, start:end] = text_features.encode(table, encoding)
        start = end
    return x


def _standardised(table: Table, encoding: Encoding) -> np.ndarray:
    name, values = encoding["name"], numbers(table, encoding["name"])
    if "log" in encoding:
        values = np.arcsinh(values / encoding["log"])
    values = values - encoding["centre"]
    values[np.isnan(values)] = encoding["fill"] - encoding["centre"]
    values /= encoding["scale"]
    if len(values) and max(values.max(), -values.min()) > _MAX_DEVIATIONS:
        row = int(np.abs(values).argmax())
        cell = table.cell(name, row)
        raise table.error(row, f"{cell} is far beyond what column {name!r} was fitted on.")
    return values.astype(np.float32)


def _places(table: Table, encoding: Encoding) -> np.ndarray:
    """Return each row's place among the categories, or −1."""
    codes, values = coded(table.cells(encoding["name"]))
    place = {category: number for number, category in enumerate(encoding["categories"])}
    values = [v if v in place else text_features.plain(v) for v in map(str.casefold, values)]
    if (unseen := set(values) - {"", *place}) and "more" not in encoding:
        log.warning(
            "Column %r: new categories count as blank: %s.", encoding["name"], some(sorted(unseen))
        )
    return np.array([place.get(value, -1) for value in values], dtype=np.int64)[codes]
