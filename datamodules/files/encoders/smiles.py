"""SMILES strings to graphs, with the atom and bond features of the Open Graph Benchmark."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

import datamodules.chemistry.strings as chemistry
import datamodules.limits as limits
from datamodules.cache import Cache, Tensors, fingerprint
from datamodules.chemistry.codes import import_rdkit
from datamodules.chemistry.pool import in_blocks
from datamodules.precompute.molecular import Descriptors

_SAMPLE = 200

_LETTERS = re.compile(r"(?:\[[^\]]*\]|Cl|Br|[BCNOPSFIbcnops*\d()=#$:/\\.%-])++")


def parse(strings: Sequence[str]) -> Iterator[Any]:
    """Yield RDKit's molecule for each string, or None if it is not one."""
    import_rdkit()
    return chemistry.parse(_within_limit(strings, slice(None)))


def _within_limit(strings: Sequence[str], rows: slice) -> list[str]:
    return [text if len(text) <= limits.SMILES.most else "" for text in strings[rows]]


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

    Each bond is listed once, and the features are codes: see `chemistry.codes`. OGB's
    chirality depends on the order in which the atoms are written; with `cip` it is R or S instead.
    Without `keep` the result is not added to the cache. With `keys` it also has `keys`, a row
    of bytes that is the same for every spelling of a molecule.
    """
    return _cached("Molecules", _featurise, strings, keep, cip=cip, keys=keys)


def descriptors(strings: Sequence[str]) -> torch.Tensor:
    """Return what `Descriptors` gives for these molecules [G, K], with NaN for what is not one."""
    return Descriptors().run(Data(**to_graphs(strings)), Cache())["descriptors"]


def scaffolds(strings: Sequence[str], parent: bool = False, chiral: bool = False) -> torch.Tensor:
    """Number the Bemis–Murcko scaffolds. Molecules without rings share one.

    Those of the `parent` compound leave out counter-ions. Stereoisomers differ only if `chiral`.
    """
    return _cached("Scaffolds", _group, strings, True, parent=parent, chiral=chiral)["scaffolds"]


def _cached(name: str, build: Any, strings: Sequence[str], keep: bool, **options: bool) -> Tensors:
    parameters = {"rdkit": import_rdkit().__version__, "strings": fingerprint(repr(list(strings)))}
    run, parameters = partial(build, strings, **options), parameters | options
    return Cache().fetch(name, run, version=1, parameters=parameters, contents=[], keep=keep)


def _featurise(strings: Sequence[str], cip: bool, keys: bool) -> Tensors:
    work, take = partial(chemistry.encode, cip=cip, keys=keys), partial(_within_limit, strings)
    # Into flat buffers, so that no temporary grows with the file.
    buffers, atoms = defaultdict[str, bytearray](bytearray), 0
    for block in in_blocks("Reading molecules", work, take, len(strings)):
        block["ends"] = block["ends"] + atoms
        atoms += len(block["x"])
        for name, values in block.items():
            buffers[name] += values.tobytes()
    arrays = {
        name: np.frombuffer(buffers[name], last.dtype).reshape(-1, *last.shape[1:])
        for name, last in block.items()
    }
    arrays["edge_index"] = arrays.pop("ends").T.astype(np.int64, order="C")
    arrays["ptr"] = np.r_[0, arrays.pop("sizes").cumsum()]
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def _group(strings: Sequence[str], parent: bool, chiral: bool) -> Tensors:
    work = partial(chemistry.scaffolds, parent=parent, chiral=chiral)
    blocks = in_blocks("Finding scaffolds", work, partial(_within_limit, strings), len(strings))
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(name, len(numbers)) for block in blocks for name in block]
    return {"scaffolds": torch.tensor(groups)}
