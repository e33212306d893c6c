"""Molecules whose targets are their own descriptors, on which an encoder can be pretrained.

They are the training molecules of ogbg-molhiv, and pieces of those, since many assays are of far
smaller compounds. Whatever has the skeleton of a molecule that a benchmark scores is left out.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.cache import Cache, Tensors
from datamodules.chemistry import codes
from datamodules.files.encoders import smiles
from datamodules.graph import GraphCollection
from datamodules.precompute.molecular import Descriptors
from datamodules.progress import progress

_MOST_ATOMS = 60
_PIECES = 3  # drawn from each molecule; most small ones are repeats
_CAPS = (9, 17, 17, 35, 53, 8, 8, 7, 6, 16)  # elements that may close a cut, in place of hydrogen
_FARTHEST = 6.0  # deviations
# The only molecules here that ZINC-12k or Peptides-func score, which spares downloading those.
_SCORED_ELSEWHERE = (
    "COC(=O)C1CC(OS(=O)(=O)c2ccc(C)cc2)CN1S(=O)(=O)c1ccc(C)cc1",
    "CON(C)c1nc(N(C)OC)nc(N(C)OC)n1",
    "O=C1CCc2ccccc2C1C=Nc1ccccc1",
    "CN(C)c1ccc(C=C2C=Cc3ccccc32)cc1F",
    "NC(CO)C(=O)NCC=O",
)


def build(hiv: GraphCollection, assays: Sequence[GraphCollection]) -> tuple[Data, list[str]]:
    """Return the union of the molecules, with `y` [G, K], and the K descriptors' names."""
    given = [t for g in (hiv, *assays) for t in (g.x, g.edge_index, g.edge_attr, g.ptr)]
    tensors = Cache().fetch(
        "Pretraining",
        partial(_generate, hiv, assays),
        version=2,
        parameters={"rdkit": codes.import_rdkit().__version__},
        contents=[*given, hiv.splits[0].train],
    )
    y = Descriptors().run(Data(**tensors), Cache())["descriptors"].double()
    low, middle, high = y.nanquantile(y.new_tensor([0.001, 0.5, 0.999]), dim=0)
    y = y.clamp(low, high)  # a few descriptors blow up on a few molecules
    spread = _FARTHEST * y.where(~y.isnan(), middle).std(0)
    varied = high > low
    names = [name for name, kept in zip(Descriptors.names, varied, strict=True) if kept]
    return Data(**tensors, y=y.clamp(middle - spread, middle + spread)[:, varied]), names


def _generate(hiv: GraphCollection, assays: Sequence[GraphCollection]) -> Tensors:
    rdkit, chance = codes.import_rdkit(), random.Random(0)
    training, strings = set(hiv.splits[0].train.tolist()), dict[str, bool]()
    with rdkit.rdBase.BlockLogs(), progress("Cutting molecules", len(training)) as advance:
        barred = {skeleton(m) for graphs in assays for _, m in _molecules(graphs)}
        barred |= {skeleton(m) for row, m in _molecules(hiv) if row not in training}
        scored = barred | set(map(skeleton, smiles.parse(_SCORED_ELSEWHERE)))
        for row, molecule in _molecules(hiv):
            if row in training and skeleton(molecule) not in barred:
                for each in (molecule, *_pieces(molecule, chance)):
                    text = rdkit.Chem.MolToSmiles(each)
                    if text not in strings and each.GetNumAtoms() <= _MOST_ATOMS:
                        strings[text] = skeleton(each) not in scored
                advance(1)
    kept = [text for text, allowed in strings.items() if allowed]
    tensors = smiles.to_graphs(kept, cip=True, keep=False)
    _scatter_stereo(tensors["x"], tensors["edge_index"], tensors["edge_attr"])
    return tensors


def _molecules(graphs: GraphCollection) -> Iterable[tuple[int, Any]]:
    assert graphs.edge_attr is not None
    ends, once = np.unique(np.sort(graphs.edge_index.numpy(), axis=0), axis=1, return_index=True)
    arrays = {"x": graphs.x.numpy(), "ptr": graphs.ptr.numpy(), "edge_index": ends}
    decoded = codes.decode(arrays | {"edge_attr": graphs.edge_attr.numpy()[once]})
    return ((row, molecule) for row, molecule in enumerate(decoded) if molecule is not None)


def skeleton(molecule: Any) -> str:
    """Name the largest fragment's elements and bonds, which salts, tautomers and isomers share."""
    from rdkit import Chem

    atoms = [molecule.GetAtomWithIdx(i).GetSymbol() for i in range(molecule.GetNumAtoms())]
    bare = Chem.RWMol()
    for symbol in atoms:
        bare.GetAtomWithIdx(bare.AddAtom(Chem.Atom(symbol))).SetNoImplicit(True)
    for u, v in zip(*np.triu(Chem.GetAdjacencyMatrix(molecule)).nonzero(), strict=True):
        bare.AddBond(int(u), int(v), Chem.BondType.SINGLE)
    return max(Chem.MolToSmiles(bare).split("."), key=lambda s: (sum(map(str.isupper, s)), s))


def _pieces(molecule: Any, chance: random.Random) -> Iterator[Any]:
    """Cut up to three single bonds outside the rings, close the cuts, and yield one part."""
    from rdkit import Chem

    ends = molecule.GetSubstructMatches(Chem.MolFromSmarts("*-!@*"))
    bonds = [molecule.GetBondBetweenAtoms(*pair).GetIdx() for pair in ends]
    for _ in range(_PIECES if bonds else 0):
        cuts = chance.sample(bonds, min(len(bonds), chance.randint(1, 3)))
        cut = Chem.FragmentOnBonds(molecule, cuts, dummyLabels=[(0, 0)] * len(cuts))
        for added in range(molecule.GetNumAtoms(), cut.GetNumAtoms()):
            end = cut.GetAtomWithIdx(added)
            capped = end.GetNeighbors()[0].GetAtomicNum() == 6 and chance.random() < 0.4
            end.SetAtomicNum(chance.choice(_CAPS) if capped else 1)
            end.SetNoImplicit(False)
        cut.UpdatePropertyCache(strict=False)
        piece = Chem.MolFromSmiles(chance.choice(Chem.MolToSmiles(cut).split(".")))
        if piece is not None and 1 < piece.GetNumHeavyAtoms() <= 20:
            yield piece


def _scatter_stereo(x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> None:
    """Mark some possible centres and double bonds at random, in place.

    The source has no stereochemistry, and a code that is never seen would keep its random weights.
    """
    chance = torch.Generator().manual_seed(0)
    in_ring = x[:, 8].bool()[edge_index].all(0)
    centres, doubles = (x[:, 2] == 4) & (x[:, 4] <= 1), (edge_attr[:, 0] == 1) & ~in_ring
    for column, possible, kinds in ((x[:, 1], centres, 4), (edge_attr[:, 1], doubles, 5)):
        drawn = torch.randint(2 * kinds, column.shape, generator=chance, dtype=column.dtype)
        column.copy_(drawn.where(possible & (drawn < kinds), column))
