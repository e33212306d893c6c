"""The columns that stand beside each molecule."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from datamodules import Molecules, UsageError
from tests.support.molecules import COMMON

NAMED = {"numeric": "T", "categorical": "solvent"}


def assay():
    table = pd.DataFrame([(s, t) for s in COMMON for t in (280, 300, 320)], columns=["smiles", "T"])
    random = np.random.RandomState(0)
    return table.assign(solvent=["dmso", "water"] * 72, y=random.randn(144), logP=random.randn(144))


def fitted(table, spec):
    data = Molecules(table)
    data.use_spec(spec)
    data.setup("predict")
    return data.graph


def test_only_named_columns_are_used_and_the_notes_say_how_to_name_one():
    plain, named = Molecules(assay()), Molecules(assay(), **NAMED)
    assert plain.graph.graph_attr is None and "num_graph_features" not in plain.spec
    assert named.spec["num_graph_features"] == 3
    assert "Columns that are not used: 'logP'." in named.graph.notes
    assert any("--data.numeric or --data.categorical" in note for note in plain.graph.notes)
    first = torch.tensor([[1, 0, -(1.5**0.5)], [0, 1, 0], [1, 0, 1.5**0.5]])
    assert_close(named.graph.graph_attr[:3], first)
    for batch in named.train_dataloader():
        assert batch.graph_attr.equal(named.graph.graph_attr[batch.row_index])


def test_all_measurements_of_a_molecule_are_kept_in_one_part():
    parts = Molecules(assay(), **NAMED).split.parts(144).reshape(48, 3)
    assert (parts == parts[:, :1]).all() and set(parts[:, 0]) == {0, 1, 2}


def test_new_rows_are_encoded_as_the_fitted_ones_and_a_gap_gets_the_mean():
    data = Molecules(assay(), **NAMED)
    new = pd.DataFrame({"t": [320, None, 300], "SOLVENT": ["dmso", "water", "thf"], "smiles": "CO"})
    expected = torch.tensor([[1, 0, 1.5**0.5], [0, 1, 0], [0, 0, 0]])
    assert_close(fitted(new, data.spec).graph_attr, expected)


def test_a_missing_column_and_other_units_are_refused():
    spec = Molecules(assay(), **NAMED).spec
    with pytest.raises(UsageError, match="has no column 'T', which the model was fitted on"):
        fitted(assay().drop(columns="T"), spec)
    with pytest.raises(UsageError, match="'T' lies mostly far outside the training range"):
        fitted(assay().assign(T=25), spec)


def test_a_row_without_a_molecule_has_no_say():
    units = pd.DataFrame([{"smiles": "", "T": "kelvin", "solvent": "name"}])
    graph = Molecules(
        pd.concat([units, assay().astype({"T": str})], ignore_index=True), **NAMED
    ).graph
    assert_close(graph.graph_attr[1:], Molecules(assay(), **NAMED).graph.graph_attr)


def test_a_copy_of_the_target_draws_a_warning(caplog):
    _ = Molecules(assay().assign(logP=lambda t: 2 * t.y), numeric="logP").graph
    assert "'logP' nearly gives away the target" in caplog.text
    assert "leave it out of --data.numeric" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"numeric": "y"}, "'y' holds the graphs or a target"),
        ({"categorical": "smiles"}, "'smiles' holds the graphs or a target"),
        ({"numeric": "solvnt"}, "no column 'solvnt'. Did you mean 'solvent'"),
        ({"numeric": "solvent"}, "read it as categories with --data.categorical"),
        ({"numeric": "T", "categorical": "T"}, "two roles"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        _ = Molecules(assay(), **options).graph


def test_a_changed_column_makes_other_data():
    data = Molecules(assay(), **NAMED)
    other = Molecules(assay().assign(T=lambda t: t["T"].to_numpy()[::-1]), **NAMED)
    other.use_spec(data.spec)
    other.use_records(data.record_fit(None))
    assert other.changes_since_fit() == ["extra columns"]
    assert other.fingerprint_inputs() != data.fingerprint_inputs()
