"""The stack of blocks, from a batch to node embeddings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from zoo.layers.encoders import EdgeEncoder, NodeEncoder
from zoo.layers.memo import Memo
from zoo.layers.messages import Edges
from zoo.methods.gssc.basis import Basis, Tiling
from zoo.methods.gssc.block import Block
from zoo.methods.gssc.spectrum import EigenvalueNetwork, FilterTable, Spectrum


class Network(nn.Module):
    """Encode, run φ once for all layers, and apply the blocks.

    Args:
        phi: None if the blocks have no global branch.
        jump: If given, it maps all blocks' outputs, side by side, to the embeddings.
    """

    def __init__(
        self,
        nodes: NodeEncoder,
        edges: EdgeEncoder,
        phi: EigenvalueNetwork | FilterTable | None,
        blocks: Sequence[Block],
        jump: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.nodes, self.edges, self.phi, self.jump = nodes, edges, phi, jump
        self.blocks = nn.ModuleList(blocks)
        self._edges: Memo[Edges] = Memo()
        self._basis: Memo[Basis] = Memo()

    def forward(self, batch: Data) -> Tensor:
        """Returns [N, m]."""
        edges, spectrum = self.prepare(batch)
        x, e, states = self.nodes(batch), self.edges(batch), []
        for block in self.blocks:
            x, e = block(x, e, edges, spectrum)
            states += [x] if self.jump is not None else []
        return x if self.jump is None else self.jump(torch.cat(states, dim=1))

    def prepare(self, batch: Data) -> tuple[Edges, Spectrum | None]:
        """Return what all layers share."""
        edges, dtype = self._edges(Edges, batch.edge_index, len(batch.x)), batch.x.dtype
        if self.phi is None:
            return edges, None
        exact = isinstance(self.phi, EigenvalueNetwork)
        vectors = batch.eigenvectors if exact else batch.random_features
        basis = self._basis(_basis, vectors, batch.get("ptr"), batch.get("whole_size"), dtype)
        phi = self.phi(batch.eigenvalues.to(dtype) if exact else basis.tiling.graphs)
        return edges, Spectrum(basis, phi, edges.target.counts.to(dtype).log1p()[:, None])


def _basis(
    vectors: Tensor, ptr: Tensor | None, whole_size: int | None, dtype: torch.dtype
) -> Basis:
    ptr = torch.tensor([0, len(vectors)], device=vectors.device) if ptr is None else ptr
    return Basis(vectors.to(dtype), Tiling(ptr, weight=(whole_size or len(vectors)) / len(vectors)))
