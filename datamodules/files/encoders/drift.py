"""Compare a new table's columns with those that a model was trained on.

An encoding's `seen` describes its column in round numbers, so that it holds no row's value: the
`rows`, the share of them that is `filled`, and either the share of those that is `known`, for
categories and text, or what `_describe_numbers` gives. Older encodings have only their scaling.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from torch import Tensor

from datamodules.errors import some
from datamodules.files.columns.numbers import numbers, unit_of
from datamodules.files.encoders import categories
from datamodules.files.encoders.features import Encoding, width
from datamodules.files.tables.table import Table, in_threads, mask

log = logging.getLogger(__name__)

_SAMPLE = 20_000
_FEW = 10  # rows, any of which may be unusual by chance
_SHOWN = 8
_TENSOR_COLUMNS = 128


class Finding(NamedTuple):
    """How a column differs, as the end of a sentence about it."""

    severe: bool
    what: str


def record(table: Table, encodings: Sequence[Encoding], x: Tensor) -> list[Encoding]:
    """Return the encodings with what was `seen` in this table, whose features are `x`."""

    def seen(encoding: Encoding, block: np.ndarray) -> dict[str, Any]:
        name = encoding["name"]
        if "fill" in encoding:
            unit = unit_of(table, name)
            return _describe_numbers(numbers(table, name)) | ({"unit": unit} if unit else {})
        filled, known = _coverage(table, name, block)
        rows = len(table)
        return {"rows": rows, "filled": _share(filled, rows), "known": _share(known, filled)}

    found = in_threads(lambda pair: seen(*pair), _blocks(encodings, x))
    return [encoding | {"seen": own} for encoding, own in zip(encodings, found, strict=True)]


def check(table: Table, encodings: Sequence[Encoding], x: Tensor) -> list[str]:
    """Warn of the columns that have shifted, and return a sentence for each that is unusable."""

    def compare(encoding: Encoding, block: np.ndarray) -> Finding | None:
        name, seen = encoding["name"], encoding.get("seen", {})
        if "fill" not in encoding:
            return _compare_words(table, encoding, block)
        if (unit := unit_of(table, name)) and unit != seen.get("unit", unit):
            return Finding(True, f"is in {unit}, but was in {seen['unit']} in training")
        return _compare_numbers(numbers(table, name), encoding)

    found = [compare(*pair) for pair in _blocks(encodings, x)] if len(table) else []
    return _report(table.path, zip((repr(e["name"]) for e in encodings), found, strict=False))


def record_tensor(x: Tensor) -> list[Encoding]:
    """Describe the columns of `x` [N, D]; of a wide one, some from all along it."""
    chosen = range(0, x.size(1), x.size(1) // _TENSOR_COLUMNS + 1)
    encodings = []
    for place, values in zip(chosen, _some_rows(x, chosen), strict=True):
        mean, scale = float(f"{values.mean():.6g}"), float(f"{values.std() or 1:.2g}")
        if len(values) > 1 and not np.isin(values, (0, 1)).all():
            seen = _describe_numbers(values)
            encodings.append({"place": place, "fill": mean, "scale": scale, "seen": seen})
    return encodings


def check_tensor(x: Tensor, encodings: Sequence[Encoding]) -> list[str]:
    """Do what `check` does, for what `record_tensor` has described."""
    places = [encoding["place"] for encoding in encodings]
    findings = map(_compare_numbers, _some_rows(x, places), encodings)
    return _report("x", zip(map(str, places), findings, strict=True))


def _some_rows(x: Tensor, columns: Sequence[int]) -> np.ndarray:
    return x[:: len(x) // _SAMPLE + 1][:, list(columns)].T.double().contiguous().numpy()


def _report(place: object, findings: Iterable[tuple[str, Finding | None]]) -> list[str]:
    """Warn of the mild findings on these columns, and return the severe ones as sentences."""
    found = [(name, finding) for name, finding in findings if finding is not None]
    if mild := [f"{name} {finding.what}" for name, finding in found if not finding.severe]:
        log.warning("%s has shifted since training: %s.", place, some(mild, _SHOWN))
    severe = [(name, finding.what) for name, finding in found if finding.severe]
    sentences = [f"{place}: column {name} {what}." for name, what in severe[:_SHOWN]]
    if rest := [name for name, _ in severe[_SHOWN:]]:
        sentences.append(f"The same goes for {some(rest, 40)}.")
    return sentences


def _blocks(encodings: Sequence[Encoding], x: Tensor) -> list[tuple[Encoding, np.ndarray]]:
    blocks = np.split(x.numpy(), np.cumsum([width(e) for e in encodings])[:-1], axis=1)
    return list(zip(encodings, blocks, strict=True))


def _share(part: int, whole: int) -> float:
    return float(f"{part / max(whole, 1):.2g}")


def _coverage(table: Table, name: str, block: np.ndarray) -> tuple[int, int]:
    """Count the rows that are filled, and those that have a known category or word."""
    return int(mask(pc.not_equal(table.cells(name), "")).sum()), int(block.any(1).sum())


def _describe_numbers(values: np.ndarray) -> dict[str, Any]:
    """Return the `range` of the values, and the `least` and the `usual` sizes of those not 0."""
    rows, gaps = len(values), np.isnan(values)
    values = values[~gaps] if gaps.any() else values
    seen: dict[str, Any] = {"rows": rows, "filled": _share(len(values), rows)}
    if not len(values):
        return seen
    low, high = float(values.min()), float(values.max())
    step = _power_of_ten((high - low) / 2 or abs(low) or 1)
    seen["range"] = [math.floor(low / step) * step, math.ceil(high / step) * step]
    sizes = np.abs(values[:: len(values) // _SAMPLE + 1])
    if len(sizes := sizes[sizes > 0]) and (low, high, sizes.min()) != (0, 1, 1):
        least = float(np.abs(values).min(where=values != 0, initial=np.inf))
        seen["least"] = math.floor(least / _power_of_ten(least)) * _power_of_ten(least)
        seen["usual"] = [float(f"{size:.1g}") for size in np.quantile(sizes, [0.1, 0.5, 0.9])]
    return seen


def _power_of_ten(size: float) -> float:
    return 10.0 ** max(math.floor(math.log10(size)), -300)


def _compare_gaps(filled: int, rows: int, seen: dict[str, Any]) -> Finding | None:
    share = seen.get("filled", 1.0)
    if not filled:  # a column that had gaps may well have one in a single row, or in a few
        by_chance = (1 - share) ** rows >= 0.05 and share <= 0.5
        return None if by_chance or (rows == 1 and share < 1) else Finding(True, "is blank")
    if "filled" not in seen or rows * share < _FEW or filled > rows * share / 2:
        return None
    what = f"is blank in {1 - filled / rows:.0%} of the rows, against {1 - share:.0%} in training"
    return Finding(filled <= rows * share / 10, what)


def _compare_words(table: Table, encoding: Encoding, block: np.ndarray) -> Finding | None:
    seen, (filled, known) = encoding.get("seen", {}), _coverage(table, encoding["name"], block)
    gaps = _compare_gaps(filled, len(table), seen)
    if known == filled or (gaps and gaps.severe):
        return gaps
    whole = "categories" in encoding and "more" not in encoding
    expected = filled * seen.get("known", float(whole))
    lost = expected >= _FEW / 2 and known < expected / 2
    if not (lost or whole):
        return gaps
    if "categories" not in encoding:
        share = f"{1 - known / filled:.0%} of its texts"
        return Finding(True, f"has no word that the model knows in {share}")
    new = some(map(repr, sorted(categories.places(table, encoding)[1])), 3)
    share = f"{filled - known:,} of {filled:,} rows"
    return Finding(lost, f"has new categories, which count as blank, in {share} ({new})")


def _compare_numbers(values: np.ndarray, encoding: Encoding) -> Finding | None:
    """Compare a column with its encoding's `seen`, and with its `centre` and `scale`."""
    seen, rows = encoding.get("seen", {}), len(values)
    values = values[~np.isnan(values)]
    gaps = _compare_gaps(len(values), rows, seen)
    if not len(values) or (gaps and gaps.severe):
        return gaps
    values = values[:: len(values) // _SAMPLE + 1]
    scaled = np.arcsinh(values / encoding["log"]) if "log" in encoding else values
    deviations = (scaled - encoding["fill"]) / encoding["scale"]
    far = _far(values, seen) if "range" in seen else _far_by_scaling(scaled, encoding)
    if 2 * far.sum() > len(values) or _in_other_units(values, seen):
        was = "" if "range" not in seen else ", which is about {:g} to {:g}".format(*seen["range"])
        middle = f"its middle value is {np.median(values):g}"
        return Finding(True, f"lies mostly far outside the training range{was}: {middle}")
    if far.mean() > 0.02:
        return Finding(False, f"is far outside the training range in {far.mean():.0%} of the rows")
    if abs(shift := deviations.mean()) > 0.5 + 3 / math.sqrt(len(values)):
        way = "higher" if shift > 0 else "lower"
        return Finding(False, f"is {abs(shift):.1f} standard deviations {way}")
    return gaps


def _far(values: np.ndarray, seen: dict[str, Any]) -> np.ndarray:
    """Beyond the range by its own width, or well below its least size. Few rows get more room."""
    (low, high), few = seen["range"], len(values) < _FEW
    room = (high - low or abs(high) or 1) * (2 if few else 1)
    least = seen.get("least", 0) / (5 if few else 1.5)
    if low >= (high - low) / 10 and low > 0 and not few:  # it never came near 0
        small = values < least
    else:  # 0 is no other unit of anything
        small = (np.abs(values) < least) & (values != 0) & (low > 0 or not few)
    return (values < low - room) | (values > high + room) | small


def _far_by_scaling(scaled: np.ndarray, encoding: Encoding) -> np.ndarray:
    centre, scale, few = encoding["centre"], encoding["scale"], len(scaled) < _FEW
    shrunk = (np.abs(scaled) < abs(centre) / 20) & (abs(centre) > 2 * scale) & (not few)
    return (np.abs(scaled - centre) > (20 if few else 6) * scale) | shrunk


def _in_other_units(values: np.ndarray, seen: dict[str, Any]) -> bool:
    """A long tail makes any range wide, but a table as long as the training's is not all tail."""
    sizes = np.abs(values[values != 0])
    if "usual" not in seen or len(sizes) < np.clip(seen["rows"] * seen["filled"] / 4, 20, 1000):
        return False
    (small, usual, large), middle = seen["usual"], np.median(sizes)
    return bool(middle > max(8 * usual, 2 * large) or middle < min(usual / 8, small / 2))
