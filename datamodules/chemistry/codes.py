"""Molecules as arrays of codes, with the atom and bond features of the Open Graph Benchmark."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from datamodules.errors import import_extra
from datamodules.spec import Spec

# Element, chirality, neighbours, charge, hydrogens, radicals, hybridisation, aromatic, in a ring.
# The last code of each of the first seven stands for anything rarer.
ATOM_CATEGORIES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
# Order, stereo, conjugated.
BOND_CATEGORIES = (5, 6, 2)

Graphs = Mapping[str, np.ndarray]
"""The `x`, `edge_index`, `edge_attr` and `ptr` of some molecules, with each bond listed once."""

_SYMBOLS = """
H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb
Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf
Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og ?
"""
ELEMENTS = _SYMBOLS.split()
"""The symbol of each code of an element."""
ORDERS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_DONORS = (1, 6, 7, 8, 9, 14, 15, 16, 17, 33, 34, 35, 52, 53)  # elements, of a dative bond


def import_rdkit(purpose: str = "Reading SMILES") -> Any:
    import_extra("rdkit.Chem", "chem", purpose)
    return import_extra("rdkit", "chem", purpose)


def holds_molecules(spec: Spec) -> bool:
    """Whether the data is molecules with the features that SMILES give, as OGB's are too."""
    found = tuple(spec.get("node_categories", ())), tuple(spec.get("edge_categories", ()))
    return found == (ATOM_CATEGORIES, BOND_CATEGORIES)


def decode(graphs: Graphs) -> Iterator[Any]:
    """Yield RDKit's molecule for each graph, without stereochemistry, or None if it is not one.

    Its atoms are in the canonical order, so that not even a rounding error depends on the spelling.
    """
    from rdkit import Chem

    orders, kinds = [Chem.BondType.names[name] for name in ORDERS], {}
    atoms = [*map(tuple, graphs["x"][:, [0, 3, 4, 5, 7]].tolist())]
    for kind in set(atoms):
        element, charge, hydrogens, radicals, aromatic = kind
        atom = kinds[kind] = Chem.Atom((element + 1) % 119)
        atom.SetFormalCharge(charge - 5)  # the commonest of the rare charges is +6
        atom.SetNumExplicitHs(hydrogens)
        atom.SetNoImplicit(True)
        atom.SetNumRadicalElectrons(radicals)
        atom.SetIsAromatic(bool(aromatic))
    ptr, ends = graphs["ptr"], graphs["edge_index"]
    bonds = np.vstack([ends, graphs["edge_attr"][:, 0]]).T.tolist()
    bounds = pairwise(np.searchsorted(ends[0], ptr).tolist())
    for (first, last), (start, stop) in zip(pairwise(ptr.tolist()), bounds, strict=True):
        drawn = Chem.RWMol()
        for kind in atoms[first:last]:
            drawn.AddAtom(kinds[kind])
        for u, v, order in bonds[start:stop]:
            if order < len(orders):
                drawn.AddBond(u - first, v - first, orders[order])
                continue
            # Nearly all other bonds are dative, and the codes have lost their direction.
            gives, takes = (atoms[end][0] + 1 in _DONORS for end in (u, v))
            u, v = (u, v) if gives else (v, u)
            order = Chem.BondType.UNSPECIFIED if gives == takes else Chem.BondType.DATIVE
            drawn.AddBond(u - first, v - first, order)
        try:
            drawn.UpdatePropertyCache(strict=False)
            molecule = Chem.MolFromSmiles(Chem.MolToSmiles(drawn)) if last > first else None
        except (RuntimeError, ValueError):
            molecule = None
        yield molecule
