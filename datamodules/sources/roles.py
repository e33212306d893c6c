"""Find a table's targets and ids, for every source that reads one."""

import logging
import re
from collections.abc import Sequence, Set
from typing import Any

from datamodules.errors import UsageError, require, some
from datamodules.sources import columns
from datamodules.spec import Spec, TargetKind
from datamodules.table import Table

log = logging.getLogger(__name__)

_TARGETS = ("label", "target", "class", "y")
# An unnamed first column is the index that pandas and R write.
_ID_LIKE = re.compile(r"(^|(?i:[_ ]id|^name)|[a-z]I[dD])$")


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def folded(names: Sequence[str]) -> set[str]:
    return {name.casefold() for name in names}


def read_labels(
    table: Table, names: list[str], kind: TargetKind | None, spec: Spec | None
) -> dict[str, Any]:
    """Return the fields of `GraphData` that describe the labels. A `spec` fixes their encoding."""
    if spec is None or "new_target" in spec:
        names = _find_targets(table, names)
        kind, classes = columns.fit_target(table, names, kind)
    else:
        require(
            not names or folded(names) == folded(spec["targets"]),
            f"This model predicts {some(spec['targets'])}; target cannot change after fitting.",
        )
        kinds = {kind or spec["target_kind"], spec["target_kind"]}
        require(
            len(kinds) == 1 or kinds == {"binary", "multiclass"},
            f"This model's target is {spec['target_kind']}, which cannot change after fitting.",
        )
        names, kind, classes = spec["targets"], spec["target_kind"], spec["classes"]
    assert kind is not None
    try:
        y, problem = columns.encode_target(table, names, kind, classes), None
    except UsageError as error:  # predicting does not need the labels
        y, problem = columns.no_target(len(table), names, classes), str(error)
    labels = {"y": y, "target_kind": kind, "classes": classes, "targets": names}
    return labels | {"label_error": problem}


def has_target(table: Table, name: str | None) -> bool:
    """Whether the column of that name, or else of a usual one, is there and holds anything."""
    found = table.find(*(_TARGETS if name is None else [name]))
    return found is not None and any(table.column(found))


def _find_targets(table: Table, names: list[str]) -> list[str]:
    if names:
        return list(dict.fromkeys(map(table.name, names)))
    found = [name for name in table.header if name.casefold() in _TARGETS]
    require(
        len(found) == 1,
        f"Name the column to predict with --data.target. "
        f"{table.path} has: {some(table.header, 30)}.",
    )
    return found


def read_ids(
    table: Table,
    given: str | None,
    usual: Sequence[str | None],
    taken: Sequence[str],
    holding: Set[str] = frozenset(),
    may_repeat: bool = False,
) -> tuple[str | None, list[str]]:
    """Return the column of ids and its cells, or None and the row numbers.

    Args:
        given: The user's choice.
        usual: Names to look for, in order.
        taken: Columns with another role.
        holding: A column of unique values that has all of these is the one.
        may_repeat: Rows may be repeated measurements, so fall back on their numbers.
    """
    name = table.find(*(n for n in usual if n is not None)) if given is None else table.name(given)
    name = _guess_id(table, folded(taken), holding) if name is None else name
    if may_repeat and name is not None and len(set(table.column(name))) < len(table):
        log.warning("%s: column %r has repeats, so the ids are row numbers.", table.path, name)
        name = None
    if name is None:
        return None, [str(row) for row in range(len(table))]
    ids = list(table.column(name))
    table.require_unique(ids, "id")
    return name, ids


def _guess_id(table: Table, taken: Set[str], holding: Set[str]) -> str | None:
    for position, (name, cells) in enumerate(zip(table.header, table.columns, strict=True)):
        values = set(cells)
        if name.casefold() in taken or len(values) < len(cells):
            continue
        if (position == 0 and _ID_LIKE.search(name)) or (holding and holding <= values):
            log.info("%s: column %d (%r) holds the ids.", table.path, position + 1, name)
            return name
    return None
