"""One block: the two branches, their norms and the feed-forward network."""

import torch
from torch import Tensor, nn

from zoo.layers.dropout import dropout
from zoo.layers.messages import Edges
from zoo.layers.norm import NORMS
from zoo.methods.gssc import cpu_block
from zoo.methods.gssc.convolution import GSSCConv, Spectrum
from zoo.methods.gssc.local import GINE, PNA, GatedGCN
from zoo.methods.gssc.options import ConvolutionOptions, GSSCOptions


class Block(nn.Module):
    """A local and a global branch side by side, then a feed-forward network.

    With L = Dropout(local(X, E)) and S = Dropout(conv(X)):

    gps:     Y = norm(X + L) + norm(X + S), and the output is norm(Y + FFN(Y)).
    simple:  the output is FFN(norm(X + L + S)).

    The gate weighs the two branches by 2α and 2(1 − α), with α = sigmoid(p) and p starting at 0.
    """

    def __init__(self, options: GSSCOptions, last: bool = False) -> None:
        super().__init__()
        self.options, width, r = options, options.hidden_channels, options.phi_channels
        self.local: nn.Module
        if options.local == "gatedgcn":
            self.local = GatedGCN(width, options.local_dropout, last)
        elif options.local == "pna":
            self.local = PNA(width)
        else:
            self.local = GINE(width, mean=options.local == "gine_mean")
        forms = {name: getattr(options, name) for name in ConvolutionOptions.declared}
        self.conv = GSSCConv(width, r, None, **forms) if options.global_branch else None
        branches = 0 if options.layout == "simple" else 1 + options.global_branch
        self.branch_norms = nn.ModuleList(NORMS[options.norm](width) for _ in range(branches))
        self.norm = NORMS[options.norm](width)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.gate = nn.Parameter(torch.zeros(())) if options.gate else None
        whole = options.projections and options.output_map and options.degree_scaling
        whole &= options.self_term != "none" and not (options.selection or options.gate)
        whole &= not options.pretrained  # whose norms are fixed
        layers = options.local, options.layout, options.norm
        self.usual_form = whole and layers == ("gine", "gps", "batch")

    def forward(
        self, x: Tensor, e: Tensor, edges: Edges, spectrum: Spectrum | None
    ) -> tuple[Tensor, Tensor]:
        """Shapes: x [N, m], e [E, m] -> the same."""
        if cpu_block.suits(self, x, e, edges, spectrum):
            return cpu_block.step(self, x, e, edges, spectrum)
        local, e = self.local(x, e, edges)
        parts = [local] if self.conv is None else [local, self.conv(x, spectrum)]
        rates = self.options.local_dropout, self.options.global_dropout
        parts = [dropout(h, p, self.training) for h, p in zip(parts, rates, strict=False)]
        if self.options.layout == "simple":
            return self._feed_forward(self.norm(x + self._join(parts))), e
        y = self._join([norm(x + h) for h, norm in zip(parts, self.branch_norms, strict=True)])
        return self.norm(y + self._feed_forward(y)), e

    def gate_weights(self) -> tuple[Tensor | float, Tensor | float]:
        """Return the weights of the local and the global branch."""
        if self.gate is None:
            return 1.0, 1.0
        return 2 * self.gate.sigmoid(), 2 * (-self.gate).sigmoid()

    def _join(self, parts: list[Tensor]) -> Tensor:
        if self.gate is not None:
            parts = [weight * h for weight, h in zip(self.gate_weights(), parts, strict=True)]
        return sum(parts[1:], parts[0])

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = dropout(self.widen(x).relu_(), self.options.dropout, self.training)
        return dropout(self.narrow(hidden), self.options.dropout, self.training)
