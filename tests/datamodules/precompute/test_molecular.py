import hashlib
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from rdkit.Chem import Descriptors as rdkit_descriptors
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from torch.testing import assert_close
from torch_geometric.data import Data

from datamodules import Descriptors, Fingerprints, Molecules, UsageError, holds_molecules
from datamodules.files.encoders import smiles
from datamodules.serving import loaders
from tests.support.molecules import BAD, COMMON

VARIED = [
    *("CC(=O)Oc1ccccc1C(=O)[O-].[Na+]", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "c1ccc2[nH]ccc2c1", "C"),
    *("[O-][N+](=O)c1ccc(C#N)cc1", "CC1(C)CCCC(C)(C)N1[O]", "[Cl].NNCCc1ccccc1", "[U+6]", "*C"),
    *("N->[Pt](<-N)(Cl)Cl", "[Fe+2].c1cc[cH-]c1.c1cc[cH-]c1", "CC(N)C(=O)O", "C1C2CC3CC1CC(C2)C3"),
]


def run(step, strings):
    [rows] = step.compute_on(Data(**smiles.to_graphs(strings))).values()
    return rows


def test_descriptors_are_rdkits_own_for_salts_metals_radicals_and_charges():
    expected = [rdkit_descriptors.CalcMolDescriptors(Chem.MolFromSmiles(s)) for s in VARIED]
    expected = torch.tensor(pd.DataFrame(expected)[list(Descriptors.names)].to_numpy(np.float32))
    expected = expected.where(expected.isfinite(), torch.nan)
    assert_close(smiles.descriptors(VARIED), expected, equal_nan=True)


def test_the_columns_of_stored_models_never_move():
    digest = hashlib.sha256(" ".join(Descriptors.names).encode()).hexdigest()
    assert (len(set(Descriptors.names)), digest[:12]) == (203, "87fa4f7b1a0e")


@pytest.mark.parametrize(("radius", "size"), [(2, 2048), (1, 16)])
def test_fingerprints_are_morgan_counts_that_stop_at_255(radius, size):
    strings, generator = [*VARIED, "C" * 300], GetMorganGenerator(radius=radius, fpSize=size)
    expected = np.array([generator.GetCountFingerprintAsNumPy(m) for m in smiles.parse(strings)])
    assert expected.max() > 255
    assert run(Fingerprints(radius, size), strings).tolist() == expected.clip(max=255).tolist()


@pytest.mark.parametrize("step", [Descriptors, Fingerprints])
def test_neither_the_spelling_nor_the_stereochemistry_changes_a_bit(step):
    expected = run(step(), [*VARIED, "CC=CC(N)O"]).float().nan_to_num(-1)
    for seed in (1, 2):
        molecules = smiles.parse([*VARIED, "C/C=C/[C@H](N)O"])
        spelled = [Chem.MolToRandomSmilesVect(m, 1, randomSeed=seed)[0] for m in molecules]
        assert run(step(), spelled).float().nan_to_num(-1).equal(expected)


def test_what_is_no_molecule_keeps_an_empty_row():
    strings = [*BAD, "CCO", ""]
    values, counts = run(Descriptors(), strings), run(Fingerprints(), strings)
    assert values.isnan().all(1).tolist() == [s != "CCO" for s in strings]
    assert counts.sum(1).tolist() == [6 * (s == "CCO") for s in strings]


def test_a_large_or_crowded_molecule_lacks_only_the_slow_descriptors():
    values = run(Descriptors(), ["C" * 200, "C" * 201, "[U]" + "(C)" * 13])
    table = pd.DataFrame(values.numpy(), columns=Descriptors.names)
    assert table["HeavyAtomCount"].tolist() == [200, 201, 14]
    assert table["Chi4n"].isna().tolist() == [False, True, True]
    assert table.isna().sum(axis=1).tolist()[:2] == [0, 35]


def test_batches_hold_their_own_molecules_rows_whole_or_in_chunks(monkeypatch):
    monkeypatch.setattr(loaders, "_NODES_AT_ONCE", 100)
    table = pd.DataFrame({"smiles": [*COMMON, "?", *VARIED], "y": np.arange(62) / 7})
    data, steps = Molecules(table, batch_size=8), [Descriptors(), Fingerprints()]
    assert holds_molecules(data.spec) and not holds_molecules(data.spec | {"edge_categories": []})
    data.setup("predict")
    chunked = data.dataloader("predict", steps)
    assert isinstance(chunked, loaders.ChunkedBatches)
    values, counts = (run(step, table["smiles"].tolist()) for step in steps)
    for batch in [*chunked, *data.dataloader("train", steps)]:
        assert_close(batch.descriptors, values[batch.row_index], equal_nan=True, rtol=0, atol=0)
        assert batch.fingerprints.equal(counts[batch.row_index])


def test_other_features_and_a_missing_rdkit_are_refused(monkeypatch):
    with pytest.raises(UsageError, match="needs the codes of atoms and bonds"):
        Descriptors().compute_on(Data(torch.rand(2, 9), torch.tensor([[0], [1]])))
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(UsageError, match=r"descriptors or fingerprints needs rdkit. Run pip"):
        Fingerprints()
