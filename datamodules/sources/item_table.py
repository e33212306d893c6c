"""A table with a graph in each row, as of molecules or documents: its ids and its split."""

import logging
from collections.abc import Sequence
from typing import Any

from datamodules.errors import UsageError, some
from datamodules.sources import roles
from datamodules.splits import from_column, has_split_column
from datamodules.table import Table
from datamodules.table.cells import key

log = logging.getLogger(__name__)

_SHOWN = 20


def unless_fitted(given: str | None, fitted: str | None) -> str | None:
    """Drop a column's name that only repeats the fit's, since a new file may lack that column."""
    return None if given and key(given) == key(fitted or "") else given


def read_items(
    table: Table,
    column: str,
    contents: str,
    labels: dict[str, Any],
    id_column: str | None,
    usual_ids: Sequence[str | None],
) -> dict[str, Any]:
    """Return the fields of `GraphData` that follow from the table's other columns.

    Args:
        column: The column that the graphs are made from.
        contents: What a note calls its cells.
        labels: The fields that `roles.read_labels` gave.
        id_column: The user's choice.
        usual_ids: Names to look for otherwise, in order.
    """
    taken = [column, *labels["targets"]]
    id_column, ids = _read_ids(table, roles.find_ids(table, id_column, usual_ids, taken))
    splits, problem = [], labels["label_error"]
    try:
        if has_split_column(table):
            splits.append(from_column(table, range(len(table))))
    except UsageError as error:  # predicting does not need the split
        problem = problem or str(error)
    used = roles.folded([*taken, id_column or "", "split" if splits else ""])
    named = "row numbers" if id_column is None else f"in column {id_column!r}"
    notes = [f"Column {column!r} holds the {contents}.", f"The ids are {named}."]
    if unused := [repr(name) for name in table.header if key(name) not in used]:
        notes.append(f"Columns that are not used: {some(unused, _SHOWN)}.")
    return labels | {
        "label_error": problem,
        "ids": ids,
        "splits": splits,
        "notes": notes,
        "encoding": {"id_column": id_column},
    }


def _read_ids(table: Table, name: str | None) -> tuple[str | None, list[str]]:
    """Rows may be repeated measurements, so a column with repeats gives way to the row numbers."""
    if name is not None:
        if len(set(ids := table.column(name))) == len(ids):
            table.require_unique(ids, "id")  # which also refuses a blank
            return name, ids
        log.warning("%s: column %r has repeats, so the ids are row numbers.", table.path, name)
    return None, [str(row) for row in range(len(table))]
