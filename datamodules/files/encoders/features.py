"""Turn a table's columns into features, repeatably.

An encoding is a dict of plain values with the column's `name`. Numbers have `fill`, `centre`,
`scale`, and perhaps `log` and the user's words for `gaps`. For the rest, see `categories` and
`text_features`; `drift` adds what it has `seen`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import require, some
from datamodules.files.columns.numbers import numbers
from datamodules.files.encoders import categories, text_features
from datamodules.files.tables import Table
from datamodules.memory import require_memory

_MAX_DEVIATIONS = 1e12  # beyond this, squares overflow float32 on their way through a model
_COLUMNS_AT_ONCE = 16

Encoding = dict[str, Any]


def fit_numbers(table: Table, name: str, gaps: list[str]) -> Encoding | None:
    """Return None for fewer than two values. The mean of one would be that row's own."""
    values = numbers(table, name, gaps)
    if np.isnan(values.sum()):
        values = values[~np.isnan(values)]
    if len(values) < 2:
        return None
    low, high = values.min(), values.max()
    if max(-low, high) > 1e100:
        row = int(np.nanargmax(np.abs(numbers(table, name))))
        raise table.error(row, f"{table.cell(name, row)} in column {name!r} is too large.")
    encoding: Encoding = {"name": name} | ({"gaps": gaps} if gaps else {})
    # Indicators stay 0 and 1, which keeps a bag of words sparse.
    if low >= 0 and high <= 1 and ((values == 0) | (values == 1)).all():
        return encoding | {"fill": float(values.mean()), "centre": 0.0, "scale": 1.0}
    # A few huge counts or amounts would squeeze all the others into a point.
    if low >= 0 and 0 < np.median(values) < values.std() / 4:
        # Rounded, as the quantile is one row's value.
        encoding["log"] = float(f"{np.quantile(values[values > 0], 0.1, method='lower'):.1g}")
        values = np.arcsinh(values / encoding["log"])
    mean = float(values.mean())
    return encoding | {"fill": mean, "centre": mean, "scale": float(values.std()) or 1.0}


def width(encoding: Encoding) -> int:
    return 1 if "fill" in encoding else encoding.get("width") or len(encoding["categories"])


def encode_features(table: Table, encodings: list[Encoding]) -> Tensor:
    """Return [N, D]: numbers standardised with gaps at the mean, categories one-hot, and text."""
    missing = [repr(e["name"]) for e in encodings if table.find(e["name"]) is None]
    require(
        not missing,
        f"{table.path} has no column {some(missing, 40)}, which the model was fitted on. "
        f"It has: {some(table.header, 40)}.",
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
            places, _ = categories.places(table, encoding)
            x.numpy()[np.flatnonzero(places >= 0), start + places[places >= 0]] = 1
        else:
            x[:, start:end] = text_features.encode(table, encoding)
        start = end
    return x


def share_categories(x: Tensor, encodings: list[Encoding], keys: Tensor) -> None:
    """Give each row of `x` [R, D] the categories of all the rows with its key, in place."""
    categorical = torch.tensor(["categories" in e for e in encodings])
    columns = categorical.repeat_interleave(torch.tensor([*map(width, encodings)])).nonzero()[:, 0]
    if not len(columns):
        return
    _, groups, counts = keys.unique(return_inverse=True, return_counts=True)
    rows = (counts[groups] > 1).nonzero()
    groups, own = groups[rows[:, 0]].unique(return_inverse=True)[1], x[rows, columns]
    x[rows, columns] = torch.zeros_like(own).index_add_(0, groups, own).clamp_(max=1)[groups]


def _standardised(table: Table, encoding: Encoding) -> np.ndarray:
    name = encoding["name"]
    values = numbers(table, name, encoding.get("gaps", ()))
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
