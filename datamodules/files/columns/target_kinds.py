"""Decide what a target of numbers is, from its name and its values, for files and tensors alike."""

import re
from typing import Literal

import numpy as np

from datamodules.files.columns.names import words

Reading = Literal["classes", "amounts", "either"]

_FEW = 10
_MANY = 50
_FEWEST_ROWS = 8
_CLASS_NAME = re.compile(
    r"\b(class(es)?|category|cat|type|kind|group|cluster|community|segment|team|club|party|topic|"
    r"subject|genre|species|department|code|id|band|bracket|bin|bucket|range|level|grade|stage)$"
)
_AMOUNT_NAME = re.compile(
    r"^(n|num|number|no of|total) |\b(age|count|amount|total|sum|quantity|qty|price|cost|income|"
    r"salary|wage|rent|revenue|sale|spend|year|month|week|day|hour|minute|second|duration|tenure|"
    r"weight|mass|height|length|width|depth|area|volume|distance|speed|temperature|degree|"
    r"population|percent|visit|click|view|citation|follower)s?$"
)
# In the singular, these number a place in the calendar.
_CALENDAR = re.compile(r"\b(month|week|day|hour)$")
# With a few values, these are as often a year of study and a level of education.
_LEVELS = re.compile(r"\b(year|degree)$")
_STAND_INS = (-1, -9, -99, -100, -999, -9999)


def read_numbers(name: str, values: np.ndarray, floats: bool) -> Reading:
    """Say whether the known `values` [R] of a target name classes or measure something.

    With `floats`, they are stored or written so, though the column has no gap that needs it.
    """
    if (values != np.rint(values)).any():
        return "amounts"
    distinct, counts = np.unique(values, return_counts=True)
    said = words(name)
    span = distinct[-1] - distinct[0] + 1 if len(distinct) else 0
    if len(distinct) <= 2:
        return "classes"
    if floats and 2 * len(distinct) < span and not (said == "label" or _CLASS_NAME.search(said)):
        return "amounts"
    if len(distinct) <= _FEW and span <= _FEW and _LEVELS.search(said):
        return "classes"
    if (_AMOUNT_NAME.search(said) and not _CALENDAR.search(said)) or mostly_distinct(counts):
        return "amounts"
    if len(distinct) <= _FEW:
        return "classes"
    # Classes are numbered from 0 or 1, and few numbers are skipped.
    used = 0.7 if said == "label" else 0.9
    numbered = distinct[0] in (0, 1) and len(distinct) >= used * span
    if _CLASS_NAME.search(said) or (numbered and said == "label" and not _tails_off(counts)):
        return "classes"
    if len(distinct) > _MANY:
        return "either" if numbered and said in ("y", "target", "label") else "amounts"
    return "classes" if numbered and not _tails_off(counts) else "either"


def mostly_distinct(counts: np.ndarray) -> bool:
    """Whether values that occur so often are too seldom repeated to be classes."""
    return bool(counts.sum() >= _FEWEST_ROWS and 3 * (counts == 1).sum() > 2 * counts.sum())


def _tails_off(counts: np.ndarray) -> bool:
    """Neighbouring amounts are about as common as each other, down to a thin tail."""
    if counts.max() < 10 * counts.min():
        return False
    logs = np.log(counts)
    return bool(np.square(np.diff(logs)).mean() < 0.6 * logs.var())


def stand_in(values: np.ndarray) -> int | None:
    """Return a number such as −1 that may mean "not known", as no other value is negative."""
    negative = values[values < 0]
    if not len(negative) or negative[0] not in _STAND_INS or (negative != negative[0]).any():
        return None
    rest = values[values >= 0]
    # Beside one other value it is a class, as in −1 and +1.
    return int(negative[0]) if len(rest) and rest.min() < rest.max() else None


def read_indicators(y: np.ndarray) -> Literal["labels", "amounts", "either"]:
    """Say whether the columns of `y` [R, T], with NaN for gaps, are labels that hold or do not.

    Labels are 0 and 1, perhaps with whole rows of −1 for the unlabelled, or else −1 and +1.
    """
    minus, gaps = y == -1, np.isnan(y)
    if not (minus | gaps | (y == 0) | (y == 1)).all():
        return "amounts"
    whole_rows = (minus | gaps)[minus.any(1)].all()
    return "labels" if whole_rows or not (y == 0).any() else "either"


def as_indicators(y: np.ndarray) -> np.ndarray:
    """Return labels as 0, 1 and NaN. Beside a 0, −1 is a gap; without one it is the other value."""
    return np.where(y == -1, np.nan if (y == 0).any() else 0.0, y)
