import sys

import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from rdkit.Chem.Crippen import MolLogP
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

import zoo
from datamodules import InMemory, Molecules, UsageError
from tests.support.helpers import blobs
from tests.support.molecules import COMMON


def assay():
    table = pd.DataFrame([(s, t) for s in COMMON for t in (280, 320)], columns=["smiles", "T"])
    logp = [MolLogP(Chem.MolFromSmiles(text)) for text in table["smiles"]]
    return table.assign(y=logp + (table["T"] - 300) / 20)


def test_each_named_column_holds_its_value():
    table = assay()
    table.loc[0, "smiles"] = "C" * 201
    data = Molecules(table, numeric="T")
    model = zoo.Trees(data.spec)
    batch = next(iter(data.dataloader("predict", model.precompute_steps())))
    rows = pd.DataFrame(model._rows(batch).numpy(), columns=model.column_names)
    molecule = Chem.MolFromSmiles(table["smiles"][3])
    assert rows["T"][:2].tolist() == [-1, 1] and rows["nodes"][0] == 201
    assert rows["MolLogP"][3] == pytest.approx(MolLogP(molecule))
    assert rows["Chi4n"][0] < rows["Chi4n"][1:].min()
    counts = GetMorganGenerator(radius=2).GetCountFingerprintAsNumPy(molecule)
    assert rows.loc[3, "Morgan 0":"Morgan 2047"].tolist() == counts.tolist()


def test_it_learns_from_descriptors_and_a_column_and_predicts_for_new_molecules(cli):
    options = {"lr": 0.3, "lambda_l2": 1.0, "feature_fraction": 0.5}
    run = zoo.fit(
        "Trees", Molecules(assay(), numeric="T"), max_epochs=4, diagnostics=0, model_options=options
    )
    new = pd.DataFrame({"smiles": ["c1ccccc1OCC", "C1CC", "O1CCC(C)C1"], "T": [320, 300, 280]})
    predicted = zoo.load(run.folder).predict(Molecules(new))["prediction"]
    np.testing.assert_allclose(predicted, [2.09 + 1, np.nan, 1.04 - 1], atol=0.3)
    said = cli(f"test --ckpt_path {run.folder}/best.ckpt --model.fingerprints false", status=2).err
    assert "--model.fingerprints (it was True)" in said


def test_the_defaults_follow_the_data():
    spec, other = Molecules(assay()).spec, InMemory(blobs()).spec
    models = [zoo.Trees(spec), zoo.Trees(spec, lr=0.1, fingerprints=False), zoo.Trees(other)]
    found = [(m.options.descriptors, m.options.fingerprints, m.warmup_epochs) for m in models]
    assert found == [(True, True, 10), (True, False, 5), (False, False, 0)]
    for name in ("descriptors", "fingerprints"):
        with pytest.raises(UsageError, match=f"{name} needs molecules"):
            zoo.Trees(other, **{name: True})


def test_without_rdkit_it_says_what_to_install_or_to_leave_out(monkeypatch):
    data = Molecules(assay())
    spec = data.spec
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(UsageError, match=r"pip install rdkit.*--model.fingerprints false"):
        zoo.Trees(spec)
    model = zoo.Trees(spec, descriptors=False, fingerprints=False)
    batch = next(iter(data.dataloader("predict", model.precompute_steps())))
    assert model(batch).logits.equal(torch.zeros(32, 1))
