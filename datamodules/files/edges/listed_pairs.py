"""What a table says of its pairs of nodes: which are links, and which part each is in."""

from collections.abc import Sequence
from shlex import quote
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from datamodules.errors import require
from datamodules.files.columns.class_names import ANSWERS
from datamodules.files.columns.names import words
from datamodules.files.columns.split_columns import find_split, read_parts, spare_splits
from datamodules.files.edges.edge_table import EdgeTable
from datamodules.files.options import GraphOptions
from datamodules.files.tables.rows import is_number
from datamodules.files.tables.table import Table, as_text, key, keys
from datamodules.graph import ListedPairs

# In a signed network the further words mark a hostile link, and elsewhere the lack of one.
_LINKED = ANSWERS | dict.fromkeys(("pos", "positive", "link", "edge"), True)
_LINKED |= dict.fromkeys(("-1", "neg", "negative", "none", "no link", "no edge"), False)
_EXISTS = {"link", "linked", "edge", "exists", "exist", "connected", "connection", "adjacent"}
_ABSENT = {"negative", "neg"}  # a column named so is 1 for a pair that is no link
_LABELS = {"label", "labels", "y", "class", "target", "truth", "gt"}
_PERHAPS = {"interaction", "interacts", "interact", "binds", "binding", "match", "matched", "tie"}
_PERHAPS |= {"friend", "friends", "related", "click", "clicked", "bought", "purchased", "positive"}
_PERHAPS |= {"present", "observed", "outcome", "duplicate", "value", "gold", "real"}
_PERHAPS |= {"status", "sample", "pair", "existe", "existiert", "verbunden", "lien", "enlace"}
_FILLERS = {"is", "are", "has", "true", "ground", "flag"}
_MOST_SPELLINGS = 20


class PairColumns:
    """Whether each row is `linked`, its `part`, and the `roles` of the columns that say so.

    The split is read only if `links` are predicted. `fitted` is a fitted model's encoding, and
    `others` are columns with another role.
    """

    def __init__(
        self,
        edges: EdgeTable,
        options: GraphOptions,
        links: bool,
        fitted: dict[str, Any] | None,
        others: Sequence[str] = (),
    ) -> None:
        self.linked: np.ndarray | None = None
        self.part: np.ndarray | None = None
        self.roles: dict[str, str] = {}
        self.encoding: dict[str, Any] = {}
        if fitted is not None and "ends" not in fitted:  # such a model read neither
            return
        before, table, given = fitted or {}, edges.table, options.link_column
        taken = keys([*edges.ends, *others, *options.named, options.weight_column or "weight"])
        taken |= keys(column["name"] for column in before.get("edge_columns", ()))
        free = [name for name in table.header if name and key(name) not in taken]
        name = table.find(given or before.get("link_column"))
        if given is not None and fitted is None:
            name = table.name(given)
        if name := name or find_link_column(table, free, links, asks=fitted is None):
            self.linked, self.encoding["link_column"] = read_links(table, name), name
            self.roles[name] = "link or none"
        known = None if fitted is None else {"split_columns": before.get("link_split_columns", [])}
        split, used = options.split_column, [*taken, *self.roles]
        if links and (names := find_split(table, split, used, known, features=True)):
            self.part = read_parts(table, names, features=True)[0]
            self.encoding["link_split_columns"] = names
            self.roles |= dict.fromkeys(names, "split")
        spare = spare_splits(table, [*taken, *self.roles])
        self.roles |= dict.fromkeys(spare, "left out, as a split of links")

    def pairs(self, index: np.ndarray) -> ListedPairs | None:
        """Return that for the rows' ends, `index` [2, R]. A row in no part trains."""
        if self.linked is None and self.part is None:
            return None
        linked = np.ones(index.shape[1], dtype=bool) if self.linked is None else self.linked
        part = None if self.part is None else torch.from_numpy(self.part.clip(min=0))
        pairs = torch.from_numpy(index.T.astype(np.int64))
        return ListedPairs(pairs, torch.from_numpy(linked), part)


def _plain(value: str) -> str:
    """`1` for `1.0` and `1e+00`, and other text in lower case."""
    number = float(value.replace(",", ".")) if is_number(value) else None
    return value.casefold() if number is None else f"{number + 0.0:g}"


def _meanings(table: Table, name: str) -> set[str]:
    """Return a column's values if it is a link's label. A few gaps and words are then mistakes."""
    for cells in (table.stored(name).slice(0, 200), table.stored(name)):
        if len(counts := pc.value_counts(as_text(cells))) > _MOST_SPELLINGS:
            return set()
        found = [(_plain(entry["values"]), entry["counts"]) for entry in counts.to_pylist()]
        strays = {value: n for value, n in found if value and value not in _LINKED}
        if any(map(is_number, strays)) or 10 * sum(strays.values()) > len(cells):
            return set()
    return {value for value, _ in found} - {"", *strays}


def find_link_column(table: Table, free: list[str], for_links: bool, asks: bool) -> str | None:
    """Return the `free` column that says whether a row is a link at all.

    `for_links`, a label is that of the link. If it `asks`, a column that may say so is refused.
    """
    unnamed = table.header_line is None
    for name in free:
        own = {"label" if word in _ABSENT else word for word in words(name).split()} - _FILLERS
        own = own - {"type"} if own & {"sample", "pair"} else own
        if not (unnamed or (own and own <= _EXISTS | _LABELS | _PERHAPS)):
            continue
        values = _meanings(table, name)
        sure = own <= _EXISTS or (for_links and own <= _EXISTS | _LABELS)
        if sure and values <= ANSWERS.keys() and any(map(ANSWERS.get, values)):
            return name
        if {_LINKED[value] for value in values} != {True, False}:
            continue
        lacking = min(value for value in values if _LINKED[value] == is_inverted(name))
        signed = unnamed and not values <= ANSWERS.keys()
        require(
            not asks or signed or not (for_links or own <= _EXISTS | _LABELS),
            f"{table.path}: are the rows with {lacking!r} in column {name!r} links? If they are "
            f"not, give --data.link_column {quote(name)}. If they are, give --data.categorical "
            f"{quote(name)} to keep the column as a feature, or --data.drop {quote(name)}.",
        )
    return None


def read_links(table: Table, name: str) -> np.ndarray:
    """Return [R]: whether each row is a link."""
    fault = "the label must be 1 for a link or 0 for none, not {!r}.".format
    linked = table.decode(name, lambda cell: _LINKED.get(_plain(cell)), fault)
    return linked.astype(bool) ^ is_inverted(name)


def is_inverted(name: str) -> bool:
    return bool(_ABSENT & set(words(name).split()))
