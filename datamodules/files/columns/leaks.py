"""Notice a column that gives away the target: a copy of it, or the count of a table's rows."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from datamodules.files.columns.names import words

_ROWS = 5000
_RARE_ROWS = 200
_FEWEST_ROWS = 20
_FEWEST_COUNTED = 10
_FEWEST_ERRORS = 5  # of always guessing the commonest class; fewer are matched by chance
_ERROR_LEFT = 0.1
_SLIPS = 0.05
_FEWEST_STEPS = 5
_SAME_ORDER = 0.9999  # an honest cause of the target, measured with 3% noise, reaches 0.9995
# These may rise in even steps, as in a time series or a dose-response curve, and still measure.
_MEASURED = re.compile(
    r"\b(age|year|month|week|day|hour|minute|second|time|tenure|duration|dose|concentration|"
    r"temperature|price|income|salary|weight|height|length|depth|distance|speed)s?\b"
)

Column = Callable[[np.ndarray], np.ndarray]
"""Gives a column's numbers, or its categories' codes, in the chosen rows. NaN is a gap."""


class Target(NamedTuple):
    """A sample of the labelled `rows` of one target, in a random order, and their `labels`."""

    name: str
    rows: np.ndarray
    labels: np.ndarray
    classes: bool


def sample_targets(fields: Mapping[str, Any]) -> list[Target]:
    """Sample the targets that these fields of a `GraphData` describe."""
    targets, y, classes = [], fields["y"].numpy(), fields["target_kind"] != "regression"
    for name, labels in zip(fields["targets"], y.reshape(len(y), -1).T, strict=True):
        known = np.flatnonzero(labels >= 0 if classes else ~np.isnan(labels))
        rows, rest = np.split(np.random.RandomState(0).permutation(known), [_ROWS])
        if classes and len(rest):  # a very rare class would be missed
            usual = np.bincount(labels[rows].astype(np.int64)).argmax()
            rows = np.concatenate([rows, rest[labels[rest] != usual][:_RARE_ROWS]])
        targets.append(Target(name, rows, labels[rows], classes))
    return targets


def is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column numbers the rows, from 0 or from 1."""
    measures = "rank" in words(name) or _MEASURED.search(words(name))
    if measures or len(values) < _FEWEST_COUNTED or values[0] not in (0, 1):
        return False
    return bool(values[-1] - values[0] + 1 == len(values) and (np.diff(values) == 1).all())


def counts_sorted_rows(name: str, values: np.ndarray, targets: list[Target]) -> bool:
    """Whether a column numbered the rows, from any start, while they were sorted by a target."""
    if not targets or _MEASURED.search(words(name)) or not _in_steps(values):
        return False
    for _, rows, labels, classes in targets:
        guessing, least = _error(labels, classes), _error(np.sort(labels), classes)
        if classes and 0 < 3 * least <= guessing:
            error = _error(labels[np.argsort(values[rows])], classes)
            if error - least < 3 * _ERROR_LEFT * (guessing - least):
                return True
        elif guessing and abs(_rank_correlation(values[rows], labels)) > 0.99:
            return True
    return False


def _in_steps(values: np.ndarray) -> bool:
    """Whether these are distinct whole numbers in even steps, of which at most half are skipped."""
    opening = values[:_FEWEST_ROWS]
    if len(opening) < _FEWEST_COUNTED or len(set(opening)) < len(opening) or (opening % 1).any():
        return False
    if not abs(values).max() < 2**53 or (values % 1 != 0).any():
        return False
    step = math.gcd(*(opening - opening[0]).astype(np.int64).tolist())
    places = (values - values.min()) // step
    return bool(places.max() < 2 * len(values) and np.bincount(places.astype(np.int64)).max() == 1)


def find_copies(
    columns: Mapping[str, Column], ordered: set[str], target: Target
) -> tuple[list[str], list[str]]:
    """Return the columns that repeat the target, and the others that nearly give it away.

    Those that are `ordered` hold numbers, and not the codes of categories.
    """
    labels, classes = target.labels, target.classes
    # Sorted labels have the least error there can be: it takes a step to change class.
    guessing, least = _error(labels, classes), _error(np.sort(labels), classes)
    if len(labels) < _FEWEST_ROWS or not guessing:
        return [], []
    codes = np.unique(labels, return_inverse=True)[1]
    copies, strong, dummies = [], [], {}
    for name, column in columns.items():
        values = column(target.rows)
        if classes:
            readings = list(_discrete(values, codes.max() + 1))
            copy = any(_match(own, codes) for own in readings)
            for own in readings[:1] if codes.max() > 1 else ():
                if own.max() == 1 and (marked := _marked_class(own, codes)) is not None:
                    dummies[name] = marked
        else:
            copy = name in ordered and _rises_with(values, labels)
        if copy:
            copies.append(name)
        elif guessing >= 3 * least:
            # Each row's label is guessed to be that of its neighbour in the column's order.
            error = _error(labels[np.argsort(values, kind="stable")], classes)
            if error - least < _ERROR_LEFT ** (1 if classes else 2) * (guessing - least):
                strong.append(name)
    if len(set(dummies.values())) >= codes.max():  # the target, one-hot
        copies += dummies
    return copies, [name for name in strong if name not in copies]


def _discrete(values: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """Yield the readings of a column that could match so many classes: its values, and its gaps."""
    if len(set(np.nan_to_num(values[:100], nan=np.inf).tolist())) <= 2 * classes + 1:
        yield np.unique(values, return_inverse=True)[1]
    if classes == 2 and (gaps := np.isnan(values)).any():
        yield gaps.astype(np.int64)


def _match(values: np.ndarray, codes: np.ndarray) -> bool:
    """Whether each value stands for one class and each class for one value, but for a few slips."""
    guessing = len(codes) - np.bincount(codes).max()
    if guessing < _FEWEST_ERRORS:
        return False
    width = codes.max() + 1
    pairs, counts = np.unique(values * width + codes, return_counts=True)
    for side in divmod(pairs, width):
        commonest = np.zeros(side.max() + 1, dtype=np.int64)
        np.maximum.at(commonest, side, counts)
        if len(codes) - commonest.sum() > _SLIPS * guessing:
            return False
    return True


def _marked_class(flags: np.ndarray, codes: np.ndarray) -> int | None:
    marked = codes[flags == 1]
    own = (marked == marked[0]).all() and len(marked) == (codes == marked[0]).sum()
    return int(marked[0]) if own and len(marked) >= _FEWEST_ERRORS else None


def _rises_with(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column is the target in other units, on another scale, or rounded."""
    filled = ~np.isnan(values)
    values, labels = values[filled], labels[filled]
    if len(values) < max(_FEWEST_ROWS, len(filled) / 2) or values.min() == values.max():
        return False
    opening = np.diff(values[:_FEWEST_ROWS]) * np.diff(labels[:_FEWEST_ROWS])
    if min((opening > 0).sum(), (opening < 0).sum()) > 3:  # most columns need no sorting
        return False
    steps = np.diff(values[np.lexsort((values, labels))])
    falls = np.diff(values[np.lexsort((-values, labels))])
    if ((steps >= 0).all() or (falls <= 0).all()) and len(np.unique(labels)) >= _FEWEST_STEPS:
        return len(np.unique(values)) >= _FEWEST_STEPS
    return abs(_rank_correlation(values, labels)) >= _SAME_ORDER


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    from scipy.stats import spearmanr

    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0


def _error(labels: np.ndarray, classes: bool) -> float:
    steps = np.diff(labels)
    return float(np.count_nonzero(steps) if classes else np.square(steps).sum())
