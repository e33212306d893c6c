"""A user's molecules."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import require, some
from datamodules.files.columns import roles
from datamodules.files.columns.item_table import (
    duplicates,
    keeps_duplicates_together,
    read_items,
    unless_fitted,
)
from datamodules.files.encoders import smiles
from datamodules.files.formats import molecule_files
from datamodules.files.tables import Table, as_input, files
from datamodules.files.tables.cells import key
from datamodules.graph import GraphCollection
from datamodules.spec import Spec, TargetKind

log = logging.getLogger(__name__)

_IDS = ("id", "mol_id", "molecule_id", "molecule id", "compound_id", "compound id")
_SHOWN = 20


class Molecules(GraphDataModule):
    """Molecules, from SMILES strings or an SD file. Needs the `chem` extra.

    Args:
        path: A table with a header and a molecule in each row, an SD file, or a `.smi` list.
        target: The column or columns to predict. Blank cells are unmeasured. Defaults to a column
            named `label`, `target`, `class` or `y`.
        smiles_column: Defaults to the only column that fits.
        id_column: The column of ids. Defaults to `id`; without one, ids are row numbers.
        split_column: A column of train, val, test or blank. Defaults to the one that holds those.
        target_kind: Overrides what the target's values suggest.
        missing: Words that mean that a target is unknown, such as `[NA]`. With `[]`, none does.
        **options: The options of `GraphDataModule`.
    """

    _reads_alike = True

    def __init__(
        self,
        path: str | Path,
        target: str | list[str] | None = None,
        *,
        smiles_column: str | None = None,
        id_column: str | None = None,
        split_column: str | None = None,
        target_kind: TargetKind | None = None,
        missing: roles.Gaps = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(not self._directed, "directed does not apply: bonds have no direction.")
        self._path, self._targets = as_input(path, "molecules"), roles.as_list(target)
        self.tables = {"path": self._path}
        self._smiles_column, self._id_column = smiles_column, id_column
        self._split_column, self._target_kind, self._missing = (
            split_column,
            target_kind,
            roles.as_missing(missing),
        )

    def input_files(self) -> dict[str, Path]:
        own = {"path": self._path.absolute()} if isinstance(self._path, Path) else {}
        return super().input_files() | own

    def read(self, spec: Spec | None) -> GraphCollection:
        require(
            spec is None or tuple(spec["node_categories"]) == smiles.ATOM_CATEGORIES,
            "This model was not fitted on molecules with the features that SMILES give.",
        )
        fitted = {} if spec is None else spec["encoding"]
        names = ["smiles", self._smiles_column or "", fitted.get("smiles_column") or ""]
        table = molecule_files.read(self._path, self._text_encoding, roles.folded(names) - {""})
        table.require_rows()
        smiles_column = unless_fitted(self._smiles_column, fitted.get("smiles_column"))
        if smiles_column is not None:
            name = table.name(smiles_column)
        elif files.suffix(self._path) in molecule_files.STRUCTURE_FILES:
            name = molecule_files.SMILES
        else:
            targets = self._targets if spec is None or "new_target" in spec else spec["targets"]
            name = _find_smiles(table, targets, fitted.get("smiles_column"))
        cip = spec is None or fitted.get("cip", False)  # a benchmark's model knows OGB's tags
        grouped = keeps_duplicates_together(spec)
        parsed = parse_column(table, name, cip, not self._predicting, grouped)
        # A row without a molecule, such as one of totals or of units, has no say in the target.
        rows = np.where(parsed["ptr"].diff() > 0, np.arange(len(table)), -1)
        labelled = table.take(rows) if rows.min() < 0 else table
        labels = roles.read_labels(labelled, self._targets, self._target_kind, spec, self._missing)
        fields = read_items(
            table,
            name,
            "SMILES",
            labels,
            spec,
            id_column=self._id_column,
            usual_ids=[*_IDS, molecule_files.TITLE] if grouped else _IDS,
            split_column=self._split_column,
            missing=self._missing,
        )
        fields["encoding"] |= {"smiles_column": name, "cip": cip}
        fields["metric"] = "roc_auc" if labels["target_kind"] in ("binary", "multilabel") else None
        return collect(table, name, partial(smiles.scaffolds, parent=True), **parsed, **fields)


def parse_column(
    table: Table, column: str, cip: bool = False, keep: bool = True, grouped: bool = False
) -> dict[str, Any]:
    """Return the fields of `GraphCollection` that hold the molecules. See `smiles` for options.

    With `grouped`, the spellings of one molecule are duplicates.
    """
    strings = table.column(column)
    smiles.check_sizes(strings, lambda row: f"{table.path}, {table.place(row)}")
    fields: dict[str, Any] = smiles.to_graphs(strings, cip, keep, keys=grouped)
    require(
        fields["ptr"][-1],
        f"{table.path}: nothing in column {column!r} parses as SMILES: "
        f"{some(_named(table, strings, range(min(len(table), 3))))}.",
    )
    if grouped:
        keys = [own.tobytes().hex() if own.any() else "" for own in fields["keys"].numpy()]
        fields |= {"keys": keys, "groups": duplicates(keys)}
    return fields


def _named(table: Table, strings: Sequence[str], rows: Iterable[int]) -> list[str]:
    return [f"{table.place(row)} ({strings[row][:40]!r})" for row in rows]


def collect(
    table: Table, column: str, scaffolds: Callable[[Sequence[str]], Tensor], **fields: Any
) -> GraphCollection:
    """Join the fields of `parse_column` with the others, and report the rows that do not parse."""
    strings = table.column(column)
    graphs = GraphCollection(
        **fields,
        node_categories=smiles.ATOM_CATEGORIES,
        edge_categories=smiles.BOND_CATEGORIES,
        scaffolds=partial(scaffolds, strings),
    )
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
            *(table.path, len(failed), len(strings), some(lines, _SHOWN)),
        )
    return graphs


def _find_smiles(table: Table, targets: Sequence[str], fitted: str | None) -> str:
    """Go by the name first, since cells such as N, CI and CO also parse as molecules."""
    if fitted is not None and (name := table.find(fitted)) is not None:
        return name
    others = [name for name in table.header if key(name) not in roles.folded(targets)]
    named = [name for name in others if "smiles" in name.casefold()]
    if len(named) == 1:
        return named[0]
    fitting = [name for name in named or others if smiles.mostly_parse(table.column(name))]
    require(
        len(fitting) == 1,
        f"{table.path}: "
        + (f"{some(fitting)} could each hold" if fitting else f"none of {some(others)} holds")
        + " the SMILES. Name the column with --data.smiles_column.",
    )
    require(
        not smiles.mostly_parse(fitting),
        f"{table.path}, {table.unit} {table.header_line}: {fitting[0]!r} is a molecule, not a "
        "column's name. Add a header line, such as 'smiles,y'.",
    )
    return fitting[0]
