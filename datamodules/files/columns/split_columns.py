"""Find a table's split: a column of train, val and test under any name, or a mask for each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from datamodules.errors import UsageError, require, some
from datamodules.files.columns.names import as_flag, words
from datamodules.files.columns.numbers import GAPS, TRUTH
from datamodules.files.tables.table import TEXT, Table, coded, key, text_cells
from datamodules.graph import Split

_NAMES = (
    ("train", "training", "trn"),
    ("val", "valid", "validation", "validate", "dev"),
    ("test", "testing", "tst"),
)
_BARE = {name: part for part, names in enumerate(_NAMES) for name in names}
_SETS = ("", *(mark + word for mark in ("", " ", "_", "-") for word in ("set", "data")))
PART = {name + suffix: part for name, part in _BARE.items() for suffix in _SETS}
_NO_PART = {*GAPS, "unlabeled", "unlabelled", "unused", "unassigned"}
# These show a column to be a split, but could mean validation or test.
_HELD_OUT = {"holdout", "hold-out", "hold_out", "heldout", "held-out", "held_out", "eval"}
_MASK = re.compile(
    r"(?P<before>(is|in|mask|split|subset|(used? )?for|used in|is in) )?"
    rf"(?P<part>{'|'.join(_BARE)})(?P<after> ?(mask|set|flag|split|idx|index|node)s?)?"
    r"( (?P<number>\d+))?"
)
_PLAIN = text_cells([*PART, *_NO_PART, *_HELD_OUT])


def find_split(
    table: Table,
    given: str | None = None,
    taken: Iterable[str] = (),
    fitted: dict[str, Any] | None = None,
    features: bool = False,
) -> list[str]:
    """Return the column or the masks that hold the split: as `given`, or any that are not `taken`.

    `fitted` is a model's encoding, whose `split_columns` this function once returned. If the other
    columns are `features`, a refusal offers the options that name those.
    """
    free = list(filter(None, table.others(taken)))
    if given is not None and (fitted is None or table.find(given)):
        name = table.name(given)
        return [name] if name not in (masks := _masks(table, [name, *free])) else masks
    if fitted is not None and "split_columns" not in fitted:  # such a model knew only this name
        named = [name for name in free if key(name) == "split"]
        return [name for name in named if table.counts(name, str.casefold).keys() & _NAMES[0]]
    found = [name for name in free if _names_parts(table, name)]
    for usual in (*(fitted or {}).get("split_columns", ()), "split"):
        if (own := table.find(usual)) is not None and own in found:
            return [own]
    masks = _masks(table, free)
    if fitted is not None:  # predicting needs no split, so nothing is asked
        return found[:1] or (masks if len(masks) > 1 or masks == fitted["split_columns"] else [])
    readings = [[name] for name in found] + [masks] * (len(masks) > 1)
    if not readings:
        _refuse_doubtful(table, free, masks, features)
    elif len(readings) > 1:
        first, *rest = (read_parts(table, names, features) for names in readings)
        require(
            all(np.array_equal(first, parts) for parts in rest),
            f"{table.path}: {some(repr(names[0]) for names in readings)} each hold a split. "
            f"Choose one, as with --data.split_column {found[0]!r}.",
        )
    return found[:1] or masks


def spare_splits(table: Table, taken: Iterable[str]) -> list[str]:
    """Return the columns beside the chosen split that also hold one, and so are no features."""
    free = list(filter(None, table.others(taken)))
    return [name for name in free if _names_parts(table, name)] + _masks(table, free)


def _refuse_doubtful(table: Table, free: list[str], masks: list[str], features: bool) -> None:
    if masks:
        raise UsageError(
            f"{table.path}: column {masks[0]!r} could be the split. If it is, give "
            f"--data.split_column {masks[0]!r}. {_if_no_split(masks[0], features)}"
        )
    for name in (name for name in free if words(name) == "split"):
        require(
            len(values := table.counts(name)) < 2 or values.keys() - {"-1", "0", "1", "2", "3"},
            f"{table.path}: column {name!r} could be a split, but its numbers do not say which "
            f"part is which. Write train, val and test. {_if_no_split(name, features)}",
        )


def _if_no_split(name: str, features: bool) -> str:
    if not features:
        return "To draw a split instead, give --data.split random."
    return (
        f"If it is no split, keep it as a feature with --data.categorical {as_flag([name])}, or "
        f"leave it out with --data.drop {as_flag([name])}."
    )


def _names_parts(table: Table, name: str) -> bool:
    """A few other words among the parts are mistakes. Many make it a feature, as of transport."""
    if table.stored(name).type != TEXT:
        return False
    opening, named = table.cells(name).slice(0, 200), words(name) == "split"
    plain = pc.sum(pc.is_in(pc.ascii_lower(opening), _PLAIN)).as_py() or 0
    if not named and 5 * plain <= len(opening):
        return False
    counts = table.counts(name, lambda cell: "" if cell.casefold() in _NO_PART else cell.casefold())
    parts = {PART[value] for value in counts if value in PART}
    strays = counts.keys() - PART.keys()
    if named:
        return bool(parts)
    # Beside test and prod, dev is a stage of software.
    staged = 0 not in parts and ("dev" in counts or not strays)
    few = len(strays) <= 1 or 5 * sum(counts[value] for value in strays) < counts.total()
    return len(parts | (strays & _HELD_OUT)) > 1 and bool(parts) and few and not staged


def _named_as_masks(names: Iterable[str]) -> dict[str, re.Match[str]]:
    return {name: found for name in names if (found := _MASK.fullmatch(words(name)))}


def _masks(table: Table, free: Sequence[str]) -> list[str]:
    """A bare `train` or `test` is a mask only beside another that it does not overlap."""
    named = _named_as_masks(free)
    flags = {name: flags for name in named if (flags := _flags(table, name)) is not None}
    if marked := [name for name in flags if named[name]["before"] or named[name]["after"]]:
        # A lone `is_valid` that holds for every row parts nothing.
        return marked if len(marked) > 1 or np.ptp(flags[marked[0]]) else []
    parts = {PART[named[name]["part"]] for name in flags}
    apart = 0 in parts and len(parts) == len(flags) > 1 and np.max(sum(flags.values())) <= 1
    return list(flags) if apart else []


def _flags(table: Table, name: str) -> np.ndarray | None:
    codes, values = coded(table.cells(name))
    truth = [TRUTH.get(value.casefold() or "0") for value in values]
    return None if None in truth else np.array(truth, dtype=np.int8)[codes]


def read_parts(table: Table, names: Sequence[str], features: bool = False) -> np.ndarray:
    """Return [K, R] for K splits: 0, 1 or 2 for train, val or test, and −1 for none of them."""
    if not (masks := _named_as_masks(names)) or _flags(table, names[0]) is None:
        return _read_column(table, names[0], features)[None]
    by_number: dict[int, dict[int, str]] = defaultdict(dict)
    for name, found in masks.items():
        by_number[int(found["number"] or 0)][PART[found["part"]]] = name
    return np.stack([_read_masks(table, by_number[number]) for number in sorted(by_number)])


def _read_column(table: Table, name: str, features: bool) -> np.ndarray:
    parts = PART | dict.fromkeys(_NO_PART, -1)
    remedy = f"Correct column {name!r}."
    remedy += f" {_if_no_split(name, features)}" * (features or words(name) != "split")
    return table.decode(
        name,
        lambda cell: parts.get(cell.casefold()),
        lambda cell: f"the split must be train, val, test or blank, not {cell!r}. {remedy}",
    ).astype(np.int8)


def _read_masks(table: Table, masks: dict[int, str]) -> np.ndarray:
    parts = np.full(len(table), -1, dtype=np.int8)
    for part, name in masks.items():
        chosen = _flags(table, name) == 1
        if (twice := chosen & (parts >= 0)).any():
            row = int(twice.argmax())
            both = f"both {masks[parts[row]]!r} and {name!r} are set."
            raise table.error(row, f"{both} A row may be in one part only.")
        parts[chosen] = part
    # The rows in no mask are for training if that has no mask, and else for testing.
    if 0 not in masks or 2 not in masks:
        parts[parts < 0] = 2 if 0 in masks else 0
    return parts


def read_splits(table: Table, names: Sequence[str], features: bool = False) -> list[Split]:
    """Return the rows' numbers in each split that the columns from `find_split` hold."""
    splits = torch.from_numpy(read_parts(table, names, features)) if names else ()
    return [Split(*((parts == part).nonzero()[:, 0] for part in range(3))) for parts in splits]
