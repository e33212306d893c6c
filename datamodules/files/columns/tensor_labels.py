"""Read a tensor `y` as a file of the same values is read.

Integers stand where a column named `label` would, and floats where one named `y` would. A coding
records the result: the `values` that the classes stand for, or the number that marks a `gap`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import datamodules.limits as limits
from datamodules.errors import require
from datamodules.files.columns import target_kinds
from datamodules.spec import TargetKind

_ASK = 'Choose with target_kind="regression" or target_kind="{}".'


def fit(
    y: Tensor, kind: TargetKind | None, classes: Sequence[str] | None
) -> tuple[TargetKind, Sequence[str] | None, dict[str, Any]]:
    """Return the kind of target, the classes' names if there are any, and the coding."""
    values, whole = _as_array(y), not y.is_floating_point()
    known = values[~np.isnan(values)]
    gap = target_kinds.stand_in(known)
    if values.shape[1] > 1:
        if kind is not None:
            return kind, classes, {}
        several = target_kinds.read_indicators(values)
        require(
            several != "either",
            f"Among the 0s and 1s of y, -1 could be a value or a gap. {_ASK.format('multilabel')}",
        )
        if several == "labels":
            return "multilabel", classes, {}
        rows = (values == -1).all(1)
        unlabelled = whole and gap == -1 and rows.sum() * values.shape[1] == (known < 0).sum()
        return "regression", classes, {"gap": -1} if unlabelled else {}
    if kind in ("regression", "multilabel"):
        return kind, classes, {}
    distinct = np.unique(known)
    if distinct.tolist() == [-1, 1] and len(classes or "ab") == 2:
        return "binary", classes or ["-1", "1"], {"values": [-1, 1]}
    if kind is not None or classes or not len(known):
        return kind or "multiclass", classes, {}
    # Among integers, any one negative number is the usual mark of an unlabelled row.
    marked = whole and (distinct < 0).sum() == 1 and (gap is not None or distinct[0] == -1)
    coding: dict[str, Any] = {"gap": int(distinct[0])} if marked else {}
    if marked or gap is not None:
        known, distinct = known[known >= 0], distinct[1:]
    floats = not whole and len(known) == len(values)
    reading = target_kinds.read_numbers("label" if whole else "y", known, floats)
    require(
        reading != "either",
        f"y has {len(distinct):,} different whole numbers, which could be amounts or classes. "
        + _ASK.format("multiclass"),
    )
    if reading == "amounts":
        return "regression", None, coding
    require(
        marked or gap is None,
        f"{gap} in y could be a value or mark an unlabelled row. Write NaN for unlabelled rows, or "
        'give target_kind="regression", or number the classes from 0.',
    )
    limits.CLASSES.check(len(distinct), "y")
    # Numbers that count the classes stay, so that class k is the model's output k.
    count = len(distinct)
    if count < 2 or (distinct[0] >= 0 and distinct[-1] < (2 * count if count > 2 else 2)):
        return "multiclass", None, coding
    numbers = [int(value) for value in distinct]
    return "multiclass", list(map(str, numbers)), coding | {"values": numbers}


def encode(y: Tensor, kind: TargetKind, coding: dict[str, Any]) -> Tensor:
    """Return [R, T] floats: class numbers, 0 and 1, or amounts, with NaN for gaps."""
    values = _as_array(y)
    if "gap" in coding:
        values = np.where(values == coding["gap"], np.nan, values)
    if kind == "multilabel":
        values = target_kinds.as_indicators(values)
    if "values" in coding:
        known = np.isin(values, coding["values"])
        strange = values[~known & ~np.isnan(values) & (values != -1)]
        require(
            not len(strange),
            f"y has {strange[:1].tolist()}, but the model's classes are {coding['values']}.",
        )
        values = np.where(known, np.searchsorted(coding["values"], values), np.nan)
    return torch.from_numpy(values)


def _as_array(y: Tensor) -> np.ndarray:
    return y.detach().cpu().double().reshape(len(y), -1).numpy()
