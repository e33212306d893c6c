"""What a graph task knows beside the graph: the user's columns, and a molecule's descriptors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules.errors import require
from zoo.layers.dropout import dropout
from zoo.layers.inputs import fit_curves, rescale

_HIDDEN, _DROPOUT = 128, 0.1
_FARTHEST = 4.0  # deviations
_ROWS = 2**14  # enough to measure a column


class Extras(nn.Module):
    """W₂ ReLU(W₁ [asinh(z), e]), to be added to the logits. z is the read-out, and e the extras.

    The hidden layer lets a column such as the temperature act differently on each graph, whatever
    the head. Each extra is rescaled as `Inputs` does, on the training graphs, and kept within four
    deviations. It counts as 0 in a gap, and throughout if it never varied in training.

    Args:
        widths: The columns of each of the batch's tensors that make up e.
    """

    curves: Tensor
    varied: Tensor

    def __init__(self, in_channels: int, outputs: int, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.names, width = list(widths), sum(widths.values())
        self.hidden = nn.Linear(in_channels + width, _HIDDEN)
        self.linear = nn.Linear(_HIDDEN, outputs, bias=False)
        self.register_buffer("curves", torch.zeros(4, width))  # 0 until fitted
        self.register_buffer("varied", torch.zeros(width))

    @property
    def needs_fit(self) -> bool:
        return not self.curves.any()

    @torch.no_grad()
    def fit(self, graphs: Data, rows: Tensor) -> None:
        """Measure the extras of these `rows` of a batch, or of a whole collection."""
        values = self._joined(graphs, rows[:: -(-len(rows) // _ROWS)]).cpu()
        values = values.where(~values.isnan(), values.nanmedian(0).values.nan_to_num())
        self.curves.copy_(fit_curves(values))
        self.varied.copy_(values.amax(0) > values.amin(0))

    def forward(self, z: Tensor, batch: Data) -> Tensor:
        """Shapes: the read-out [R, H] of the batch's targets -> [R, C]."""
        e = rescale(self._joined(batch, batch.target_index), self.curves.float())
        e = e.nan_to_num().clamp(-_FARTHEST, _FARTHEST) * self.varied
        hidden = self.hidden(torch.cat([z.asinh(), e.to(z.dtype)], dim=1)).relu()
        return self.linear(dropout(hidden, _DROPOUT, self.training))

    def _joined(self, graphs: Data, rows: Tensor) -> Tensor:
        for name in self.names:
            require(
                name in graphs,
                f"This model reads {name}, which the batch lacks. Take batches from a datamodule, "
                "and let an own precompute_steps include super()'s.",
            )
        return torch.cat([graphs[name][rows].float() for name in self.names], dim=1)
