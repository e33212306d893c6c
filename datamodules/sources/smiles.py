"""SMILES strings to graphs, with the atom and bond features of the Open Graph Benchmark."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from datamodules.cache import Cache, Tensors, fingerprint
from datamodules.errors import UsageError
from datamodules.graph import offsets
from datamodules.progress import progress

# Element, chirality, neighbours, charge, hydrogens, radicals, hybridisation, aromatic, in a ring.
# The last code of each of the first seven stands for anything rarer.
ATOM_CATEGORIES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
# Order, stereo, conjugated.
BOND_CATEGORIES = (5, 6, 2)
MAX_LENGTH = 20_000

_CHIRALITIES = ("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
_HYBRIDISATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
_ORDERS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_STEREO = ("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS")


def _rdkit() -> Any:
    try:
        import rdkit.Chem.Scaffolds.MurckoScaffold
    except ImportError:
        raise UsageError(
            "Reading SMILES needs RDKit. In the project's folder, run: pip install '.[chem]'"
        ) from None
    return rdkit


def parse(strings: Sequence[str]) -> Iterator[Any]:
    """Yield RDKit's molecule for each string, or None if it is not one."""
    rdkit = _rdkit()
    options = rdkit.Chem.SmilesParserParams()
    options.parseName = False  # or "C CO" would be methane, named CO
    for text in strings:
        # RDKit skips characters that it does not know at either end of a string.
        sound = text.isascii() and text.isprintable() and len(text) <= MAX_LENGTH
        with rdkit.rdBase.BlockLogs():
            molecule = rdkit.Chem.MolFromSmiles(text, options) if sound else None
        yield molecule if molecule is not None and molecule.GetNumAtoms() else None


def to_graphs(strings: Sequence[str], cip: bool = False) -> Tensors:
    """Return `x`, `edge_index`, `edge_attr` and `ptr`. What does not parse has no nodes.

    Each bond is listed once, and the features are codes: see the two tuples of categories. OGB's
    chirality depends on the order in which the atoms are written; with `cip` it is R or S instead.
    """
    return _cached("Molecules", _featurise, strings, cip)


def scaffolds(strings: Sequence[str], parent: bool = False) -> torch.Tensor:
    """Number the Bemis–Murcko scaffolds. Molecules without rings share one.

    MoleculeNet's take in chirality and counter-ions; those of the `parent` compound do not.
    """
    return _cached("Scaffolds", _group, strings, parent)["scaffolds"]


def _cached(name: str, build: Any, strings: Sequence[str], option: bool) -> Tensors:
    parameters = {"rdkit": _rdkit().__version__, "strings": fingerprint(repr(list(strings)))}
    return Cache().fetch(
        name,
        lambda: build(strings, option),
        version=1,
        parameters=parameters | {"option": option},
        contents=[],
    )


def _handedness(atom: Any) -> int:
    """R and S take the codes of CW and CCW, and a centre without such a name that of "other"."""
    if not atom.GetChiralTag():
        return 0
    return {"R": 1, "S": 2}.get(atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode"), 3)


def _featurise(strings: Sequence[str], cip: bool) -> Tensors:
    atoms, bonds, sizes, start = array("i"), array("i"), [], 0
    with progress("Reading molecules", len(strings)) as advance:
        for molecule in parse(strings):
            sizes.append(0 if molecule is None else molecule.GetNumAtoms())
            # By number, since RDKit's iterators are several times slower.
            for a in map(molecule.GetAtomWithIdx, range(sizes[-1])) if molecule else ():
                chirality = _handedness(a) if cip else a.GetChiralTag()
                atoms.extend((a.GetAtomicNum(), chirality, a.GetTotalDegree()))
                atoms.extend((a.GetFormalCharge(), a.GetTotalNumHs(), a.GetNumRadicalElectrons()))
                atoms.extend((a.GetHybridization(), a.GetIsAromatic(), a.IsInRing()))
            for b in (
                map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())) if molecule else ()
            ):
                bonds.extend((start + b.GetBeginAtomIdx(), start + b.GetEndAtomIdx()))
                bonds.extend((b.GetBondType(), b.GetStereo(), b.GetIsConjugated()))
            start += sizes[-1]
            advance(1)
    chem = _rdkit().Chem
    atom_values = [
        range(1, 119),
        [chem.ChiralType.names[name] for name in _CHIRALITIES],
        range(11),
        range(-5, 6),
        range(9),
        range(5),
        [chem.HybridizationType.names[name] for name in _HYBRIDISATIONS],
        [0],
        [0],
    ]
    bond_values = [
        [chem.BondType.names[name] for name in _ORDERS],
        [chem.BondStereo.names[name] for name in _STEREO],
        [0],
    ]
    table = np.array(bonds, dtype=np.int64).reshape(-1, 5)
    return {
        "x": _codes(np.array(atoms).reshape(-1, 9), atom_values),
        "edge_index": torch.from_numpy(table[:, :2].T.copy()),
        "edge_attr": _codes(table[:, 2:], bond_values),
        "ptr": offsets(torch.tensor(sizes)),
    }


def _codes(table: np.ndarray, listed: Sequence[Any]) -> torch.Tensor:
    """Replace each value by its place in its column's list, or by the list's length."""
    codes = np.empty(table.shape, dtype=np.uint8)
    for column, values in enumerate(listed):
        place = {int(value): code for code, value in enumerate(values)}
        found, inverse = np.unique(table[:, column], return_inverse=True)
        codes[:, column] = np.array([place.get(v, len(place)) for v in found.tolist()])[inverse]
    return torch.from_numpy(codes)


def _group(strings: Sequence[str], parent: bool) -> Tensors:
    core = _rdkit().Chem.Scaffolds.MurckoScaffold.MurckoScaffoldSmiles
    numbers: dict[str, int] = {}
    groups = []
    with progress("Finding scaffolds", len(strings)) as advance:
        for molecule in parse(strings):
            if parent and molecule is not None:
                fragments = _rdkit().Chem.GetMolFrags(molecule, asMols=True)
                molecule = max(fragments, key=lambda fragment: fragment.GetNumAtoms())
            name = "" if molecule is None else core(mol=molecule, includeChirality=not parent)
            groups.append(numbers.setdefault(name, len(numbers)))
            advance(1)
    return {"scaffolds": torch.tensor(groups)}
