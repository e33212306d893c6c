"""SMILES strings: ordinary ones, rare ones, and ones that do not parse."""

CORES = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CC1", "C1CCOC1", "c1ccsc1", "C1CCC1", "C1CCNC1"]
COMMON = [f"{'C' * n}{end}{core}" for core in CORES for n in (1, 2, 3) for end in ("", "O")]
RARE = [
    "C",
    "[He]",
    "[Na+].[Cl-]",
    "[U+6]",
    "F[Pt@SP1](Cl)(Br)I",
    "*C",
    "C/C=C/[C@H](N)O",
    "[H][H]",
]
BAD = ["C1CC", "not a molecule", "", "C(C)(C)(C)(C)C", "C CO", "CCOé"]
