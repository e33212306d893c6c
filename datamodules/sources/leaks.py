"""Notice a column that nearly gives away the target."""

import logging
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from datamodules.errors import some
from datamodules.sources.features import Encoding, width

log = logging.getLogger(__name__)

_ROWS = 5000
_FEWEST_ROWS = 20
_ERROR_LEFT = 0.1


def warn_of_leaks(
    x: Tensor, encodings: Sequence[Encoding], y: Tensor, targets: Sequence[str]
) -> None:
    """Warn of a column that alone removes nine tenths of the error of guessing.

    Rows are sorted by the column, and each row's label is guessed to be its neighbour's.
    Shapes: x [N, D], y [N] classes or [N, T] values.
    """
    classes = y.dim() == 1
    for target, labels in zip(targets, y.numpy().reshape(len(y), -1).T, strict=True):
        known = np.flatnonzero(labels >= 0 if classes else ~np.isnan(labels))
        rows = np.random.RandomState(0).permutation(known)[:_ROWS]
        labels, features = labels[rows], x.numpy()[rows]
        # Sorted labels have the least error there can be: it takes a step to change class.
        guessing, least = _error(labels, classes), _error(np.sort(labels), classes)
        if len(rows) < _FEWEST_ROWS or guessing < 3 * least or not guessing:
            continue
        found, start = [], 0
        for encoding in encodings:
            block, start = features[:, start : start + width(encoding)], start + width(encoding)
            if "fill" in encoding or "categories" in encoding:
                order = np.argsort(block @ np.arange(1, block.shape[1] + 1), kind="stable")
                if _error(labels[order], classes) - least < _bar(classes) * (guessing - least):
                    found.append(repr(encoding["name"]))
        if found:
            log.warning(
                "Column %s nearly gives away the target %r. If it will not be known when you "
                "predict, leave it out with --data.drop.",
                *(some(found), target),
            )


def _bar(classes: bool) -> float:
    return _ERROR_LEFT if classes else _ERROR_LEFT**2


def _error(labels: np.ndarray, classes: bool) -> float:
    steps = np.diff(labels)
    return float(np.count_nonzero(steps) if classes else np.square(steps).sum())
