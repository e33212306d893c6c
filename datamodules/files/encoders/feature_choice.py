"""Decide what each column is that has no other role: numbers, categories, text, or nothing."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from functools import partial

import numpy as np
import pyarrow.compute as pc

from datamodules.errors import UsageError, require, some
from datamodules.files.columns import leaks, vectors
from datamodules.files.columns.class_names import meaning
from datamodules.files.columns.names import plain, words
from datamodules.files.columns.numbers import is_numeric, numbers, sample, unit_of
from datamodules.files.encoders import categories, text_features
from datamodules.files.encoders.features import Encoding, fit_numbers, width
from datamodules.files.options import ColumnOptions
from datamodules.files.tables.table import TEXT, Table, coded, in_threads

log = logging.getLogger(__name__)

_COUNTER = "left out, as counting the rows"
_LISTED = 40
# Whole numbers under these names stand for something, and measure nothing.
_CODES = re.compile(
    r"(^| )(id|osmid|geoid|zip|zipcode|postcode|(zip|post|postal) code|(tele)?phone( number)?)$|"
    r"^(user|customer|account|client|member|employee|patient|student|order|item) ?(id|number)$"
)
_IDENTIFYING = re.compile(
    r"(^| )(id|uuid|guid|key|name|surname|username|handle|address|street|e?mail|(tele)?phone|"
    r"mobile|url|ssn|iban|isbn|doi|no|nr)( number| \d)?$|^(index|idx|row|unnamed 0)$|"
    + _CODES.pattern
)
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2(\d\d){1,2})([ T]\d\d?:.*)?")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")


class FeatureChoice:
    """Decides, from all rows, how each of a table's columns that is not `taken` is encoded.

    Args:
        targets: The rows' labels, by which a sorted table's counter is known.
        edges: There are many edges, so those get no text and no column that is the same throughout.
        needed: Whether there is nothing to learn from but this table's columns.

    Attributes:
        table: The table, with a column for each entry of its vectors.
        roles: What became of each column.
        faults: Why a column could not be read.
    """

    def __init__(
        self,
        table: Table,
        taken: Container[str],
        options: ColumnOptions,
        targets: list[leaks.Target],
        edges: bool,
        needed: bool,
    ) -> None:
        self._options, self._targets, self._edges = options, targets, edges
        self.faults: dict[str, str] = {}
        self.table = self._spread(table, [name for name in table.header if name not in taken])
        # Sorted, so that the order of the columns does not change the model.
        free = {name for name in self.table.header if name not in taken and name not in self.faults}
        names = sorted(free, key=lambda name: (name.casefold(), name))
        decided = dict(zip(names, in_threads(self._decide, names), strict=True))
        self.roles = {name: role for name, (role, _) in decided.items()}
        self.encodings = []
        for name, (role, encoding) in decided.items():
            if role == "text" and not edges:
                encoding = text_features.fit(self.table, name, options.text_model_name)
            if encoding is not None:
                self.encodings.append(encoding)
            elif not role.startswith("left out"):
                self.roles[name] = f"left out, as {role} that cannot be used"
        # A table's only column is meant as its feature, even if that runs 1, 2, 3.
        counters = [name for name, role in self.roles.items() if role == _COUNTER]
        for name in counters if needed and not self.encodings else ():
            leaky = leaks.counts_sorted_rows(name, numbers(self.table, name), self._targets)
            if not leaky and (encoding := fit_numbers(self.table, name, [])):
                self.roles[name] = "numbers"
                self.encodings.append(encoding)

    def _spread(self, table: Table, free: list[str]) -> Table:
        found = {}
        for name in filter(None, free):
            asked = self._options.role_of(name)
            wanted = asked == "numbers" or not (asked or _IDENTIFYING.search(words(name)))
            if wanted and vectors.holds_vectors(table, name):
                try:
                    found[name] = vectors.read(table, name)
                except UsageError as error:
                    self.faults[name] = str(error)
        return vectors.with_entries(table, found)

    def _decide(self, name: str) -> tuple[str, Encoding | None]:
        table, asked, gaps = self.table, self._options.role_of(name), self._options.gaps
        role = asked or (_role(table, name, gaps) if name else "left out")
        if self._edges and role in ("numbers", "categories") and _is_constant(table, name):
            return "left out, as constant", None
        if role == "categories":
            encoding = categories.fit(table, name, asked=bool(asked))
            return role if encoding else "left out, as too varied", encoding
        if role != "numbers":
            return role, None
        try:
            values = numbers(table, name, gaps)
            counts = leaks.is_counter(name, values)
            if not asked and (counts or leaks.counts_sorted_rows(name, values, self._targets)):
                return _COUNTER, None
            return role, fit_numbers(table, name, gaps)
        except UsageError as error:
            self.faults[name] = str(error)
            return role, None

    def notes(self) -> list[str]:
        """Return a line for each role. A vector is named once, with its number of entries."""
        about = {encoding["name"]: _about(self.table, encoding) for encoding in self.encodings}
        sizes = Counter((role, vectors.whole_name(name)) for name, role in self.roles.items())
        listed: dict[str, dict[str, str]] = defaultdict(dict)
        for name, role in self.roles.items():
            size = sizes[role, whole := vectors.whole_name(name)]
            name, more = (whole, f"{size:,} entries") if size > 1 else (name, about.get(name))
            listed[role][name] = (name or "a column without a name") + f" ({more})" * bool(more)
        order = sorted(listed, key=lambda role: role.startswith("left out"))
        return [f"  {role}: {some(listed[role].values(), _LISTED)}" for role in order]

    def refuse_copies(self, targets: list[leaks.Target], rows: np.ndarray | None = None) -> None:
        """Refuse a copy of a target, unless the user has named it as a feature.

        If the targets are another table's, `rows` has this one's row, or −1, for each of theirs.
        """
        usable = {e["name"]: e for e in self.encodings if "fill" in e or "categories" in e}
        ordered = {name for name, encoding in usable.items() if "fill" in encoding}
        columns = {name: partial(self._values, name, name in ordered) for name in usable}
        for target in targets:
            own = target.rows if rows is None else rows[target.rows]
            target = target._replace(rows=own[own >= 0], labels=target.labels[own >= 0])
            copies, strong = leaks.find_copies(columns, ordered, target)
            if unasked := [name for name in copies if not self._options.role_of(name)]:
                raise self._copied(unasked, ordered, target.name)
            if copies or strong:
                log.warning(
                    "Column %s nearly gives away the target %r. If it will not be known when you "
                    "predict, leave it out %s.",
                    *(some(map(repr, copies + strong)), target.name, self._options.how_to_drop([])),
                )

    def _values(self, name: str, numeric: bool, rows: np.ndarray) -> np.ndarray:
        if numeric:
            return numbers(self.table, name)[rows]
        codes, cells = coded(self.table.cells(name).take(rows))
        places: dict[str, float] = {"": np.nan}
        return np.array([places.setdefault(meaning(cell), len(places)) for cell in cells])[codes]

    def _copied(self, names: list[str], ordered: set[str], target: str) -> UsageError:
        kinds = {"numeric": [n for n in names if n in ordered]}
        kinds["categorical"] = [n for n in names if n not in ordered]
        keep = [self._options.flag(kind, own) for kind, own in kinds.items() if own]
        return UsageError(
            f"{self.table.path}: column {some(map(repr, names))} repeats the target {target!r}, so "
            f"any score would be nearly perfect. Leave it out with "
            f"{self._options.flag('drop', names)}. If it will be known when you predict, keep it "
            f"with {' '.join(keep)}."
        )


def refuse_faults(tables: Iterable[FeatureChoice], options: ColumnOptions) -> None:
    """Name every column that cannot be read in one message, with the flag that leaves them out."""
    faults = sorted(pair for features in tables for pair in features.faults.items())
    names, several = [name for name, _ in faults], len(faults) > 1
    lines = [f"{len(names):,} columns cannot be read: {some(map(repr, names), _LISTED)}."] * several
    them, joint = ("them", "\n") if several else ("it", " ")
    remedy = (
        f"Or leave {them} out {options.how_to_drop(names)}, or read {them} as categories "
        f"with {options.flag('categorical', names)}."
    )
    require(not faults, joint.join([*lines, *(message for _, message in faults[:10]), remedy]))


def _role(table: Table, name: str, gaps: list[str]) -> str:
    said = words(name)
    named = bool(_IDENTIFYING.search(said))
    if table.stored(name).type != TEXT and not named and is_numeric(table, name):
        return "numbers"
    cells = sample(table, name, gaps)
    if not cells:
        return "left out, as empty"
    varied = len(set(cells)) > 0.9 * len(cells)
    naming = named and not any(map(_FRACTION.fullmatch, cells))
    if naming and varied:
        return "left out, as only naming a row"
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in cells) > len(cells):
        return "left out, as dates"
    if not (naming and _CODES.search(said)) and is_numeric(table, name, gaps):
        return "numbers"
    if not named and text_features.is_prose(said, cells):
        return "text"
    counts = table.counts(name, plain)
    if 2 * len(counts) > counts.total():
        return "left out, as only naming a row" if named or varied else "left out, as too varied"
    return "categories"


def _is_constant(table: Table, name: str) -> bool:
    return pc.all(pc.equal(table.cells(name), table.cell(name, 0))).as_py() if len(table) else True


def _about(table: Table, encoding: Encoding) -> str:
    if "fill" in encoding:
        gaps = int(np.isnan(numbers(table, encoding["name"])).sum())
        unit = unit_of(table, encoding["name"])
        about = [f"in {unit}"] * bool(unit) + ["log scale"] * ("log" in encoding)
        return ", ".join(about + [f"{gaps:,} filled"] * bool(gaps))
    if "categories" in encoding:
        return "the commonest " * ("more" in encoding) + str(width(encoding))
    return f"{encoding.get('model', 'TF-IDF')}, {width(encoding):,} features"
