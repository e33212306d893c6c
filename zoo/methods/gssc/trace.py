"""Read each layer's gains, and its branches' strengths, off a batch."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch_geometric.data import Data

from callbacks import SpectrumTrace
from zoo.methods.gssc.block import Block
from zoo.methods.gssc.network import Network
from zoo.methods.gssc.spectrum import FilterTable


@torch.no_grad()
def spectrum_trace(network: Network, batch: Data, times: Sequence[int]) -> SpectrumTrace | None:
    """`times` are the random features' filters, if the network uses those."""
    edges, spectrum = network.prepare(batch)
    if spectrum is None:
        return None
    phi = spectrum.phi
    if isinstance(network.phi, FilterTable):
        # In expectation the kernel is Σ_k gain_k f_k(L)², which can be drawn at any λ.
        eigenvalues = torch.linspace(0, 1, 100, device=phi.device, dtype=phi.dtype).square()
        mix = (1 - eigenvalues[:, None] / 2) ** (2 * phi.new_tensor(times))
        phi = network.phi.table
    else:
        used = batch.eigenvalues > 0
        eigenvalues, phi, mix = batch.eigenvalues[used], phi[used], None
    x, e = network.nodes(batch), network.edges(batch)
    gains, shares = [], []
    for block in cast(Sequence[Block], network.blocks):
        conv = block.conv
        assert conv is not None
        pair = conv.gains(phi) if conv.selection_value is None else (conv.selection_gain(phi),)
        gains.append([gain if mix is None else mix @ gain for gain in pair])
        outputs = block.local(x, e, edges)[0], conv(x, spectrum)
        near, far = (w * _spread(h) for w, h in zip(block.gate_weights(), outputs, strict=True))
        shares.append(float(far / (near + far).clamp_min(1e-30)))
        x, e = block(x, e, edges, spectrum)
    gain, *self_gain = (torch.stack(layers).float().cpu() for layers in zip(*gains, strict=True))
    has_self = self_gain and network.blocks[0].conv.self_value is not None  # type: ignore[union-attr]
    return SpectrumTrace(eigenvalues.cpu(), gain, self_gain[0] if has_self else None, shares)


def _spread(h: Tensor) -> Tensor:
    """The norm about each channel's mean, since a constant carries nothing past the next norm."""
    return (h - h.mean(0)).float().norm()
