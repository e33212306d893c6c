"""A few molecules in the place of the sets that HIV-descriptors is made from."""

import pandas as pd
import torch

from datamodules import Molecules
from datamodules.benchmarks import graph_sets
from tests.support.molecules import COMMON

HELD_OUT = {"val": "CCCCc1ccccc1", "test": "OCCC1CCCCC1"}
ASSAY = ["c1ccccc1", "CCO", "CC(=O)Oc1ccccc1C(=O)O"]
# An isomer of a held-out molecule, a salt of an assay's, and one that ZINC scores.
RELATIVES = ["CCCCC1CCCCC1", "CC(=O)Oc1ccccc1C(=O)[O-].[Na+]", "CON(C)c1nc(N(C)OC)nc(N(C)OC)n1"]


def read(strings, parts):
    table = pd.DataFrame({"smiles": strings, "y": torch.randn(len(strings)), "split": parts})
    return Molecules(table, target="y").graph


def stand_in(monkeypatch):
    training = [*COMMON, *RELATIVES]
    hiv = read([*training, *HELD_OUT.values()], ["train"] * len(training) + list(HELD_OUT))
    assay, whole = read(ASSAY, ["train", "val", "test"]), graph_sets.read

    def miniature(name, *others):
        return (
            {"ogbg-molhiv": hiv}.get(name, assay) if "-desc" not in name else whole(name, *others)
        )

    monkeypatch.setattr(graph_sets, "read", miniature)
