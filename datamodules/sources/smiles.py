"""SMILES strings to graphs, with the atom and bond features of the Open Graph Benchmark."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from datamodules.cache import Cache, Tensors, fingerprint
from datamodules.errors import import_extra
from datamodules.graph import offsets
from datamodules.progress import progress

# Element, chirality, neighbours, charge, hydrogens, radicals, hybridisation, aromatic, in a ring.
# The last code of each of the first seven stands for anything rarer.
ATOM_CATEGORIES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
# Order, stereo, conjugated.
BOND_CATEGORIES = (5, 6, 2)
MAX_LENGTH = 20_000
_AT_ONCE = 256

_CHIRALITIES = ("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
_HYBRIDISATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
_ORDERS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_STEREO = ("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS")


def _rdkit() -> Any:
    import_extra("rdkit.Chem.Scaffolds.MurckoScaffold", "chem", "Reading SMILES")
    return import_extra("rdkit", "chem", "Reading SMILES")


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


def to_graphs(strings: Sequence[str], cip: bool = False, keep: bool = True) -> Tensors:
    """Return `x`, `edge_index`, `edge_attr` and `ptr`. What does not parse has no nodes.

    Each bond is listed once, and the features are codes: see the two tuples of categories. OGB's
    chirality depends on the order in which the atoms are written; with `cip` it is R or S instead.
    Without `keep` the result is not added to the cache.
    """
    return _cached("Molecules", _featurise, strings, cip, keep)


def scaffolds(strings: Sequence[str], parent: bool = False) -> torch.Tensor:
    """Number the Bemis–Murcko scaffolds. Molecules without rings share one.

    MoleculeNet's take in chirality and counter-ions; those of the `parent` compound do not.
    """
    return _cached("Scaffolds", _group, strings, parent)["scaffolds"]


def _cached(
    name: str, build: Any, strings: Sequence[str], option: bool, keep: bool = True
) -> Tensors:
    parameters = {"rdkit": _rdkit().__version__, "strings": fingerprint(repr(list(strings)))}
    return Cache().fetch(
        name,
        lambda: build(strings, option),
        version=1,
        parameters=parameters | {"option": option},
        contents=[],
        keep=keep,
    )


def _handedness(atom: Any) -> int:
    """R and S take the codes of CW and CCW, and a centre without such a name that of "other"."""
    if not atom.GetChiralTag():
        return 0
    return {"R": 1, "S": 2}.get(atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode"), 3)


def _featurise(strings: Sequence[str], cip: bool) -> Tensors:
    # Block by block into flat buffers, so that no temporary grows with the file.
    atoms, bonds, ends, sizes = array("B"), array("B"), array("i"), array("q")
    molecules = parse(strings)
    with progress("Reading molecules", len(strings)) as advance:
        for _ in range(0, len(strings), _AT_ONCE):
            x, pairs, edge_attr, counts = _block(islice(molecules, _AT_ONCE), cip)
            ends.frombytes((pairs + len(atoms) // len(ATOM_CATEGORIES)).tobytes())
            atoms.frombytes(x.tobytes())
            bonds.frombytes(edge_attr.tobytes())
            sizes.extend(counts)
            advance(len(counts))
    arrays = {
        "x": np.asarray(atoms).reshape(-1, len(ATOM_CATEGORIES)),
        "edge_index": np.asarray(ends).reshape(-1, 2).T.astype(np.int64, order="C"),
        "edge_attr": np.asarray(bonds).reshape(-1, len(BOND_CATEGORIES)),
    }
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
    return tensors | {"ptr": offsets(torch.from_numpy(np.asarray(sizes)))}


def _block(
    molecules: Iterable[Any], cip: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """Return the atoms' codes, the bonds' [E, 2] ends, their codes, and each molecule's size."""
    atoms, bonds, sizes, start = array("i"), array("i"), [], 0
    for molecule in molecules:
        sizes.append(0 if molecule is None else molecule.GetNumAtoms())
        if molecule is None:
            continue
        # By number, since RDKit's iterators are several times slower.
        for a in map(molecule.GetAtomWithIdx, range(sizes[-1])):
            chirality = _handedness(a) if cip else a.GetChiralTag()
            atoms.extend((a.GetAtomicNum(), chirality, a.GetTotalDegree()))
            atoms.extend((a.GetFormalCharge(), a.GetTotalNumHs(), a.GetNumRadicalElectrons()))
            atoms.extend((a.GetHybridization(), a.GetIsAromatic(), a.IsInRing()))
        for b in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
            bonds.extend((start + b.GetBeginAtomIdx(), start + b.GetEndAtomIdx()))
            bonds.extend((b.GetBondType(), b.GetStereo(), b.GetIsConjugated()))
        start += sizes[-1]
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
    x = _codes(np.asarray(atoms).reshape(-1, 9), atom_values)
    table = np.asarray(bonds).reshape(-1, 5)
    return x, table[:, :2], _codes(table[:, 2:], bond_values), sizes


def _codes(table: np.ndarray, listed: Sequence[Any]) -> np.ndarray:
    """Replace each value by its place in its column's list, or by the list's length."""
    codes = np.empty(table.shape, dtype=np.uint8)
    for column, values in enumerate(listed):
        place = {int(value): code for code, value in enumerate(values)}
        found, inverse = np.unique(table[:, column], return_inverse=True)
        codes[:, column] = np.array([place.get(v, len(place)) for v in found.tolist()])[inverse]
    return codes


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
