"""A table with a graph in each row, as of molecules or documents: its ids and its split."""

import re
from collections.abc import Sequence
from typing import Any

from datamodules.errors import UsageError, some
from datamodules.files.columns.id_column import find_ids
from datamodules.files.columns.names import words
from datamodules.files.columns.split_columns import find_split, read_splits
from datamodules.files.columns.targets import fixing_target
from datamodules.files.options import TableOptions
from datamodules.files.tables.table import Table, key, keys
from datamodules.spec import Spec

_NAMES_A_ROW = re.compile(r"(.* )?(id|cid|sid|identifier|name)|(mol|compound|doc)id")


def unless_fitted(given: str | None, fitted: str | None) -> str | None:
    """Drop a column's name that only repeats the fit's, since a new file may lack that column."""
    return None if given and key(given) == key(fitted or "") else given


def keeps_duplicates_together(spec: Spec | None) -> bool:
    """A model that was fitted without this rule must be scored on the split that it had."""
    return (fixed := fixing_target(spec)) is None or "grouped" in fixed["encoding"]


def read_items(
    table: Table,
    column: str,
    contents: str,
    labels: dict[str, Any],
    spec: Spec | None,
    options: TableOptions,
    usual_ids: Sequence[str],
    features: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Add to the `labels` those fields of `GraphData` that follow from the table's other columns.

    The graphs are made from `column`, whose cells a note calls `contents`. `features` are the
    columns that stand beside them, or None if the source takes no such columns.
    """
    fitted = None if spec is None else spec["encoding"]
    taken, grouped = (
        [column, *labels["targets"], *(features or ())],
        keeps_duplicates_together(spec),
    )
    fitted_ids = (fitted or {}).get("id_column")
    given = unless_fitted(options.id_column, fitted_ids)
    usual = [name for name in usual_ids if key(name) not in keys(taken)]
    id_column = find_ids(table, given, [fitted_ids, *usual], taken)
    if id_column is None and grouped:
        id_column = _named_like_ids(table, taken)
    ids = [] if id_column is None else table.column(id_column)
    if not any(ids) or (not grouped and fitted_ids is None and len(set(ids)) < len(ids)):
        id_column, ids = None, [str(row) for row in range(len(table))]
    taken += [] if id_column is None else [id_column]
    names, splits, problem = [], [], None
    try:
        names = find_split(table, options.split_column, taken, fixing_target(spec) and fitted)
        splits = read_splits(table, names)
    except UsageError as error:  # neither predicting nor a drawn split needs it
        names, problem = [], str(error)
    named = "row numbers" if id_column is None else f"in column {id_column!r}"
    notes = [f"Column {column!r} holds the {contents}.", f"The ids are {named}."]
    if repeats := len(ids) - len(set(ids)):
        notes.append(f"Rows that repeat an earlier id, and are kept: {repeats:,}.")
    if names:
        notes.append(f"The split is given by {some(map(repr, names))}.")
    used = keys([*taken, *names])
    if unused := [repr(name) for name in table.header if name and key(name) not in used]:
        notes.append(f"Columns that are not used: {some(unused, 20)}.")
        if features is not None and not fixing_target(spec):
            notes.append("To learn from one, name it in --data.numeric or --data.categorical.")
    encoding: dict[str, Any] = {"id_column": id_column}
    encoding |= {"split_columns": names, "grouped": True} if grouped else {}
    encoding |= {} if options.missing is None else {"missing": options.missing_cells}
    fields = {"ids": ids, "splits": splits, "split_error": problem}
    return labels | fields | {"notes": notes, "encoding": encoding}


def _named_like_ids(table: Table, taken: Sequence[str]) -> str | None:
    """Rows may be repeated measurements, so ids may repeat; but far less than a batch's name."""
    named = [name for name in table.others(taken) if _NAMES_A_ROW.fullmatch(words(name))]
    distinct = {name: len(table.counts(name)) for name in named}
    best = max(distinct, key=distinct.__getitem__, default=None)
    items = len(set(table.column(taken[0])))
    return best if best is not None and distinct[best] >= 0.8 * items else None
