"""A table's column of SMILES as a collection of graphs."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from datamodules.chemistry.codes import ATOM_CATEGORIES, BOND_CATEGORIES
from datamodules.errors import UsageError, some
from datamodules.files.columns.repeats import group_keys
from datamodules.files.encoders import smiles
from datamodules.files.tables import Table
from datamodules.graph import GraphCollection

log = logging.getLogger(__name__)


def parse_column(
    table: Table, column: str, cip: bool = False, keep: bool = True, grouped: bool = False
) -> dict[str, Any]:
    """Return the fields of `GraphCollection` that hold the molecules. See `smiles` for options.

    With `grouped`, the spellings of one molecule are duplicates.
    """
    strings = table.column(column)
    smiles.check_sizes(strings, table.where)
    fields: dict[str, Any] = smiles.to_graphs(strings, cip, keep, keys=grouped)
    if not fields["ptr"][-1]:
        first = some(_named(table, strings, range(min(len(table), 3))))
        raise UsageError(f"{table.path}: nothing in column {column!r} parses as SMILES: {first}.")
    if grouped:
        keys = [own.tobytes().hex() if own.any() else "" for own in fields["keys"].numpy()]
        fields |= {"keys": keys, "groups": group_keys(keys)}
    return fields


def _named(table: Table, strings: Sequence[str], rows: Iterable[int]) -> list[str]:
    return [f"{table.place(row)} ({strings[row][:40]!r})" for row in rows]


def collect(
    table: Table, column: str, scaffolds: Callable[[Sequence[str]], Tensor], **fields: Any
) -> GraphCollection:
    """Join the fields of `parse_column` with the others, and report the rows that do not parse."""
    strings = table.column(column)
    fields |= {"node_categories": ATOM_CATEGORIES, "edge_categories": BOND_CATEGORIES}
    graphs = GraphCollection(**fields, scaffolds=partial(scaffolds, strings))
    failed = (graphs.ptr.diff() == 0).nonzero()[:, 0].tolist()
    lines = _named(table, strings, failed)
    if sum(bool(strings[row]) for row in failed) > len(strings) - len(failed):
        graphs.label_error = graphs.label_error or (  # a blank prediction speaks for itself
            f"{table.path}: most of column {column!r} does not parse as SMILES: {some(lines, 3)}. "
            "Correct or delete those rows, or name another column with --data.smiles_column."
        )
    if failed:
        graphs.notes.append(f"Rows left out, as their SMILES do not parse: {len(failed):,}.")
        log.warning(
            "%s: %d of %d SMILES do not parse. Their rows are left out, and blank in "
            "predictions: %s.",
            *(table.path, len(failed), len(strings), some(lines, 20)),
        )
    return graphs
