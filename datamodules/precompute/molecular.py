"""What RDKit computes of whole molecules, from the codes of their atoms and bonds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.chemistry import codes, descriptors, strings
from datamodules.chemistry.pool import in_blocks
from datamodules.errors import require
from datamodules.graph import edge_bounds
from datamodules.precompute.step import Step, ptr_of, require_within

_MOST_BYTES = 2**35


def _rdkit_version() -> str:
    return codes.import_rdkit("Computing descriptors or fingerprints").__version__


@dataclass(frozen=True)
class _OfMolecules(Step):
    """RDKit's version is a field, so that another one does not read this one's cached results."""

    reads = ("x", "edge_index", "edge_attr", "ptr")

    rdkit: str = field(default_factory=_rdkit_version, init=False, repr=False)

    def forward(self, data: Data) -> Data:
        if not isinstance(text := data.get("smiles"), str):
            return super().forward(data)
        # PyG's own codes differ from ours.
        found = {k: torch.from_numpy(v) for k, v in strings.encode([text], False, False).items()}
        require(len(found["x"]), f"{text!r:.60} does not parse as SMILES.")
        own = Data(found["x"], found["ends"].T.long(), found["edge_attr"])
        return data.update(self.compute(own))

    def _rows(self, graph: Data, title: str, work: Callable[[codes.Graphs], np.ndarray]) -> Tensor:
        given = [graph.get(name) for name in ("x", "edge_attr")]
        widths = [None if t is None or t.is_floating_point() else t.size(1) for t in given]
        require(
            widths == [len(codes.ATOM_CATEGORIES), len(codes.BOND_CATEGORIES)],
            f"{type(self).__name__} needs the codes of atoms and bonds, as Molecules gives them.",
        )
        bounds = edge_bounds(graph.edge_index, ptr := ptr_of(graph).to(graph.edge_index.device))
        tensors = graph.x, graph.edge_index, graph.edge_attr, ptr, bounds
        take = partial(_take, [tensor.cpu().numpy() for tensor in tensors])
        count, filled = len(ptr) - 1, 0
        for block in in_blocks(title, work, take, count):
            if not filled:
                rows = np.empty((count, block.shape[1]), block.dtype)
            rows[filled : filled + len(block)] = block
            filled += len(block)
        return torch.from_numpy(rows).to(graph.x.device)


def _take(arrays: list[np.ndarray], graphs: slice) -> codes.Graphs:
    """Cut some graphs out, with each bond once."""
    x, edge_index, edge_attr, ptr, bounds = arrays
    first, last = (min(end, len(ptr) - 1) for end in (graphs.start, graphs.stop))
    edges = slice(bounds[first], bounds[last])
    ends = np.sort(edge_index[:, edges], axis=0) - ptr[first]
    once = np.unique(ends[0] * len(x) + ends[1], return_index=True)[1]
    return {
        "x": x[ptr[first] : ptr[last]],
        "edge_index": ends[:, once],
        "edge_attr": edge_attr[edges][once],
        "ptr": ptr[first : last + 1] - ptr[first],
    }


@dataclass(frozen=True)
class Descriptors(_OfMolecules):
    """Attaches `descriptors` [G, 203]: RDKit's descriptors of each molecule, unscaled.

    They ignore stereochemistry and isotopes. A value that RDKit cannot give is NaN. So are the 35
    that search paths, for a molecule of over 200 atoms or with an atom of over 12 bonds.

    Attributes:
        names: RDKit's name for each column.
    """

    per_graph = ("descriptors",)
    graphwise = True
    names: ClassVar[tuple[str, ...]] = descriptors.NAMES

    def compute(self, graph: Data) -> dict[str, Tensor]:
        return {"descriptors": self._rows(graph, "Computing descriptors", descriptors.describe)}


@dataclass(frozen=True)
class Fingerprints(_OfMolecules):
    """Attaches `fingerprints` [G, size]: each molecule's Morgan counts, as bytes, up to 255.

    They ignore stereochemistry and isotopes.

    Attributes:
        radius: How many bonds a substructure reaches from its central atom.
        size: The number of columns into which the substructures are folded.
    """

    per_graph = ("fingerprints",)
    graphwise = True

    radius: int = 2
    size: int = 2048

    def __post_init__(self) -> None:
        self._bound("radius", 0, 8)
        self._bound("size", 1, 2**20)

    def compute(self, graph: Data) -> dict[str, Tensor]:
        require_within((len(ptr_of(graph)) - 1) * self.size, _MOST_BYTES, "The fingerprints")
        work = partial(descriptors.count_substructures, radius=self.radius, size=self.size)
        return {"fingerprints": self._rows(graph, "Computing fingerprints", work)}
