"""From some SMILES strings to molecules, their codes and their scaffolds."""

import hashlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from datamodules.chemistry.codes import ATOM_CATEGORIES, BOND_CATEGORIES, ORDERS

_KEY_BYTES = 12
_CHIRALITIES = ("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
_HYBRIDISATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
_STEREO = ("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS")


def parse(strings: Iterable[str]) -> Iterator[Any]:
    """Yield RDKit's molecule for each string, or None if it is not one."""
    from rdkit import Chem, rdBase

    options: Any = Chem.SmilesParserParams()
    options.parseName = False  # or "C CO" would be methane, named CO
    for text in strings:
        # RDKit skips characters that it does not know at either end of a string.
        sound = text.isascii() and text.isprintable()
        with rdBase.BlockLogs():
            molecule = Chem.MolFromSmiles(text, options) if sound else None
        yield molecule if molecule is not None and molecule.GetNumAtoms() else None


def encode(strings: Sequence[str], cip: bool, keys: bool) -> dict[str, np.ndarray]:
    """Return `x`, `edge_attr`, the bonds' `ends` [E, 2], the molecules' `sizes`, and any `keys`."""
    from rdkit import Chem

    atoms, bonds, ends, first = bytearray(), bytearray(), array("i"), 0
    chiral = [Chem.ChiralType.names[name] for name in _CHIRALITIES]
    hybrid = [Chem.HybridizationType.names[name] for name in _HYBRIDISATIONS]
    orders = [Chem.BondType.names[name] for name in ORDERS]
    counts = range(11), range(-5, 6), range(9), range(5)  # neighbours, charge, hydrogens, radicals
    atom_codes = _coder(range(1, 119), chiral, *counts, hybrid, [False], [False])
    bond_codes = _coder(orders, [Chem.BondStereo.names[name] for name in _STEREO], [False])
    # One step for all the molecules at a time is kinder to the CPU's cache.
    molecules = [molecule or Chem.Mol() for molecule in parse(strings)]
    for molecule in molecules:
        # By number, since RDKit's iterators are several times slower.
        for a in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())):
            chirality = _handedness(a) if cip else a.GetChiralTag()
            own = a.GetAtomicNum(), chirality, a.GetTotalDegree(), a.GetFormalCharge()
            bonding = a.GetTotalNumHs(), a.GetNumRadicalElectrons(), a.GetHybridization()
            atoms += atom_codes(*own, *bonding, a.GetIsAromatic(), a.IsInRing())
        for b in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
            ends.extend((first + b.GetBeginAtomIdx(), first + b.GetEndAtomIdx()))
            bonds += bond_codes(b.GetBondType(), b.GetStereo(), b.GetIsConjugated())
        first += molecule.GetNumAtoms()
    arrays = {
        "x": np.asarray(atoms).reshape(-1, len(ATOM_CATEGORIES)),
        "edge_attr": np.asarray(bonds).reshape(-1, len(BOND_CATEGORIES)),
        "ends": np.asarray(ends).reshape(-1, 2),
        "sizes": np.array([molecule.GetNumAtoms() for molecule in molecules], np.int64),
    }
    if keys:
        arrays["keys"] = np.frombuffer(b"".join(map(_key, molecules)), np.uint8).reshape(
            -1, _KEY_BYTES
        )
    return arrays


def _handedness(atom: Any) -> int:
    """R and S take the codes of CW and CCW, and a centre without such a name that of "other"."""
    if not atom.GetChiralTag():
        return 0
    return {"R": 1, "S": 2}.get(atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode"), 3)


def _key(molecule: Any) -> bytes:
    from rdkit.Chem import MolToSmiles as write

    if not molecule.GetNumAtoms():
        return bytes(_KEY_BYTES)
    if ":" in (canonical := write(molecule)):  # numbers that only label the atoms
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
        canonical = write(next(parse([write(molecule)])) or molecule)
    return hashlib.blake2b(canonical.encode(), digest_size=_KEY_BYTES).digest()


def _coder(*lists: Sequence[int]) -> Callable[..., bytes]:
    """Give each value its place in its own list, or else that list's length."""

    @cache  # there are few kinds of atom and of bond
    def codes(*values: int) -> bytes:
        pairs = zip(values, lists, strict=True)
        return bytes(own.index(value) if value in own else len(own) for value, own in pairs)

    return codes


def scaffolds(strings: Sequence[str], parent: bool, chiral: bool) -> list[str]:
    """Return the SMILES of each Bemis–Murcko scaffold, which is empty without a ring."""
    from rdkit import Chem
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles as core

    names = []
    for molecule in parse(strings):
        if parent and molecule is not None:
            fragments = Chem.GetMolFrags(molecule, asMols=True)
            most = max(fragment.GetNumAtoms() for fragment in fragments)
            largest = [f for f in fragments if f.GetNumAtoms() == most]
            # Between equals, the order in which they are written must not decide.
            molecule = max(largest, key=lambda f: core(mol=f)) if largest[1:] else largest[0]
        names.append("" if molecule is None else core(mol=molecule, includeChirality=chiral))
    return names


def from_records(records: Sequence[str]) -> list[str]:
    """Return the SMILES of each record of an SD file, which is empty if RDKit rejects it."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecules = (Chem.MolFromMolBlock(record) if record else None for record in records)
        return ["" if molecule is None else Chem.MolToSmiles(molecule) for molecule in molecules]
