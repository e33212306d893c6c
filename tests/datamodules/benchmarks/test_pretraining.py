"""The molecules on which GSSC is pretrained."""

import pytest
from rdkit import Chem
from torch.testing import assert_close

from datamodules import Benchmark, Descriptors
from datamodules.benchmarks import pretraining
from tests.support.miniature_pretraining import ASSAY, HELD_OUT, RELATIVES, stand_in
from tests.support.molecules import COMMON


def skeleton(text):
    return pretraining.skeleton(Chem.MolFromSmiles(text))


@pytest.fixture
def data(monkeypatch):
    stand_in(monkeypatch)
    return Benchmark("HIV-descriptors", split="80/10/10")


def test_no_scored_molecule_is_in_it_nor_a_relative_or_a_piece_like_one(data):
    found = [molecule for _, molecule in pretraining._molecules(data.graph)]
    skeletons = set(map(pretraining.skeleton, found))
    assert not skeletons & set(map(skeleton, [*HELD_OUT.values(), *ASSAY, *RELATIVES]))
    assert skeleton("CCCOC1CC1") in skeletons - set(map(skeleton, ["CCCOc1ccsc1"]))
    assert skeletons - set(map(skeleton, COMMON))  # pieces


def test_the_targets_are_the_descriptors_that_vary(data):
    graph, names = data.graph, data.spec["targets"]
    assert "MolWt" in names and "fr_azide" not in names and "fr_azide" in Descriptors.names
    atoms = graph.ptr.diff().double()
    assert_close(graph.y[:, names.index("HeavyAtomCount")], atoms.clamp(max=atoms.quantile(0.999)))


def test_a_skeleton_ignores_salts_charges_and_bond_orders_but_not_elements():
    same = ["CC(=O)O", "CC(=O)[O-].[Na+]", "C=C(O)O", "OC(C)O"]
    assert len(set(map(skeleton, same))) == 1 and skeleton("CC(=O)N") != skeleton(same[0])
