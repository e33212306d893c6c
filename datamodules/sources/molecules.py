"""A user's table of SMILES strings."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.errors import require, some
from datamodules.graph import GraphCollection
from datamodules.sources import roles, smiles
from datamodules.sources.item_table import read_items, unless_fitted
from datamodules.spec import Spec, TargetKind
from datamodules.table import Table, read_table
from datamodules.table.cells import key

log = logging.getLogger(__name__)

_IDS = ("id", "mol_id", "molecule_id", "molecule id", "compound_id", "compound id")
_SAMPLE = 200
_SHOWN = 20
_TITLE_ROWS = 10


class Molecules(GraphDataModule):
    """A table with a column of SMILES strings, one molecule per row. Needs the `chem` extra.

    Args:
        path: A table with a header.
        target: The column or columns to predict. Blank cells are unmeasured. Defaults to a column
            named `label`, `target`, `class` or `y`.
        smiles_column: Defaults to the only column that fits.
        id_column: The column of ids. Defaults to `id`; without one, ids are row numbers.
        target_kind: Overrides what the target's values suggest.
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
        target_kind: TargetKind | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(not self._directed, "directed does not apply: bonds have no direction.")
        self._path, self._targets = Path(path).expanduser(), roles.as_list(target)
        self._smiles_column, self._id_column = smiles_column, id_column
        self._target_kind = target_kind

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | {"path": self._path.absolute()}

    def read(self, spec: Spec | None) -> GraphCollection:
        require(
            spec is None or tuple(spec["node_categories"]) == smiles.ATOM_CATEGORIES,
            "This model was not fitted on molecules with the features that SMILES give.",
        )
        fitted = {} if spec is None else spec["encoding"]
        names = ["smiles", self._smiles_column or "", fitted.get("smiles_column") or ""]
        table = _below_titles(read_table(self._path), roles.folded(names) - {""})
        table.require_rows()
        smiles_column = unless_fitted(self._smiles_column, fitted.get("smiles_column"))
        if smiles_column is not None:
            name = table.name(smiles_column)
        else:
            targets = self._targets if spec is None or "new_target" in spec else spec["targets"]
            name = _find_smiles(table, targets, fitted.get("smiles_column"))
        labels = roles.read_labels(table, self._targets, self._target_kind, spec)
        id_column = unless_fitted(self._id_column, fitted.get("id_column"))
        usual_ids = [fitted.get("id_column"), *_IDS]
        fields = read_items(table, name, "SMILES", labels, id_column, usual_ids)
        cip = spec is None or fitted.get("cip", False)  # a benchmark's model knows OGB's tags
        fields["encoding"] |= {"smiles_column": name, "cip": cip}
        fields["metric"] = "roc_auc" if labels["target_kind"] in ("binary", "multilabel") else None
        return from_table(
            table, name, cip=cip, parent_scaffolds=True, keep=not self._predicting, **fields
        )


def _below_titles(table: Table, names: set[str]) -> Table:
    """In a single column, only its name tells the header from a title above it."""
    if len(table.header) > 1 or key(table.header[0]) in names:
        return table
    for row in range(min(len(table), _TITLE_ROWS)):
        if key(table.row(row)[0]) in names:
            return replace(table.take(np.arange(row, len(table))), header_line=None).headed()
    return table


def from_table(
    table: Table,
    column: str,
    *,
    cip: bool = False,
    parent_scaffolds: bool = False,
    keep: bool = True,
    **fields: Any,
) -> GraphCollection:
    """Read a column of SMILES, and report the rows that do not parse. See `smiles` for options."""
    strings = table.column(column)
    fields |= smiles.to_graphs(strings, cip, keep)
    graphs = GraphCollection(
        **fields,
        node_categories=smiles.ATOM_CATEGORIES,
        edge_categories=smiles.BOND_CATEGORIES,
        scaffolds=partial(smiles.scaffolds, strings, parent_scaffolds),
    )
    failed = (graphs.ptr.diff() == 0).nonzero()[:, 0].tolist()
    lines = [f"{table.place(row)} ({strings[row][:40]!r})" for row in failed]
    require(
        len(failed) < len(strings),
        f"{table.path}: nothing in column {column!r} parses as SMILES: {some(lines, 3)}.",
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
    fitting = [name for name in named or others if _mostly_parses(table.column(name))]
    require(
        len(fitting) == 1,
        f"{table.path}: "
        + (f"{some(fitting)} could each hold" if fitting else f"none of {some(others)} holds")
        + " the SMILES. Name the column with --data.smiles_column.",
    )
    require(
        not _mostly_parses(fitting),
        f"{table.path}, {table.unit} {table.header_line}: {fitting[0]!r} is a molecule, not a "
        "column's name. Add a header line, such as 'smiles,y'.",
    )
    return fitting[0]


def _mostly_parses(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    sample = filled[:: max(1, len(filled) // _SAMPLE)]
    return 2 * sum(molecule is not None for molecule in smiles.parse(sample)) > len(sample)
