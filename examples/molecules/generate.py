"""Write this folder's tables: rings with two side groups, and properties that RDKit computes.

python examples/molecules/generate.py
"""

import csv
import random
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from rdkit import Chem
from rdkit.Chem import Crippen

RINGS = ("c1cc({})ccc1{}", "c1cc({})ncc1{}", "C1CC({})CCC1{}", "C1CC({})OC1{}", "c1c({})scc1{}")
GROUPS = (
    *("C", "CC", "CCCC", "C(C)(C)C", "F", "Cl", "Br", "C(F)(F)F", "c2ccccc2"),
    *("O", "OC", "N", "C#N", "C(=O)O", "C(=O)N", "S(=O)(=O)N", "N2CCOCC2"),
)


def write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with Path(__file__).with_name(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main() -> None:
    draw = random.Random(0)
    strings = [ring.format(*pair) for ring in RINGS for pair in combinations(GROUPS, 2)]
    draw.shuffle(strings)
    compounds = [
        (f"C{number:03}", text, Crippen.MolLogP(Chem.MolFromSmiles(text)))
        for number, text in enumerate(strings)
    ]
    measured, assayed, new = compounds[:300], compounds[300:500], compounds[500:510]
    write(
        "compounds.csv",
        ["id", "smiles", "logP"],
        ((name, text, f"{logp + draw.gauss(0, 0.1):.2f}") for name, text, logp in measured),
    )
    write(
        "assay.csv",
        ["id", "smiles", "soluble"],
        (
            (name, text, "yes" if logp + draw.gauss(0, 0.4) < 1.8 else "no")
            for name, text, logp in assayed
        ),
    )
    unclosed_ring = ("C999", "c1ccccc")
    write("new.csv", ["id", "smiles"], [*(row[:2] for row in new), unclosed_ring])


if __name__ == "__main__":
    main()
