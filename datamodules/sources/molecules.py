"""A user's molecules."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.chemistry.codes import ATOM_CATEGORIES
from datamodules.data_options import DataOptions
from datamodules.errors import require, some
from datamodules.files.columns.targets import fixing_target
from datamodules.files.encoders import smiles
from datamodules.files.formats import molecule_files
from datamodules.files.graphs import extra_columns
from datamodules.files.graphs.item_table import keeps_duplicates_together, read_items, unless_fitted
from datamodules.files.graphs.molecules import collect, parse_column
from datamodules.files.options import ColumnOptions
from datamodules.files.tables import Frame, Table, TableInput, as_input, opening
from datamodules.files.tables.table import key, keys
from datamodules.graph import GraphCollection
from datamodules.options import REQUIRED, option
from datamodules.spec import Spec

_IDS = ("id", "mol_id", "molecule_id", "molecule id", "compound_id", "compound id")


class MoleculesOptions(ColumnOptions, DataOptions):
    positional = ("path", "target")

    path: TableInput | Frame = option(REQUIRED, cli_type=str | Path)
    """A table with a header and a molecule in each row, as a file or a DataFrame; an SD file; or a
    `.smi` list."""
    smiles_column: str | None = None
    """The column of SMILES strings. Defaults to the only one that fits."""

    def __post_init__(self) -> None:
        vars(self)["path"] = as_input(self.path, "molecules")
        super().__post_init__()
        require(not self.directed, "directed does not apply: bonds have no direction.")


class Molecules(GraphDataModule):
    """Molecules, from SMILES strings or an SD file. Needs the `chem` extra."""

    options: MoleculesOptions
    reads_alike = True

    @property
    def tables(self) -> dict[str, Any]:
        return super().tables | {"path": self.options.path}

    def read(self, spec: Spec | None) -> GraphCollection:
        require(
            spec is None or tuple(spec["node_categories"]) == ATOM_CATEGORIES,
            "This model was not fitted on molecules with the features that SMILES give.",
        )
        options, path = self.options, self.tables["path"]
        fitted = {} if spec is None else spec["encoding"]
        names = ["smiles", options.smiles_column, before := fitted.get("smiles_column")]
        table = molecule_files.read(path, options.text_encoding, keys(filter(None, names)))
        table.require_rows()
        if given := unless_fitted(options.smiles_column, before):
            name = table.name(given)
        elif opening.suffix(path) in molecule_files.STRUCTURE_FILES:
            name = molecule_files.SMILES
        else:
            targets = fixed["targets"] if (fixed := fixing_target(spec)) else options.targets
            name = table.find(before) or _find_smiles(table, targets)
        cip = spec is None or fitted.get("cip", False)  # a benchmark's model knows OGB's tags
        grouped = keeps_duplicates_together(spec)
        parsed = parse_column(table, name, cip, not self.predicting, grouped)
        # A row without a molecule, such as one of totals or of units, has no say in the target.
        rows = np.where(parsed["ptr"].diff() > 0, np.arange(len(table)), -1)
        readable = table.take(rows) if rows.min() < 0 else table
        labels = options.read_labels(readable, spec)
        usual_ids = [*_IDS, molecule_files.TITLE] if grouped else _IDS
        extras = extra_columns.names_of(table, options, spec)
        fields = read_items(table, name, "SMILES", labels, spec, options, usual_ids, extras)
        extra_columns.add_to(fields, readable, name, options, spec)
        fields["encoding"] |= {"smiles_column": name, "cip": cip}
        fields["metric"] = "roc_auc" if labels["target_kind"] in ("binary", "multilabel") else None
        return collect(table, name, partial(smiles.scaffolds, parent=True), **parsed, **fields)


def _find_smiles(table: Table, targets: Sequence[str]) -> str:
    """Go by the name first, since cells such as N, CI and CO also parse as molecules."""
    others = [name for name in table.header if key(name) not in keys(targets)]
    named = [name for name in others if "smiles" in name.casefold()]
    if len(named) == 1:
        return named[0]
    fitting = [name for name in named or others if smiles.mostly_parse(table.column(name))]
    said = f"{some(fitting)} could each hold" if fitting else f"none of {some(others)} holds"
    remedy = "Name the column with --data.smiles_column."
    require(len(fitting) == 1, f"{table.path}: {said} the SMILES. {remedy}")
    require(
        not smiles.mostly_parse(fitting),
        f"{table.path}, {table.unit} {table.header_line}: {fitting[0]!r} is a molecule, not a "
        "column's name. Add a header line, such as 'smiles,y'.",
    )
    return fitting[0]
