"""The columns that a user names as features beside each row's graph, such as a temperature."""

from typing import Any

from datamodules.errors import require, some
from datamodules.files.columns import leaks, vectors
from datamodules.files.columns.targets import fixing_target
from datamodules.files.encoders.feature_choice import FeatureChoice
from datamodules.files.graphs.features import KEYS, TableFeatures
from datamodules.files.options import ColumnOptions, as_list
from datamodules.files.tables.table import Table, key, keys
from datamodules.spec import Spec

KEY = "extra_columns"
"""Where a spec's encoding has them."""


def names_of(table: Table, options: ColumnOptions, spec: Spec | None) -> list[str]:
    """Return the table's columns that the options name, or that a fitted model reads."""
    if fixed := fixing_target(spec):
        names = [encoding["name"] for encoding in fixed["encoding"].get(KEY, ())]
    else:
        names = [name for name, _ in options.roles]
    wanted = keys([*names, *map(vectors.whole_name, names)])
    return [name for name in table.header if {key(name), key(vectors.whole_name(name))} & wanted]


def add_to(
    fields: dict[str, Any], table: Table, column: str, options: ColumnOptions, spec: Spec | None
) -> None:
    """Give a collection's `fields` their `graph_attr`. The graphs are made from `column`.

    Only a head reads these columns, so fine-tuning chooses them afresh.
    """
    fixed, names = fixing_target(spec), names_of(table, options, spec)
    if spec and not fixed:
        options = _for_fine_tuning(table, options, spec)
    fitted = fixed and {KEYS["graphs"]: fixed["encoding"].get(KEY, [])}
    features = TableFeatures({"graphs": table}, options, fitted)
    if not fixed and names:
        clash = [repr(name) for name in names if key(name) in keys([column, *fields["targets"]])]
        require(
            not clash, f"{some(clash)} holds the graphs or a target, so it cannot be a feature."
        )
        targets, others = leaks.sample_targets(fields), table.others(names)
        choice = FeatureChoice(table, {*others, ""}, options, targets, edges=False, needed=False)
        features.adopt({"graphs": choice})
        choice.refuse_copies(targets)
        fields["notes"] += ["Columns beside the graph:", *choice.notes()]
    if blocks := features.encode():
        fields["drift"] = features.compare_with_training(blocks, record=not fixed)
        fields["graph_attr"], fields["encoding"][KEY] = (
            blocks["graphs"],
            features.encodings["graphs"],
        )


def _for_fine_tuning(table: Table, options: ColumnOptions, spec: Spec) -> ColumnOptions:
    """The options repeat the earlier fit's names, and a new file need not have those columns."""
    gone = keys(vectors.whole_name(e["name"]) for e in spec["encoding"].get(KEY, ()))
    gone -= keys(map(vectors.whole_name, table.header))
    numeric, categorical = (
        [name for name in as_list(names) if key(name) not in gone]
        for names in (options.numeric, options.categorical)
    )
    return ColumnOptions(numeric=numeric, categorical=categorical, missing=options.missing)
