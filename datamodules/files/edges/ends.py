"""Choose the two columns that are an edge's ends, from their names and a sample of their cells."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from datamodules.files.edges import end_names as named
from datamodules.files.tables.matching import positions
from datamodules.files.tables.rows import is_number
from datamodules.files.tables.table import Cells, Table, sampled, text_cells

Reading = tuple[str, str]
FEW_ROWS = 10  # too few to show a pattern
_MOST_COLUMNS = 12  # that are compared with each other
_GLANCE = 200
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?:\d\d)([ T:]\d.*)?")
_YEAR = re.compile(r"(19|20)\d\d")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*")
_WHOLE = re.compile(r"(\d{1,18})(\.0+)?")
_TIMESTAMPS = range(6 * 10**8, 22 * 10**8)


class _Column:
    """A column's cells, in short runs from all along it."""

    def __init__(self, table: Table, name: str) -> None:
        self.name, self._table = name, table

    @cached_property
    def cells(self) -> list[str]:
        cells = self._table.stored(self.name).slice(self._table.header_line is None)
        return list(filter(None, sampled(cells, runs=400)))

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells)

    def mostly(self, pattern: re.Pattern[str]) -> bool:
        opening = self.cells[:_GLANCE]
        return 2 * sum(bool(pattern.fullmatch(cell)) for cell in opening) > len(opening)

    @cached_property
    def numeric(self) -> bool:
        return all(map(is_number, self.cells[:_GLANCE]))

    @cached_property
    def span(self) -> tuple[int, int] | None:
        """The least and the greatest, if all are whole numbers."""
        found = [_WHOLE.fullmatch(value) for value in self.values] if self.numeric else []
        numbers = [int(match[1]) for match in found if match]
        return (min(numbers), max(numbers)) if found and len(numbers) == len(found) else None

    @property
    def distinct(self) -> bool:
        return len(self.values) == len(self.cells)

    @property
    def may_hold_ids(self) -> bool:
        if named.is_measure(self.name) or (len(self._table) > 1 and not self.cells):
            return False
        return not (self.mostly(_DATE) or self.mostly(_FRACTION))

    def is_like(self, other: "_Column") -> bool:
        """Whether two columns draw on the same ids. Any small numbers overlap, so ranges decide."""
        if self.span and other.span:
            (low, high), (other_low, other_high) = self.span, other.span
            shared = min(high, other_high) - max(low, other_low)
            return 2 * shared > max(high, other_high) - min(low, other_low)
        shared = len(self.values & other.values)
        fewest = min(len(self.values), len(other.values))
        return not self.numeric and shared >= max(1, min(FEW_ROWS, fewest / 5))


def find_ends(table: Table, free: Sequence[str], ids: Cells | None) -> list[Reading]:
    """Return the ways to read the table, the likeliest first. There may be none, or several.

    Two or more columns must be `free` of other roles. `ids` are the nodes', if a table gives them.
    """
    columns = {name: _Column(table, name) for name in free}
    pairs = [] if table.header_line is None else named.named_pairs(free)
    if len(free) == 2:
        if len(table.header) > 2 and not pairs and any(c.mostly(_DATE) for c in columns.values()):
            return []
        return [pairs[0].ends if pairs else (free[0], free[1])]
    sure = [p.ends for p in pairs if p.sure and not _are_times(columns, p.ends)]
    if len(sure) > 1 and ids is not None:
        sure = [ends for ends in sure if all(_held(columns[end], ids) for end in ends)] or sure
    if sure:
        # A pair with far fewer values than another may hold the ends' types.
        sizes = [len(columns[ends[0]].values) for ends in sure] if len(sure) > 1 else [0]
        return [sure[0], *(ends for ends, n in zip(sure, sizes, strict=True) if n > 3 * sizes[0])]
    paired = {end for pair in pairs if pair.likely for end in pair.ends}
    times = {end for pair in pairs if _are_times(columns, pair.ends) for end in pair.ends}
    looked_at = [n for place, n in enumerate(free) if place < _MOST_COLUMNS or n in paired]
    rest = [columns[name] for name in looked_at if name not in times and columns[name].may_hold_ids]
    if ids is not None and len(held := [c for c in rest if _held(c, ids)]) > 1:
        rest = held
    if len(rest) < 2:  # then fractions are ids, as those of arXiv are
        rest = [c for c in columns.values() if not (named.is_measure(c.name) or c.mostly(_DATE))]
        return [_names(*rest[:2])] if len(rest) > 1 else []
    if len(rest) > 2 and rest[0].distinct:
        first, second, third = rest[:3]
        by_name = named.is_own_id(first.name) and not named.is_kin(second.name)
        beside_a_pair = named.two_kinds(second.name, third.name) or second.is_like(third)
        if by_name or (len(table) >= FEW_ROWS and beside_a_pair and not first.is_like(second)):
            rest = rest[1:]
        elif len(table) >= FEW_ROWS and beside_a_pair:
            return [_names(first, second), _names(second, third)]
    return _by_names(rest, pairs) or _by_cells(rest)


def _names(first: _Column, second: _Column) -> Reading:
    return first.name, second.name


def _held(column: _Column, ids: Cells) -> bool:
    found = positions(text_cells(column.cells[:_GLANCE]), ids) >= 0
    return bool(2 * np.count_nonzero(found) > len(found))


def _are_times(columns: dict[str, _Column], ends: Reading) -> bool:
    """`from` and `to` also bound a period. As the first two columns, numbers are ids."""
    if not {"from", "start"} & set(named.kind_of(ends[0]).split()):
        return False
    first = columns[ends[0]]
    if named.kind_of(first.name) != first.name.casefold() or first.name in list(columns)[:2]:
        return first.mostly(_DATE)
    stamps = first.span is not None and all(n in _TIMESTAMPS for n in first.span)
    return stamps or first.mostly(_DATE) or first.mostly(_YEAR)


def _by_names(rest: list[_Column], pairs: list[named.Pair]) -> list[Reading]:
    columns, leading = {c.name: c for c in rest}, _names(*rest[:2])
    pairs = [pair for pair in pairs if set(pair.ends) <= columns.keys()]
    for pair in pairs:
        if set(pair.ends) == set(leading):
            return [pair.ends]
    found: dict[tuple[int, ...], Reading] = {}
    for pair in sorted(pairs, key=lambda pair: list(columns).index(pair.ends[0])):
        first, second = (columns[end] for end in pair.ends)
        if pair.likely or leading[0] in pair.ends or (not first.numeric and first.is_like(second)):
            # The ends' ids and their names are one reading.
            found.setdefault((len(first.values), len(second.values)), pair.ends)
    readings = list(found.values())
    apart = not {*leading} & {end for ends in readings for end in ends}
    if apart and (named.two_kinds(*leading) or named.is_kin(leading[1])):
        return [leading, *readings]
    return readings or [own for own in combinations(columns, 2) if named.are_actor_and_thing(*own)]


def _by_cells(rest: list[_Column]) -> list[Reading]:
    first, second, *others = rest
    leading = _names(first, second)
    if not others or first.is_like(second):
        return [leading]
    alike = [(a, b) for a, b in combinations(rest, 2) if a.is_like(b)]
    if worded := [_names(a, b) for a, b in alike if not a.numeric]:
        # In a triple, the relation stands between two columns that share their ids.
        return worded[:1] if worded[0][0] == first.name else [leading, worded[0]]
    fewer, more = sorted((first, second), key=lambda column: len(column.values))
    third = others[0]
    if len(third.cells) >= FEW_ROWS and len(third.values) > 3 * len(fewer.values):
        relation = fewer is second and not fewer.numeric
        if (more, third) in alike and relation:
            return [_names(first, third)]
        triple = fewer.name.startswith("column ") or (len(rest) == 3 and not third.distinct)
        if (more, third) in alike or (relation and triple and not third.numeric):
            return [leading, _names(more, third)]
    return [leading]
