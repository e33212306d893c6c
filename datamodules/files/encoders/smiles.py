"""SMILES strings to graphs, with the atom and bond features of the Open Graph Benchmark."""

import hashlib
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch

import datamodules.limits as limits
from datamodules.cache import Cache, Tensors, fingerprint
from datamodules.errors import import_extra
from datamodules.progress import progress

# Element, chirality, neighbours, charge, hydrogens, radicals, hybridisation, aromatic, in a ring.
# The last code of each of the first seven stands for anything rarer.
ATOM_CATEGORIES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
# Order, stereo, conjugated.
BOND_CATEGORIES = (5, 6, 2)
_SAMPLE = 200
_KEY_BYTES = 12

_LETTERS = re.compile(r"(?:\[[^\]]*\]|Cl|Br|[BCNOPSFIbcnops*\d()=#$:/\\.%-])++")
_CHIRALITIES = ("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
_HYBRIDISATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
_ORDERS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_STEREO = ("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS")


def import_rdkit() -> Any:
    import_extra("rdkit.Chem.Scaffolds.MurckoScaffold", "chem", "Reading SMILES")
    return import_extra("rdkit", "chem", "Reading SMILES")


def parse(strings: Sequence[str]) -> Iterator[Any]:
    """Yield RDKit's molecule for each string, or None if it is not one."""
    rdkit = import_rdkit()
    options = rdkit.Chem.SmilesParserParams()
    options.parseName = False  # or "C CO" would be methane, named CO
    for text in strings:
        # RDKit skips characters that it does not know at either end of a string.
        sound = text.isascii() and text.isprintable() and len(text) <= limits.SMILES.most
        with rdkit.rdBase.BlockLogs():
            molecule = rdkit.Chem.MolFromSmiles(text, options) if sound else None
        yield molecule if molecule is not None and molecule.GetNumAtoms() else None


def mostly_parse(cells: Sequence[str]) -> bool:
    """Whether a sample of the cells that are not blank is mostly molecules."""
    filled = [cell for cell in cells if cell]
    sample = filled[:: max(1, len(filled) // _SAMPLE)]
    # A long one may be beyond the limits, so its letters must do.
    parsed = sum(bool(_LETTERS.fullmatch(cell)) for cell in sample if len(cell) > limits.RINGS.most)
    short = [cell for cell in sample if len(cell) <= limits.RINGS.most]
    return 2 * (parsed + sum(molecule is not None for molecule in parse(short))) > len(sample)


def check_sizes(strings: Sequence[str], place: Callable[[int], str]) -> None:
    """Refuse a molecule beyond the limits, before its rings are searched. `place` names a row."""
    rdkit = import_rdkit()
    for row, text in enumerate(strings):
        if len(text) > min(limits.RINGS.most, limits.ATOMS.most):  # each takes a character
            limits.SMILES.check(len(text), place(row))
            with rdkit.rdBase.BlockLogs():
                molecule = rdkit.Chem.MolFromSmiles(text, sanitize=False)
            if molecule is not None:
                check_size(molecule, place(row))


def check_size(molecule: Any, place: str) -> None:
    limits.ATOMS.check(atoms := molecule.GetNumAtoms(), place)
    fragments = len(import_rdkit().Chem.GetMolFrags(molecule))
    limits.RINGS.check(molecule.GetNumBonds() - atoms + fragments, place)


def to_graphs(
    strings: Sequence[str], cip: bool = False, keep: bool = True, keys: bool = False
) -> Tensors:
    """Return `x`, `edge_index`, `edge_attr` and `ptr`. What does not parse has no nodes.

    Each bond is listed once, and the features are codes: see the two tuples of categories. OGB's
    chirality depends on the order in which the atoms are written; with `cip` it is R or S instead.
    Without `keep` the result is not added to the cache. With `keys` it also has `keys`, a row
    of bytes that is the same for every spelling of a molecule.
    """
    return _cached("Molecules", _featurise, strings, keep, cip=cip, keys=keys)


def scaffolds(strings: Sequence[str], parent: bool = False, chiral: bool = False) -> torch.Tensor:
    """Number the Bemis–Murcko scaffolds. Molecules without rings share one.

    Those of the `parent` compound leave out counter-ions. Stereoisomers differ only if `chiral`.
    """
    return _cached("Scaffolds", _group, strings, True, parent=parent, chiral=chiral)["scaffolds"]


def _cached(name: str, build: Any, strings: Sequence[str], keep: bool, **options: bool) -> Tensors:
    parameters = {"rdkit": import_rdkit().__version__, "strings": fingerprint(repr(list(strings)))}
    run, parameters = partial(build, strings, **options), parameters | options
    return Cache().fetch(name, run, version=1, parameters=parameters, contents=[], keep=keep)


def _handedness(atom: Any) -> int:
    """R and S take the codes of CW and CCW, and a centre without such a name that of "other"."""
    if not atom.GetChiralTag():
        return 0
    return {"R": 1, "S": 2}.get(atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode"), 3)


def _key(molecule: Any) -> bytes:
    if not molecule.GetNumAtoms():
        return bytes(_KEY_BYTES)
    write = import_rdkit().Chem.MolToSmiles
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


def _featurise(strings: Sequence[str], cip: bool, keys: bool) -> Tensors:
    # Into flat buffers, so that no temporary grows with the file.
    atoms, bonds, digests, ends, ptr = bytearray(), bytearray(), bytearray(), array("i"), [0]
    chem, molecules = import_rdkit().Chem, parse(strings)
    chiral = [chem.ChiralType.names[name] for name in _CHIRALITIES]
    hybrid = [chem.HybridizationType.names[name] for name in _HYBRIDISATIONS]
    orders = [chem.BondType.names[name] for name in _ORDERS]
    counts = range(11), range(-5, 6), range(9), range(5)  # neighbours, charge, hydrogens, radicals
    atom_codes = _coder(range(1, 119), chiral, *counts, hybrid, [False], [False])
    bond_codes = _coder(orders, [chem.BondStereo.names[name] for name in _STEREO], [False])
    with progress("Reading molecules", len(strings)) as advance:
        # One step for a whole block at a time is kinder to the CPU's cache.
        while block := [molecule or chem.Mol() for molecule in islice(molecules, 256)]:
            for molecule in block:
                # By number, since RDKit's iterators are several times slower.
                for a in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())):
                    chirality = _handedness(a) if cip else a.GetChiralTag()
                    own = a.GetAtomicNum(), chirality, a.GetTotalDegree(), a.GetFormalCharge()
                    bonding = a.GetTotalNumHs(), a.GetNumRadicalElectrons(), a.GetHybridization()
                    atoms += atom_codes(*own, *bonding, a.GetIsAromatic(), a.IsInRing())
                for b in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
                    ends.extend((ptr[-1] + b.GetBeginAtomIdx(), ptr[-1] + b.GetEndAtomIdx()))
                    bonds += bond_codes(b.GetBondType(), b.GetStereo(), b.GetIsConjugated())
                ptr.append(ptr[-1] + molecule.GetNumAtoms())
            digests += b"".join(map(_key, block if keys else ()))
            advance(len(block))
    arrays = {
        "x": np.asarray(atoms).reshape(-1, len(ATOM_CATEGORIES)),
        "edge_index": np.asarray(ends).reshape(-1, 2).T.astype(np.int64, order="C"),
        "edge_attr": np.asarray(bonds).reshape(-1, len(BOND_CATEGORIES)),
        "ptr": np.array(ptr),
    }
    if keys:
        arrays["keys"] = np.asarray(digests).reshape(-1, _KEY_BYTES)
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def _group(strings: Sequence[str], parent: bool, chiral: bool) -> Tensors:
    core = import_rdkit().Chem.Scaffolds.MurckoScaffold.MurckoScaffoldSmiles
    numbers: dict[str, int] = {}
    groups = []
    with progress("Finding scaffolds", len(strings)) as advance:
        for molecule in parse(strings):
            if parent and molecule is not None:
                fragments = import_rdkit().Chem.GetMolFrags(molecule, asMols=True)
                most = max(fragment.GetNumAtoms() for fragment in fragments)
                largest = [f for f in fragments if f.GetNumAtoms() == most]
                # Between equals, the order in which they are written must not decide.
                molecule = max(largest, key=lambda f: core(mol=f)) if largest[1:] else largest[0]
            name = "" if molecule is None else core(mol=molecule, includeChirality=chiral)
            groups.append(numbers.setdefault(name, len(numbers)))
            advance(1)
    return {"scaffolds": torch.tensor(groups)}
