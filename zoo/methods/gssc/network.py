"""The encoders and the stack of blocks, from a batch to node embeddings."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from callbacks import SpectrumTrace
from datamodules import RandomFeatures, Spec
from zoo.layers.encoders import EdgeEncoder, NodeEncoder
from zoo.layers.exporting import exporting
from zoo.layers.memo import Memo
from zoo.layers.messages import Edges
from zoo.layers.recompute import recomputed
from zoo.methods.gssc.basis import Basis, PlainBasis, Tiling
from zoo.methods.gssc.block import Block
from zoo.methods.gssc.convolution import Spectrum
from zoo.methods.gssc.filters import EigenvalueNetwork, FilterTable, Polynomials
from zoo.methods.gssc.local import PNA_EDGE_CHANNELS
from zoo.methods.gssc.options import GSSCOptions

_EDGE_SCALE = 4.0  # a kernel between neighbours is small beside the edge's own embedding
_MOST_KEPT = 2**26  # nodes × width × blocks; beyond it, their activations take over 3 GB


class GSSCNetwork(nn.Module):
    """Encode the nodes and edges, run φ once for all layers, and apply the blocks."""

    def __init__(self, spec: Spec, options: GSSCOptions) -> None:
        super().__init__()
        width, depth, r = options.hidden_channels, options.num_layers, options.phi_channels
        # A seed's weights depend on the order in which the layers are built.
        phi, jump = _phi(options) if options.global_branch else None, None
        if options.jumping_knowledge:
            first = nn.Linear(depth * width, width)
            jump = nn.Sequential(first, nn.SiLU(), nn.Linear(width, width))
        encodings = options.walk_steps, options.walk_channels or 0, options.eigen_channels
        self.nodes = NodeEncoder(spec, width, *encodings)
        edge_width = PNA_EDGE_CHANNELS if options.local == "pna" else width
        self.edges = EdgeEncoder(spec, edge_width)
        self.phi, self.jump = phi, jump
        self.blocks = nn.ModuleList(Block(options, last=i == depth - 1) for i in range(depth))
        on_edges = options.edge_kernel and options.global_branch
        self.edge_kernel = nn.Linear(r, edge_width, bias=False) if on_edges else None
        self._entries = width * depth * (depth > 1)
        self._edges: Memo[Edges] = Memo()
        self._basis: Memo[Basis] = Memo()

    def forward(self, batch: Data) -> Tensor:
        """Return the embeddings, [N, m]."""
        edges, spectrum = self.prepare(batch)
        x, e, states = self.nodes(batch), self._embed_edges(batch, spectrum), []
        again = self.training and torch.is_grad_enabled() and self.recomputes(len(x))
        for block in self.blocks:
            given = x, e, edges, spectrum
            x, e = recomputed(block, *given) if again else block(*given)
            states += [x] if self.jump is not None else []
        return x if self.jump is None else self.jump(torch.cat(states, dim=1))

    def recomputes(self, nodes: int) -> bool:
        """Whether a training step keeps only each block's input, and runs the block again."""
        return nodes * self._entries > _MOST_KEPT

    def prepare(self, batch: Data) -> tuple[Edges, Spectrum | None]:
        """Return what all layers share."""
        edges, dtype = self._edges(Edges, batch.edge_index, batch.x.size(0)), batch.x.dtype
        if self.phi is None:
            return edges, None
        exact = not isinstance(self.phi, FilterTable)
        vectors = batch.eigenvectors if exact else batch.random_features
        if exporting():
            graphs = batch.ptr.size(0) - 1 if "ptr" in batch else 1
            basis: Basis = PlainBasis(vectors, batch.batch, graphs)
        else:
            basis = self._basis(_basis, vectors, batch.get("ptr"), batch.get("whole_size"), dtype)
        phi = self.phi(batch.eigenvalues.to(dtype) if exact else basis.graphs)
        return edges, Spectrum.of(basis, phi, edges.target.counts)

    def _embed_edges(self, batch: Data, spectrum: Spectrum | None) -> Tensor:
        """Return e. With `edge_kernel`, e_uv gains Σ_k P[u, k] P[v, k] Φ_k W."""
        e = self.edges(batch)
        if self.edge_kernel is None or spectrum is None:
            return e
        basis, (u, v) = spectrum.basis, batch.edge_index
        pairs = basis.vectors.index_select(0, u) * basis.vectors.index_select(0, v)
        by_graph = basis.on_edges(pairs, batch.edge_index)
        return e + self.edge_kernel(_EDGE_SCALE * by_graph.expand(spectrum.phi))

    @torch.no_grad()
    def trace(self, batch: Data) -> SpectrumTrace | None:
        """Read each layer's gains, and its branches' strengths, off a batch."""
        edges, spectrum = self.prepare(batch)
        if spectrum is None:
            return None
        phi = spectrum.phi
        if isinstance(self.phi, FilterTable):
            # In expectation the kernel is Σ_k gain_k f_k(L)², which can be drawn at any λ.
            eigenvalues = torch.linspace(0, 1, 100, device=phi.device, dtype=phi.dtype).square()
            mix = (1 - eigenvalues[:, None] / 2) ** (2 * phi.new_tensor(RandomFeatures.times))
            phi = self.phi.table
        else:
            used = batch.eigenvalues != 0
            eigenvalues, phi, mix = batch.eigenvalues[used], phi[used], None
        x, e = self.nodes(batch), self._embed_edges(batch, spectrum)
        gains, shares = [], []
        for block in self.blocks:
            assert isinstance(block, Block) and block.conv is not None
            conv = block.conv
            pair = conv.gains(phi) if conv.selection_value is None else (conv.selection_gain(phi),)
            gains.append([gain if mix is None else mix @ gain for gain in pair])
            outputs = block.local(x, e, edges)[0], conv(x, spectrum)
            near, far = (w * _spread(h) for w, h in zip(block.gate_weights(), outputs, strict=True))
            shares.append(float(far / (near + far).clamp_min(1e-30)))
            x, e = block(x, e, edges, spectrum)
        gain, *self_gain = (torch.stack(each).float().cpu() for each in zip(*gains, strict=True))
        own = self_gain[0] if self_gain and conv.self_value is not None else None
        return SpectrumTrace(eigenvalues.cpu(), gain, own, shares)


def _phi(options: GSSCOptions) -> nn.Module:
    if options.random_features:
        return FilterTable(len(RandomFeatures.times), options.random_features, options.phi_channels)
    if options.phi == "polynomial":
        return Polynomials(options.phi_channels, options.laplacian)
    return EigenvalueNetwork(options.phi_channels)


def _spread(h: Tensor) -> Tensor:
    """The norm about each channel's mean, since a constant carries nothing past the next norm."""
    return (h - h.mean(0)).float().norm()


def _basis(
    vectors: Tensor, ptr: Tensor | None, whole_size: int | None, dtype: torch.dtype
) -> Basis:
    ptr = torch.tensor([0, len(vectors)], device=vectors.device) if ptr is None else ptr
    return Basis(vectors.to(dtype), Tiling(ptr, weight=(whole_size or len(vectors)) / len(vectors)))
